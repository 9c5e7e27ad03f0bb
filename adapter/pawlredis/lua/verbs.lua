-- Every verb, on any policy.

local TAKE, PEEK, CHARGE, PAUSE, RESET, GIVE_BACK = 1, 2, 3, 4, 5, 6
local ALLOWED, REFUSED, HOPELESS, PAUSED = 1, 2, 3, 6

-- A block of prepaid permits is on record for longer than its node may spend it, so that there is time to hand it back.
local BLOCK_LIFE, MAX_BLOCKS = 2000000, 256

-- The long form of a value is LONG and then, in MessagePack, the variables that run starts with. The last is left out if it is empty.
local LONG = 'pawl1m'

-- freshRules returns the rules that are packed in policy from its ninth byte on.
local function freshRules()
	local rules = {}
	for i = 1, (#policy - 8) / 32 do
		local kind, rate, micros, limit = struct.unpack('<dddd', policy, i * 32 - 23)
		rules[i] = {kind, rate, micros, limit, 0, 0}
		if kind == SLIDING then rules[i][7], rules[i][8] = 0, {} end
	end
	return rules
end

-- run applies ops to a key that has the given value. It returns their answers and, if the state has changed, the new value or false
-- if that is fresh, the time until which it matters, and whether the answers hold even if it cannot be written.
local function run(value, ops)
	local now, pausedUntil, bookedUntil, stored, blocks, others = clock, 0, 0, {}, {}, {}

	if value then
		local form, written = value:sub(1, #SHORT), nil
		if form == SHORT and #value == SHORT_SIZE then
			local kind, tokens, micros, limit, at, whole, part = struct.unpack('<ddddddd', value, #SHORT + 1)
			written, stored[1] = at, {kind, tokens, micros, limit, whole, part}
		elseif form == LONG then
			written, pausedUntil, bookedUntil, stored, blocks, others = cmsgpack.unpack(value:sub(#LONG + 1))
		else
			return {err = FOREIGN}
		end
		-- A clock that has stepped back stands still for this key until it has caught up.
		if written > now then now = written end
		advance(stored, written, now)
		others = advanceOthers(others, written, now)
		for i = #blocks, 1, -1 do
			if blocks[i][3] <= now then table.remove(blocks, i) end
		end
	end

	local rules, contested = adopt(freshRules(), stored, others, now, bookedUntil > now and bookedUntil or now)
	local adopted = value and rules ~= stored
	local changed, asked = false, false

	local function take(n)
		for i = 1, #rules do kindOf(rules[i]).charge(rules[i], now, n) end
		chargeOthers(others, rules, now, n)
		changed = true
	end

	local function eachRule(act)
		for i = 1, #rules do act(rules[i], kindOf(rules[i])) end
		eachOther(others, act)
		changed = true
	end

	local function charge(n)
		eachRule(function(rule, kind) kind.charge(rule, now, n) end)
	end

	-- standing is balance, with the pause.
	local function standing()
		local remaining, reset = balance(rules, now)
		if pausedUntil > now then return 0, math.max(reset, pausedUntil - now) end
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
		if wait > patience then return wait == paused and PAUSED or REFUSED, wait - patience + now - clock end
		return ALLOWED, wait
	end

	local function book(n, delay)
		for i = 1, #rules do kindOf(rules[i]).book(rules[i], now, delay, n) end
		chargeOthers(others, rules, now, n)
		-- Time that a rule waits for another, or for a pause, is not use: a change of policy must not price it as such.
		bookedUntil = math.max(bookedUntil, (#rules > 1 or rules[1] and rules[1][1] == SLIDING) and now + delay or pausedUntil)
		changed = true
	end

	-- takeBack takes a block back once, and only while it is on record: that keeps the bound, whatever is sent late or twice.
	local function takeBack(block, unspent)
		for i = #blocks, 1, -1 do
			if blocks[i][1] == block then charge(-math.min(unspent, table.remove(blocks, i)[2])) end
		end
	end

	-- sell returns the size of a new block. All blocks together stay within a tenth of the limit.
	-- Each takes at most half of what is left of that, so that nodes share it.
	local function sell(block, want)
		local limit, held = 2^53, 0
		for i = 1, #rules do limit = math.min(limit, rules[i][4]) end
		for i = 1, #blocks do held = held + blocks[i][2] end
		local size = math.min(want, ceil((floor(limit / 10) - held) / 2), (standing()))
		if size <= 0 or #blocks >= MAX_BLOCKS then return 0 end
		take(size)
		blocks[#blocks + 1] = {block, size, now + BLOCK_LIFE}
		return size
	end

	local answers, reset = {}, 0
	for at = 1, #ops, OP_SIZE do
		local times, verb, n, patience, headroom, want, block, returned, unspent, takenAt = struct.unpack('<dddddddddd', ops, at)
		takeBack(returned, unspent)
		asked = asked or verb ~= PEEK

		-- Each round answers as many of the op's calls as get the same verdict.
		while times > 0 do
			local calls, verdict, wait, bought = times, ALLOWED, 0, 0
			if verb == TAKE or verb == PEEK then
				verdict, wait = judge(n < 0 and n or n + headroom, patience)
			elseif verb == CHARGE then
				charge(n * times)
			elseif verb == PAUSE then
				pausedUntil, changed = math.max(pausedUntil, math.min(now + n, 2^53 - 1)), true
			elseif verb == RESET then
				rules, pausedUntil, bookedUntil, blocks, others, changed = freshRules(), 0, 0, {}, {}, true
			elseif verb == GIVE_BACK and (contested or not adopted) then -- Rules that are new to the key cannot tell what has been regained.
				calls = 1
				eachRule(function(rule, kind) kind.giveBack(rule, now, takenAt, n) end)
			end

			if verb == TAKE and verdict == ALLOWED and wait > 0 then
				calls = 1
				book(n, wait)
			elseif verb == TAKE and verdict == ALLOWED then
				if times > 1 and #rules > 0 then calls = math.max(math.min(times, floor((standing() - headroom) / n)), 1) end
				take(n * calls)
				if want > 0 then bought = sell(block, want) end
			end

			local remaining
			remaining, reset = standing()
			answers[#answers + 1] = struct.pack('<dddddddd', calls, verdict, wait, remaining, reset > 0 and reset + now - clock or 0,
				now, contested and verb ~= PEEK and 1 or 0, bought)
			times = times - calls
		end
	end

	-- A refusal records a new policy too, as its RetryAfter counts on those rules from now on. A peek records nothing.
	answers = table.concat(answers)
	if not changed and not (adopted and asked) then return answers end

	local lasts = now + reset
	if bookedUntil > lasts then bookedUntil = lasts end -- A fresh state remembers no booking.
	if #blocks > 0 and blocks[#blocks][3] > lasts then lasts = blocks[#blocks][3] end
	if #others > 0 then lasts = math.max(lasts, othersLast(others, now)) end
	if lasts <= now then return answers, false, lasts, not changed end
	if #rules == 1 and rules[1][1] ~= SLIDING and pausedUntil <= now and bookedUntil <= now and #blocks + #others == 0 then
		local b = rules[1]
		value = SHORT .. struct.pack('<ddddddd', b[1], b[2], b[3], b[4], now, b[5], b[6])
	else
		value = LONG .. cmsgpack.pack(now, pausedUntil, bookedUntil, rules, blocks) .. (#others > 0 and cmsgpack.pack(others) or '')
	end
	return answers, value, lasts, not changed
end
