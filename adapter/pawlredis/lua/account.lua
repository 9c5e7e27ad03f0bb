-- Runs one verb on an account of a quota. ARGV[1] lists the tiers, the default first, and ARGV[2] is the op.
-- store.go describes both, and the answer. The account is a hash, so that only a top-up reads its receipts.

--[[template "base.lua"]]
--[[template "bucket.lua"]]

local FORMAT = 'pawl1a'
local SPEND, QUOTE, TOP_UP, MOVE = 1, 2, 3, 4
local ALLOWED, REFUSED, HOPELESS, OTHER_AMOUNT, TOO_MUCH = 1, 2, 3, 4, 5
local MAX_CREDIT, MAX_RECEIPTS, RECEIPT_LIFE = 2^53 - 1, 1000, 30 * 86400 * 1000000

local verb, n, textAt = struct.unpack('<dd', ARGV[2])
local text = ARGV[2]:sub(textAt)

-- The tier is empty for the default. The rule is that of the latest tier that had one: use outlasts a stay in a tier without.
local now, tier, credit, receiptsUntil, rule = clock, '', 0, 0, {}
local value = redis.call('HGET', KEYS[1], 'account')
if value then
	if value:sub(1, #FORMAT) ~= FORMAT then return redis.error_reply(FOREIGN) end
	local written
	written, tier, credit, receiptsUntil, rule = cmsgpack.unpack(value:sub(#FORMAT + 1))
	now = math.max(now, written)
	if rule[1] then bucket.advance(rule, written, now) end
elseif redis.call('EXISTS', KEYS[1]) == 1 then
	return redis.error_reply(FOREIGN)
end

local changed, receipts = false, nil
if verb == MOVE then tier, changed = text, true end

-- A tier that this node does not know keeps its name, and is served as the default.
local index, own, count, at = 0, nil, 0, 1
while at <= #ARGV[1] do
	local kind, rate, micros, limit, name
	kind, rate, micros, limit, name, at = struct.unpack('<ddddBc0', ARGV[1], at)
	if count == 0 or name == tier then index, own = count, {kind, rate, micros, limit, 0, 0} end
	count = count + 1
end

-- Kind 0 has no bucket: it always has its limit, which is 0 or NEVER.
local metered, replaced = own[1] ~= 0, nil
if metered and rule[1] == own[1] and rule[2] == own[2] and rule[3] == own[3] and rule[4] == own[4] then
	own = rule
elseif metered then
	if rule[1] then
		bucket.inherit(own, now, now, rule)
		replaced = rule
	end
	rule = own
end

local verdict, wait = ALLOWED, 0
if verb == SPEND or verb == QUOTE then
	if n < 0 or n - credit > own[4] then
		wait = NEVER
	elseif metered and n > credit then
		wait = bucket.wait(own, now, n - credit)
	end
	if now + wait >= 2^53 then
		verdict, wait = HOPELESS, 0
	elseif wait > 0 then
		verdict, wait = REFUSED, wait + now - clock
	elseif verb == SPEND and own[4] < NEVER then
		local covered = math.min(n, bucket.remaining(own))
		bucket.charge(own, now, covered)
		credit, changed = credit - (n - covered), true
	end
elseif verb == TOP_UP then
	local kept, earlier = {}, nil
	for _, receipt in ipairs(cmsgpack.unpack(redis.call('HGET', KEYS[1], 'receipts') or cmsgpack.pack({}))) do
		if receipt[3] > now then
			kept[#kept + 1] = receipt
			if receipt[1] == text then earlier = receipt[2] end
		end
	end
	if earlier and earlier ~= n then
		verdict, wait = OTHER_AMOUNT, earlier
	elseif not earlier and n > MAX_CREDIT - credit then
		verdict = TOO_MUCH
	elseif not earlier then
		credit, changed = credit + n, true
		if text ~= '' then
			if #kept == MAX_RECEIPTS then table.remove(kept, 1) end
			receiptsUntil = now + RECEIPT_LIFE
			kept[#kept + 1] = {text, n, receiptsUntil}
			receipts = cmsgpack.pack(kept)
		end
	end
end

local reset = rule[1] and bucket.wait(rule, now, rule[4]) or 0
-- A call that changes nothing else records a new rule only if that refills sooner, for the reason that verbs.lua gives.
if changed or replaced and reset < bucket.wait(replaced, now, replaced[4]) then
	-- One command writes the credit with its receipt.
	value = FORMAT .. cmsgpack.pack(now, tier, credit, receiptsUntil, rule)
	redis.call('HSET', KEYS[1], 'account', value, unpack(receipts and {'receipts', receipts} or {}))
	if credit > 0 or tier ~= '' then
		redis.call('PERSIST', KEYS[1])
	else
		redis.call('PEXPIREAT', KEYS[1], expiry(math.max(now + reset, receiptsUntil)))
	end
end
return {struct.pack('<dddddd', verdict, wait, bucket.remaining(own), metered and reset > 0 and reset + now - clock or 0, index, credit)}
