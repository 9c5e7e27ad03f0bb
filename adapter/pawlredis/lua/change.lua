-- During a deploy, nodes with different policies ask for one key. Each must judge by its own rules, and on all that the key has been given.
--
-- So a key has the rules of the node that wrote last, and a list of others: {until, rules} for each policy that it has had lately.
-- Every admission is charged to them all. Whichever policy admitted last has thus seen all the traffic, and so the fleet as a whole
-- keeps to the laxer one. A policy that is new to the key starts with the tokens that the latest has in use.

local MAX_OTHERS, LEAST_MEMORY = 3, 60000000

local window

-- kindOf needs window.lua only if it meets a sliding window, which no account has.
local function kindOf(rule)
	if rule[1] ~= SLIDING then return bucket end
	window = window or newWindow()
	return window
end

local function advance(rules, from, to)
	for i = 1, #rules do kindOf(rules[i]).advance(rules[i], from, to) end
end

-- balance returns the tokens that the rules have, and the wait until they are fresh.
local function balance(rules, now)
	local remaining, reset = NEVER, 0
	for i = 1, #rules do
		local rule, kind = rules[i], kindOf(rules[i])
		local left, wait = kind.remaining(rule, now), kind.wait(rule, now, rule[4])
		if left < remaining then remaining = left end
		if wait > reset then reset = wait end
	end
	return remaining, reset
end

local function inUse(rule) return rule[5] + (rule[1] == SLIDING and rule[6] or math.min(rule[6], 1)) end

-- memory returns about how long a rule that is spent takes to be fresh.
local function memory(rule)
	if rule[1] == SLIDING then return rule[3] + ceil(rule[3] / rule[2]) end
	local periods = rule[4] / rule[2]
	return ceil((rule[1] == STEPPED and ceil(periods) or periods) * rule[3])
end

-- likeness ranks how well one rule continues another, from 0 to 4.
local function likeness(a, b)
	if a[1] == b[1] and a[2] == b[2] and a[3] == b[3] and a[4] == b[4] then return 4 end
	return (a[3] == b[3] and 2 or 0) + (a[1] == b[1] and 1 or 0)
end

local function same(a, b)
	if #a ~= #b then return false end
	for i = 1, #a do
		if likeness(a[i], b[i]) < 4 then return false end
	end
	return true
end

-- inherit gives fresh rules the use that old has at the time at.
local function inherit(rules, old, now, at)
	old = cmsgpack.unpack(cmsgpack.pack(old))
	advance(old, now, at)
	-- Pair the most alike first: the same rules in another order must not swap their use.
	local paired = {}
	for rank = 4, 0, -1 do
		for _, rule in ipairs(rules) do
			for _, was in ipairs(old) do
				if not paired[rule] and not paired[was] and likeness(rule, was) == rank then
					paired[was], paired[rule] = true, true
					kindOf(rule).inherit(rule, now, at, was)
				end
			end
		end
	end
	-- A rule that is left over counts what a rule of no longer memory has in use, as those tokens are recent enough for it.
	for _, rule in ipairs(rules) do
		local most
		for _, was in ipairs(paired[rule] and {} or old) do
			if memory(was) <= memory(rule) and (not most or inUse(was) > inUse(most)) then most = was end
		end
		if most then kindOf(rule).inherit(rule, now, at, most) end
	end
end

-- adopt returns the state of the rules wanted, which are fresh, at a key whose latest rules are stored. It brings others up to date.
-- Its second result is true if the key has had these rules before, and another policy since.
local function adopt(wanted, stored, others, now, at)
	if same(wanted, stored) then return stored end
	if #wanted == 0 or #stored == 0 then -- No limit remembers nothing.
		for i = #others, 1, -1 do others[i] = nil end
		return wanted
	end
	local earlier
	for i = #others, 1, -1 do
		if same(wanted, others[i][2]) then earlier = table.remove(others, i)[2] end
	end
	if not earlier then inherit(wanted, stored, now, at) end
	-- A policy is kept until its own use has been regained.
	local life = LEAST_MEMORY
	for i = 1, #stored do life = math.max(life, memory(stored[i])) end
	if #others == MAX_OTHERS then table.remove(others, 1) end
	others[#others + 1] = {math.min(now + life, 2^53 - 1), stored}
	return earlier or wanted, earlier ~= nil
end

-- advanceOthers returns the others that are still kept, as of now.
local function advanceOthers(others, written, now)
	local kept = {}
	for _, other in ipairs(others or kept) do
		if other[1] > now then
			advance(other[2], written, now)
			kept[#kept + 1] = other
		end
	end
	return kept
end

-- eachOther calls act with each rule of the others, and its kind.
local function eachOther(others, act)
	for _, other in ipairs(others) do
		for _, rule in ipairs(other[2]) do act(rule, kindOf(rule)) end
	end
end

-- chargeOthers charges the others for n tokens that rules have just given. It puts them no deeper in debt than the tokens that rules
-- have in use, or a stricter policy would begin with all that a laxer one had admitted during the deploy.
local function chargeOthers(others, rules, now, n)
	if #others == 0 then return end
	local deepest = NEVER
	for i = 1, #rules do deepest = math.min(deepest, inUse(rules[i])) end
	deepest = math.max(deepest, n)
	eachOther(others, function(rule, kind)
		kind.charge(rule, now, math.max(math.min(n, rule[4] + deepest - inUse(rule)), 0))
	end)
end

-- othersLast returns the time until which the others matter.
local function othersLast(others, now)
	local lasts = now
	for _, other in ipairs(others) do
		lasts = math.max(lasts, math.min(other[1], now + select(2, balance(other[2], now))))
	end
	return lasts
end
