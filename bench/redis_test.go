//go:build unix

package bench

import (
	"context"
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
)

// At this rate and burst every request passes, and every key is still stored when it is next asked for.
const redisPerHour, redisBurst = 3_600, 100_000_000

// onRedis has goroutines ask a server on loopback for keys in turn. Each has a connection to itself if it wants one.
func onRedis(b *testing.B, name string, goroutines, keyCount int, open func(*testing.B, *redis.Client) func(ctx context.Context, key string) bool) {
	impl(b, name, func(b *testing.B) {
		allow := open(b, redis.NewClient(&redis.Options{Addr: redisserver.Start(b).Addr, PoolSize: goroutines}))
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
		run(max(keyCount/64, 10)) // Connect, load the script, and store the keys.
		b.ResetTimer()
		each := b.N/goroutines + 1
		b.ReportMetric(float64(run(each))/float64(each*goroutines), "admitted/op")
	})
}

func redisLimiters(b *testing.B, goroutines, keyCount int, prepaid bool) {
	ours := func(name string, opts ...pawlredis.Option) {
		onRedis(b, name, goroutines, keyCount, func(b *testing.B, client *redis.Client) func(context.Context, string) bool {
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
	onRedis(b, "redis_rate", goroutines, keyCount, func(_ *testing.B, client *redis.Client) func(context.Context, string) bool {
		l, limit := redis_rate.NewLimiter(client), redis_rate.Limit{Rate: redisPerHour, Period: time.Hour, Burst: redisBurst}
		return func(ctx context.Context, key string) bool { return check.Must(l.Allow(ctx, key, limit)).Allowed == 1 }
	})
}

func BenchmarkRedisManyKeys(b *testing.B) { redisLimiters(b, 64, 10_000, false) }
func BenchmarkRedisHotKey(b *testing.B)   { redisLimiters(b, 64, 1, true) }
func BenchmarkRedisLoneCall(b *testing.B) { redisLimiters(b, 1, 1, false) }
