//go:build unix

package bench

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"

	juju "github.com/juju/ratelimit"
	uber "go.uber.org/ratelimit"
	"golang.org/x/time/rate"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/check"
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
	bucket := juju.NewBucket(time.Hour, 1)
	allow(b, "juju", goroutines, func() bool { return bucket.TakeAvailable(1) == 1 })
}

func BenchmarkRefuseContended(b *testing.B) { refusing(b, 2) }

func BenchmarkNew(b *testing.B) {
	var ours *pawl.Limiter
	var theirs *rate.Limiter
	allow(b, "pawl", 1, func() bool { ours = newLimiter(open); return ours.Allow() })
	allow(b, "xtime", 1, func() bool { theirs = rate.NewLimiter(plenty, plenty); return theirs.Allow() })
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
