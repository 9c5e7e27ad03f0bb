//go:build unix

package bench

import (
	"context"
	"fmt"
	"hash/crc32"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlredis"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/internal/testkit/redisserver"
	"github.com/pawl/pawl/rules"
)

// At this rate and burst every request passes, and every key is still stored when it is next asked for.
const redisPerHour, redisBurst = 3_600, 100_000_000

// redisLoad is so many goroutines that ask for so many keys in turn, through a proxy that adds the distance unless that is 0.
type redisLoad struct {
	goroutines, keyCount int
	distance             time.Duration
}

// onRedis puts a load on a server on loopback. The client has a connection for each goroutine, up to 64.
func onRedis(b *testing.B, name string, load redisLoad, open func(*testing.B, *redis.Client) func(ctx context.Context, key string) bool) {
	impl(b, name, func(b *testing.B) {
		goroutines, keyCount, server := load.goroutines, load.keyCount, redisserver.Start(b)
		options := &redis.Options{Addr: server.Addr, PoolSize: min(goroutines, 64)}
		if load.distance > 0 {
			options.Addr = server.Proxy(load.distance).Addr
		}
		allow := open(b, redis.NewClient(options))
		keys := make([]string, keyCount)
		for i := range keys {
			keys[i] = address(i)
		}
		// A request's context has a deadline, which costs more to honour than context.Background.
		ctx, cancel := context.WithTimeout(b.Context(), time.Hour)
		defer cancel()
		run := func(each int) int64 {
			var admitted atomic.Int64
			var wg sync.WaitGroup
			for g := range goroutines {
				wg.Go(func() {
					var count int64
					for i, at := 0, g*keyCount/goroutines; i < each; i++ {
						if allow(ctx, keys[at]) {
							count++
						}
						at++
						if at == keyCount {
							at = 0
						}
					}
					admitted.Add(count)
				})
			}
			wg.Wait()
			return admitted.Load()
		}
		run(max(keyCount/goroutines, 10)) // Connect, load the script, and store the keys.
		b.ResetTimer()
		each := b.N/goroutines + 1
		b.ReportMetric(float64(run(each))/float64(each*goroutines), "admitted/op")
	})
}

func redisLimiters(b *testing.B, load redisLoad, prepaid bool) {
	ours := func(name string, opts ...pawlredis.Option) {
		onRedis(b, name, load, func(b *testing.B, client *redis.Client) func(context.Context, string) bool {
			l := check.Must(pawlredis.New(client, "bench", pawl.GCRA(pawl.PerHour(redisPerHour), redisBurst), opts...))
			b.Cleanup(func() { check.Must(0, l.Close()) })
			return func(ctx context.Context, key string) bool {
				return check.Must(l.Decide(ctx, pawl.Request{Key: key})).Allowed
			}
		})
	}
	ours("pawl")
	if prepaid {
		ours("pawl-prepaid", pawlredis.Prepaid())
	}
	onRedis(b, "redis_rate", load, func(_ *testing.B, client *redis.Client) func(context.Context, string) bool {
		l, limit := redis_rate.NewLimiter(client), redis_rate.Limit{Rate: redisPerHour, Period: time.Hour, Burst: redisBurst}
		return func(ctx context.Context, key string) bool { return check.Must(l.Allow(ctx, key, limit)).Allowed == 1 }
	})
}

func BenchmarkRedisManyKeys(b *testing.B) { redisLimiters(b, redisLoad{64, 10_000, 0}, false) }
func BenchmarkRedisHotKey(b *testing.B)   { redisLimiters(b, redisLoad{64, 1, 0}, true) }
func BenchmarkRedisLoneCall(b *testing.B) { redisLimiters(b, redisLoad{1, 1, 0}, false) }

func BenchmarkRedisDistant(b *testing.B) {
	redisLimiters(b, redisLoad{1024, 10_000, 2 * time.Millisecond}, false)
}

// BenchmarkRedisRules has a file of 20 limits, of which one for all paths and one for its own apply to a request.
// The peer is told which those are, and asks for one after the other.
func BenchmarkRedisRules(b *testing.B) {
	const routes = 19
	load, policy := redisLoad{64, 10_000, 0}, pawl.GCRA(pawl.PerHour(redisPerHour), redisBurst)
	paths := keysOf(func(i int) string { return fmt.Sprint("/v1/service", i) }, routes)
	pathOf := func(key string) string { return paths[crc32.ChecksumIEEE([]byte(key))%routes] }
	onRedis(b, "pawl", load, func(_ *testing.B, client *redis.Client) func(context.Context, string) bool {
		config := rules.Config{Limits: []rules.Limit{{Name: "all", Key: []string{"client"}, Policy: policy}}}
		for i, path := range paths {
			config.Limits = append(config.Limits, rules.Limit{Name: fmt.Sprint("route", i), Key: []string{"client"}, When: []rules.Condition{{"path": {path}}}, Policy: policy})
		}
		set := check.Must(rules.New(config, rules.Options{NewGate: func(name string, p pawl.Policy) (pawl.Gate, error) { return pawlredis.New(client, name, p) }}))
		return func(ctx context.Context, key string) bool {
			return check.Must(set.Decide(ctx, rules.Attributes{"client": key, "path": pathOf(key)})).Allowed
		}
	})
	onRedis(b, "redis_rate", load, func(_ *testing.B, client *redis.Client) func(context.Context, string) bool {
		l, limit := redis_rate.NewLimiter(client), redis_rate.Limit{Rate: redisPerHour, Period: time.Hour, Burst: redisBurst}
		return func(ctx context.Context, key string) bool {
			return check.Must(l.Allow(ctx, key, limit)).Allowed == 1 && check.Must(l.Allow(ctx, pathOf(key)+key, limit)).Allowed == 1
		}
	})
}
