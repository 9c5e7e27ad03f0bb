//go:build unix

package bench

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	juju "github.com/juju/ratelimit"
	uber "go.uber.org/ratelimit"
	"golang.org/x/time/rate"
	tailscale "tailscale.com/tstime/rate"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
)

// plenty is a rate and a burst that no benchmark exhausts.
const plenty = 1_000_000_000

var open = pawl.GCRA(pawl.PerSecond(plenty), plenty)

func newLimiter(p pawl.Policy, opts ...pawl.Option) *pawl.Limiter {
	return check.Must(pawl.New(p, opts...))
}

// allow measures a call on some goroutines. With several, ns/op is the inverse of their joint throughput.
func allow(b *testing.B, name string, goroutines int, call func() bool) {
	impl(b, name, func(b *testing.B) {
		var admitted atomic.Int64
		var wg sync.WaitGroup
		b.ReportAllocs()
		for range goroutines {
			wg.Go(func() {
				var count int64
				for range b.N / goroutines {
					if call() {
						count++
					}
				}
				admitted.Add(count)
			})
		}
		wg.Wait()
		perItem(b, admitted.Load(), 1, "admitted/op")
	})
}

func admittingPeers(b *testing.B, goroutines int) {
	allow(b, "xtime", goroutines, rate.NewLimiter(plenty, plenty).Allow)
	allow(b, "tailscale", goroutines, tailscale.NewLimiter(plenty, plenty).Allow)
	bucket := juju.NewBucketWithRate(plenty, plenty)
	allow(b, "juju", goroutines, func() bool { return bucket.TakeAvailable(1) == 1 })
	pacer := uber.New(plenty) // It cannot refuse, and at this rate never sleeps.
	allow(b, "uber", goroutines, func() bool { return !pacer.Take().IsZero() })
}

func BenchmarkAllow(b *testing.B) {
	allow(b, "pawl", 1, newLimiter(open).Allow)
	admittingPeers(b, 1)
	epoch := time.Now()
	allow(b, "clock", 1, func() bool { return time.Since(epoch) >= 0 }) // What a reading of the system clock costs.
}

func BenchmarkAllowContended(b *testing.B) {
	allow(b, "pawl", 2, newLimiter(open, pawl.Sharded()).Allow)
	allow(b, "pawl-unsharded", 2, newLimiter(open).Allow)
	admittingPeers(b, 2)
}

func refusing(b *testing.B, goroutines int) {
	allow(b, "pawl", goroutines, newLimiter(pawl.GCRA(pawl.PerHour(1), 1)).Allow)
	allow(b, "xtime", goroutines, rate.NewLimiter(rate.Every(time.Hour), 1).Allow)
	allow(b, "tailscale", goroutines, tailscale.NewLimiter(tailscale.Every(time.Hour), 1).Allow)
	bucket := juju.NewBucket(time.Hour, 1)
	allow(b, "juju", goroutines, func() bool { return bucket.TakeAvailable(1) == 1 })
}

func BenchmarkRefuseContended(b *testing.B) { refusing(b, 2) }

func BenchmarkNew(b *testing.B) {
	var ours *pawl.Limiter
	var theirs *rate.Limiter
	allow(b, "pawl", 1, func() bool { ours = newLimiter(open); return ours != nil })
	allow(b, "xtime", 1, func() bool { theirs = rate.NewLimiter(plenty, plenty); return theirs != nil })
}

func BenchmarkPolicies(b *testing.B) {
	second := pawl.PerSecond(plenty)
	allow(b, "xtime", 1, rate.NewLimiter(plenty, plenty).Allow)
	for _, p := range []pawl.Policy{
		pawl.TokenBucket(second, plenty), pawl.IntervalBucket(second, plenty), pawl.LeakyBucket(second, 10), pawl.FixedWindow(second),
		pawl.SlidingWindow(second, 10), pawl.WarmUp(second, time.Millisecond), pawl.Unlimited(),
	} {
		allow(b, "pawl-"+p.Rules()[0].Kind.String(), 1, newLimiter(p).Allow)
	}
	allow(b, "pawl-all", 1, newLimiter(pawl.All(open, pawl.FixedWindow(pawl.PerMinute(60*plenty)))).Allow)
}

func BenchmarkTake(b *testing.B) {
	l, peer := newLimiter(open), rate.NewLimiter(plenty, plenty)
	allow(b, "pawl", 1, func() bool { return l.Take(1).Allowed })
	allow(b, "xtime", 1, func() bool { // Its cheapest way to learn a delay.
		now := time.Now()
		return peer.ReserveN(now, 1).DelayFrom(now) == 0
	})
}

// decide asks through the interface, as an adapter does.
//
//go:noinline
func decide(g pawl.Gate) func() bool {
	return func() bool {
		d, err := g.Decide(context.Background(), pawl.Request{})
		return d.Allowed && err == nil
	}
}

// The peers have only Allow, which tells less.
func BenchmarkDecide(b *testing.B) {
	allow(b, "pawl", 1, decide(newLimiter(open)))
	admittingPeers(b, 1)
}

func BenchmarkDecideRefused(b *testing.B) {
	allow(b, "pawl", 1, decide(newLimiter(pawl.GCRA(pawl.PerHour(1), 1))))
	allow(b, "xtime", 1, rate.NewLimiter(rate.Every(time.Hour), 1).Allow)
	allow(b, "tailscale", 1, tailscale.NewLimiter(tailscale.Every(time.Hour), 1).Allow)
}

func BenchmarkDecideContended(b *testing.B) {
	allow(b, "pawl", 2, decide(newLimiter(open, pawl.Sharded())))
	allow(b, "pawl-unsharded", 2, decide(newLimiter(open)))
	admittingPeers(b, 2)
}

func BenchmarkImmediateWait(b *testing.B) {
	l, peer := newLimiter(open), rate.NewLimiter(plenty, plenty)
	allow(b, "pawl", 1, func() bool { return l.Wait(context.Background()) == nil })
	allow(b, "xtime", 1, func() bool { return peer.Wait(context.Background()) == nil })
}

// inTurn calls Allow on one limiter after another, so that each is seldom called.
func inTurn[L interface{ Allow() bool }](b *testing.B, name string, newOne func() L) {
	limiters, next := make([]L, 20_000), 0
	for i := range limiters {
		limiters[i] = newOne()
	}
	allow(b, name, 1, func() bool {
		next++
		if next == len(limiters) {
			next = 0
		}
		return limiters[next].Allow()
	})
}

func BenchmarkManyLimiters(b *testing.B) {
	inTurn(b, "pawl", func() *pawl.Limiter { return newLimiter(open) })
	inTurn(b, "xtime", func() *rate.Limiter { return rate.NewLimiter(plenty, plenty) })
	inTurn(b, "tailscale", func() *tailscale.Limiter { return tailscale.NewLimiter(plenty, plenty) })
}

// BenchmarkJoint has a limit for each of 1,000 addresses, and a global one. The peer is spared the keys, and is not atomic.
func BenchmarkJoint(b *testing.B) {
	users := pawl.KeyedGate(check.Must(pawl.NewKeyed[string](keyPolicy)))
	var joint pawl.Gate = check.Must(pawl.Join(pawl.Part{Gate: users}, pawl.Part{Gate: newLimiter(open)}))
	keys, next := keysOf(address, 1000), 0
	allow(b, "pawl", 1, func() bool {
		next++
		if next == len(keys) {
			next = 0
		}
		d, err := joint.Decide(context.Background(), pawl.Request{Key: keys[next]})
		return d.Allowed && err == nil
	})
	user, global := rate.NewLimiter(plenty, plenty), rate.NewLimiter(plenty, plenty)
	allow(b, "xtime", 1, func() bool { return user.Allow() && global.Allow() })
}
