-- Every verb of layers.lua, on any policies. keys and states have one of each for every layer of a request.

local policies = {}
for i, layer in ipairs(layers) do policies[i] = readPolicy(layer.policy) end

-- answer describes a layer. It ends with the receipt: the count of returns, and the use of the first three rules.
local function answer(k, state, verdict, wait, contested)
	local remaining, reset = standing(k, state)
	local returns, rules, marks = k.returns or {0, 0, 0}, state and state.rules or {}, {0, 0, 0, 0, 0, 0}
	for i = 1, math.min(#rules, 3) do marks[2 * i - 1], marks[2 * i] = rules[i][5], rules[i][6] end
	return pack(ANSWER, verdict, wait, remaining, reset > 0 and reset + k.now - clock or 0, k.now, contested and 1 or 0,
		returns[1], returns[3], unpack(marks))
end

-- decide answers as many of so many calls as get the same verdict, and returns that number too.
local function decide(keys, ops, at, times, takes)
	local states, contested, verdicts, waits, costs, admitted, calls = {}, {}, {}, {}, {}, true, times
	local patience, delay = unpackAt('<d', ops, at), 0
	for i, k in ipairs(keys) do
		local cost, headroom = unpackAt('<dd', ops, at + 16 * i - 8)
		states[i], contested[i] = move(k, policies[i], voidTickets)
		costs[i], verdicts[i], waits[i] = cost, judge(k, states[i], cost < 0 and cost or cost + headroom, patience, policies[i].reach)
		admitted, delay = admitted and verdicts[i] == ALLOWED, math.max(delay, waits[i])
		if times > 1 and states[i] then calls = math.min(calls, floor((standing(k, states[i]) - headroom) / cost)) end
	end
	calls = takes and admitted and math.max(calls, 1) or times
	local answers = {pack('<d', calls)}
	for i, k in ipairs(keys) do
		if takes and admitted and states[i] then take(k, states[i], costs[i] * calls, delay) end
		answers[i + 1] = answer(k, states[i], verdicts[i], admitted and delay or waits[i], contested[i])
	end
	return table.concat(answers), calls
end

-- giveBack refunds up to n tokens of a take to the state of its policy, which need not be the key's latest.
-- later is the tokens in the receipt's marks that were taken after it. A rule without a mark counts the take's tokens
-- as its oldest. delay is how far ahead the take was booked.
local function giveBack(k, policy, n, cost, later, takenAt, delay, series, total, ...)
	local state, marks = find(k, policy), {...}
	if not state then return end
	local returns = keepReturns(k)
	k.changed = true
	if returns[1] ~= series and returns[2] == 1 then return end
	local returned, most = later + returns[3] - (returns[1] == series and total or 0), 0
	for i, rule in ipairs(state.rules) do
		local whole, part = cost, 0
		if i <= 3 and marks[2 * i - 1] - returned >= cost then whole, part = marks[2 * i - 1] - returned, marks[2 * i] end
		local at = rule[1] == SLIDING and takenAt + delay or takenAt
		most = math.max(most, kindOf(rule).giveBack(rule, k.now, at, n, whole, part, returns[5]))
	end
	returns[3] = returns[3] + most
end

-- settle answers one call that corrects the cost of each layer.
local function settle(keys, ops, at)
	for i, k in ipairs(keys) do
		local place = at + 104 * (i - 1)
		local change = unpackAt('<d', ops, place)
		if change > 0 then charge(k, move(k, policies[i], voidTickets), change) end
		if change < 0 then giveBack(k, policies[i], -change, unpackAt('<dddddddddddd', ops, place + 8)) end
	end
	return pack('<d', 1) .. pack(ANSWER, ALLOWED, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0):rep(#keys), 1
end

function close(name)
	local k = open[name]
	open[name] = nil
	if k.unsaved then set(name, encode(k)) end
end

-- run applies ops to the keys of a request, which come after base. It returns their answers, and whether those count
-- on a write.
local function run(base, ops)
	local keys, answers, at = {}, {}, 1
	for i = 1, #layers do
		local name = KEYS[base + i]
		open[name] = open[name] or load(get(name))
		keys[i] = open[name]
	end

	while at <= #ops do
		local times, verb
		times, verb, at = unpackAt('<dd', ops, at)
		while times > 0 do
			local text, calls = (verb == SETTLE and settle or decide)(keys, ops, at, times, verb == TAKE)
			answers[#answers + 1], times = text, times - calls
		end
		at = at + (verb == SETTLE and 104 * #layers or 8 + 16 * #layers)
	end

	local changed = false
	for _, k in ipairs(keys) do
		changed = changed or k.changed
		k.unsaved, k.changed = k.unsaved or k.changed, false
	end
	return table.concat(answers), changed
end
