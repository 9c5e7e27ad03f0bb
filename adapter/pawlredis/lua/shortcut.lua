-- Reads the key of a limiter, and answers the commonest call: one plain take that one bucket admits at once.
-- A script pays on each run for every function and table that it makes, so this comes before them all.
-- It gives the answer and the value that limiter.lua would.

-- A key with one bucket and nothing else to remember has the short form: SHORT, the time of writing, and the rule.
local SHORT, SHORT_FIELDS, SHORT_SIZE = 'pawl1b', '<c6ddddddd', 62

local policy, ops = ARGV[1], ARGV[2]
local value = redis.call('GET', KEYS[1])

if #policy == 40 and #ops == 64 and (not value or #value == SHORT_SIZE) then
	local pack, unpack = struct.pack, struct.unpack
	local verb, n, _, headroom, want, _, returned = unpack('<ddddddd', ops)
	local kind, tokens, micros, limit = unpack('<dddd', policy, 9)
	local form, written, wasKind, wasTokens, wasMicros, wasLimit, whole, part = SHORT, clock, kind, tokens, micros, limit, 0, 0
	if value then form, written, wasKind, wasTokens, wasMicros, wasLimit, whole, part = unpack(SHORT_FIELDS, value) end

	if verb == 1 and n > 0 and headroom + want + returned == 0 and kind ~= SLIDING and tokens > 0 and form == SHORT and written <= clock
		and kind == wasKind and tokens == wasTokens and micros == wasMicros and limit == wasLimit and (whole + n + 1) * micros < 2^52 then
		local reset
		if kind == SMOOTH then
			local parts = whole * micros + part - (clock - written) * tokens
			parts = (parts > 0 and parts or 0) + n * micros
			part = parts % micros
			whole, reset = (parts - part) / micros, ceil(parts / tokens)
		else
			whole = whole - (clock - clock % micros - written + written % micros) / micros * tokens
			whole = (whole > 0 and whole or 0) + n
			reset = ceil(whole / tokens) * micros - clock % micros
		end
		local remaining = limit - whole - (part > 0 and 1 or 0)
		if remaining >= 0 then
			-- Two integers are quicker to format than one double, and each fits a 32-bit server's.
			local expires = ceil((clock + reset) / 1000)
			redis.call('SET', KEYS[1], pack(SHORT_FIELDS, SHORT, clock, kind, tokens, micros, limit, whole, part),
				'PXAT', string.format('%d%06d', expires / 1000000, expires % 1000000))
			return pack('<ddddd', 1, 0, remaining, reset, 0)
		end
	end
end
