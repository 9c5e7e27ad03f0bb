-- An account's credit: its top-ups, and the log of what has been spent, which bounds what a refund can give back.
-- The receipts and the log each have a field of the account's hash, which is read when it is first needed.

local HOUR = 3600 * 1000000
local MAX_CREDIT, MAX_RECEIPTS, RECEIPT_LIFE, SPENT_LIFE = 2^53 - 1, 1000, 30 * 24 * HOUR, 24 * HOUR

local function readList(a, field) return cmsgpack.unpack(redis.call('HGET', a.key, field) or cmsgpack.pack({})) end

local function spendable(a) return math.max(a.credit, 0) end

local function addCredit(a, n)
	a.credit, a.changed = math.max(math.min(a.credit + n, MAX_CREDIT), -MAX_CREDIT), true
end

-- topUp returns its verdict, and with OTHER_AMOUNT that amount.
local function topUp(a, n, id)
	local kept = {}
	for _, receipt in ipairs(a.receipts or readList(a, 'receipts')) do
		if receipt[3] > a.now and receipt[1] == id then
			if receipt[2] ~= n then return OTHER_AMOUNT, receipt[2] end
			return ALLOWED, 0
		elseif receipt[3] > a.now then
			kept[#kept + 1] = receipt
		end
	end
	if n > MAX_CREDIT - spendable(a) then return TOO_MUCH, 0 end
	addCredit(a, n)
	if id ~= '' then
		if #kept == MAX_RECEIPTS then table.remove(kept, 1) end
		a.receipts, a.keptUntil = kept, math.max(a.keptUntil, a.now + RECEIPT_LIFE)
		kept[#kept + 1] = {id, n, a.now + RECEIPT_LIFE}
	end
	return ALLOWED, 0
end

-- spentLog returns the last day's spending as {time, amount}, oldest first. An entry covers the hour from its time.
local function spentLog(a)
	a.spent = a.spent or readList(a, 'spent')
	while a.spent[1] and a.spent[1][1] + SPENT_LIFE <= a.now do table.remove(a.spent, 1) end
	return a.spent
end

-- spendCredit takes n from the credit, into debt if need be.
local function spendCredit(a, n)
	if n == 0 then return end
	addCredit(a, -n)
	local log = spentLog(a)
	if #log == 0 or log[#log][1] + HOUR <= a.now then log[#log + 1] = {a.now, 0} end
	local newest = log[#log]
	newest[2], a.keptUntil = math.min(newest[2] + n, MAX_CREDIT), math.max(a.keptUntil, newest[1] + SPENT_LIFE)
end

-- unspend removes up to n from the entries of the log up to the time notAfter, newest first, and returns how much.
local function unspend(a, n, notAfter)
	local log, removed = n > 0 and spentLog(a) or {}, 0
	for i = #log, 1, -1 do
		local share = log[i][1] <= notAfter and math.min(n - removed, log[i][2]) or 0
		removed, log[i][2] = removed + share, log[i][2] - share
		if log[i][2] == 0 then table.remove(log, i) end
	end
	return removed
end

-- refundCredit gives back up to n of the credit that was spent lately or is owed, and returns how much.
local function refundCredit(a, n)
	local back = unspend(a, n, a.now)
	back = back + math.min(n - back, math.max(-a.credit - back, 0))
	addCredit(a, back)
	return back
end

-- giveBackCredit returns n of the credit that a ticket spent at the time takenAt, less what a refund has given back.
-- The log cannot tell that once the ticket's entry may have ended, and then all of n comes back.
local function giveBackCredit(a, n, takenAt)
	local logged = unspend(a, n, takenAt)
	addCredit(a, a.now - takenAt < SPENT_LIFE - HOUR and logged or n)
end
