-- Every verb of a limiter.

local TAKE, PEEK, CHARGE, PAUSE, RESET, GIVE_BACK = 1, 2, 3, 4, 5, 6

-- A block of prepaid permits is on record for longer than its node may spend it, so that there is time to hand it back.
local BLOCK_LIFE, MAX_BLOCKS = 2000000, 256

local function book(s, n, delay)
	local now, rules = s.now, s.rules
	for i = 1, #rules do kindOf(rules[i]).book(rules[i], now, delay, n) end
	chargeOthers(s.others, rules, now, n)
	-- Time that a rule waits for another, or for a pause, is not use: a change of policy must not price it as such.
	s.bookedUntil = math.max(s.bookedUntil, (#rules > 1 or rules[1] and rules[1][1] == SLIDING) and now + delay or s.pausedUntil)
	s.changed = true
end

-- takeBack takes a block back once, and only while it is on record: that keeps the bound, whatever is sent late or twice.
local function takeBack(s, block, unspent)
	for i = #s.blocks, 1, -1 do
		if s.blocks[i][1] == block then charge(s, -math.min(unspent, table.remove(s.blocks, i)[2])) end
	end
end

-- sell returns the size of a new block. All blocks together stay within a tenth of the limit.
-- Each takes at most half of what is left of that, so that nodes share it.
local function sell(s, block, want)
	local limit, held, blocks = 2^53, 0, s.blocks
	for _, rule in ipairs(s.rules) do limit = math.min(limit, rule[4]) end
	for i = 1, #blocks do held = held + blocks[i][2] end
	local size = math.min(want, ceil((floor(limit / 10) - held) / 2), (standing(s)))
	if size <= 0 or #blocks >= MAX_BLOCKS then return 0 end
	take(s, size)
	blocks[#blocks + 1] = {block, size, s.now + BLOCK_LIFE}
	return size
end

-- reset forgets all use. If the key may have tickets, it leaves a mark that voids them.
local function reset(s, hasTickets)
	if hasTickets or s.returns then
		local returns = keepReturns(s)
		returns[1], returns[2], returns[3] = math.max(s.now, returns[1] + 1), 1, 0
	end
	local others = {}
	for _, other in ipairs(s.others) do
		if hasCalendar(other[2]) then others[#others + 1] = other end -- Otherwise its copy would bring it back.
	end
	s.rules, s.pausedUntil, s.bookedUntil, s.blocks, s.others = freshRules(policy), 0, 0, {}, others
	charge(s, -2^53)
end

-- run applies ops to a key that has the given value. It returns their answers and, if the state has changed, what encode does,
-- and whether the answers hold even if that cannot be written.
local function run(value, ops, copied)
	local s = load(value)
	enter(s, policy, copied)
	local now, answers, asked, untilFresh = s.now, {}, false, 0
	for at = 1, #ops, OP_SIZE do
		local times, verb, n, patience, want, block, returned, unspent, takenAt = struct.unpack('<ddddddddd', ops, at)
		takeBack(s, returned, unspent)
		asked = asked or verb ~= PEEK

		-- Each round answers as many of the op's calls as get the same verdict.
		while times > 0 do
			local calls, verdict, wait, bought = times, ALLOWED, 0, 0
			if verb == TAKE or verb == PEEK then
				verdict, wait = judge(s, n, patience)
			elseif verb == CHARGE then
				charge(s, n * times)
			elseif verb == PAUSE then
				s.pausedUntil, s.changed = math.max(s.pausedUntil, math.min(now + n, 2^53 - 1)), true
			elseif verb == RESET then
				reset(s, n > 0)
			elseif verb == GIVE_BACK and (s.contested or not s.adopted) then -- Rules that are new to the key cannot tell what has been regained.
				calls = 1
				eachRule(s, function(rule, kind) kind.giveBack(rule, now, takenAt, n, n, 0) end)
			end

			if verb == TAKE and verdict == ALLOWED and wait > 0 then
				calls = 1
				book(s, n, wait)
			elseif verb == TAKE and verdict == ALLOWED then
				if times > 1 and #s.rules > 0 then calls = math.max(math.min(times, floor(standing(s) / n)), 1) end
				take(s, n * calls)
				if want > 0 then bought = sell(s, block, want) end
			end

			local remaining
			remaining, untilFresh = standing(s)
			answers[#answers + 1] = struct.pack('<dddddddd', calls, verdict, wait, remaining, untilFresh > 0 and untilFresh + now - clock or 0,
				now, s.contested and verb ~= PEEK and 1 or 0, bought)
			times = times - calls
		end
	end

	-- A refusal records a new policy too, as its RetryAfter counts on those rules from now on. A peek records nothing.
	if not s.changed and not (s.adopted and asked) then return table.concat(answers) end
	local successor, lasts = encode(s, untilFresh)
	return table.concat(answers), successor, lasts, not s.changed
end
