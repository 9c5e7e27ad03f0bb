-- The arithmetic of a policy as a whole, which is a list of rules of any kinds.

local window

-- kindOf needs window.lua only if it meets a sliding window, which no account has.
local function kindOf(rule)
	if rule[1] ~= SLIDING then return bucket end
	window = window or newWindow()
	return window
end

-- unused returns a copy of a rule that has no tokens in use.
local function unused(rule)
	local copy = {rule[1], rule[2], rule[3], rule[4], 0, 0, rule[7], rule[8]}
	if rule[1] == SLIDING then copy[7], copy[8] = 0, {} end
	return copy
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

local function freshAt(rules, now) return now + select(2, balance(rules, now)) end

-- memory returns about how long a rule that is empty takes to be fresh.
local function memory(rule)
	local periods = rule[1] == SLIDING and 1 or rule[4] / rule[2]
	return (rule[1] == SMOOTH and periods or ceil(periods)) * rule[3]
end

-- longestMemory returns how long that can take.
local function longestMemory(rule)
	if rule[1] == CALENDAR then return longestWindow(rule) end
	return ceil(memory(rule) + (rule[1] == SLIDING and rule[3] / rule[2] or 0))
end

-- distance is 0 for the same rule, 0.5 for the same period and kind, and otherwise the ratio of the periods.
local function distance(a, b)
	if a[1] ~= b[1] or a[3] ~= b[3] then return math.max(a[3], b[3]) / math.min(a[3], b[3]) end
	return a[2] == b[2] and a[4] == b[4] and (a[1] ~= CALENDAR or a[7] == b[7]) and 0 or 0.5
end

-- same reports whether two policies have the same arithmetic, and so share a state.
local function same(a, b)
	if #a ~= #b then return false end
	for i = 1, #a do
		if distance(a[i], b[i]) > 0 then return false end
	end
	return true
end
