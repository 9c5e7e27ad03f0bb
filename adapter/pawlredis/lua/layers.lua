-- The script that decides several limiters' keys as one. ARGV[1] has each layer's policy, after its length.
-- Each further argument has the ops of one request, which has a key for each layer.
-- The reply has their answers for each request, or its error. layers_wire.go describes ops and answers.
--
-- Requests often share a key, such as their organisation's. So each key is read once, and written once at the end.

--[[template "base.lua"]]
--[[template "shortcut.lua"]]

local TAKE, LOOK, SETTLE = 1, 2, 3
local ANSWER = '<dddddddddddddd'
local pack, unpackAt = struct.pack, struct.unpack

local layers = {}
do
	local at = 1
	while at <= #ARGV[1] do
		local policy
		policy, at = unpackAt('<Hc0', ARGV[1], at)
		layers[#layers + 1] = {policy = policy, shortcut = shortcutFor(policy)}
	end
end

-- values has what each key holds, or is to hold. lasts has the expiry of those that are to be written, and unsaved lists them.
local values, lasts, unsaved = {}, {}, {}
do
	local keys = {}
	for _, key in ipairs(KEYS) do
		if values[key] == nil then keys[#keys + 1], values[key] = key, false end
	end
	local read = readAll(keys)
	for i, key in ipairs(keys) do values[key] = read and read[i] end
end

-- Decoding a long value takes most of a request's time. So tickets.lua keeps the keys that it has loaded in open,
-- and close saves one.
local open, close = {}, nil

local function get(key)
	if open[key] then close(key) end
	if values[key] == nil then values[key] = redis.call('GET', key) end
	return values[key]
end

local function set(key, value, expires)
	if not lasts[key] then unsaved[#unsaved + 1] = key end
	values[key], lasts[key] = value, expires
end

-- takeAtOnce answers a take that every layer's shortcut admits, and returns nil for any other.
local successors, expiries, parts = {}, {}, {}
local function takeAtOnce(base, ops, times)
	for i = 1, #layers do
		local layer = layers[i]
		if not layer.shortcut then return end
		local cost, headroom = unpackAt('<dd', ops, 9 + 16 * i)
		local successor, remaining, reset, whole, part = layer.shortcut(get(KEYS[base + i]), cost * times)
		if not successor or cost < 0 or remaining < headroom then return end
		successors[i], expiries[i], parts[i] = successor, clock + reset, pack(ANSWER, 1, 0, remaining, reset, clock, 0, 0, 0, whole, part, 0, 0, 0, 0)
	end
	for i = 1, #layers do set(KEYS[base + i], successors[i], expiries[i]) end
	return pack('<d', times) .. table.concat(parts)
end

-- As in limiter.lua, the general path is defined only when it is needed.
local function defineRun()
	--[[template "bucket.lua"]]
	--[[template "window.lua"]]
	--[[template "plans.lua"]]
	--[[template "key.lua"]]
	--[[template "tickets.lua"]]
	return run
end

local run, ops
local function serve(i)
	local base = (i - 1) * #layers
	if ARGV[i + 1] ~= '' then ops = ARGV[i + 1] end
	local times, verb = unpackAt('<dd', ops)
	local answers = verb == TAKE and #ops == 24 + 16 * #layers and takeAtOnce(base, ops, times)
	if answers then return answers, true end
	run = run or defineRun()
	return run(base, ops)
end

local reply, changed = {}, {}
for i = 1, #ARGV - 1 do
	local ok, answers
	ok, answers, changed[i] = pcall(serve, i)
	reply[i] = (ok or type(answers) == 'table') and answers or {err = answers}
end

for _, key in ipairs(KEYS) do
	if open[key] then close(key) end
end

-- A server refuses only the first write of a script for want of memory, so the keys are written all or none.
for _, key in ipairs(unsaved) do
	local failure, fatal = put(key, values[key], lasts[key])
	if fatal then return failure end
	if failure then
		for i = 1, #reply do reply[i] = changed[i] and failure or reply[i] end
		break
	end
end
return reply
