package main

import "cmp"

// row compares one of pawl's implementations with the peers in one benchmark.
type row struct {
	work, benchmark, ours, unit string
	// headline puts the row in the README, and chart gives it a panel under that title.
	headline headline
	chart    string
}

// headline is a part of the README's table. Whole requests come before single verbs.
type headline uint8

const (
	unlisted headline = iota
	request
	verb
)

const (
	perOp, alone, perKey = "sec/op", "alone-sec", "B/key"
	permits, perWaiter   = "permits/s", "cpu-sec/waiter"
	// pacedRate has no winner: above the limit is no better than below it.
	pacedRate = "tasks/s"
)

// section is a table of the manual, under a heading that is there already.
type section struct {
	title string
	rows  []row
}

var sections = []section{
	{"Limiters", []row{
		{"`Decide` through a `Gate`, admitted", "Decide", "pawl", perOp, verb, "Decide (peers: Allow)"},
		{"`Sharded` `Decide`, admitted, 2 goroutines", "DecideContended", "pawl", perOp, verb, "Decide, 2 goroutines (pawl: Sharded)"},
		{"The same without `Sharded`", "DecideContended", "pawl-unsharded", perOp, unlisted, ""},
		{"`Allow`, admitted", "Allow", "pawl", perOp, verb, "Allow"},
		{"`Allow`, refused, 2 goroutines", "RefuseContended", "pawl", perOp, unlisted, "Allow, refused, 2 goroutines"},
		{"`Sharded` `Allow`, admitted, 2 goroutines", "AllowContended", "pawl", perOp, unlisted, ""},
		{"The same without `Sharded`", "AllowContended", "pawl-unsharded", perOp, unlisted, ""},
		{"`Allow` on 20,000 limiters in turn", "ManyLimiters", "pawl", perOp, unlisted, ""},
		{"`Take`", "Take", "pawl", perOp, unlisted, ""},
		{"A `Wait` that need not wait", "ImmediateWait", "pawl", perOp, unlisted, ""},
		{"`Allow` under IntervalBucket", "Policies", "pawl-interval-bucket", perOp, unlisted, ""},
		{"LeakyBucket", "Policies", "pawl-leaky-bucket", perOp, unlisted, ""},
		{"FixedWindow", "Policies", "pawl-fixed-window", perOp, unlisted, ""},
		{"SlidingWindow", "Policies", "pawl-sliding-window", perOp, unlisted, ""},
		{"WarmUp", "Policies", "pawl-warm-up", perOp, unlisted, ""},
		{"`All` of two", "Policies", "pawl-all", perOp, unlisted, ""},
		{"Making a limiter", "New", "pawl", perOp, unlisted, ""},
	}},
	{"Requests", []row{
		{"A refused `Decide` on one limiter", "DecideRefused", "pawl", perOp, unlisted, ""},
		{"`Decide` on 4,096 UUIDs that stay in the cache", "WarmKeys/answer=admitted", "pawl", perOp, unlisted, ""},
		{"Under a plan", "WarmKeys/answer=admitted", "pawl-plan", perOp, unlisted, ""},
		{"Under 2,000 plans, with `WithPolicy` for each request", "WarmKeys/answer=admitted", "pawl-plans", perOp, unlisted, ""},
		{"As the accounts of a quota", "WarmKeys/answer=admitted", "pawl-quota", perOp, unlisted, ""},
		{"With a shared capacity too, beside the map and a global limiter", "WarmKeys/answer=admitted", "pawl-quota-shared", perOp, unlisted, ""},
		{"Those UUIDs refused, with a burst of 1", "WarmKeys/answer=refused", "pawl", perOp, unlisted, ""},
		{"With a larger burst", "WarmKeys/answer=refused", "pawl-smooth", perOp, unlisted, ""},
		{"A `Joint` of 1,000 keys and a global limit", "Joint", "pawl", perOp, unlisted, ""},
		{"`DecideAll` on three tables: 4,096 addresses, as many UUIDs, 50 teams", "Layers", "pawl", perOp, unlisted, ""},
		{"A request under three layers, with a plan for its user", "Layers", "pawl-plan", perOp, request, ""},
		{"With a refund settled, beside maps that refund", "Layers", "pawl-settled", perOp, unlisted, ""},
		{"A request under three layers that is refused, as in a flood", "Layers", "pawl-refused", perOp, request, ""},
		{"Three rules on those callers, with a range, a path and an override", "ThreeRules", "pawl", perOp, unlisted, ""},
		{"A decision by rules, of which two limits and an override apply: among 10", "Rules/rules=10", "pawl", perOp, unlisted, ""},
		{"Among 1,000", "Rules/rules=1000", "pawl", perOp, unlisted, ""},
		{"Among 1,000 patterns such as `*bot7/*`, which no index tells apart", "Patterns/patterns=1000", "pawl", perOp, unlisted, ""},
		{"Among 10,000", "Patterns/patterns=10000", "pawl", perOp, unlisted, ""},
	}},
	{"Waiting", []row{
		{"A `Wait` loop that asks for 10,000/s with a burst of 1 gets", "WaitLoop", "pawl", permits, unlisted, ""},
		{"`Map` with 2 workers at that limit", "MapPaced", "pawl", permits, unlisted, ""},
		{"100 loops that ask for 100,000/s with a burst of 1", "WaitCrowd", "pawl", permits, unlisted, ""},
		{"CPU for each of 10,000 goroutines that wait at once", "ScaleWaiters/waiters=10000", "pawl", perWaiter, unlisted, ""},
		{"Of 100,000", "ScaleWaiters/waiters=100000", "pawl", perWaiter, unlisted, ""},
		{"Of 10,000 on as many keys under a shared limit", "ScaleWaiters/waiters=10000", "pawl-keys", perWaiter, unlisted, ""},
		{"Of 100,000", "ScaleWaiters/waiters=100000", "pawl-keys", perWaiter, unlisted, ""},
	}},
	{"A million keys", []row{
		{"`Decide` on a million UUIDs", "Decide1M/keys=uuid", "pawl", perOp, verb, "Decide on a million UUIDs"},
		{"The same, in a call that nothing overlaps", "Decide1M/keys=uuid", "pawl", alone, unlisted, ""},
		{"Heap for each of those keys", "Decide1M/keys=uuid", "pawl", perKey, verb, ""},
		{"`AllowBatch` of 64", "Decide1M/keys=uuid", "pawl-batch", perOp, unlisted, ""},
		{"`Decide` on a million API tokens of 64 bytes", "Decide1M/keys=token", "pawl", perOp, unlisted, ""},
		{"With no overlap", "Decide1M/keys=token", "pawl", alone, unlisted, ""},
		{"Heap for each", "Decide1M/keys=token", "pawl", perKey, unlisted, ""},
		{"`Decide` on a million IPv4 addresses as text", "Decide1M/keys=ipv4", "pawl", perOp, unlisted, ""},
		{"With no overlap", "Decide1M/keys=ipv4", "pawl", alone, unlisted, ""},
		{"`Take` on them as `netip.Addr`", "Decide1M/keys=ipv4", "pawl-addr", perOp, unlisted, ""},
		{"`Take` on structs of two integers", "Decide1M/keys=ipv4", "pawl-struct", perOp, unlisted, ""},
		{"`Decide` under `All` of two buckets", "Decide1M/keys=ipv4", "pawl-all", perOp, unlisted, ""},
		{"With no overlap", "Decide1M/keys=ipv4", "pawl-all", alone, unlisted, ""},
		{"Heap for each", "Decide1M/keys=ipv4", "pawl-all", perKey, unlisted, ""},
		{"Under a sliding window of 10 segments", "Decide1M/keys=ipv4", "pawl-sliding", perOp, unlisted, ""},
		{"With no overlap", "Decide1M/keys=ipv4", "pawl-sliding", alone, unlisted, ""},
		{"Heap for each", "Decide1M/keys=ipv4", "pawl-sliding", perKey, unlisted, ""},
		{"`Allow` on a million IPv4 addresses as text", "Keyed1M", "pawl", perOp, unlisted, "Allow on a million addresses"},
		{"`AllowBatch` of 64", "Keyed1M", "pawl-batch", perOp, unlisted, ""},
		{"Heap for each", "Keyed1M", "pawl", perKey, unlisted, ""},
		{"Skewed keys (Zipf 1.1)", "ScaleKeyedSkewed", "pawl", perOp, unlisted, ""},
		{"One hot key", "ScaleKeyedHot", "pawl", perOp, unlisted, ""},
		{"2 goroutines", "ScaleKeyedParallel", "pawl", perOp, unlisted, ""},
		{"Heap for each of ten million", "ScaleKeys/keys=10000000", "pawl", perKey, unlisted, ""},
		{"A new key while the table grows to 2M: p99.9", "ScaleKeyLatency", "pawl", "p99.9-sec", unlisted, ""},
		{"The worst", "ScaleKeyLatency", "pawl", "p100-sec", unlisted, ""},
		{"While it grows to 10M: p99.9", "ScaleKeyChurn", "pawl", "growth-p99.9-sec", unlisted, ""},
		{"The worst", "ScaleKeyChurn", "pawl", "growth-worst-sec", unlisted, ""},
		{"New and known keys while a sweep forgets 10M: p99.9", "ScaleKeyChurn", "pawl", "sweep-p99.9-sec", unlisted, ""},
		{"The worst", "ScaleKeyChurn", "pawl", "sweep-worst-sec", unlisted, ""},
		{"The sweep's scan of one word, with AVX2", "Idle", "avx2", perOp, unlisted, ""},
	}},
	{"Timers", []row{
		{"Arming each of a million timers", "Arm1M", "pawl", perOp, verb, "Arm a million timers"},
		{"Each of ten million", "ScaleTimers/timers=10000000", "pawl", perOp, unlisted, ""},
		{"Heap for each timer", "Arm1M", "pawl", "B/timer", unlisted, ""},
		{"Heap for each delayed task of an executor", "Arm1M", "pawl-executor", "B/timer", unlisted, ""},
		{"Firing a million timers over 2 s: CPU for each", "Fire1M", "pawl", "cpu-sec/timer", unlisted, ""},
		{"Firing a million timers over 2 s: p99 lateness", "Fire1M", "pawl", "p99-sec", unlisted, ""},
		{"p99 lateness of a probe while ten million cascade", "ScaleProbe", "pawl", "p99-late-sec", unlisted, ""},
		{"Arm and stop, with 1 pending", "ArmAndStop/pending=1", "pawl", perOp, unlisted, ""},
		{"With 1,000", "ArmAndStop/pending=1000", "pawl", perOp, unlisted, ""},
		{"Reschedule, with 1 pending", "Reschedule/pending=1", "pawl", perOp, unlisted, ""},
		{"With 1,000", "Reschedule/pending=1000", "pawl", perOp, unlisted, ""},
		{"Pushing back each of 1,000 timers in turn", "PushBack/timers=1000", "pawl", perOp, unlisted, ""},
		{"Each of a million", "PushBack/timers=1000000", "pawl", perOp, unlisted, ""},
		{"Median lateness of a lone timer of 2 ms", "LoneTimer", "pawl", "p50-sec", unlisted, ""},
	}},
	{"Tasks", []row{
		{"Running each of 2M empty tasks, on 2 workers", "Run2M", "pawl", perOp, unlisted, "Run two million tasks"},
		{"With the default of 4,096", "Run2M", "pawl-default", perOp, unlisted, ""},
		{"Through a queue whose gate never refuses", "Queue", "pawl", perOp, unlisted, ""},
		{"With only 2 workers", "Queue", "pawl-2-workers", perOp, unlisted, ""},
		{"Through a queue of 7,000 keys that never wait", "KeyedQueue", "pawl", perOp, unlisted, ""},
		{"With only 2 workers", "KeyedQueue", "pawl-2-workers", perOp, unlisted, ""},
		{"By `SubmitWait`, with the channel's capacity of 8,192", "KeyedQueue", "pawl-bounded", perOp, unlisted, ""},
		{"Those keys under a `PerKey` of 4", "KeyedQueue", "pawl-per-key", perOp, unlisted, ""},
		{"An `Ordered` queue of 7,000 keys, beside a channel for each worker", "KeyedQueue", "pawl-ordered", perOp, request, ""},
		{"With only 2 workers", "KeyedQueue", "pawl-ordered-2-workers", perOp, unlisted, ""},
		{"Tasks of those keys that compute for 20 µs, on 2 workers", "ComputingQueue", "pawl", perOp, unlisted, ""},
		{"Ordered ones that sleep for 10 ms, on 4,096", "BlockingQueue", "pawl", perOp, unlisted, ""},
		{"`MapStream` over two million items, on 2 workers", "ScaleStream", "pawl", perOp, unlisted, ""},
		{"100,000 tasks that each run once a second: CPU for a run", "Periodic100k", "pawl", "cpu-sec/task", unlisted, ""},
		{"Their peak memory", "Periodic100k", "pawl", "peak-B", unlisted, ""},
		{"Pacing a million tasks at 100,000/s: CPU for each", "Pace1M", "pawl", "cpu-sec/task", verb, ""},
		{"Pacing a million tasks at 100,000/s: peak memory", "Pace1M", "pawl", "peak-B", verb, ""},
		{"The rate reached", "Pace1M", "pawl", pacedRate, unlisted, ""},
	}},
	{"Work in flight", []row{
		{"A fixed limit: taking a place and giving it back", "InFlight/goroutines=1", "pawl", perOp, unlisted, ""},
		{"2 goroutines", "InFlight/goroutines=2", "pawl", perOp, unlisted, ""},
		{"While other work is in flight", "InFlight/goroutines=1", "pawl-busy", perOp, unlisted, ""},
		{"With one key, beside a map", "InFlightByKey/keys=1/goroutines=1", "pawl", perOp, unlisted, ""},
		{"With 4,096 UUIDs", "InFlightByKey/keys=4096/goroutines=1", "pawl", perOp, unlisted, ""},
		{"An adaptive limit", "Adaptive", "pawl", perOp, unlisted, ""},
	}},
	{"Adapters", []row{
		{"HTTP middleware, sending the three `X-RateLimit` fields", "Middleware", "pawl", perOp, request, "HTTP middleware"},
		{"Sending the IETF fields instead", "Middleware", "pawl-ietf", perOp, unlisted, ""},
		{"With `X-RateLimit` and a `Name`. Both give the handler a copy of the request, in which it can settle", "Middleware", "pawl-named", perOp, unlisted, ""},
		{"Three rules on HTTP with `X-RateLimit`, beside three middlewares", "RulesOnHTTP", "pawl", perOp, request, ""},
		{"With the IETF fields of all three instead", "RulesOnHTTP", "pawl-ietf", perOp, unlisted, ""},
		{"A gRPC interceptor, beside one on a map that gives the handler its key", "Interceptor", "pawl", perOp, unlisted, ""},
		{"A client's transport, on 1,000 hosts", "Transport", "pawl", perOp, unlisted, ""},
		{"With `FollowHeaders`, reading two budgets from each answer, beside code for that one API", "Transport", "pawl-following", perOp, unlisted, ""},
		{"Redis, 64 goroutines on 10,000 keys", "RedisManyKeys", "pawl", perOp, verb, "Redis, 64 goroutines, 10,000 keys"},
		{"On one key", "RedisHotKey", "pawl", perOp, unlisted, ""},
		{"On one key, `Prepaid`", "RedisHotKey", "pawl-prepaid", perOp, unlisted, ""},
		{"1,024 goroutines on 10,000 keys, at a round trip of 2 ms", "RedisDistant", "pawl", perOp, unlisted, ""},
		{"A rules file of 20 limits, of which two apply", "RedisRules", "pawl", perOp, unlisted, ""},
		{"A lone call", "RedisLoneCall", "pawl", perOp, unlisted, ""},
		{"Three layers at a round trip of 1 ms, alone", "RedisLayers/goroutines=1", "pawl", perOp, unlisted, ""},
		{"One limit there, beside the peer's three", "RedisLayers/goroutines=1", "pawl-one", perOp, unlisted, ""},
		{"Three layers, 64 goroutines", "RedisLayers/goroutines=64", "pawl", perOp, unlisted, ""},
		{"One limit there, beside the peer's three", "RedisLayers/goroutines=64", "pawl-one", perOp, unlisted, ""},
	}},
}

// peers names the implementations that are not pawl's, nor a floor.
var peers = map[string]string{
	"xtime": "x/time/rate", "juju": "juju", "uber": "uber", "throttled": "throttled", "xsync-xtime": "xsync + x/time/rate",
	"sethvargo": "sethvargo", "ulule": "ulule", "runtime": "time.AfterFunc", "channel": "a channel", "pond": "pond", "gocron": "gocron", "ants": "ants",
	"go": "go statement", "httprate": "httprate", "redis_rate": "redis_rate", "portable": "portable Go", "conditions": "x/time/rate with those conditions as code",
	"tailscale": "tailscale", "go-zero": "go-zero",
	"semaphore": "x/sync/semaphore", "failsafe": "failsafe-go", "vegas": "go-concurrency-limits", "gradient": "its Gradient2",
}

func label(impl string) string { return cmp.Or(peers[impl], impl) }
