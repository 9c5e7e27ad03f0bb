-- The state of a limiter's key, under any policy. A policy is packed as the furthest that it books ahead, and then its rules.
--
-- A state has the time now, pausedUntil, bookedUntil, rules, prepaid blocks, and others as in change.lua.
-- returns is nil, or {series, voids, total, until}: the tokens that tickets have given back, as pawl's limiter.Returns counts them.

local ALLOWED, REFUSED, HOPELESS, PAUSED = 1, 2, 3, 6

-- The long form of a value is LONG and then those fields in MessagePack. The last two are left out if they are empty.
local LONG = 'pawl1m'

local function freshRules(policy)
	local rules, at = {}, 9
	while at <= #policy do
		local rule
		rule, at = readRule(policy, at)
		rules[#rules + 1] = rule
	end
	return rules
end

-- load returns the state of a key that has the given value.
local function load(value)
	local s = {now = clock, pausedUntil = 0, bookedUntil = 0, rules = {}, blocks = {}, others = {}, exists = value and true}
	if not value then return s end
	local form, written = value:sub(1, #SHORT), nil
	if form == SHORT and #value == SHORT_SIZE then
		local kind, tokens, micros, limit, at, whole, part = struct.unpack('<ddddddd', value, #SHORT + 1)
		written, s.rules[1] = at, {kind, tokens, micros, limit, whole, part}
	elseif form == LONG then
		written, s.pausedUntil, s.bookedUntil, s.rules, s.blocks, s.others, s.returns = cmsgpack.unpack(value:sub(#LONG + 1))
	else
		error({err = FOREIGN})
	end
	-- A clock that has stepped back stands still for this key until it has caught up.
	local now = math.max(clock, written)
	advance(s.rules, written, now)
	s.now, s.others = now, advanceOthers(s.others, written, now)
	for i = #s.blocks, 1, -1 do
		if s.blocks[i][3] <= now then table.remove(s.blocks, i) end
	end
	if s.returns and s.returns[4] <= now then s.returns = nil end
	return s
end

-- enter puts a state under a policy. One that has a calendar window keeps a copy of the value under another key,
-- as a node of the first release drops every policy but its own. copied is that key's value, or false.
local function enter(s, policy, copied)
	local wanted, stored = freshRules(policy), s.rules
	-- No limit sets a key's rules aside: a pause or a reset must not lose the use of a plan.
	if #wanted == 0 and #stored > 0 then
		remember(s.others, stored, s.now)
		local aside = s.others[#s.others] -- Its debt is kept too.
		aside[1] = math.max(aside[1], math.min(s.now + select(2, balance(stored, s.now)), 2^53 - 1))
		s.rules, s.adopted, s.reach = wanted, true, struct.unpack('<d', policy)
		return
	elseif #wanted > 0 and #stored == 0 and #s.others > 0 then
		stored = table.remove(s.others)[2]
	end
	if copied and not find(wanted, stored, s.others) then
		local copy = load(copied)
		local saved = find(wanted, copy.rules, copy.others)
		if saved and #stored == 0 then
			stored = saved
		elseif saved then
			remember(s.others, saved, s.now)
		end
	end
	s.rules, s.contested = adopt(wanted, stored, s.others, s.now, math.max(s.bookedUntil, s.now))
	s.adopted, s.reach = s.exists and s.rules ~= stored, struct.unpack('<d', policy)
end

local function take(s, n)
	local rules = s.rules
	if #rules == 0 then s.others = {} end -- What passes without a limit leaves no use to go by.
	for i = 1, #rules do kindOf(rules[i]).charge(rules[i], s.now, n) end
	chargeOthers(s.others, rules, s.now, n)
	s.changed = true
end

local function eachRule(s, act)
	for _, rule in ipairs(s.rules) do act(rule, kindOf(rule)) end
	eachOther(s.others, act)
	s.changed = true
end

local function charge(s, n)
	eachRule(s, function(rule, kind) kind.charge(rule, s.now, n) end)
end

-- standing is balance, with the pause.
local function standing(s)
	local remaining, reset = balance(s.rules, s.now)
	if s.pausedUntil > s.now then return 0, math.max(reset, s.pausedUntil - s.now) end
	return remaining, reset
end

-- judge returns the verdict on n tokens, with the delay or the wait before a retry.
local function judge(s, n, patience)
	local now, rules = s.now, s.rules
	local paused = s.pausedUntil > now and s.pausedUntil - now or 0
	local wait = paused
	for i = 1, #rules do
		local own = kindOf(rules[i]).wait(rules[i], now, n)
		if own > wait then wait = own end
	end
	if n < 0 or now + wait >= 2^53 then return HOPELESS, 0 end
	if wait == 0 then return ALLOWED, 0 end
	-- A leaky bucket's queue starts where a pause ends.
	if wait - paused > s.reach and s.reach < patience then patience = s.reach end
	if wait > patience then return wait == paused and PAUSED or REFUSED, wait - patience + now - clock end
	return ALLOWED, wait
end

-- keepReturns returns the key's count, which it keeps for as long as an earlier ticket can have anything to give back under any policy.
local function keepReturns(s)
	local returns = s.returns or {s.now, 0, 0, 0}
	eachRule(s, function(rule, kind)
		local lasts = math.min(kind.wait(rule, s.now, rule[4]), longestMemory(rule))
		returns[4] = math.max(returns[4], math.min(s.now + lasts, 2^53 - 1))
	end)
	s.returns = returns
	return returns
end

-- encode returns the value of a state, or false if that is fresh, and the time until which it matters. reset is that of standing.
local function encode(s, reset)
	local now, rules, blocks, others, returns = s.now, s.rules, s.blocks, s.others, s.returns
	local lasts = now + reset
	local bookedUntil = math.min(s.bookedUntil, lasts) -- A fresh state remembers no booking.
	if #blocks > 0 and blocks[#blocks][3] > lasts then lasts = blocks[#blocks][3] end
	if #others > 0 then lasts = math.max(lasts, othersLast(others, now)) end
	if returns then lasts = math.max(lasts, returns[4]) end
	if lasts <= now then return false, lasts end
	local b = rules[1]
	if #rules == 1 and b[1] <= STEPPED and s.pausedUntil <= now and bookedUntil <= now and #blocks + #others == 0 and not returns then
		return SHORT .. struct.pack('<ddddddd', b[1], b[2], b[3], b[4], now, b[5], b[6]), lasts
	end
	local rest = returns and cmsgpack.pack(others, returns) or #others > 0 and cmsgpack.pack(others) or ''
	return LONG .. cmsgpack.pack(now, s.pausedUntil, bookedUntil, rules, blocks) .. rest, lasts
end
