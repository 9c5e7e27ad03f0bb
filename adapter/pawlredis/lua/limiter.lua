-- The script of a limiter. ARGV[1] is the policy: the furthest that it books ahead, and its rules. Each key has one more argument,
-- with any number of ops. The reply has their answers for each key, or that key's error. wire.go describes ops and answers.

--[[template "base.lua"]]

local policy = ARGV[1]
local OP_SIZE = 80

-- A key with one bucket and nothing else to remember has the short form: SHORT, the rule's four constants,
-- the time of writing, and the tokens in use as a whole and a part.
local SHORT, SHORT_SIZE = 'pawl1b', 62

--[[template "shortcut.lua"]]

-- A script pays on each run for every function that it defines, so it defines these only if the shortcut does not serve.
local function defineRun()
	--[[template "bucket.lua"]]
	--[[template "window.lua"]]
	--[[template "change.lua"]]
	--[[template "verbs.lua"]]
	return run
end

-- The keys all differ, so one command can read them. MGET takes a key of another type for a missing one, where GET fails.
local values
if #KEYS > 1 then
	values = redis.call('MGET', unpack(KEYS))
	local found = 0
	for i = 1, #KEYS do found = found + (values[i] and 1 or 0) end
	if found < #KEYS and found < redis.call('EXISTS', unpack(KEYS)) then values = nil end
end

local run, ops
local function serve(i)
	local value, body = values and values[i], ARGV[i + 1]
	if body ~= '' then ops = body end
	if not values then value = redis.call('GET', KEYS[i]) end
	local answers, successor, lasts = shortcut(value, ops)
	if answers then return answers, successor, lasts end
	run = run or defineRun()
	return run(value, ops)
end

-- A value that cannot be read fails only its key.
local reply = {}
for i = 1, #KEYS do
	local ok, answers, successor, lasts, optional = pcall(serve, i)
	reply[i] = (ok or type(answers) == 'table') and answers or {err = answers}
	local failure, fatal
	if successor then
		failure, fatal = write('SET', KEYS[i], successor, 'PXAT', expiry(lasts))
	elseif successor == false then
		failure, fatal = write('DEL', KEYS[i])
	end
	if fatal then return failure end
	if failure and not optional then reply[i] = failure end
end
return reply
