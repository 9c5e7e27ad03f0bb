//go:build unix

package bench

import (
	"context"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"
	"golang.org/x/time/rate"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlredis"
	"github.com/pawl/pawl/internal/testkit/check"
)

// limiterMap is how x/time/rate is given keys.
type limiterMap struct {
	mu       sync.RWMutex
	limiters map[string]*rate.Limiter
}

func (m *limiterMap) get(key string) *rate.Limiter {
	m.mu.RLock()
	l := m.limiters[key]
	m.mu.RUnlock()
	if l == nil {
		m.mu.Lock()
		defer m.mu.Unlock()
		l = rate.NewLimiter(plenty, plenty)
		m.limiters[key] = l
	}
	return l
}

// BenchmarkLayers has limits for 1,000 addresses, 1,000 users and 10 organisations. The peer is not atomic.
func BenchmarkLayers(b *testing.B) {
	type caller struct{ address, user, org string }
	callers := keysOf(func(i int) caller { return caller{address(i), "user-" + strconv.Itoa(i), "org-" + strconv.Itoa(i%10)} }, 1000)
	run := func(name string, decide func(*caller) bool) {
		next := 0
		allow(b, name, 1, func() bool {
			next++
			return decide(&callers[next%len(callers)])
		})
	}
	table := func(p pawl.Policy) pawl.Gate { return pawl.KeyedGate(check.Must(pawl.NewKeyed[string](p))) }
	ours := func(name string, usual, plan pawl.Policy, settles bool) {
		ctx, addresses, users, orgs := context.Background(), table(keyPolicy), table(usual), table(keyPolicy)
		run(name, func(c *caller) bool {
			user := users
			if plan != (pawl.Policy{}) {
				user = check.Must(pawl.WithPolicy(users, plan))
			}
			t, err := pawl.DecideAll(ctx, pawl.Check{Gate: addresses, Key: c.address}, pawl.Check{Gate: user, Key: c.user}, pawl.Check{Gate: orgs, Key: c.org, Cost: 2})
			return t.Allowed && err == nil && (!settles || t.Settle(ctx, 2, 1) == nil)
		})
	}
	ours("pawl", keyPolicy, pawl.Policy{}, false)
	ours("pawl-plan", keyPolicy, pawl.GCRA(pawl.PerHour(72_000), perKey), false)
	ours("pawl-settled", keyPolicy, pawl.Policy{}, true)
	ours("pawl-refused", pawl.GCRA(pawl.PerHour(1), 1), pawl.Policy{}, false)
	var maps [3]limiterMap
	for i := range maps {
		maps[i].limiters = map[string]*rate.Limiter{}
	}
	run("xtime", func(c *caller) bool {
		return maps[0].get(c.address).Allow() && maps[1].get(c.user).Allow() && maps[2].get(c.org).Allow()
	})
}

// redisLayers has a limit for each address, each user and each of a few organisations, or just the first.
func redisLayers(b *testing.B, goroutines int) {
	load := redisLoad{goroutines, 10 * goroutines, time.Millisecond}
	organisation := func(key string) string { return key[len(key)-1:] }
	for _, name := range []string{"pawl", "pawl-one"} {
		onRedis(b, name, load, func(b *testing.B, client *redis.Client) func(context.Context, string) bool {
			var gates [3]pawl.Gate
			for i := range gates {
				l := check.Must(pawlredis.New(client, strconv.Itoa(i), pawl.GCRA(pawl.PerHour(redisPerHour), redisBurst)))
				b.Cleanup(func() { check.Must(0, l.Close()) })
				gates[i] = l
			}
			return func(ctx context.Context, key string) bool {
				if name == "pawl-one" {
					return check.Must(gates[0].Decide(ctx, pawl.Request{Key: key})).Allowed
				}
				return check.Must(pawl.DecideAll(ctx,
					pawl.Check{Gate: gates[0], Key: key}, pawl.Check{Gate: gates[1], Key: key}, pawl.Check{Gate: gates[2], Key: organisation(key)})).Allowed
			}
		})
	}
	onRedis(b, "redis_rate", load, func(_ *testing.B, client *redis.Client) func(context.Context, string) bool {
		l, limit := redis_rate.NewLimiter(client), redis_rate.Limit{Rate: redisPerHour, Period: time.Hour, Burst: redisBurst}
		return func(ctx context.Context, key string) bool {
			allow := func(key string) bool { return check.Must(l.Allow(ctx, key, limit)).Allowed == 1 }
			return allow("0"+key) && allow("1"+key) && allow("2"+organisation(key))
		}
	})
}

func BenchmarkRedisLayers(b *testing.B) {
	b.Run("goroutines=1", func(b *testing.B) { redisLayers(b, 1) })
	b.Run("goroutines=64", func(b *testing.B) { redisLayers(b, 64) })
}
