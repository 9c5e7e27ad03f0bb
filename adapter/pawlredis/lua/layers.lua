-- The script that decides several limiters' keys as one. ARGV[1] has, for each layer, whether it has a copy and its policy.
-- Each further argument has the ops of one request, whose keys follow those of the last: each layer's, and that of its copy.
-- The reply has their answers for each request, or its error. layers_wire.go describes ops and answers.
--
-- Requests often share a key, such as their organisation's. So each key is read once, and written once at the end.

--[[template "base.lua"]]
--[[template "shortcut.lua"]]

local TAKE, LOOK, SETTLE = 1, 2, 3
local ANSWER = '<dddddddddddddd'
local pack, unpackAt = struct.pack, struct.unpack

-- A layer's offset is the place of its key among a request's, which are stride in all.
local layers, stride = {}, 0
do
	local at = 1
	while at <= #ARGV[1] do
		local hasCopy, policy
		hasCopy, policy, at = unpackAt('<BHc0', ARGV[1], at)
		layers[#layers + 1] = {offset = stride + 1, hasCopy = hasCopy == 1, policy = policy, shortcut = shortcutFor(policy)}
		stride = stride + 1 + hasCopy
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

-- Decoding a long value takes most of a request's time. So tickets.lua keeps the states that it has loaded in open, and close saves one.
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
		local cost, headroom = unpackAt('<dd', ops, 1 + 16 * i)
		local successor, remaining, reset, whole, part = layer.shortcut(get(KEYS[base + layer.offset]), cost * times)
		if not successor or cost < 0 or remaining < headroom then return end
		successors[i], expiries[i], parts[i] = successor, clock + reset, pack(ANSWER, 1, 0, remaining, reset, clock, 0, 0, 0, whole, part, 0, 0, 0, 0)
	end
	for i = 1, #layers do set(KEYS[base + layers[i].offset], successors[i], expiries[i]) end
	return pack('<d', times) .. table.concat(parts)
end

-- As in limiter.lua, the general path is defined only when it is needed.
local function defineRun()
	--[[template "bucket.lua"]]
	--[[template "window.lua"]]
	--[[template "change.lua"]]
	--[[template "state.lua"]]
	--[[template "tickets.lua"]]
	return run
end

local run, ops
local function serve(i)
	local base = (i - 1) * stride
	if ARGV[i + 1] ~= '' then ops = ARGV[i + 1] end
	local times, verb = unpackAt('<dd', ops)
	local answers = verb == TAKE and #ops == 16 + 16 * #layers and takeAtOnce(base, ops, times)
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
