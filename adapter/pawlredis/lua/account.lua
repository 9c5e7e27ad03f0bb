-- The script of a quota's accounts. ARGV[1] lists the tiers, the default first. Each key has one more argument, with
-- any number of ops. The reply has their answers for each key, or that key's error. account.go describes them all.

local FORMAT = 'pawl1a'
local SPEND, QUOTE, TOP_UP, MOVE, LOOK, GIVE_BACK, CHARGE, REFUND, RESET = 1, 2, 3, 4, 5, 6, 7, 8, 9
local ALLOWED, REFUSED, HOPELESS, OTHER_AMOUNT, TOO_MUCH = 1, 2, 3, 4, 5

--[[template "base.lua"]]
--[[template "bucket.lua"]]
--[[template "plans.lua"]]
--[[template "credit.lua"]]

-- tiers has the place of each tier's rule in ARGV[1], by its index from 0, and indexes has that index by its name.
local tiers, indexes = {}, {}
do
	local index, at = 0, 1
	while at <= #ARGV[1] do
		local name, after = struct.unpack('<Bc0', ARGV[1], at + (struct.unpack('<d', ARGV[1], at) == CALENDAR and 88 or 32))
		tiers[index], indexes[name], index, at = at, index, index + 1, after
	end
end

-- allowanceOf returns the policy of the tier with an index, and its limit. A rule of kind 0 stands for a tier that counts
-- nothing: it always has its limit, which is 0 or NEVER.
local function allowanceOf(index)
	local rule = readRule(ARGV[1], tiers[index])
	return {rule[1] ~= 0 and rule or nil}, rule[4]
end

-- load returns an account, which is a key as in plans.lua. Its tier is empty for the default. Its credit is negative if
-- it is in debt without an allowance. returned counts the allowance that tickets have given back, and voids the events
-- that have ended their refunds. keptUntil is when its receipts, its log and those counts stop mattering.
local function load(key)
	local a = {key = key, now = clock, tier = '', credit = 0, keptUntil = 0, states = {}, voids = 0, returned = 0}
	local value = redis.call('HGET', key, 'account')
	if value and value:sub(1, #FORMAT) == FORMAT then
		local written, rule, others, voids, returned, ends, place
		written, a.tier, a.credit, a.keptUntil, rule, others, voids, returned, ends, place =
			cmsgpack.unpack(value:sub(#FORMAT + 1))
		a.now, a.voids, a.returned = math.max(clock, written), voids or 0, returned or 0
		loadStates(a, written, {rule[1] and rule}, others, ends, place)
	elseif value or redis.call('EXISTS', key) == 1 then
		return nil
	end
	return a
end

local function store(a)
	local rules, others, ends, place = storedStates(a)
	local rest = ends and cmsgpack.pack(others, a.voids, a.returned, ends, place)
		or #others + a.voids + a.returned > 0 and cmsgpack.pack(others, a.voids, a.returned) or ''
	local fields = {'account', FORMAT .. cmsgpack.pack(a.now, a.tier, a.credit, a.keptUntil, rules[1] or {}) .. rest}
	for _, list in ipairs({'receipts', 'spent'}) do
		if a[list] then fields[#fields + 1], fields[#fields + 2] = list, cmsgpack.pack(a[list]) end
	end
	-- One command writes the credit with its receipt and its log.
	local failure, fatal = write('HSET', a.key, unpack(fields))
	if failure then return failure, fatal end
	if a.credit ~= 0 or a.tier ~= '' then return write('PERSIST', a.key) end
	return write('PEXPIREAT', a.key, expiry(math.max(statesLast(a), a.keptUntil)))
end

local function keepCounts(a) a.keptUntil = math.max(a.keptUntil, refundsLast(a)) end

local function voidTickets(a)
	keepCounts(a)
	a.voids = a.voids + 1
end

-- The next four functions take the state of the tier's allowance, or nil if it counts nothing, and the tier's limit.

-- standing returns what is left of the allowance, and the wait until it is whole.
local function standing(a, state, limit)
	if state then return balanceOf(a, state) end
	return limit, 0
end

-- judge returns the verdict on n tokens, and the wait before a retry.
local function judge(a, state, limit, n)
	local lacking = n - spendable(a)
	local wait = state and lacking > 0 and waitFor(a, state, lacking) or 0
	if n < 0 or lacking > limit or a.now + wait >= 2^53 then return HOPELESS, 0 end
	if wait > 0 then return REFUSED, wait + a.now - clock end
	return ALLOWED, 0
end

-- debit takes n tokens from the allowance, then from the credit, and returns the credit's share.
-- Any rest is a debt of the allowance, or of the credit in a tier that has none.
local function debit(a, state, limit, n)
	if limit == NEVER then return 0 end
	local credit = n - math.min(n, (standing(a, state, limit)))
	if state then
		credit = math.min(credit, spendable(a))
		charge(a, state, n - credit)
	end
	spendCredit(a, credit)
	return credit
end

-- spend charges for some of so many calls, of which one at least can pass. It returns how many, and the credit used.
local function spend(a, state, limit, n, times)
	if limit == NEVER then return times, 0 end
	local affordable = floor(standing(a, state, limit) / n) + floor(spendable(a) / n)
	-- A larger cost could make the quotients inexact.
	local calls = n < 2^30 and math.max(math.min(times, affordable), 1) or 1
	return calls, debit(a, state, limit, n * calls)
end

-- giveBack refunds up to n tokens of a spend to the allowance that it was charged to, whatever the tier is now.
-- The receipt is as account.go packs it.
local function giveBack(a, n, takenAt, receipt)
	local index, cost, later, voids, returned, whole, part = struct.unpack('<ddddddd', receipt)
	local state = n > 0 and voids == a.voids and find(a, (allowanceOf(index)))
	if not state then return end
	keepCounts(a)
	whole = a.returned >= returned and whole - later - (a.returned - returned) or 0
	if whole < cost then whole, part = cost, 0 end
	a.returned = a.returned + bucket.giveBack(state.rules[1], a.now, takenAt, n, whole, part)
end

local function reset(a)
	local owed = spendable(a) - a.credit
	unspend(a, owed, a.now)
	addCredit(a, owed)
	voidTickets(a)
	a.states = {}
end

-- serve applies ops to an account, and returns their answers, and the account if it is to be written.
local function serve(key, ops)
	local a = load(key)
	if not a then return {err = FOREIGN} end
	local answers, at = {}, 1
	while at <= #ops do
		local times, verb, n, credit, takenAt, text
		times, verb, n, credit, takenAt, text, at = struct.unpack('<dddddBc0', ops, at)
		if verb == MOVE then a.tier, a.changed = text, true end
		-- A tier that this node does not know keeps its name, and is served as the default.
		local index = indexes[a.tier] or 0
		local allowance, limit = allowanceOf(index)
		local state, contested
		if verb == SPEND or verb == QUOTE or verb == CHARGE then
			state, contested = move(a, allowance, voidTickets)
		elseif verb == MOVE then
			state = move(a, allowance, voidTickets)
		elseif verb == LOOK then
			state = preview(a, allowance)
		else
			state = find(a, allowance)
		end

		-- Each round answers as many of the op's calls as get the same verdict.
		while times > 0 do
			local calls, verdict, wait, creditUsed = times, ALLOWED, 0, 0
			if verb == SPEND or verb == QUOTE or verb == LOOK then
				verdict, wait = judge(a, state, limit, n)
				if verb == SPEND and verdict == ALLOWED then calls, creditUsed = spend(a, state, limit, n, times) end
			elseif verb == TOP_UP then
				calls, verdict, wait = 1, topUp(a, n, text)
			elseif verb == GIVE_BACK then
				calls = 1
				giveBackCredit(a, credit, takenAt)
				giveBack(a, n, takenAt, text)
			elseif verb == CHARGE then
				debit(a, state, limit, n * times)
			elseif verb == REFUND then
				refund(a, state, n * times - refundCredit(a, n * times))
			elseif verb == RESET then
				reset(a)
			end
			local remaining, untilWhole = standing(a, state, limit)
			local rule = state and state.rules[1]
			answers[#answers + 1] = struct.pack('<dddddddddddddd', calls, verdict, wait, remaining,
				untilWhole > 0 and untilWhole + a.now - clock or 0, a.now, contested and 1 or 0, index, a.credit, creditUsed,
				a.voids, a.returned, rule and rule[5] or 0, rule and rule[6] or 0)
			times = times - calls
		end
	end
	return table.concat(answers), (a.changed or a.unsaved) and a or nil
end

local reply, ops = {}, nil
for i = 1, #KEYS do
	if ARGV[i + 1] ~= '' then ops = ARGV[i + 1] end
	local ok, answers, account = pcall(serve, KEYS[i], ops)
	reply[i] = (ok or type(answers) == 'table') and answers or {err = answers}
	if account then
		local failure, fatal = store(account)
		if fatal then return failure end
		if failure and account.changed then reply[i] = failure end
	end
end
return reply
