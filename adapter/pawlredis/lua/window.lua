-- A sliding window is {SLIDING, segments, micros, limit, held, debt, head, log}.
--
-- The log has a time and a count for each segment that still holds tokens, oldest first, and held is their sum: at most limit.
-- Tokens that do not fit are debt, and enter the log as others leave it. Head is the latest time charged.
-- A token leaves when its segment lies a whole period before the current one.

-- newWindow returns the kind. A script pays for each function that it defines, so it defines these only if it meets a window.
local function newWindow()
	local window, min, max = {}, math.min, math.max

	local function segment(w, at)
		return floor(at / w[3]) * w[2] + muldiv(at % w[3], w[2], w[3])
	end

	local function start(w, index)
		local offset, rest = muldiv(index % w[2], w[3], w[2])
		return floor(index / w[2]) * w[3] + offset + min(rest, 1)
	end

	-- leaves returns when a token of the given time has left the log so many times over.
	local function leaves(w, at, laps)
		local index = segment(w, at) + laps * (w[2] + 1)
		return index < 2^53 and start(w, index) or NEVER
	end

	-- settle moves as much debt as fits into the log.
	local function settle(w, at)
		local log, n = w[8], min(w[6], w[4] - w[5])
		if n == 0 then return end
		local last = #log - 1
		if last < 1 or segment(w, log[last]) < segment(w, at) then
			last = last + 2
			log[last] = at
		end
		log[last], log[last + 1] = max(log[last], at), (log[last + 1] or 0) + n
		w[5], w[6] = w[5] + n, w[6] - n
	end

	function window.advance(w, _, to)
		local log, first = w[8], 1
		-- While there is debt the log is full, and each lap repeats it.
		local laps = w[6] >= w[4] and min(floor(w[6] / w[4]), floor((segment(w, to) - segment(w, log[#log - 1])) / (w[2] + 1))) or 0
		if laps > 0 then
			for i = 1, #log, 2 do log[i] = leaves(w, log[i], laps) end
			w[6] = w[6] - laps * w[4]
		end
		while log[first] and leaves(w, log[first], 1) <= to do
			w[5] = w[5] - log[first + 1]
			settle(w, leaves(w, log[first], 1))
			first = first + 2
		end
		if first > 1 then
			w[8] = {}
			for i = first, #log do w[8][i - first + 1] = log[i] end
		end
	end

	function window.wait(w, now, n)
		if n > w[4] then return NEVER end
		local log, excess = w[8], w[5] + w[6] + n - w[4]
		if excess <= 0 then return max(leaves(w, w[7], 0) - now, 0) end
		-- Find the entry of the last token that must leave. It is most often the newest or the oldest.
		local laps = ceil(excess / w[4])
		local place, i = excess - (laps - 1) * w[4], #log - 1
		if place < w[5] then
			i = 1
			while place > log[i + 1] do place, i = place - log[i + 1], i + 2 end
		end
		return leaves(w, log[i], laps) - now
	end

	function window.remaining(w, now)
		return leaves(w, w[7], 0) > now and 0 or w[4] - w[5]
	end

	-- A refund takes back the latest tokens.
	function window.charge(w, now, n)
		local log, debt = w[8], min(w[6] + n, 2^52)
		while debt < 0 and #log > 0 do
			local back = min(-debt, log[#log])
			debt, w[5], log[#log] = debt + back, w[5] - back, log[#log] - back
			if log[#log] == 0 then log[#log], log[#log - 1] = nil, nil end
		end
		w[6], w[7] = max(debt, 0), max(w[7], now)
		settle(w, w[7])
	end

	-- giveBack takes up to n tokens out of the segment of the time at, and returns how many.
	function window.giveBack(w, now, at, n)
		local log, index = w[8], segment(w, at)
		for i = #log - 1, 1, -2 do
			if segment(w, log[i]) == index then
				local back = min(n, log[i + 1])
				w[5], log[i + 1] = w[5] - back, log[i + 1] - back
				if log[i + 1] == 0 then
					table.remove(log, i)
					table.remove(log, i)
				end
				w[7] = max(w[7], now)
				settle(w, w[7])
				return back
			end
		end
		return 0
	end

	function window.book(w, now, delay, n)
		window.advance(w, now, now + delay)
		window.charge(w, now + delay, n)
	end

	function window.chargeToEmpty(w, now, n)
		n = min(n, window.remaining(w, now))
		if n > 0 then window.charge(w, now, n) end
	end

	-- From another window, it keeps the newest tokens that fit. Each is dated as late as its segment allows, up to now.
	function window.inherit(w, now, old, tokens)
		if old[1] ~= SLIDING then return window.chargeToEmpty(w, now, tokens) end
		local log, surplus = old[8], max(tokens - w[4], 0)
		for i = 1, #log, 2 do
			local dropped = min(surplus, log[i + 1])
			surplus = surplus - dropped
			window.chargeToEmpty(w, min(start(old, segment(old, log[i]) + 1) - 1, now), log[i + 1] - dropped)
		end
		window.chargeToEmpty(w, now, old[6])
		window.advance(w, now, now)
	end

	return window
end
