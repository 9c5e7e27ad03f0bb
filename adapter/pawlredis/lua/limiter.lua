-- The script of a limiter. ARGV[1] is the policy. Each key has one more argument, with any number of ops.
-- The reply has their answers for each key, or that key's error. wire.go describes ops and answers.

--[[template "base.lua"]]
--[[template "shortcut.lua"]]

local OP_SIZE = 72

-- A script pays on each run for every function that it defines, so it defines these only if the shortcut does not serve.
local function defineRun()
	--[[template "bucket.lua"]]
	--[[template "window.lua"]]
	--[[template "plans.lua"]]
	--[[template "key.lua"]]
	--[[template "verbs.lua"]]
	return run
end

local values, shortcut = readAll(KEYS), shortcutFor(ARGV[1])

-- The keys of a run mostly have the same ops. n is the cost of all their calls, or 0 if they are not one plain take.
local run, ops, calls, n
local function serve(i, key)
	local value, body = values and values[i], ARGV[i + 1]
	if body ~= '' then
		local times, verb, cost, _, want, _, returned = struct.unpack('<ddddddd', body)
		ops, calls, n = body, times, shortcut and #body == OP_SIZE and verb == 1 and want + returned == 0 and cost * times or 0
	end
	if not values then value = redis.call('GET', key) end
	if n > 0 then
		local successor, remaining, reset = shortcut(value, n)
		if successor then return struct.pack('<dddddddd', calls, 1, 0, remaining, reset, clock, 0, 0), successor, clock + reset end
	end
	run = run or defineRun()
	return run(value, ops)
end

-- A value that cannot be read fails only its key.
local reply = {}
for i, key in ipairs(KEYS) do
	local ok, answers, successor, lasts, optional = pcall(serve, i, key)
	reply[i] = (ok or type(answers) == 'table') and answers or {err = answers}
	if successor ~= nil then
		local failure, fatal = put(key, successor, lasts)
		if fatal then return failure end
		if failure and not optional then reply[i] = failure end
	end
end
return reply
