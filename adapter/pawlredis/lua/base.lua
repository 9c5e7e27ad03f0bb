-- What every script starts with. Numbers are doubles, so each one here is an integer below 2^53, or NEVER.
-- Times are Unix microseconds on the server's clock, and waits are microseconds from now.

-- A node blanks the header of a run that it has given up on before it could be sent.
if ARGV[1] == '' then return {} end

local floor, ceil = math.floor, math.ceil
local NEVER = math.huge

-- LAST_TIME is stored for any later time.
local LAST_TIME = 2^53 - 1

-- Every stored value begins with 'pawl', the version of the format, and a letter for its form.
local FOREIGN = 'ERR the key holds a value that this version of pawl did not write'

-- A rule is an array: its kind, rate, period and limit, then the state that its kind keeps.
local SMOOTH, STEPPED, SLIDING, CALENDAR = 1, 2, 3, 4

local time = redis.call('TIME')
local clock = time[1] * 1000000 + time[2]

-- expiry gives a time as PXAT takes it, rounded up. Some servers would write a number this large with an exponent.
-- Two integers are quicker to format than one double, and each fits a 32-bit server's.
local function expiry(at)
	local millis = ceil((at < 2^53 and at or 2^53) / 1000)
	return string.format('%d%06d', millis / 1000000, millis % 1000000)
end

-- write runs a command, and returns its error if it fails. That fails only its key, as a server that is out of memory can still refuse.
-- But the script must end with a READONLY, which a client has to see to look for the new master. Nothing has been written by then.
local function write(...)
	local result = redis.pcall(...)
	if type(result) == 'table' and result.err then return result, result.err:find('READONLY') end
end
