-- What the scripts of limiters share besides base.lua.

-- A key with one bucket and nothing else to remember has the short form: SHORT, the rule's four constants,
-- the time of writing, and the tokens in use as a whole and a part.
local SHORT, SHORT_SIZE = 'pawl1b', 62

-- put writes a key's value, or deletes the key if that is false. It returns what write does.
local function put(key, value, lasts)
	if value then return write('SET', key, value, 'PXAT', expiry(lasts)) end
	return write('DEL', key)
end

-- shortcutFor returns nil unless a policy is one bucket. Its result serves the commonest call, a take of n tokens that are there at once,
-- and returns nil for any other. Otherwise it returns what key.lua would: the new value, what remains, the wait until
-- that is fresh, and the tokens in use.
local function shortcutFor(policy)
	if #policy ~= 40 then return end
	local pack, unpack = struct.pack, struct.unpack
	local kind, tokens, micros, limit = unpack('<dddd', policy, 9)
	local head = SHORT .. policy:sub(9)
	if kind == SLIDING or tokens == 0 then return end

	return function(value, n)
		if value and #value ~= SHORT_SIZE then return end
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
		if remaining >= 0 then return pack('<c38ddd', head, clock, whole, part), remaining, reset, whole, part end
	end
end

-- readAll returns the values of some keys in one command, or nil if each must be read on its own.
-- MGET takes a key of another type for a missing one, where GET fails.
local function readAll(keys)
	if #keys == 1 then return end
	local values, found = redis.call('MGET', unpack(keys)), 0
	for i = 1, #keys do found = found + (values[i] and 1 or 0) end
	if found == #keys or found == redis.call('EXISTS', unpack(keys)) then return values end
end
