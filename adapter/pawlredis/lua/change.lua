-- During a deploy, nodes with different policies ask for one key. Each must judge by its own rules, and on all that the key has been given.
--
-- So a key has the rules of the node that wrote last, and a list of others: {until, rules, since} for each policy that it has had lately.
-- It has been charged in full for the takes from the time since on, and so can have their refunds.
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
	local periods = rule[1] == SLIDING and 1 or rule[4] / rule[2]
	return (rule[1] == SMOOTH and periods or ceil(periods)) * rule[3]
end

-- longestMemory returns how long that can take.
local function longestMemory(rule)
	if rule[1] == CALENDAR then return longestWindow(rule) end
	return ceil(memory(rule) + (rule[1] == SLIDING and rule[3] / rule[2] or 0))
end

-- distance is least for the same rule, then for the same period and kind, and then grows with the ratio of the periods.
local function distance(a, b)
	if a[1] ~= b[1] or a[3] ~= b[3] then return math.max(a[3], b[3]) / math.min(a[3], b[3]) end
	return a[2] == b[2] and a[4] == b[4] and (a[1] ~= CALENDAR or a[7] == b[7]) and 0 or 0.5
end

local function same(a, b)
	if #a ~= #b then return false end
	for i = 1, #a do
		if distance(a[i], b[i]) > 0 then return false end
	end
	return true
end

local function hasCalendar(rules)
	for i = 1, #rules do
		if rules[i][1] == CALENDAR then return true end
	end
	return false
end

-- withStarts returns rules, whose calendar windows it has given the starts that the same rules have in wanted.
local function withStarts(rules, wanted, now)
	for i = 1, #wanted do
		local starts = wanted[i][1] == CALENDAR and wanted[i][8]
		if starts and (now < starts[1] or now >= starts[#starts]) then
			error({err = "ERR this node's clock is more than a calendar window away from the server's"})
		end
		if starts then rules[i][8] = starts end
	end
	return rules
end

-- find returns the state of some rules at a key, or nil.
local function find(wanted, stored, others)
	if same(wanted, stored) then return stored end
	for _, other in ipairs(others) do
		if same(wanted, other[2]) then return other[2] end
	end
end

-- remember adds a policy to the others, where it is kept until its own use has been regained.
local function remember(others, rules, now)
	local life = LEAST_MEMORY
	for i = 1, #rules do life = math.max(life, longestMemory(rules[i])) end
	if #others >= MAX_OTHERS then table.remove(others, 1) end
	others[#others + 1] = {math.min(now + life, 2^53 - 1), rules, now}
end

-- inherit gives fresh rules the use that old has at the time at.
local function inherit(rules, old, now, at)
	old = cmsgpack.unpack(cmsgpack.pack(old))
	advance(old, now, at)
	-- Pair the most alike first: the same rules in another order must not swap their use.
	local paired = {}
	for _ = 1, math.min(#rules, #old) do
		local least, heir, nearest = NEVER
		for _, rule in ipairs(rules) do
			for _, was in ipairs(old) do
				if not paired[rule] and not paired[was] and distance(rule, was) < least then least, heir, nearest = distance(rule, was), rule, was end
			end
		end
		paired[heir], paired[nearest] = true, true
		kindOf(heir).inherit(heir, now, at, nearest)
	end
	-- A rule that is left over counts what a rule of up to twice its memory has in use, as those tokens are recent enough for it.
	for _, rule in ipairs(rules) do
		local most
		for _, was in ipairs(paired[rule] and {} or old) do
			if memory(was) <= 2 * memory(rule) and (not most or inUse(was) > inUse(most)) then most = was end
		end
		if most then kindOf(rule).inherit(rule, now, at, most) end
	end
end

-- adopt returns the state of the rules wanted, which are fresh, at a key whose latest rules are stored. It brings others up to date.
-- Its second result is true if the key has had these rules before, and another policy since.
local function adopt(wanted, stored, others, now, at)
	if same(wanted, stored) then return withStarts(stored, wanted, now) end
	withStarts(wanted, wanted, now)
	if #wanted == 0 or #stored == 0 then -- No limit remembers nothing.
		for i = #others, 1, -1 do others[i] = nil end
		return wanted
	end
	local earlier
	for i = #others, 1, -1 do
		if same(wanted, others[i][2]) then earlier = table.remove(others, i)[2] end
	end
	if not earlier then inherit(wanted, stored, now, at) end
	remember(others, stored, now)
	return withStarts(earlier or wanted, wanted, now), earlier ~= nil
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
	for _, other in ipairs(others) do
		for _, rule in ipairs(other[2]) do
			local room = math.max(rule[4] + deepest - inUse(rule), 0)
			kindOf(rule).charge(rule, now, math.min(n, room))
			if room < n then other[3] = now + 1 end
		end
	end
end

-- othersLast returns the time until which the others matter. A calendar's does even if it is fresh, as its copy may not be.
local function othersLast(others, now)
	local lasts = now
	for _, other in ipairs(others) do
		local freshAt = hasCalendar(other[2]) and NEVER or now + select(2, balance(other[2], now))
		lasts = math.max(lasts, math.min(other[1], freshAt))
	end
	return lasts
end
