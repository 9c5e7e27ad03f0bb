-- The script of a quota's accounts. ARGV[1] lists the tiers, the default first. Each key has one more argument, with any number of ops.
-- The reply has their answers for each key, or that key's error. account.go describes them all.
-- An account is a hash, so that only a top-up reads its receipts.

--[[template "base.lua"]]
--[[template "bucket.lua"]]
--[[template "change.lua"]]

local FORMAT = 'pawl1a'
local SPEND, QUOTE, TOP_UP, MOVE, LOOK, GIVE_BACK, CHARGE, REFUND, RESET = 1, 2, 3, 4, 5, 6, 7, 8, 9
local ALLOWED, REFUSED, HOPELESS, OTHER_AMOUNT, TOO_MUCH = 1, 2, 3, 4, 5
local MAX_CREDIT, MAX_RECEIPTS, RECEIPT_LIFE = 2^53 - 1, 1000, 30 * 86400 * 1000000

-- tiers has the place of each tier's rule in ARGV[1], by its index from 0, and indexes has that index by its name.
local tiers, indexes = {}, {}
do
	local index, at = 0, 1
	while at <= #ARGV[1] do
		local name, after = struct.unpack('<Bc0', ARGV[1], at + (struct.unpack('<d', ARGV[1], at) == CALENDAR and 88 or 32))
		tiers[index], indexes[name], index, at = at, index, index + 1, after
	end
end

-- load returns an account. Its tier is empty for the default. Its rule is that of the latest tier that had one, or empty:
-- use outlasts a stay in a tier without. others is as in change.lua. Its credit is negative if it is in debt without an allowance.
-- returned counts the allowance that tickets have given back, and voids the resets and changes of rule, which end their refunds.
local function load(key)
	local a = {key = key, now = clock, tier = '', credit = 0, keptUntil = 0, rule = {}, others = {}, voids = 0, returned = 0}
	local value = redis.call('HGET', key, 'account')
	if value and value:sub(1, #FORMAT) == FORMAT then
		local written, voids, returned
		written, a.tier, a.credit, a.keptUntil, a.rule, a.others, voids, returned = cmsgpack.unpack(value:sub(#FORMAT + 1))
		a.voids, a.returned = voids or 0, returned or 0
		a.now = math.max(clock, written)
		if a.rule[1] then bucket.advance(a.rule, written, a.now) end
		a.others = advanceOthers(a.others, written, a.now)
	elseif value or redis.call('EXISTS', key) == 1 then
		return nil
	end
	return a
end

local function untilFresh(a) return a.rule[1] and bucket.wait(a.rule, a.now, a.rule[4]) or 0 end

-- keepCounts keeps the account for as long as a ticket from before now can have anything to give back.
local function keepCounts(a) a.keptUntil = math.max(a.keptUntil, math.min(a.now + untilFresh(a), 2^53 - 1)) end

local function spendable(a) return math.max(a.credit, 0) end

-- restoreCalendar brings back the use of a calendar window from the field of its copy, if a node of the first release has dropped it.
-- Such a node drops the count of voids too, where a later one that changes the rule raises it.
local function restoreCalendar(a)
	local copy = a.voids == 0 and not find({a.own}, {a.rule[1] and a.rule or nil}, a.others) and redis.call('HGET', a.key, 'calendar')
	if not copy then return end
	local written, rule = cmsgpack.unpack(copy)
	if a.rule[1] and same({a.own}, {rule}) then
		bucket.advance(rule, written, math.max(a.now, written))
		remember(a.others, {rule}, a.now)
	end
end

-- enterTier gives the account the rule own that this node has for its tier. One that the node does not know keeps its name,
-- and is served as the default. Kind 0 has no bucket: it always has its limit, which is 0 or NEVER.
local function enterTier(a)
	a.index = indexes[a.tier] or 0
	a.own = readRule(ARGV[1], tiers[a.index])
	a.metered = a.own[1] ~= 0
	if not a.metered then return end
	if a.own[1] == CALENDAR then restoreCalendar(a) end
	local rules, contested = adopt({a.own}, {a.rule[1] and a.rule or nil}, a.others, a.now, a.now)
	if a.rule[1] and rules[1] ~= a.rule then a.adopted, a.voids = true, a.voids + 1 end
	a.own, a.rule, a.contested = rules[1], rules[1], contested
end

-- judge returns the verdict on n tokens, and the wait before a retry.
local function judge(a, n)
	local wait = 0
	if n < 0 or n - spendable(a) > a.own[4] then
		wait = NEVER
	elseif a.metered and n > spendable(a) then
		wait = bucket.wait(a.own, a.now, n - spendable(a))
	end
	if a.now + wait >= 2^53 then return HOPELESS, 0 end
	if wait > 0 then return REFUSED, wait + a.now - clock end
	return ALLOWED, 0
end

-- debit takes n tokens from the allowance, then from the credit, and returns the credit's share.
-- Any rest is a debt of the allowance, or of the credit in a tier that has none.
local function debit(a, n)
	if a.own[4] == NEVER then return 0 end
	local credit = n - math.min(n, bucket.remaining(a.own))
	if a.metered then
		credit = math.min(credit, spendable(a))
		bucket.charge(a.own, a.now, n - credit)
		chargeOthers(a.others, {a.own}, a.now, n - credit)
	end
	a.credit, a.changed = math.max(a.credit - credit, -MAX_CREDIT), true
	return credit
end

-- spend charges for some of so many calls, of which one at least can pass. It returns how many, and the credit that they used.
local function spend(a, n, times)
	if a.own[4] == NEVER then return times, 0 end
	-- A larger cost could make the quotients inexact.
	local calls = n < 2^30 and math.max(math.min(times, floor(bucket.remaining(a.own) / n) + floor(spendable(a) / n)), 1) or 1
	return calls, debit(a, n * calls)
end

-- topUp returns its verdict, and with OTHER_AMOUNT that amount.
local function topUp(a, n, id)
	local kept = {}
	for _, receipt in ipairs(a.receipts or cmsgpack.unpack(redis.call('HGET', a.key, 'receipts') or cmsgpack.pack({}))) do
		if receipt[3] > a.now and receipt[1] == id then
			if receipt[2] ~= n then return OTHER_AMOUNT, receipt[2] end
			return ALLOWED, 0
		elseif receipt[3] > a.now then
			kept[#kept + 1] = receipt
		end
	end
	if n > MAX_CREDIT - spendable(a) then return TOO_MUCH, 0 end
	a.credit, a.changed = a.credit + n, true
	if id ~= '' then
		if #kept == MAX_RECEIPTS then table.remove(kept, 1) end
		a.receipts, a.keptUntil = kept, math.max(a.keptUntil, a.now + RECEIPT_LIFE)
		kept[#kept + 1] = {id, n, a.now + RECEIPT_LIFE}
	end
	return ALLOWED, 0
end

-- giveBack refunds credit, and up to n tokens of the allowance that a spend has taken. The receipt is as account.go packs it.
local function giveBack(a, n, credit, takenAt, receipt)
	local cost, later, voids, returned, whole, part = struct.unpack('<dddddd', receipt)
	a.credit, a.changed = math.min(a.credit + credit, MAX_CREDIT), true
	if n == 0 or not a.rule[1] or voids ~= a.voids then return end
	keepCounts(a)
	whole = a.returned >= returned and whole - later - (a.returned - returned) or 0
	if whole < cost then whole, part = cost, 0 end
	a.returned = a.returned + bucket.giveBack(a.rule, a.now, takenAt, n, whole, part)
	eachOther(a.others, function(rule) bucket.giveBack(rule, a.now, takenAt, n, cost, 0) end)
end

local function refund(a, n)
	local repaid = math.min(n, spendable(a) - a.credit)
	a.credit, a.changed = a.credit + repaid, true
	if a.rule[1] then bucket.charge(a.rule, a.now, repaid - n) end
	eachOther(a.others, function(rule) bucket.charge(rule, a.now, repaid - n) end)
end

-- serve applies ops to an account, and returns their answers, and the account if it is to be written.
local function serve(key, ops)
	local a = load(key)
	if not a then return {err = FOREIGN} end
	local answers, asked, at = {}, false, 1
	while at <= #ops do
		local times, verb, n, credit, takenAt, text
		times, verb, n, credit, takenAt, text, at = struct.unpack('<dddddBc0', ops, at)
		asked = asked or verb ~= LOOK
		if verb == MOVE then
			a.tier, a.others, a.changed = text, {}, true
			enterTier(a)
			a.others = {} -- The old tier's rule is not another node's, and will not come back.
		elseif not a.own then
			enterTier(a)
		end

		-- Each round answers as many of the op's calls as get the same verdict.
		while times > 0 do
			local calls, verdict, wait, creditUsed = times, ALLOWED, 0, 0
			if verb == SPEND or verb == QUOTE then
				verdict, wait = judge(a, n)
				if verb == SPEND and verdict == ALLOWED then calls, creditUsed = spend(a, n, times) end
			elseif verb == TOP_UP then
				calls, verdict, wait = 1, topUp(a, n, text)
			elseif verb == GIVE_BACK then
				calls = 1
				giveBack(a, n, credit, takenAt, text)
			elseif verb == CHARGE then
				debit(a, n * times)
			elseif verb == REFUND then
				refund(a, n * times)
			elseif verb == RESET then
				keepCounts(a)
				refund(a, NEVER)
				a.voids = a.voids + 1
			end
			local reset = a.metered and untilFresh(a) or 0
			answers[#answers + 1] = struct.pack('<dddddddddddddd', calls, verdict, wait, bucket.remaining(a.own), reset > 0 and reset + a.now - clock or 0,
				a.now, a.contested and verb ~= LOOK and 1 or 0, a.index, a.credit, creditUsed, a.voids, a.returned, a.own[5], a.own[6])
			times = times - calls
		end
	end
	-- A refusal records a new rule too, for the reason that verbs.lua gives.
	return table.concat(answers), (a.changed or a.adopted and asked) and a or nil
end

local function store(a)
	local rest = a.voids + a.returned > 0 and cmsgpack.pack(a.others, a.voids, a.returned) or #a.others > 0 and cmsgpack.pack(a.others) or ''
	local fields = {'account', FORMAT .. cmsgpack.pack(a.now, a.tier, a.credit, a.keptUntil, a.rule) .. rest}
	if a.receipts then fields[3], fields[4] = 'receipts', cmsgpack.pack(a.receipts) end
	if a.rule[1] == CALENDAR then fields[#fields + 1], fields[#fields + 2] = 'calendar', cmsgpack.pack(a.now, a.rule) end
	-- One command writes the credit with its receipt.
	local failure, fatal = write('HSET', a.key, unpack(fields))
	if failure then return failure, fatal end
	if a.credit ~= 0 or a.tier ~= '' then return write('PERSIST', a.key) end
	return write('PEXPIREAT', a.key, expiry(math.max(a.now + untilFresh(a), a.keptUntil, othersLast(a.others, a.now))))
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
