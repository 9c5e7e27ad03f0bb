package pawl_test

import (
	"context"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
)

var everyPolicy = []pawl.Policy{
	pawl.GCRA(pawl.PerSecond(1000), 100),
	pawl.TokenBucket(pawl.PerSecond(1000), 100),
	pawl.IntervalBucket(pawl.PerSecond(50), 100),
	pawl.LeakyBucket(pawl.PerSecond(1000), 100),
	pawl.FixedWindow(pawl.PerSecond(100)),
	pawl.CalendarWindow(100, pawl.Day, "UTC"),
	pawl.SlidingWindow(pawl.PerSecond(100), 10),
	pawl.WarmUp(pawl.PerSecond(1000), time.Second),
	pawl.Unlimited(),
	pawl.All(pawl.GCRA(pawl.PerSecond(1000), 100), pawl.SlidingWindow(pawl.PerMinute(200), 6)),
}

func limiter(text string, opts ...pawl.Option) *pawl.Limiter {
	return check.Must(pawl.New(check.Must(pawl.ParsePolicy(text)), opts...))
}

// admitted calls allow the given number of times on each of several goroutines, and counts the trues.
func admitted(goroutines, each int, allow func() bool) int64 {
	var total atomic.Int64
	var wg sync.WaitGroup
	for range goroutines {
		wg.Go(func() {
			for range each {
				if allow() {
					total.Add(1)
				}
			}
		})
	}
	wg.Wait()
	return total.Load()
}

func TestStaleTimesMintNothing(t *testing.T) {
	l := limiter("1/s burst 5")
	start, calls := time.Now(), 0
	check.Equal(t, "admitted", admitted(1, 100, func() bool {
		calls++
		return l.TakeAt(start.Add(time.Duration(calls%2)*10*time.Second), 1).Allowed
	}), 5)
}

func TestExtremeTimesAreHarmless(t *testing.T) {
	for _, p := range everyPolicy {
		l := check.Must(pawl.New(p))
		check.Equal(t, p.String()+" at the zero time", l.TakeAt(time.Time{}, 1).Allowed, true)
		d := l.TakeAt(time.Unix(1<<40, 0), 1)
		check.Equal(t, p.String()+" in the far future", d.Remaining >= 0 && d.RetryAfter >= 0 && d.ResetAfter >= 0, true)
	}
}

func TestSaturatedRateIsExact(t *testing.T) {
	for _, rate := range []int64{3, 80_000, 600_000_000, 1_000_000_001, 10_000_000_000} {
		for _, uptime := range []time.Duration{0, 25 * 365 * 24 * time.Hour} {
			synctest.Test(t, func(t *testing.T) {
				l := check.Must(pawl.New(pawl.GCRA(pawl.PerSecond(rate), rate)))
				time.Sleep(uptime)
				l.Take(rate)
				var total int64
				for range 1000 {
					time.Sleep(10 * time.Millisecond)
					n := l.Take(0).Remaining
					check.Equal(t, "taking what remains", l.Take(n).Allowed, true)
					total += n
				}
				if total < 10*rate-1 || total > 10*rate+1 {
					t.Errorf("%d/s after %v admitted %d in 10 s", rate, uptime, total)
				}
			})
		}
	}
}

func TestContentionNeitherRefusesNorMints(t *testing.T) {
	for _, p := range everyPolicy {
		synctest.Test(t, func(t *testing.T) {
			l := check.Must(pawl.New(p))
			want := min(l.Peek().Limit, 8*500)
			check.Equal(t, p.String(), admitted(8, 500, l.Allow), want)
		})
	}
}

func TestFastRateRefusesNothing(t *testing.T) {
	l := limiter("1000000001/s")
	check.Equal(t, "admitted", admitted(2, 100_000, l.Allow), 200_000)
}

func TestBoundHoldsOnTheRealClock(t *testing.T) {
	for _, opts := range [][]pawl.Option{nil, {pawl.Sharded()}} {
		start := time.Now()
		l := limiter("100000/s burst 1024", opts...)
		got := admitted(4, 50_000, l.Allow)
		if bound := 1024 + int64(time.Since(start)/(10*time.Microsecond)) + 1; got > bound || got < 1024 {
			t.Errorf("admitted %d, want 1024 to %d", got, bound)
		}
	}
}

func TestWindowsAlignToUnixTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(47 * time.Second)
		for text, want := range map[string]time.Duration{
			"fixed-window 1/min": 13 * time.Second, "interval-bucket 1/min": 13 * time.Second, "sliding-window 1/min segments 6": 63 * time.Second,
		} {
			l := limiter(text)
			l.Allow()
			check.Equal(t, text, l.Peek().RetryAfter, want)
		}
	})
}

func TestTakingNothingIsFree(t *testing.T) {
	l := limiter("1/h")
	l.Charge(5)
	check.Equal(t, "in debt", l.Take(0).Allowed, true)
}

func TestHugeChargeSaturates(t *testing.T) {
	for _, p := range everyPolicy[:7] {
		l := check.Must(pawl.New(p))
		for range 3 {
			l.Charge(math.MaxInt64)
		}
		d := l.TakeAt(time.Now().AddDate(24, 0, 0), 1)
		check.Equal(t, p.String(), d.Allowed || d.Remaining != 0 || d.RetryAfter < 0, false)
	}
}

func TestPollingWarmsUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := limiter("warm-up 10/s over 500ms")
		poll := func() bool {
			time.Sleep(120 * time.Millisecond)
			return l.Allow()
		}
		admitted(1, 10, poll)
		check.Equal(t, "admitted once warm", admitted(1, 50, poll), 50)
	})
}

func TestImmediateDecisionsDoNotAllocate(t *testing.T) {
	for _, p := range everyPolicy {
		l := check.Must(pawl.New(p))
		sharded := limiter("1000000/s", pawl.Sharded())
		joint := check.Must(pawl.Join(pawl.Part{Gate: l}, pawl.Part{Gate: sharded}))
		check.Equal(t, p.String(), testing.AllocsPerRun(300, func() {
			l.Allow()
			l.Take(1)
			l.Peek()
			l.Reserve(1, 0)
			l.Charge(1)
			l.Refund(1)
			_ = l.WaitN(context.Background(), -1)
			check.Must(l.Decide(context.Background(), pawl.Request{}))
			check.Must(joint.Decide(context.Background(), pawl.Request{}))
			sharded.Allow()
			check.Must(sharded.Decide(context.Background(), pawl.Request{}))
			check.Is(t, sharded.Wait(context.Background()), nil)
		}), 0)
	}
}

func TestInvalidPoliciesAreRefusedByName(t *testing.T) {
	second := pawl.PerSecond(1)
	for word, p := range map[string]pawl.Policy{
		"zero Policy":       {},
		"All of nothing":    pawl.All(),
		"burst is 0":        pawl.GCRA(second, 0),
		"burst is -1":       pawl.All(pawl.GCRA(second, 1), pawl.GCRA(second, -1)),
		"count is -1":       pawl.GCRA(pawl.PerSecond(-1), 1),
		"period is 0s":      pawl.GCRA(pawl.Every(0), 1),
		"period is -1s":     pawl.FixedWindow(pawl.Every(-time.Second)),
		"10^10":             pawl.GCRA(pawl.PerSecond(math.MaxInt64), 1),
		"one a year":        pawl.GCRA(pawl.Every(math.MaxInt64), 1),
		"too large":         pawl.GCRA(second, math.MaxInt64),
		"capacity is 0":     pawl.IntervalBucket(second, 0),
		"capacity (the":     pawl.TokenBucket(second, 0),
		"queue is -1":       pawl.LeakyBucket(second, -1),
		"count is 0":        pawl.FixedWindow(pawl.PerSecond(0)),
		"segments is 0":     pawl.SlidingWindow(second, 0),
		"segments is 99999": pawl.SlidingWindow(second, 99999),
		"time is 0s":        pawl.WarmUp(second, 0),
		"65 rules":          pawl.All(slices.Repeat([]pawl.Policy{pawl.GCRA(second, 1)}, 65)...),
	} {
		check.Is(t, check.Error(pawl.New(p)), pawl.ErrInvalid, word)
		l := limiter("1/h")
		l.Allow()
		check.Is(t, l.SetPolicy(p), pawl.ErrInvalid, word)
		check.Equal(t, "policy after a failed change", l.Policy().String(), "1/h")
		check.Equal(t, "Allow after a failed change", l.Allow(), false)
	}
	check.Is(t, check.Error(pawl.New(pawl.Unlimited(), nil)), pawl.ErrInvalid, "nil")
}

func TestEveryPolicyFollowsUnlimited(t *testing.T) {
	l := limiter("1/s")
	for _, p := range everyPolicy {
		check.Is(t, l.SetPolicy(pawl.Unlimited()), nil)
		check.Is(t, l.SetPolicy(p), nil)
		check.Equal(t, "policy", l.Policy(), p)
	}
}

func TestChangesUnderTrafficLoseNoDebit(t *testing.T) {
	for name, c := range map[string]struct {
		a, b string
		opts []pawl.Option
	}{
		"word":    {a: "1/s burst 20000", b: "interval-bucket 7/min capacity 20000"},
		"locked":  {a: "sliding-window 20000/s", b: "sliding-window 20000/min segments 3"},
		"sharded": {"1/s burst 20000", "2/s burst 20000", []pawl.Option{pawl.Sharded()}},
	} {
		synctest.Test(t, func(t *testing.T) {
			l := limiter(c.a, c.opts...)
			policies := [...]pawl.Policy{l.Policy(), check.Must(pawl.ParsePolicy(c.b))}
			var calls atomic.Int64
			got := admitted(4, 10_000, func() bool {
				if n := calls.Add(1); n%16 == 0 {
					check.Is(t, l.SetPolicy(policies[n/16%2]), nil)
				}
				return l.Allow()
			})
			// A sharded limiter's new stripes start empty, and count as used until the centre has refilled.
			if slack := int64(len(c.opts)) * 20000 / 16; got > 20000 || got < 20000-2*slack {
				t.Errorf("%s: admitted %d of a burst of 20000", name, got)
			}
		})
	}
}

func TestCancelNeverDoubleBooks(t *testing.T) {
	for _, text := range []string{"10/s burst 1", "10/s burst 1 and fixed-window 100/s"} {
		synctest.Test(t, func(t *testing.T) {
			l := limiter(text)
			l.Allow()
			a, b := l.Reserve(1, time.Hour), l.Reserve(1, time.Hour)
			a.Cancel()
			a.Cancel()
			c := l.Reserve(1, time.Hour)
			check.Same(t, "delays", []time.Duration{a.Delay, b.Delay, c.Delay}, 100*ms, 200*ms, 300*ms)

			twin := c
			c.Cancel()
			d := l.Reserve(1, time.Hour)
			twin.Cancel()
			check.Same(t, "the last slot goes out again, once", []time.Duration{d.Delay, l.Peek().RetryAfter}, 300*ms, 400*ms)

			time.Sleep(d.Delay)
			d.Cancel()
			check.Equal(t, "after cancelling a permit that is due", l.Peek().RetryAfter, 100*ms)
			pawl.Reservation{}.Cancel()
		})
	}
}

const ms = time.Millisecond

func TestFullBucketRefusesNothingOnTheRealClock(t *testing.T) {
	l := limiter("1/h burst 10")
	for range 100_000 {
		l.Refund(10)
		if !l.Allow() || !l.Take(9).Allowed || l.Allow() {
			t.Fatal("a full bucket of 10 did not admit exactly 10")
		}
	}
}

func TestWaitBehindABookingIsNoDebt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		paused := limiter("1000/s burst 1")
		paused.PauseUntil(time.Now().Add(30 * time.Second))
		paused.Reserve(1, time.Hour)
		check.Is(t, paused.SetPolicy(pawl.GCRA(pawl.PerSecond(10), 1)), nil)
		check.Equal(t, "behind a pause", paused.Peek().RetryAfter, 30100*ms)

		both := limiter("1000/s and 1/min")
		both.Allow()
		both.Reserve(1, time.Hour)
		check.Is(t, both.SetPolicy(limiter("10/s and 1/min").Policy()), nil)
		check.Equal(t, "behind another rule", both.Peek().RetryAfter, 2*time.Minute)
	})
}

func TestReorderedRulesKeepTheirUse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := limiter("100/s and 100/h")
		l.Take(100)
		time.Sleep(time.Second)
		check.Is(t, l.SetPolicy(limiter("101/h and 100/s").Policy()), nil)
		check.Equal(t, "remaining", l.Peek().Remaining, 1)
	})
}

func TestNewAllocatesOnce(t *testing.T) {
	p := pawl.GCRA(pawl.PerSecond(100), 20)
	check.Equal(t, "allocations", testing.AllocsPerRun(100, func() { check.Must(pawl.New(p)) }), 1)
}

func TestLimiterFromOutsideABubbleSurvivesIt(t *testing.T) {
	for _, p := range []pawl.Policy{pawl.GCRA(pawl.PerHour(5), 5), pawl.FixedWindow(pawl.PerHour(5))} {
		l := check.Must(pawl.New(p))
		synctest.Test(t, func(t *testing.T) {
			for i := range 10 {
				check.Equal(t, "allowed", l.Allow(), i < 5)
			}
		})
		check.Equal(t, "never", l.Peek().Never, false)
	}
}
