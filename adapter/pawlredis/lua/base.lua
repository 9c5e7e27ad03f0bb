-- What every script starts with. Numbers are doubles, so each one here is an integer below 2^53, or NEVER.
-- Times are Unix microseconds on the server's clock, and waits are microseconds from now.

local floor, ceil = math.floor, math.ceil
local NEVER = math.huge

-- Every stored value begins with 'pawl', the version of the format, and a letter for its form.
local FOREIGN = 'ERR the key holds a value that this version of pawl did not write'

-- A rule is an array: its kind, rate, period and limit, then the state that its kind keeps.
local SMOOTH, STEPPED, SLIDING = 1, 2, 3

local time = redis.call('TIME')
local clock = time[1] * 1000000 + time[2]

-- expiry gives a time as PXAT takes it, rounded up. Some servers would write a number this large with an exponent.
-- Two integers are quicker to format than one double, and each fits a 32-bit server's.
local function expiry(at)
	local millis = ceil((at < 2^53 and at or 2^53) / 1000)
	return string.format('%d%06d', millis / 1000000, millis % 1000000)
end
