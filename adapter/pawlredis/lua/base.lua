-- What every script starts with. Numbers are doubles, so each one here is an integer below 2^53, or NEVER.
-- Times are Unix microseconds on the server's clock, and waits are microseconds from now.

local floor, ceil = math.floor, math.ceil
local NEVER = math.huge

-- FORMAT begins every stored value. Its last character is the version.
local FORMAT = 'pawl1'

-- A rule is an array: its kind, rate, period and limit, then the state that its kind keeps.
local SMOOTH, STEPPED, SLIDING = 1, 2, 3

local time = redis.call('TIME')
local clock = time[1] * 1000000 + time[2]

-- muldiv returns the quotient and the remainder of x*y/z, where z is at most 2^52. A quotient above 2^53 is approximate.
local function muldiv(x, y, z)
	local product = x * y
	if product < 2^53 then
		local rest = product % z
		return (product - rest) / z, rest
	end
	-- Long multiplication by the bits of x, reduced at each step.
	local quotient, rest, yRest, bit = 0, 0, y % z, 2^52
	local yQuotient = (y - yRest) / z
	while bit >= 1 do
		quotient, rest = quotient * 2, rest * 2
		if rest >= z then quotient, rest = quotient + 1, rest - z end
		if x >= bit then
			x, quotient, rest = x - bit, quotient + yQuotient, rest + yRest
			if rest >= z then quotient, rest = quotient + 1, rest - z end
		end
		bit = bit / 2
	end
	return quotient, rest
end

-- expiry gives a time as PXAT takes it, rounded up. Some servers would write a number this large with an exponent.
local function expiry(at)
	return string.format('%.0f', ceil((at < 2^53 and at or 2^53) / 1000))
end

local FOREIGN = 'ERR the key holds a value that this version of pawl did not write'
