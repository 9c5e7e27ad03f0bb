-- Every verb, on any policy.

local TAKE, PEEK, CHARGE, PAUSE, RESET = 1, 2, 3, 4, 5
local ALLOWED, REFUSED, HOPELESS = 1, 2, 3

-- A block of prepaid permits is on record for longer than its node may spend it, so that there is time to hand it back.
local BLOCK_LIFE, MAX_BLOCKS = 2000000, 256

-- The long form of a value is LONG and then, in MessagePack, the five variables that run starts with.
local LONG = 'pawl1m'

-- run applies ops to a key that has the given value. It returns their answers and, if the state has changed,
-- the new value and the time until which that matters, or false if it is fresh.
local function run(value, ops)
	local now, pausedUntil, bookedUntil, stored, blocks = clock, 0, 0, {}, {}

	if value then
		local form, written = value:sub(1, #SHORT), nil
		if form == SHORT and #value == SHORT_SIZE then
			local kind, tokens, micros, limit, at, whole, part = struct.unpack('<ddddddd', value, #SHORT + 1)
			written, stored[1] = at, {kind, tokens, micros, limit, whole, part}
		elseif form == LONG then
			written, pausedUntil, bookedUntil, stored, blocks = cmsgpack.unpack(value:sub(#LONG + 1))
		else
			return {err = FOREIGN}
		end
		-- A clock that has stepped back stands still for this key until it has caught up.
		if written > now then now = written end
		for i = 1, #stored do kindOf(stored[i]).advance(stored[i], written, now) end
		for i = #blocks, 1, -1 do
			if blocks[i][3] <= now then table.remove(blocks, i) end
		end
	end

	local rules = adopt(policy, stored, now, bookedUntil > now and bookedUntil or now)
	local changed, adopted = false, value and rules ~= stored

	local function charge(n)
		for i = 1, #rules do kindOf(rules[i]).charge(rules[i], now, n) end
		changed = true
	end

	-- balance returns the tokens that can be taken at once, and the wait until the state is fresh.
	local function balance(rules)
		local remaining, reset = NEVER, 0
		if pausedUntil > now then remaining, reset = 0, pausedUntil - now end
		for i = 1, #rules do
			local rule, kind = rules[i], kindOf(rules[i])
			local left, wait = kind.remaining(rule, now), kind.wait(rule, now, rule[4])
			if left < remaining then remaining = left end
			if wait > reset then reset = wait end
		end
		return remaining, reset
	end

	-- judge returns the verdict on n tokens, with the delay or the wait before a retry.
	local function judge(n, patience)
		local paused = pausedUntil > now and pausedUntil - now or 0
		local wait = paused
		for i = 1, #rules do
			local own = kindOf(rules[i]).wait(rules[i], now, n)
			if own > wait then wait = own end
		end
		if n < 0 or now + wait >= 2^53 then return HOPELESS, 0 end
		if wait == 0 then return ALLOWED, 0 end
		-- A leaky bucket's queue starts where a pause ends.
		local reach = struct.unpack('<d', policy)
		if wait - paused > reach and reach < patience then patience = reach end
		if wait > patience then return REFUSED, wait - patience + now - clock end
		return ALLOWED, wait
	end

	local answers, reset = {}, 0
	for at = 1, #ops, 64 do
		local verb, n, patience, headroom, want, block, returned, unspent = struct.unpack('<dddddddd', ops, at)
		local verdict, wait, bought = ALLOWED, 0, 0

		-- A block is taken back once, and only while it is on record: that keeps the bound, whatever is sent late or twice.
		local held = 0
		for i = #blocks, 1, -1 do
			if blocks[i][1] == returned then
				charge(-math.min(unspent, table.remove(blocks, i)[2]))
			else
				held = held + blocks[i][2]
			end
		end

		if verb == TAKE or verb == PEEK then
			verdict, wait = judge(n < 0 and n or n + headroom, patience)
			changed = changed or adopted and verb == PEEK
		elseif verb == CHARGE then
			charge(n)
		elseif verb == PAUSE then
			pausedUntil, changed = math.max(pausedUntil, math.min(now + n, 2^53 - 1)), true
		elseif verb == RESET then
			rules, pausedUntil, bookedUntil, blocks, changed = adopt(policy, {}), 0, 0, {}, true
		end

		if verb == TAKE and verdict == ALLOWED and wait > 0 then
			for i = 1, #rules do kindOf(rules[i]).book(rules[i], now, wait, n) end
			-- Time that a rule waits for another, or for a pause, is not use: a change of policy must not price it as such.
			bookedUntil = math.max(bookedUntil, (#rules > 1 or rules[1] and rules[1][1] == SLIDING) and now + wait or pausedUntil)
			changed = true
		elseif verb == TAKE and verdict == ALLOWED then
			charge(n)
			if want > 0 and #blocks < MAX_BLOCKS then
				-- All blocks together stay within a tenth of the limit. Each takes at most half of what is left, so that nodes share it.
				local limit = 2^53
				for i = 1, #rules do limit = math.min(limit, rules[i][4]) end
				bought = math.max(math.min(want, ceil((floor(limit / 10) - held) / 2), (balance(rules))), 0)
				if bought > 0 then
					charge(bought)
					blocks[#blocks + 1] = {block, bought, now + BLOCK_LIFE}
				end
			end
		end

		local remaining
		remaining, reset = balance(rules)
		answers[#answers + 1] = struct.pack('<ddddd', verdict, wait, remaining, reset > 0 and reset + now - clock or 0, bought)
	end

	-- A refusal records a new policy only if that refills sooner, as its RetryAfter has promised. Each change rounds against
	-- the key, so nodes that took turns to refuse under two policies would otherwise keep it empty.
	if adopted and not changed then
		changed = bookedUntil > now or reset < select(2, balance(stored))
	end

	answers = table.concat(answers)
	if not changed then return answers end

	local lasts = now + reset
	if bookedUntil > lasts then bookedUntil = lasts end -- A fresh state remembers no booking.
	if #blocks > 0 and blocks[#blocks][3] > lasts then lasts = blocks[#blocks][3] end
	if lasts <= now then return answers, false end
	if #rules == 1 and rules[1][1] ~= SLIDING and pausedUntil <= now and bookedUntil <= now and #blocks == 0 then
		local b = rules[1]
		return answers, SHORT .. struct.pack('<ddddddd', b[1], b[2], b[3], b[4], now, b[5], b[6]), lasts
	end
	return answers, LONG .. cmsgpack.pack(now, pausedUntil, bookedUntil, rules, blocks), lasts
end
