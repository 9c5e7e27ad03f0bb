-- Every verb of layers.lua, on any policies.

-- answer describes a layer. It ends with the receipt: the count of returns, and the tokens that the first three rules have in use.
local function answer(s, verdict, wait)
	local remaining, reset = standing(s)
	local returns, marks = s.returns or {0, 0, 0}, {0, 0, 0, 0, 0, 0}
	for i = 1, math.min(#s.rules, 3) do marks[2 * i - 1], marks[2 * i] = s.rules[i][5], s.rules[i][6] end
	return pack(ANSWER, verdict, wait, remaining, reset > 0 and reset + s.now - clock or 0, s.now, s.contested and 1 or 0,
		returns[1], returns[3], unpack(marks))
end

-- decide answers as many of so many calls as get the same verdict, and returns that number too.
local function decide(states, ops, at, times, takes)
	local verdicts, waits, costs, admitted, calls = {}, {}, {}, true, times
	for i, s in ipairs(states) do
		local cost, headroom = unpackAt('<dd', ops, at + 16 * (i - 1))
		costs[i], verdicts[i], waits[i] = cost, judge(s, cost < 0 and cost or cost + headroom, 0)
		admitted = admitted and verdicts[i] == ALLOWED
		if times > 1 and #s.rules > 0 then calls = math.min(calls, floor((standing(s) - headroom) / cost)) end
	end
	calls = takes and admitted and math.max(calls, 1) or times
	local answers = {pack('<d', calls)}
	for i, s in ipairs(states) do
		if takes and admitted and #s.rules > 0 then take(s, costs[i] * calls) end
		s.asked = s.asked or takes and #s.rules > 0 -- No limit leaves the key as it is.
		answers[i + 1] = answer(s, verdicts[i], waits[i])
	end
	return table.concat(answers), calls
end

-- giveBack refunds up to n tokens of a take under a policy, which the key may have left since, to it and to the others that were charged in full.
-- later is the tokens in the receipt's marks that were taken after it. A rule without a mark counts the take's tokens as its oldest.
local function giveBack(s, policy, n, cost, later, takenAt, series, total, ...)
	local rules, marks = find(freshRules(policy), s.rules, s.others), {...}
	if not rules then return end
	local returns = keepReturns(s)
	if returns[1] ~= series and returns[2] == 1 then return end
	local returned, most = later + returns[3] - (returns[1] == series and total or 0), 0
	for i, rule in ipairs(rules) do
		local whole, part = cost, 0
		if i <= 3 and marks[2 * i - 1] - returned >= cost then whole, part = marks[2 * i - 1] - returned, marks[2 * i] end
		most = math.max(most, kindOf(rule).giveBack(rule, s.now, takenAt, n, whole, part))
	end
	for _, other in ipairs(s.others) do
		for _, rule in ipairs(other[2] ~= rules and (other[3] or NEVER) <= takenAt and other[2] or {}) do
			most = math.max(most, kindOf(rule).giveBack(rule, s.now, takenAt, n, cost, 0))
		end
	end
	returns[3] = returns[3] + most
end

function close(key)
	local s = open[key]
	open[key] = nil
	if not s.unsaved then return end
	local value, expires = encode(s, select(2, standing(s)))
	set(key, value, expires)
	if s.copyKey then set(s.copyKey, value, expires) end
end

-- reopen returns the state of a layer's key, as an earlier request has left it.
local function reopen(layer, base)
	local key = KEYS[base + layer.offset]
	local s = open[key]
	if s and s.layer == layer then
		s.changed, s.adopted, s.contested = false, false, false
		return s
	end
	s = load(get(key))
	s.layer, s.key, s.copyKey = layer, key, layer.hasCopy and KEYS[base + layer.offset + 1]
	return s
end

-- A settlement leaves a key under the policy that it has, unless a node of the first release has dropped the calendar window.
local function settlesInPlace(s)
	return #s.rules > 0 and (not s.copyKey or find(freshRules(s.layer.policy), s.rules, s.others))
end

-- run applies ops to the keys of a request, which come after base. It returns their answers, and whether those count on a write.
local function run(base, ops)
	local states, answers, at = {}, {}, 1
	for i, layer in ipairs(layers) do states[i] = reopen(layer, base) end

	while at <= #ops do
		local times, verb
		times, verb, at = unpackAt('<dd', ops, at)
		for _, s in ipairs(states) do
			if not s.reach and not (verb == SETTLE and settlesInPlace(s)) then enter(s, s.layer.policy, s.copyKey and get(s.copyKey)) end
		end
		while times > 0 do
			local text, calls = nil, 1
			if verb == SETTLE then
				for i, s in ipairs(states) do
					local place = at + 96 * (i - 1)
					local change = unpackAt('<d', ops, place)
					if change > 0 then charge(s, change) end
					if change < 0 then giveBack(s, layers[i].policy, -change, unpackAt('<ddddddddddd', ops, place + 8)) end
				end
				text = pack('<d', 1) .. pack(ANSWER, ALLOWED, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0):rep(#layers)
			else
				text, calls = decide(states, ops, at, times, verb == TAKE)
			end
			answers[#answers + 1], times = text, times - calls
		end
		at = at + (verb == SETTLE and 96 or 16) * #layers
	end

	local changed = false
	for _, s in ipairs(states) do
		s.unsaved = s.unsaved or s.changed or s.adopted and s.asked -- As in verbs.lua.
		changed = changed or s.changed
		open[s.key] = (s.unsaved or not s.adopted) and s or nil
	end
	return table.concat(answers), changed
end
