-- The script of a quota's accounts. ARGV[1] lists the tiers, the default first. Each key has one more argument, with any number of ops.
-- The reply has their answers for each key, or that key's error. account.go describes them all.
-- An account is a hash, so that only a top-up reads its receipts.

--[[template "base.lua"]]
--[[template "bucket.lua"]]
--[[template "change.lua"]]

local FORMAT = 'pawl1a'
local SPEND, QUOTE, TOP_UP, MOVE, LOOK, GIVE_BACK = 1, 2, 3, 4, 5, 6
local ALLOWED, REFUSED, HOPELESS, OTHER_AMOUNT, TOO_MUCH = 1, 2, 3, 4, 5
local MAX_CREDIT, MAX_RECEIPTS, RECEIPT_LIFE = 2^53 - 1, 1000, 30 * 86400 * 1000000

-- tiers has the place of each tier's rule in ARGV[1], by its index from 0, and indexes has that index by its name.
local tiers, indexes = {}, {}
do
	local index, at = 0, 1
	while at <= #ARGV[1] do
		local name, after = struct.unpack('<Bc0', ARGV[1], at + 32)
		tiers[index], indexes[name], index, at = at, index, index + 1, after
	end
end

-- load returns an account. Its tier is empty for the default. Its rule is that of the latest tier that had one, or empty:
-- use outlasts a stay in a tier without. others is as in change.lua.
local function load(key)
	local a = {key = key, now = clock, tier = '', credit = 0, receiptsUntil = 0, rule = {}, others = {}}
	local value = redis.call('HGET', key, 'account')
	if value and value:sub(1, #FORMAT) == FORMAT then
		local written
		written, a.tier, a.credit, a.receiptsUntil, a.rule, a.others = cmsgpack.unpack(value:sub(#FORMAT + 1))
		a.now = math.max(clock, written)
		if a.rule[1] then bucket.advance(a.rule, written, a.now) end
		a.others = advanceOthers(a.others, written, a.now)
	elseif value or redis.call('EXISTS', key) == 1 then
		return nil
	end
	return a
end

-- enterTier gives the account the rule own that this node has for its tier. One that the node does not know keeps its name,
-- and is served as the default. Kind 0 has no bucket: it always has its limit, which is 0 or NEVER.
local function enterTier(a)
	a.index = indexes[a.tier] or 0
	local kind, rate, micros, limit = struct.unpack('<dddd', ARGV[1], tiers[a.index])
	a.own, a.metered = {kind, rate, micros, limit, 0, 0}, kind ~= 0
	if a.metered then
		local rules, contested = adopt({a.own}, {a.rule[1] and a.rule or nil}, a.others, a.now, a.now)
		a.adopted = a.adopted or a.rule[1] and rules[1] ~= a.rule
		a.own, a.rule, a.contested = rules[1], rules[1], contested
	end
end

-- judge returns the verdict on n tokens, and the wait before a retry.
local function judge(a, n)
	local wait = 0
	if n < 0 or n - a.credit > a.own[4] then
		wait = NEVER
	elseif a.metered and n > a.credit then
		wait = bucket.wait(a.own, a.now, n - a.credit)
	end
	if a.now + wait >= 2^53 then return HOPELESS, 0 end
	if wait > 0 then return REFUSED, wait + a.now - clock end
	return ALLOWED, 0
end

-- spend charges for some of so many calls, of which one at least can pass. It returns how many, and the credit that they used.
local function spend(a, n, times)
	if a.own[4] == NEVER then return times, 0 end
	local allowance = bucket.remaining(a.own)
	-- A larger cost could make the quotients inexact.
	local calls = n < 2^30 and math.max(math.min(times, floor(allowance / n) + floor(a.credit / n)), 1) or 1
	local covered = math.min(n * calls, allowance)
	if covered > 0 then
		bucket.charge(a.own, a.now, covered)
		chargeOthers(a.others, {a.own}, a.now, covered)
	end
	a.credit, a.changed = a.credit - (n * calls - covered), true
	return calls, n * calls - covered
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
	if n > MAX_CREDIT - a.credit then return TOO_MUCH, 0 end
	a.credit, a.changed = a.credit + n, true
	if id ~= '' then
		if #kept == MAX_RECEIPTS then table.remove(kept, 1) end
		a.receipts, a.receiptsUntil = kept, a.now + RECEIPT_LIFE
		kept[#kept + 1] = {id, n, a.receiptsUntil}
	end
	return ALLOWED, 0
end

local function giveBack(a, n, credit, takenAt)
	a.credit, a.changed = math.min(a.credit + credit, MAX_CREDIT), true
	if a.metered and (a.contested or not a.adopted) then -- A rule that is new to the account cannot tell what has been regained.
		bucket.giveBack(a.own, a.now, takenAt, n)
		eachOther(a.others, function(rule) bucket.giveBack(rule, a.now, takenAt, n) end)
	end
end

local function untilFresh(a) return a.rule[1] and bucket.wait(a.rule, a.now, a.rule[4]) or 0 end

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
				giveBack(a, n, credit, takenAt)
			end
			local reset = a.metered and untilFresh(a) or 0
			answers[#answers + 1] = struct.pack('<dddddddddd', calls, verdict, wait, bucket.remaining(a.own), reset > 0 and reset + a.now - clock or 0,
				a.now, a.contested and verb ~= LOOK and 1 or 0, a.index, a.credit, creditUsed)
			times = times - calls
		end
	end
	-- A refusal records a new rule too, for the reason that verbs.lua gives.
	return table.concat(answers), (a.changed or a.adopted and asked) and a or nil
end

local function store(a)
	local value = FORMAT .. cmsgpack.pack(a.now, a.tier, a.credit, a.receiptsUntil, a.rule) .. (#a.others > 0 and cmsgpack.pack(a.others) or '')
	-- One command writes the credit with its receipt.
	local failure, fatal = write('HSET', a.key, 'account', value, unpack(a.receipts and {'receipts', cmsgpack.pack(a.receipts)} or {}))
	if failure then return failure, fatal end
	if a.credit > 0 or a.tier ~= '' then return write('PERSIST', a.key) end
	return write('PEXPIREAT', a.key, expiry(math.max(a.now + untilFresh(a), a.receiptsUntil, othersLast(a.others, a.now))))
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
