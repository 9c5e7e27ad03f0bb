-- A key's rules are those of the last node that asked. A node with another policy takes their use over.

local window

local function kindOf(rule)
	if rule[1] ~= SLIDING then return bucket end
	window = window or newWindow()
	return window
end

-- likeness ranks how well one rule continues another, from 0 to 4.
local function likeness(a, b)
	if a[1] == b[1] and a[2] == b[2] and a[3] == b[3] and a[4] == b[4] then return 4 end
	return (a[3] == b[3] and 2 or 0) + (a[1] == b[1] and 1 or 0)
end

-- adopt returns the rules that are packed in policy from its ninth byte on, with the use that old has at the time at.
-- If they are the same rules, it returns old itself.
local function adopt(policy, old, now, at)
	local rules = {}
	local same = #old * 32 + 8 == #policy
	for i = 1, (#policy - 8) / 32 do
		local kind, rate, micros, limit = struct.unpack('<dddd', policy, i * 32 - 23)
		rules[i] = {kind, rate, micros, limit, 0, 0}
		if kind == SLIDING then rules[i][7], rules[i][8] = 0, {} end
		same = same and likeness(rules[i], old[i]) == 4
	end
	if same then return old end
	if #old == 0 then return rules end
	-- Pair the most alike first: the same rules in another order must not swap their use.
	local paired = {}
	for rank = 4, 0, -1 do
		for _, rule in ipairs(rules) do
			for _, was in ipairs(old) do
				if not paired[rule] and not paired[was] and likeness(rule, was) == rank then
					paired[was], paired[rule] = true, true
					kindOf(was).advance(was, now, at)
					kindOf(rule).inherit(rule, now, at, was)
				end
			end
		end
	end
	return rules
end
