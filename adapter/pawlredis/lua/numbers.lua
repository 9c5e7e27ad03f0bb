-- Whole numbers that are too large for Lua's own arithmetic or formatting.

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
