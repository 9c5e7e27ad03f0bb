-- A bucket is {SMOOTH or STEPPED, tokens, micros, limit, whole, part}. It regains tokens every micros,
-- and has whole + part/micros tokens in use. A stepped one has no part.
--
-- A calendar window is {CALENDAR, tokens, micros, limit, whole, 0, zone, starts}: a stepped bucket whose steps are the six starts of windows
-- that a node has sent. zone tells its time zone from others. After the last start, windows are taken to be longer than they can be.
--
-- A kind's functions are all given a rule that has been advanced to now.

local bucket = {}

-- muldiv returns the quotient and the remainder of x*y/z, where z is at most 2^52. A quotient above 2^53 is approximate.
local function muldiv(x, y, z)
	local product = x * y
	if product < 2^53 then
		local rest = product % z
		return (product - rest) / z, rest
	end
	-- Long multiplication by the bits of x, reduced at each step.
	local quotient, rest, yRest, bit = 0, 0, y % z, 2^52
	local yQuotient = (y - yRest) / z
	while bit >= 1 do
		quotient, rest = quotient * 2, rest * 2
		if rest >= z then quotient, rest = quotient + 1, rest - z end
		if x >= bit then
			x, quotient, rest = x - bit, quotient + yQuotient, rest + yRest
			if rest >= z then quotient, rest = quotient + 1, rest - z end
		end
		bit = bit / 2
	end
	return quotient, rest
end

local function longestWindow(b) return ceil(b[3] * 1.05) end

-- steps counts the steps of a bucket up to a time.
local function steps(b, at)
	if b[1] == STEPPED then return floor(at / b[3]) end
	local starts, count = b[8], 0
	if at >= starts[#starts] then return #starts + floor((at - starts[#starts]) / longestWindow(b)) end
	while starts[count + 1] <= at do count = count + 1 end
	return count
end

-- gain returns what a bucket regains from one time to another, as a whole and a part.
local function gain(b, from, to)
	if b[1] == SMOOTH then return muldiv(to - from, b[2], b[3]) end
	return (steps(b, to) - steps(b, from)) * b[2], 0
end

function bucket.advance(b, from, to)
	local whole, part = gain(b, from, to)
	whole, part = b[5] - whole, b[6] - part
	if part < 0 then whole, part = whole - 1, part + b[3] end
	if whole < 0 then whole, part = 0, 0 end
	b[5], b[6] = whole, part
end

-- wait returns how long it is until n tokens are there.
function bucket.wait(b, now, n)
	local tokens, micros, excess, part = b[2], b[3], b[5] + n - b[4], b[6]
	if excess < 0 or excess + part == 0 then return 0 end
	if n > b[4] or tokens == 0 then return NEVER end
	if b[1] == STEPPED then
		return ceil(excess / tokens) * micros - now % micros
	elseif b[1] == CALENDAR then
		local starts, step = b[8], steps(b, now) + ceil(excess / tokens)
		return (starts[step] or starts[#starts] + (step - #starts) * longestWindow(b)) - now
	end
	local wait, rest = muldiv(excess, micros, tokens)
	return wait + ceil((rest + part) / tokens)
end

function bucket.remaining(b)
	local remaining = b[4] - b[5] - (b[6] > 0 and 1 or 0)
	return remaining > 0 and remaining or 0
end

-- charge takes n tokens whatever the balance, or gives them back if n is negative.
function bucket.charge(b, _, n)
	local whole = b[5] + n
	if whole < 0 then whole, b[6] = 0, 0 end
	b[5] = whole < 2^52 and whole or 2^52
end

-- book takes n tokens that act after a delay. They are charged when they act: any sooner, and they would be forgotten too soon.
function bucket.book(b, now, delay, n)
	-- Tokens that accrue within the last microsecond are charged from then, or the interval would be rounded up.
	if b[1] ~= SMOOTH or delay > bucket.wait(b, now, n) then
		local whole, part = gain(b, now, now + delay)
		if whole > b[5] or whole == b[5] and part > b[6] then b[5], b[6] = whole, part end
	end
	b[5] = b[5] + n
end

-- giveBack refunds up to n tokens of a take at the time at, and returns how many, rounded up. Those that have been regained since
-- may now be another's, and stay. The take's tokens lay within the first whole + part/micros in use, as pawl's tick.Bucket.GiveBack explains.
-- A booking has counted on all that is regained until it is due, so that stays too. bookedUntil may be nil.
function bucket.giveBack(b, now, at, n, whole, part, bookedUntil)
	if b[1] == CALENDAR and at < b[8][1] then return 0 end
	local gained, gainedPart = gain(b, math.min(at, now), math.max(now, bookedUntil or 0))
	whole, part = whole - gained, part - gainedPart
	if part < 0 then whole, part = whole - 1, part + b[3] end
	if whole < 0 then return 0 end
	if whole >= n then whole, part = n, 0 end
	if whole > b[5] or whole == b[5] and part > b[6] then whole, part = b[5], b[6] end
	b[5], b[6] = b[5] - whole, b[6] - part
	if b[6] < 0 then b[5], b[6] = b[5] - 1, b[6] + b[3] end
	return whole + math.min(part, 1)
end

-- chargeToEmpty takes up to n tokens, and makes no debt.
function bucket.chargeToEmpty(b, _, n)
	if b[5] >= b[4] then return end
	b[5] = b[5] + n
	if b[5] >= b[4] then b[5], b[6] = b[4], 0 end
end

-- inherit gives a fresh bucket the use of the rule old, up to empty. tokens is that use, rounded up to whole tokens.
function bucket.inherit(b, now, old, tokens)
	-- At a rate of 0 a bucket counts whole tokens, as a local one does.
	if b[1] == SMOOTH and b[2] > 0 and old[1] == SMOOTH then
		-- Round up: a change may cost part of a token, never mint one.
		local share, rest = muldiv(old[6], b[3], old[3])
		tokens, b[6] = old[5], share + (rest > 0 and 1 or 0)
		if b[6] == b[3] then tokens, b[6] = tokens + 1, 0 end
	end
	bucket.chargeToEmpty(b, now, tokens)
end

-- readRule returns a fresh rule, as rules.go has packed it, and the place after it.
local function readRule(packed, at)
	local kind, rate, micros, limit, after = struct.unpack('<dddd', packed, at)
	local rule = {kind, rate, micros, limit, 0, 0}
	if kind == SLIDING then
		rule[7], rule[8] = 0, {}
	elseif kind == CALENDAR then
		local starts = {struct.unpack('<ddddddd', packed, after)}
		after = table.remove(starts)
		rule[7], rule[8] = table.remove(starts, 1), starts
	end
	return rule, after
end
