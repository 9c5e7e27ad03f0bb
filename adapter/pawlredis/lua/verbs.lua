-- Every verb of a limiter.

local TAKE, PEEK, CHARGE, PAUSE, RESET, GIVE_BACK = 1, 2, 3, 4, 5, 6

-- A block of prepaid permits is on record for longer than its node may spend it, so that there is time to hand it back.
local BLOCK_LIFE, MAX_BLOCKS = 2000000, 256

local policy = readPolicy(ARGV[1])

-- takeBack takes a block back once, and only while it is on record: that keeps the bound, whatever is sent late or twice.
local function takeBack(k, block, unspent)
	for i = #k.blocks, 1, -1 do
		if k.blocks[i][1] == block then
			refund(k, find(k, policy), math.min(unspent, table.remove(k.blocks, i)[2]))
			k.changed = true
		end
	end
end

-- sell returns the size of a new block. All blocks together stay within a tenth of the limit.
-- Each takes at most half of what is left of that, so that nodes share it.
local function sell(k, state, block, want)
	local limit, held, blocks = 2^53, 0, k.blocks
	for _, rule in ipairs(state.rules) do limit = math.min(limit, rule[4]) end
	for i = 1, #blocks do held = held + blocks[i][2] end
	local size = math.min(want, ceil((floor(limit / 10) - held) / 2), (standing(k, state)))
	if size <= 0 or #blocks >= MAX_BLOCKS then return 0 end
	charge(k, state, size)
	blocks[#blocks + 1] = {block, size, k.now + BLOCK_LIFE}
	return size
end

-- reset forgets all use. If the key may have tickets, it leaves a mark that voids them.
local function reset(k, hasTickets)
	if hasTickets or k.returns then voidTickets(k) end
	if k.returns then k.returns[5] = nil end
	k.states, k.pausedUntil, k.blocks, k.changed = {}, 0, {}, true
end

-- run applies ops to a key that has the given value. It returns their answers and, if the key is to be written,
-- what encode does, and whether the answers hold even if the write fails.
local function run(value, ops)
	local k, answers = load(value), {}
	local now = k.now
	for at = 1, #ops, OP_SIZE do
		local times, verb, n, patience, want, block, returned, unspent, takenAt = struct.unpack('<ddddddddd', ops, at)
		takeBack(k, returned, unspent)
		local state, contested
		if verb == TAKE or verb == CHARGE and n > 0 then
			state, contested = move(k, policy, voidTickets)
		elseif verb == PEEK then
			state = preview(k, policy)
			if state and want > 0 then state = {rules = {state.rules[want]}, ends = state.ends} end
		else
			state = find(k, policy)
		end

		-- Each round answers as many of the op's calls as get the same verdict.
		while times > 0 do
			local calls, verdict, wait, bought = times, ALLOWED, 0, 0
			if verb == TAKE or verb == PEEK then
				verdict, wait = judge(k, state, n, patience, policy.reach)
			elseif verb == PAUSE then
				k.pausedUntil, k.changed = math.max(k.pausedUntil, math.min(now + n, LAST_TIME)), true
			elseif verb == RESET then
				reset(k, n > 0)
			elseif verb == CHARGE and n < 0 then
				refund(k, state, -n * times)
			elseif verb == CHARGE and state then
				charge(k, state, n * times)
			elseif verb == GIVE_BACK and state then
				calls, k.changed = 1, true
				for _, rule in ipairs(state.rules) do kindOf(rule).giveBack(rule, now, takenAt, n, n, 0, k.returns and k.returns[5]) end
			end

			local takes = verb == TAKE and verdict == ALLOWED and state
			if takes and wait > 0 then
				calls = 1
				take(k, state, n, wait)
			elseif takes then
				if times > 1 then calls = math.max(math.min(times, floor(standing(k, state) / n)), 1) end
				charge(k, state, n * calls)
				if want > 0 then bought = sell(k, state, block, want) end
			end

			local remaining, untilFresh = standing(k, state)
			answers[#answers + 1] = struct.pack('<dddddddd', calls, verdict, wait, remaining,
				untilFresh > 0 and untilFresh + now - clock or 0, now, contested and 1 or 0, bought)
			times = times - calls
		end
	end

	if not k.changed and not k.unsaved then return table.concat(answers) end
	local successor, lasts = encode(k)
	return table.concat(answers), successor, lasts, not k.changed
end
