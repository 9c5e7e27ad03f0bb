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
	"github.com/pawl/pawl/quota"
)

// limiterMap is how x/time/rate is given keys.
type limiterMap struct {
	mu       sync.RWMutex
	limiters map[string]*rate.Limiter
	limit    rate.Limit
	burst    int
}

func newLimiterMap(limit rate.Limit, burst int) *limiterMap {
	return &limiterMap{limiters: map[string]*rate.Limiter{}, limit: limit, burst: burst}
}

func (m *limiterMap) of(key string) *rate.Limiter {
	m.mu.RLock()
	l := m.limiters[key]
	m.mu.RUnlock()
	if l == nil {
		m.mu.Lock()
		defer m.mu.Unlock()
		l = rate.NewLimiter(m.limit, m.burst)
		m.limiters[key] = l
	}
	return l
}

func (m *limiterMap) allow(key string) bool { return m.of(key).Allow() }

// warm is a number of keys that stay in the cache.
const warm = 4096

// eachInTurn measures a call on each of the warm callers in turn, all of whom have called before.
func eachInTurn[Caller any](b *testing.B, name string, callers []Caller, call func(*Caller) bool) {
	for i := range callers {
		call(&callers[i])
	}
	next := 0
	allow(b, name, 1, func() bool {
		next++
		return call(&callers[next%warm])
	})
}

func newTable(p pawl.Policy) pawl.Gate { return pawl.KeyedGate(check.Must(pawl.NewKeyed[string](p))) }

// spentPolicy admits a key's first request, and no other during a benchmark.
var spentPolicy = pawl.GCRA(pawl.PerHour(1), 1)

// BenchmarkWarmKeys has one limit for each of some UUIDs.
func BenchmarkWarmKeys(b *testing.B) {
	ctx, keys := context.Background(), keysOf(uuid, warm)
	through := func(b *testing.B, name string, g pawl.Gate) {
		eachInTurn(b, name, keys, func(key *string) bool {
			d, _ := g.Decide(ctx, pawl.Request{Key: *key})
			return d.Allowed
		})
	}
	peer := func(b *testing.B, m *limiterMap) {
		eachInTurn(b, "xtime", keys, func(key *string) bool { return m.allow(*key) })
	}
	b.Run("answer=admitted", func(b *testing.B) {
		through(b, "pawl", newTable(keyPolicy))
		through(b, "pawl-plan", check.Must(pawl.WithPolicy(newTable(spentPolicy), keyPolicy)))
		type customer struct {
			key  string
			plan pawl.Policy
		}
		users := newTable(spentPolicy)
		customers := keysOf(func(i int) customer { return customer{uuid(i), pawl.GCRA(pawl.PerHour(36_000), perKey+int64(i%2000))} }, warm)
		eachInTurn(b, "pawl-plans", customers, func(c *customer) bool {
			g, _ := pawl.WithPolicy(users, c.plan)
			d, _ := g.Decide(ctx, pawl.Request{Key: c.key})
			return d.Allowed
		})
		through(b, "pawl-quota", check.Must(quota.New(quota.Config{Tiers: []quota.Tier{{Name: "regular", Allowance: keyPolicy}}})))
		through(b, "pawl-quota-shared", check.Must(quota.New(quota.Config{Tiers: []quota.Tier{{Name: "regular", Allowance: keyPolicy}}, Shared: open})))
		peer(b, newLimiterMap(plenty, plenty))
		accounts, shared := newLimiterMap(plenty, plenty), rate.NewLimiter(plenty, plenty)
		eachInTurn(b, "xtime-quota-shared", keys, func(key *string) bool { return accounts.allow(*key) && shared.Allow() })
	})
	b.Run("answer=refused", func(b *testing.B) {
		through(b, "pawl", newTable(spentPolicy))
		through(b, "pawl-smooth", newTable(pawl.GCRA(pawl.PerHour(1), 2)))
		peer(b, newLimiterMap(rate.Every(time.Hour), 1))
	})
}

// BenchmarkLayers has limits for addresses, users by their UUIDs, and 50 teams. The peer is not atomic, and admits every request.
func BenchmarkLayers(b *testing.B) {
	callers := keysOf(callerOf, warm)
	ours := func(name string, usual, plan pawl.Policy, settles bool) {
		ctx, addresses, users, teams := context.Background(), newTable(keyPolicy), newTable(usual), newTable(keyPolicy)
		eachInTurn(b, name, callers, func(c *caller) bool {
			user := users
			if plan != (pawl.Policy{}) {
				user = check.Must(pawl.WithPolicy(users, plan))
			}
			t, err := pawl.DecideAll(ctx,
				pawl.Check{Gate: addresses, Key: c.address}, pawl.Check{Gate: user, Key: c.user}, pawl.Check{Gate: teams, Key: c.team, Cost: 2})
			return t.Allowed && err == nil && (!settles || t.Settle(ctx, 2, 1) == nil)
		})
	}
	ours("pawl", keyPolicy, pawl.Policy{}, false)
	ours("pawl-plan", keyPolicy, pawl.GCRA(pawl.PerHour(72_000), perKey), false)
	ours("pawl-settled", keyPolicy, pawl.Policy{}, true)
	ours("pawl-refused", spentPolicy, pawl.Policy{}, false)
	threeMaps(b, callers)
	addresses, users, teams := newLimiterMap(plenty, plenty), newLimiterMap(plenty, plenty), newLimiterMap(plenty, plenty)
	eachInTurn(b, "xtime-settled", callers, func(c *caller) bool {
		team := teams.of(c.team)
		return addresses.allow(c.address) && users.allow(c.user) && team.AllowN(time.Now(), 2) && team.AllowN(time.Now(), -1) // Its only refund of a part.
	})
}

func threeMaps(b *testing.B, callers []caller) {
	addresses, users, teams := newLimiterMap(plenty, plenty), newLimiterMap(plenty, plenty), newLimiterMap(plenty, plenty)
	eachInTurn(b, "xtime", callers, func(c *caller) bool { return addresses.allow(c.address) && users.allow(c.user) && teams.allow(c.team) })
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
