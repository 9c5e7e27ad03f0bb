-- shortcut answers the commonest call, plain takes that the one bucket of a policy all admits at once, and returns nil for any other.
-- What it returns is what run, in verbs.lua, would.
local shortcut
do
	local pack, unpack = struct.pack, struct.unpack
	local kind, tokens, micros, limit, head = SLIDING
	if #policy == 40 then
		kind, tokens, micros, limit = unpack('<dddd', policy, 9)
		head = SHORT .. policy:sub(9)
	end
	-- The keys of a run mostly have the same ops. n is the cost of all the calls of the latest, or 0 if those are not a plain take.
	local latest, calls, n

	function shortcut(value, ops)
		if kind == SLIDING or tokens == 0 then return end
		if ops ~= latest then
			local times, verb, cost, _, headroom, want, _, returned = unpack('<dddddddd', ops)
			latest, calls, n = ops, times, #ops == OP_SIZE and verb == 1 and headroom + want + returned == 0 and cost * times or 0
		end
		if n < 1 or value and #value ~= SHORT_SIZE then return end

		local was, written, whole, part = head, clock, 0, 0
		if value then was, written, whole, part = unpack('<c38ddd', value) end
		if was ~= head or written > clock then return end
		-- Below this, every product is exact, or so large that the bucket is full.
		if (whole + n + 1) * micros >= 2^52 then return end

		local reset
		if kind == SMOOTH then
			local parts = whole * micros + part - (clock - written) * tokens
			parts = (parts > 0 and parts or 0) + n * micros
			part = parts % micros
			whole, reset = (parts - part) / micros, ceil(parts / tokens)
		else
			whole = whole - (floor(clock / micros) - floor(written / micros)) * tokens
			whole = (whole > 0 and whole or 0) + n
			reset = ceil(whole / tokens) * micros - clock % micros
		end
		local remaining = limit - whole - (part > 0 and 1 or 0)
		if remaining < 0 then return end
		return pack('<dddddddd', calls, 1, 0, remaining, reset, clock, 0, 0), pack('<c38ddd', head, clock, whole, part), clock + reset
	end
end
