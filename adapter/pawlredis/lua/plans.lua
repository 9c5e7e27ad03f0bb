-- How a limiter's key and a quota's account pass between policies. "Plans" in docs/layers.md has the rule.
--
-- A key k has the time now, and states: one {rules, ends} for each policy that it has been under lately, oldest first.
-- latest is the state that was named last. No other outlasts it.
--
-- Among several, a state is dropped at the time ends, by which its own admissions have been regained. So the requests
-- that name a policy never exceed it, and what other policies have admitted cannot keep it empty for longer.
-- A lone state is a plain key: its ends is NEVER, and it is over once it is fresh.
--
-- Formats 1 and 2 store no end for the latest state, and their debts may come from a change of policy. Such a state is
-- marked doubtful, and once the key has left it, it lasts no longer than it takes to refill from empty.
--
-- k.changed is set if an answer holds only once the key is written, and k.unsaved if it should be written anyway.
-- Unlimited has no rules and no state, so nil stands for its state.

--[[template "rules.lua"]]
--[[template "inherit.lua"]]

local MAX_STATES = 8

local function isInDebt(state)
	for _, rule in ipairs(state.rules) do
		if inUse(rule) > rule[4] then return true end
	end
	return false
end

-- loadStates gives a key the states that storedStates returned at the time written, as of k.now.
local function loadStates(k, written, rules, others, ends, place)
	local all, now = {}, k.now
	for i, other in ipairs(others or all) do all[i] = {ends = other[1], rules = other[2]} end
	if #rules > 0 then table.insert(all, place or #all + 1, {ends = ends, rules = rules}) end
	for _, state in ipairs(all) do
		for _, rule in ipairs(state.rules) do kindOf(rule).advance(rule, written, now) end
	end
	k.states, k.latest = all, all[place or #all]
	if #rules > 0 and not ends then k.latest.doubtful = isInDebt(k.latest) end
	if #all > 1 then
		if not ends then
			k.latest.ends = freshAt(k.latest.rules, now)
			for _, other in ipairs(others) do k.latest.ends = math.max(k.latest.ends, other[1]) end
		end
		for i = #all, 1, -1 do
			if all[i].ends >= LAST_TIME then all[i].ends = NEVER end
			if all[i].ends <= now then table.remove(all, i) end
		end
	end
	if #all == 1 then all[1].ends = NEVER end
end

-- storedStates returns the latest state's rules, the others as {ends, rules}, and the latest's end and place.
-- A lone state needs those two only to tell its debt from a doubtful one.
local function storedStates(k)
	local rules, others, ends, place = {}, {}
	for i, state in ipairs(k.states) do
		if state == k.latest then
			rules, ends, place = state.rules, math.min(state.ends, LAST_TIME), i
		else
			others[#others + 1] = {math.min(state.ends, LAST_TIME), state.rules}
		end
	end
	if not ends or k.latest.doubtful or #others == 0 and not isInDebt(k.latest) then return rules, others end
	return rules, others, ends, place
end

-- statesLast returns the time from which the key has no state.
local function statesLast(k)
	if #k.states == 1 then return freshAt(k.states[1].rules, k.now) end
	return #k.states > 1 and k.latest.ends or k.now
end

-- refundsLast returns the time until which a ticket from before now can have anything to give back.
local function refundsLast(k)
	local last = k.now
	for _, state in ipairs(k.states) do
		for _, rule in ipairs(state.rules) do
			local wait = math.min(kindOf(rule).wait(rule, k.now, rule[4]), longestMemory(rule))
			last = math.max(last, math.min(k.now + wait, state.ends, LAST_TIME))
		end
	end
	return last
end

-- find returns the state of a policy, or nil. It gives its calendar windows the starts that this node has sent.
local function find(k, policy)
	local found
	for _, state in ipairs(k.states) do
		if same(policy, state.rules) then found = state end
	end
	for i = 1, #policy do
		local starts = policy[i][1] == CALENDAR and policy[i][8]
		if starts and (k.now < starts[1] or k.now >= starts[#starts]) then
			error({err = "ERR this node's clock is more than a calendar window away from the server's"})
		end
		if starts and found then found.rules[i][8] = starts end
	end
	return found
end

-- addState returns a new state for a policy. If that displaces another, it first calls voidTickets with the key.
local function addState(k, policy, voidTickets)
	local states, now = k.states, k.now
	if #states == 1 then
		states[1].ends = freshAt(states[1].rules, now)
		if states[1].ends <= now then states[1] = nil end
	end
	local added = {rules = inherit(policy, states, now), ends = #states == 0 and NEVER or now}
	if #states >= MAX_STATES then
		local soonest, place = NEVER, 1
		for i, state in ipairs(states) do
			local over = math.min(freshAt(state.rules, now), state.ends)
			if over < soonest then soonest, place = over, i end
		end
		voidTickets(k)
		table.remove(states, place)
	end
	states[#states + 1] = added
	return added
end

-- move names a policy, and returns its state. That then lasts as long as any other, or a key that is refused would
-- inherit anew with each request. The second result is true if the key has had another policy since it had this one.
local function move(k, policy, voidTickets)
	if #policy == 0 then return nil, false end
	local known, previous = find(k, policy), k.latest
	local state = known or addState(k, policy, voidTickets)
	k.latest = state
	if #k.states == 1 or state == previous then return state, false end
	if previous and previous.doubtful then
		local refill = 0
		for _, rule in ipairs(previous.rules) do refill = math.max(refill, longestMemory(rule)) end
		previous.ends, previous.doubtful = math.min(previous.ends, k.now + refill), false
	end
	for _, other in ipairs(k.states) do state.ends = math.max(state.ends, other.ends) end
	k.unsaved = true
	return state, known ~= nil
end

-- preview returns the state that move would, and leaves the key as it is.
local function preview(k, policy)
	local copy = {now = k.now, states = {}}
	for i, state in ipairs(k.states) do copy.states[i] = {rules = state.rules, ends = state.ends} end
	return (move(copy, policy, function() end))
end

-- waitFor returns how long it is until a state has n tokens. It has all that it can hold when it ends.
local function waitFor(k, state, n)
	local wait = 0
	for _, rule in ipairs(state.rules) do
		if n > rule[4] then return NEVER end
		wait = math.max(wait, kindOf(rule).wait(rule, k.now, n))
	end
	return math.min(wait, state.ends - k.now)
end

-- balanceOf returns the tokens that a state has, and the wait until it is fresh or ends.
local function balanceOf(k, state)
	local remaining, reset = balance(state.rules, k.now)
	return remaining, math.min(reset, state.ends - k.now)
end

-- charge takes n tokens from the state that was just named, into debt if need be, and from the others up to empty.
-- With a delay, it books them.
local function charge(k, state, n, delay)
	local now, rules = k.now, state.rules
	for i = 1, #rules do
		local kind = kindOf(rules[i])
		if delay and now + delay >= state.ends then rules[i] = unused(rules[i]) end
		if delay then kind.book(rules[i], now, delay, n) else kind.charge(rules[i], now, n) end
	end
	k.changed, state.doubtful = true, state.doubtful and n == 0
	if #k.states == 1 then return end
	state.ends = math.max(state.ends, freshAt(rules, now))
	for _, other in ipairs(k.states) do
		for _, rule in ipairs(other ~= state and other.rules or {}) do kindOf(rule).chargeToEmpty(rule, now, n) end
	end
end

-- refund gives n tokens back to a state alone, up to fresh. The state may be nil.
local function refund(k, state, n)
	if not state then return end
	for _, rule in ipairs(state.rules) do kindOf(rule).charge(rule, k.now, -n) end
	k.changed = true
end
