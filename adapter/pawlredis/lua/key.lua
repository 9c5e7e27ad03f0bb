-- A limiter's key: its value, its pause and its count of refunds.
--
-- Besides what plans.lua says, a key has pausedUntil, its prepaid blocks as {ID, tokens, until}, and returns.
-- That is nil, or {series, voids, total, until}: the tokens that tickets have given back. A series with voids set to 1
-- has ended the refunds of all earlier tickets. A fifth number, if there is one, is when the key's latest booking is due.

local ALLOWED, REFUSED, HOPELESS, PAUSED = 1, 2, 3, 6

-- The long form of a value is LONG and then MessagePack, as FORMAT.md lists it.
local LONG = 'pawl1m'

-- readPolicy returns the rules of a policy. Their field reach is the furthest that it books ahead.
local function readPolicy(packed)
	local policy, at = {reach = struct.unpack('<d', packed)}, 9
	while at <= #packed do
		local rule
		rule, at = readRule(packed, at)
		policy[#policy + 1] = rule
	end
	return policy
end

-- load returns the key that has the given value.
local function load(value)
	local k = {now = clock, pausedUntil = 0, blocks = {}, states = {}}
	if not value then return k end
	local form, written, rules, others, ends, place, _ = value:sub(1, #SHORT)
	if form == SHORT and #value == SHORT_SIZE then
		local kind, tokens, micros, limit, at, whole, part = struct.unpack('<ddddddd', value, #SHORT + 1)
		written, rules = at, {{kind, tokens, micros, limit, whole, part}}
	elseif form == LONG then
		written, k.pausedUntil, _, rules, k.blocks, others, k.returns, ends, place = cmsgpack.unpack(value:sub(#LONG + 1))
	else
		error({err = FOREIGN})
	end
	-- A clock that has stepped back stands still for this key until it has caught up.
	k.now = math.max(clock, written)
	loadStates(k, written, rules, others, ends, place)
	for i = #k.blocks, 1, -1 do
		if k.blocks[i][3] <= k.now then table.remove(k.blocks, i) end
	end
	if k.returns and k.returns[4] <= k.now then k.returns = nil end
	return k
end

-- encode returns the value of a key, or false if it has nothing to remember, and the time until which it matters.
local function encode(k)
	local now, blocks, returns = k.now, k.blocks, k.returns
	local lasts = math.max(statesLast(k), k.pausedUntil, #blocks > 0 and blocks[#blocks][3] or 0, returns and returns[4] or 0)
	if lasts <= now then return false, lasts end
	local rules, others, ends, place = storedStates(k)
	local b = rules[1]
	if #rules == 1 and b[1] <= STEPPED and k.pausedUntil <= now and #blocks + #others == 0 and not returns and not ends then
		return SHORT .. struct.pack('<ddddddd', b[1], b[2], b[3], b[4], now, b[5], b[6]), lasts
	end
	local rest = ends and cmsgpack.pack(others, returns, ends, place) or (returns or #others > 0) and cmsgpack.pack(others, returns)
	return LONG .. cmsgpack.pack(now, k.pausedUntil, 0, rules, blocks) .. (rest or ''), lasts
end

-- standing is balanceOf, with the pause.
local function standing(k, state)
	local remaining, reset = NEVER, 0
	if state then remaining, reset = balanceOf(k, state) end
	if k.pausedUntil > k.now then return 0, math.max(reset, k.pausedUntil - k.now) end
	return remaining, reset
end

-- judge returns the verdict on n tokens, with the delay or the wait before a retry.
local function judge(k, state, n, patience, reach)
	local paused = math.max(k.pausedUntil - k.now, 0)
	local wait = math.max(paused, state and waitFor(k, state, n) or 0)
	if n < 0 or k.now + wait >= 2^53 then return HOPELESS, 0 end
	if wait == 0 then return ALLOWED, 0 end
	-- A leaky bucket's queue starts where a pause ends.
	if wait - paused > reach and reach < patience then patience = reach end
	if wait > patience then return wait == paused and PAUSED or REFUSED, wait - patience + k.now - clock end
	return ALLOWED, wait
end

-- keepReturns returns the key's count, and keeps it for as long as an earlier ticket can have anything to give back.
local function keepReturns(k)
	local returns = k.returns or {k.now, 0, 0, 0}
	returns[4] = math.max(returns[4], refundsLast(k))
	k.returns = returns[4] > k.now and returns or nil
	return returns
end

-- take is charge for a request, which books its tokens if its delay is not 0.
local function take(k, state, n, delay)
	if delay == 0 then return charge(k, state, n) end
	charge(k, state, n, delay)
	local returns, due = k.returns or {k.now, 0, 0, 0}, k.now + delay
	k.returns, returns[4], returns[5] = returns, math.max(returns[4], due), math.max(returns[5] or 0, due)
end

local function voidTickets(k)
	local returns = keepReturns(k)
	returns[1], returns[2], returns[3] = math.max(k.now, returns[1] + 1), 1, 0
end
