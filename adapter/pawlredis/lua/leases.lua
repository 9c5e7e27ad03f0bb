-- The script of Leases. A key is a sorted set of the IDs of its leases, each with the time at which it lapses as its score.
-- ARGV[1] is the length of a lease. Each key has one more argument, with any number of ops: lease_wire.go describes them.

--[[template "base.lua"]]

local ID_SIZE = 16
local lapsesAt = clock + struct.unpack('<d', ARGV[1])
local score = string.format('%.0f', lapsesAt)

-- change runs a command. Its error ends the key's ops.
local function change(...)
	local failure = write(...)
	if failure then error(failure.err, 0) end
end

local function serve(key, ops)
	change('ZREMRANGEBYSCORE', key, '-inf', string.format('%.0f', clock))
	local answers, at, added = {}, 1, false
	while at <= #ops do
		local calls, limit, released, renewed
		calls, limit, released, renewed, at = struct.unpack('<dddd', ops, at)
		local granted = 0
		for i = 1, released + renewed + math.min(limit, 1) do
			local id = ops:sub(at, at + ID_SIZE - 1)
			at = at + ID_SIZE
			if i <= released then
				change('ZREM', key, id)
			elseif i <= released + renewed or redis.call('ZCARD', key) < limit then
				-- A renewal also brings back a lease that has lapsed, or was lost in a failover: its work is in flight.
				change('ZADD', key, score, id)
				added, granted = true, i > released + renewed and 1 or 0
			end
		end
		answers[#answers + 1] = struct.pack('<ddd', calls, granted, limit + released + renewed == 0 and redis.call('ZCARD', key) or 0)
	end
	-- Another node may have longer leases.
	if added then change('PEXPIREAT', key, expiry(tonumber(redis.call('ZRANGE', key, -1, -1, 'WITHSCORES')[2]))) end
	return table.concat(answers)
end

local reply, ops = {}, nil
for i, key in ipairs(KEYS) do
	if ARGV[i + 1] ~= '' then ops = ARGV[i + 1] end
	local ok, answers = pcall(serve, key, ops)
	if not ok then
		local failure = {err = type(answers) == 'table' and answers.err or answers}
		if failure.err:find('READONLY') then return failure end
		answers = failure
	end
	reply[i] = answers
end
return reply
