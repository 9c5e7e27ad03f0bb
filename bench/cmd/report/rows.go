package main

import "cmp"

// row compares one of pawl's implementations with the peers in one benchmark.
type row struct {
	work, benchmark, ours, unit string
	// headline puts the row in the README, and chart gives it a panel under that title.
	headline bool
	chart    string
}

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
		{"`Decide` through a `Gate`, admitted", "Decide", "pawl", perOp, true, "Decide (peers: Allow)"},
		{"`Sharded` `Decide`, admitted, 2 goroutines", "DecideContended", "pawl", perOp, true, "Decide, 2 goroutines (pawl: Sharded)"},
		{"The same without `Sharded`", "DecideContended", "pawl-unsharded", perOp, false, ""},
		{"`Allow`, admitted", "Allow", "pawl", perOp, true, "Allow"},
		{"`Allow`, refused, 2 goroutines", "RefuseContended", "pawl", perOp, false, "Allow, refused, 2 goroutines"},
		{"`Sharded` `Allow`, admitted, 2 goroutines", "AllowContended", "pawl", perOp, false, ""},
		{"The same without `Sharded`", "AllowContended", "pawl-unsharded", perOp, false, ""},
		{"`Allow` on 20,000 limiters in turn", "ManyLimiters", "pawl", perOp, false, ""},
		{"`Take`", "Take", "pawl", perOp, false, ""},
		{"A `Wait` that need not wait", "ImmediateWait", "pawl", perOp, false, ""},
		{"`Allow` under IntervalBucket", "Policies", "pawl-interval-bucket", perOp, false, ""},
		{"LeakyBucket", "Policies", "pawl-leaky-bucket", perOp, false, ""},
		{"FixedWindow", "Policies", "pawl-fixed-window", perOp, false, ""},
		{"SlidingWindow", "Policies", "pawl-sliding-window", perOp, false, ""},
		{"WarmUp", "Policies", "pawl-warm-up", perOp, false, ""},
		{"`All` of two", "Policies", "pawl-all", perOp, false, ""},
		{"Making a limiter", "New", "pawl", perOp, false, ""},
		{"Bytes allocated for that", "New", "pawl", "B/op", false, ""},
	}},
	{"Requests", []row{
		{"A refused `Decide` on one limiter", "DecideRefused", "pawl", perOp, false, ""},
		{"`Decide` on 4,096 UUIDs that stay in the cache", "WarmKeys/answer=admitted", "pawl", perOp, false, ""},
		{"Under a plan", "WarmKeys/answer=admitted", "pawl-plan", perOp, false, ""},
		{"Under 2,000 plans, with `WithPolicy` for each request", "WarmKeys/answer=admitted", "pawl-plans", perOp, false, ""},
		{"As the accounts of a quota", "WarmKeys/answer=admitted", "pawl-quota", perOp, false, ""},
		{"With a shared capacity too", "WarmKeys/answer=admitted", "pawl-quota-shared", perOp, false, ""},
		{"Those UUIDs refused, with a burst of 1", "WarmKeys/answer=refused", "pawl", perOp, false, ""},
		{"With a larger burst", "WarmKeys/answer=refused", "pawl-smooth", perOp, false, ""},
		{"A `Joint` of 1,000 keys and a global limit", "Joint", "pawl", perOp, false, ""},
		{"`DecideAll` on three tables: 4,096 addresses, as many UUIDs, 50 teams", "Layers", "pawl", perOp, false, ""},
		{"With a plan named for each request", "Layers", "pawl-plan", perOp, false, ""},
		{"With a refund settled", "Layers", "pawl-settled", perOp, false, ""},
		{"Refused by the user's limit", "Layers", "pawl-refused", perOp, false, ""},
		{"Three rules on those callers, with a range, a path and an override", "ThreeRules", "pawl", perOp, false, ""},
		{"A decision by rules, of which two limits and an override apply: among 10", "Rules/rules=10", "pawl", perOp, false, ""},
		{"Among 1,000", "Rules/rules=1000", "pawl", perOp, false, ""},
		{"Among 1,000 patterns such as `*bot7/*`, which no index tells apart", "Patterns/patterns=1000", "pawl", perOp, false, ""},
		{"Among 10,000", "Patterns/patterns=10000", "pawl", perOp, false, ""},
	}},
	{"Waiting", []row{
		{"A `Wait` loop that asks for 10,000/s with a burst of 1 gets", "WaitLoop", "pawl", permits, false, ""},
		{"`Map` with 2 workers at that limit", "MapPaced", "pawl", permits, false, ""},
		{"100 loops that ask for 100,000/s with a burst of 1", "WaitCrowd", "pawl", permits, false, ""},
		{"CPU for each of 10,000 goroutines that wait at once", "ScaleWaiters/waiters=10000", "pawl", perWaiter, false, ""},
		{"Of 100,000", "ScaleWaiters/waiters=100000", "pawl", perWaiter, false, ""},
		{"Of 10,000 on as many keys under a shared limit", "ScaleWaiters/waiters=10000", "pawl-keys", perWaiter, false, ""},
		{"Of 100,000", "ScaleWaiters/waiters=100000", "pawl-keys", perWaiter, false, ""},
	}},
	{"A million keys", []row{
		{"`Decide` on a million UUIDs", "Decide1M/keys=uuid", "pawl", perOp, true, "Decide on a million UUIDs"},
		{"The same, in a call that nothing overlaps", "Decide1M/keys=uuid", "pawl", alone, true, ""},
		{"Heap for each of those keys", "Decide1M/keys=uuid", "pawl", perKey, true, ""},
		{"`AllowBatch` of 64", "Decide1M/keys=uuid", "pawl-batch", perOp, false, ""},
		{"`Decide` on a million API tokens of 64 bytes", "Decide1M/keys=token", "pawl", perOp, true, ""},
		{"With no overlap", "Decide1M/keys=token", "pawl", alone, false, ""},
		{"Heap for each", "Decide1M/keys=token", "pawl", perKey, false, ""},
		{"`Decide` on a million IPv4 addresses as text", "Decide1M/keys=ipv4", "pawl", perOp, true, ""},
		{"With no overlap", "Decide1M/keys=ipv4", "pawl", alone, false, ""},
		{"`Take` on them as `netip.Addr`", "Decide1M/keys=ipv4", "pawl-addr", perOp, false, ""},
		{"`Take` on structs of two integers", "Decide1M/keys=ipv4", "pawl-struct", perOp, false, ""},
		{"`Decide` under `All` of two buckets", "Decide1M/keys=ipv4", "pawl-all", perOp, false, ""},
		{"With no overlap", "Decide1M/keys=ipv4", "pawl-all", alone, false, ""},
		{"Heap for each", "Decide1M/keys=ipv4", "pawl-all", perKey, false, ""},
		{"Under a sliding window of 10 segments", "Decide1M/keys=ipv4", "pawl-sliding", perOp, false, ""},
		{"With no overlap", "Decide1M/keys=ipv4", "pawl-sliding", alone, false, ""},
		{"Heap for each", "Decide1M/keys=ipv4", "pawl-sliding", perKey, false, ""},
		{"`Allow` on a million IPv4 addresses as text", "Keyed1M", "pawl", perOp, false, "Allow on a million addresses"},
		{"`AllowBatch` of 64", "Keyed1M", "pawl-batch", perOp, false, ""},
		{"Heap for each", "Keyed1M", "pawl", perKey, false, ""},
		{"Skewed keys (Zipf 1.1)", "ScaleKeyedSkewed", "pawl", perOp, false, ""},
		{"One hot key", "ScaleKeyedHot", "pawl", perOp, false, ""},
		{"2 goroutines", "ScaleKeyedParallel", "pawl", perOp, false, ""},
		{"Heap for each of ten million", "ScaleKeys/keys=10000000", "pawl", perKey, false, ""},
		{"A new key while the table grows to 2M: p99.9", "ScaleKeyLatency", "pawl", "p99.9-sec", false, ""},
		{"The worst", "ScaleKeyLatency", "pawl", "p100-sec", false, ""},
		{"While it grows to 10M: p99.9", "ScaleKeyChurn", "pawl", "growth-p99.9-sec", false, ""},
		{"The worst", "ScaleKeyChurn", "pawl", "growth-worst-sec", false, ""},
		{"New and known keys while a sweep forgets 10M: p99.9", "ScaleKeyChurn", "pawl", "sweep-p99.9-sec", false, ""},
		{"The worst", "ScaleKeyChurn", "pawl", "sweep-worst-sec", false, ""},
		{"The sweep's scan of one word, with AVX2", "Idle", "avx2", perOp, false, ""},
	}},
	{"Timers", []row{
		{"Arming each of a million timers", "Arm1M", "pawl", perOp, true, "Arm a million timers"},
		{"Each of ten million", "ScaleTimers/timers=10000000", "pawl", perOp, false, ""},
		{"Heap for each timer", "Arm1M", "pawl", "B/timer", false, ""},
		{"Heap for each delayed task of an executor", "Arm1M", "pawl-executor", "B/timer", false, ""},
		{"Firing a million timers over 2 s: CPU for each", "Fire1M", "pawl", "cpu-sec/timer", false, ""},
		{"Firing a million timers over 2 s: p99 lateness", "Fire1M", "pawl", "p99-sec", false, ""},
		{"p99 lateness of a probe while ten million cascade", "ScaleProbe", "pawl", "p99-late-sec", false, ""},
		{"Arm and stop, with 1 pending", "ArmAndStop/pending=1", "pawl", perOp, false, ""},
		{"With 1,000", "ArmAndStop/pending=1000", "pawl", perOp, false, ""},
		{"Reschedule, with 1 pending", "Reschedule/pending=1", "pawl", perOp, false, ""},
		{"With 1,000", "Reschedule/pending=1000", "pawl", perOp, false, ""},
		{"Pushing back each of 1,000 timers in turn", "PushBack/timers=1000", "pawl", perOp, false, ""},
		{"Each of a million", "PushBack/timers=1000000", "pawl", perOp, false, ""},
		{"Median lateness of a lone timer of 2 ms", "LoneTimer", "pawl", "p50-sec", false, ""},
	}},
	{"Tasks", []row{
		{"Running each of 2M empty tasks, on 2 workers", "Run2M", "pawl", perOp, false, "Run two million tasks"},
		{"With the default of 4,096", "Run2M", "pawl-default", perOp, false, ""},
		{"Through a queue whose gate never refuses", "Queue", "pawl", perOp, false, ""},
		{"With only 2 workers", "Queue", "pawl-2-workers", perOp, false, ""},
		{"Through a queue of 7,000 keys that never wait", "KeyedQueue", "pawl", perOp, false, ""},
		{"With only 2 workers", "KeyedQueue", "pawl-2-workers", perOp, false, ""},
		{"Those keys under a `PerKey` of 4", "KeyedQueue", "pawl-per-key", perOp, false, ""},
		{"Those keys under `Ordered`, beside a channel for each worker", "OrderedQueue", "pawl", perOp, false, ""},
		{"With only 2 workers", "OrderedQueue", "pawl-2-workers", perOp, false, ""},
		{"Tasks of those keys that compute for 20 µs, on 2 workers", "ComputingQueue", "pawl", perOp, false, ""},
		{"Ordered ones that sleep for 10 ms, on 4,096", "BlockingQueue", "pawl", perOp, false, ""},
		{"`MapStream` over two million items, on 2 workers", "ScaleStream", "pawl", perOp, false, ""},
		{"100,000 tasks that each run once a second: CPU for a run", "Periodic100k", "pawl", "cpu-sec/task", false, ""},
		{"Their peak memory", "Periodic100k", "pawl", "peak-B", false, ""},
		{"Pacing a million tasks at 100,000/s: CPU for each", "Pace1M", "pawl", "cpu-sec/task", true, ""},
		{"Pacing a million tasks at 100,000/s: peak memory", "Pace1M", "pawl", "peak-B", true, ""},
		{"The rate reached", "Pace1M", "pawl", pacedRate, false, ""},
	}},
	{"Work in flight", []row{
		{"A fixed limit: taking a place and giving it back", "InFlight/goroutines=1", "pawl", perOp, false, ""},
		{"2 goroutines", "InFlight/goroutines=2", "pawl", perOp, false, ""},
		{"While other work is in flight", "InFlight/goroutines=1", "pawl-busy", perOp, false, ""},
		{"With a key, beside the peers without", "InFlight/goroutines=1", "pawl-keyed", perOp, false, ""},
		{"With 4,096 UUIDs, beside a map", "InFlightByKey/keys=4096/goroutines=1", "pawl", perOp, false, ""},
		{"An adaptive limit", "Adaptive", "pawl", perOp, false, ""},
	}},
	{"Adapters", []row{
		{"HTTP middleware, sending the three `X-RateLimit` fields", "Middleware", "pawl", perOp, false, "HTTP middleware"},
		{"Sending the IETF fields instead", "Middleware", "pawl-ietf", perOp, false, ""},
		{"With `X-RateLimit` and a `Name`, so that the handler gets a copy of the request in which it can settle", "Middleware", "pawl-named", perOp, false, ""},
		{"Three rules on HTTP with `X-RateLimit`, beside three middlewares", "RulesOnHTTP", "pawl", perOp, false, ""},
		{"With the IETF fields of all three instead", "RulesOnHTTP", "pawl-ietf", perOp, false, ""},
		{"A gRPC interceptor, beside a plain one on a map", "Interceptor", "pawl", perOp, false, ""},
		{"A client's transport, on 1,000 hosts", "Transport", "pawl", perOp, false, ""},
		{"With `FollowHeaders`, reading two budgets from each answer, beside a peer that reads none", "Transport", "pawl-following", perOp, false, ""},
		{"Redis, 64 goroutines on 10,000 keys", "RedisManyKeys", "pawl", perOp, true, "Redis, 64 goroutines, 10,000 keys"},
		{"On one key", "RedisHotKey", "pawl", perOp, false, ""},
		{"On one key, `Prepaid`", "RedisHotKey", "pawl-prepaid", perOp, false, ""},
		{"1,024 goroutines on 10,000 keys, at a round trip of 2 ms", "RedisDistant", "pawl", perOp, false, ""},
		{"A rules file of 20 limits, of which two apply", "RedisRules", "pawl", perOp, false, ""},
		{"A lone call", "RedisLoneCall", "pawl", perOp, false, ""},
		{"Three layers at a round trip of 1 ms, alone", "RedisLayers/goroutines=1", "pawl", perOp, false, ""},
		{"One limit there, beside the peer's three", "RedisLayers/goroutines=1", "pawl-one", perOp, false, ""},
		{"Three layers, 64 goroutines", "RedisLayers/goroutines=64", "pawl", perOp, false, ""},
		{"One limit there, beside the peer's three", "RedisLayers/goroutines=64", "pawl-one", perOp, false, ""},
	}},
}

// peers names the implementations that are not pawl's, nor a floor.
var peers = map[string]string{
	"xtime": "x/time/rate", "juju": "juju", "uber": "uber", "throttled": "throttled", "xsync-xtime": "xsync + x/time/rate",
	"sethvargo": "sethvargo", "ulule": "ulule", "runtime": "time.AfterFunc", "channel": "a channel", "pond": "pond", "gocron": "gocron", "ants": "ants",
	"go": "go statement", "httprate": "httprate", "redis_rate": "redis_rate", "portable": "portable Go",
	"tailscale": "tailscale", "go-zero": "go-zero",
	"semaphore": "x/sync/semaphore", "failsafe": "failsafe-go", "vegas": "go-concurrency-limits", "gradient": "its Gradient2",
}

func label(impl string) string { return cmp.Or(peers[impl], impl) }
