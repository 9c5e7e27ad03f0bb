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
