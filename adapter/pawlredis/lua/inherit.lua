-- The use with which a policy starts when it is new to a key.

-- inUse returns whole tokens, rounded up.
local function inUse(rule) return rule[5] + (rule[1] == SLIDING and rule[6] or math.min(rule[6], 1)) end

-- sourcesIn returns, by the index of each rule of a policy, the rule of old that it inherits from. Some may have none.
local function sourcesIn(old, policy)
	-- Pair the most alike first: the same rules in another order must not swap their use.
	local sources, paired = {}, {}
	for _ = 1, math.min(#policy, #old) do
		local least, heir, nearest = NEVER
		for i, rule in ipairs(policy) do
			for _, was in ipairs(old) do
				local apart = (sources[i] or paired[was]) and NEVER or distance(rule, was)
				if apart < least then least, heir, nearest = apart, i, was end
			end
		end
		sources[heir], paired[nearest] = nearest, true
	end
	-- A rule that is left over takes the most used of up to twice its memory, as those tokens are recent enough for it.
	for i, rule in ipairs(policy) do
		for _, was in ipairs(sources[i] and {} or old) do
			local recent = memory(was) <= 2 * memory(rule)
			if recent and (not sources[i] or inUse(was) > inUse(sources[i])) then sources[i] = was end
		end
	end
	return sources
end

-- usesMore compares two uses of one rule. Of two windows with as many tokens, the one that holds them longer uses more.
local function usesMore(a, b, now)
	if a[5] ~= b[5] then return a[5] > b[5] end
	if a[6] ~= b[6] then return a[6] > b[6] end
	return freshAt({a}, now) > freshAt({b}, now)
end

-- inherit returns the rules of a policy, each with the most use that any of the states gives it, up to empty.
local function inherit(policy, states, now)
	local rules = {}
	for i = 1, #policy do rules[i] = unused(policy[i]) end
	for _, state in ipairs(states) do
		for i, source in pairs(sourcesIn(state.rules, policy)) do
			local heir = unused(policy[i])
			kindOf(heir).inherit(heir, now, source, inUse(source))
			if usesMore(heir, rules[i], now) then rules[i] = heir end
		end
	end
	return rules
end
