package inflight_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl/inflight"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/internal/testkit/simulated"
)

func asLimit(l *inflight.Limiter) simulated.Limit {
	return func() func() {
		if p, ok := l.TryAcquire(); ok {
			return p.Done
		}
		return nil
	}
}

// compare plays some phases behind the zero Config, and wants so much of the possible goodput in each. A share of 0 asks for nothing.
func compare(t *testing.T, phases []simulated.Phase, shares ...float64) {
	t.Run(fmt.Sprintf("%+v", phases[len(phases)-1]), func(t *testing.T) {
		t.Parallel()
		synctest.Test(t, func(t *testing.T) {
			for i, r := range simulated.Compare(asLimit(limiter(inflight.Config{})), time.Sleep, 1, phases...) {
				if r.Goodput < shares[i] || shares[i] > 0.9 && r.Slowdown > simulated.MostSlowdown {
					t.Errorf("phase %d: %.1f%% of the possible, at %.2f times the latency", i, 100*r.Goodput, r.Slowdown)
				}
			}
		})
	})
}

func TestLimitFindsItself(t *testing.T) {
	check.NeedsFullSize(t)
	for _, p := range []simulated.Phase{{Slots: 6, Service: 80 * ms}, {Slots: 6, Service: 10 * ms}, {Slots: 50, Service: 40 * ms}, {Slots: 400, Service: 80 * ms}} {
		for _, p.Even = range []bool{false, true} {
			for _, p.Load = range []float64{0.2, 0.9, 1, 1.2, 2, 10} {
				compare(t, []simulated.Phase{p.Lasting(10 * time.Second), p.Lasting(min(p.TimeFor(25_000), 2*time.Minute))}, 0.85, 0.97)
			}
		}
	}
}

func TestLimitRecoversFromAChange(t *testing.T) {
	check.NeedsFullSize(t)
	for _, p := range []simulated.Phase{{Slots: 12, Service: 80 * ms, Load: 1}, {Slots: 12, Service: 80 * ms, Load: 5}, {Slots: 60, Service: 80 * ms, Load: 3}} {
		for _, p.Even = range []bool{false, true} {
			for _, next := range []simulated.Phase{p.Changed(0.5, 1), p.Changed(2.5, 1), p.Changed(1, 2), p.Changed(1, 0.5)} {
				compare(t, []simulated.Phase{p.Lasting(20 * time.Second), next.Lasting(30 * time.Second), next.Lasting(next.TimeFor(10_000))}, 0, 0, 0.97)
			}
		}
	}
}

func TestLimitDoesNotDrift(t *testing.T) {
	check.NeedsFullSize(t)
	for _, even := range []bool{false, true} {
		p := simulated.Phase{Slots: 10, Service: 80 * ms, Even: even, Load: 4}
		compare(t, []simulated.Phase{p.Lasting(27 * time.Minute), p.Lasting(3 * time.Minute)}, 0.97, 0.97)
	}
}

// pushBack has a back end that is never slow, and refuses work beyond so much. It returns the work done and refused in a time.
func pushBack(l *inflight.Limiter, capacity int, span time.Duration) (done, refused int) {
	var held [10][]*inflight.Permit
	for tick, busy := 0, 0; tick < int(span/(10*ms)); tick++ {
		ending := &held[tick%len(held)]
		for _, p := range *ending {
			p.Done()
		}
		*ending, busy, done = nil, busy-len(*ending), done+len(*ending)
		for _, p := range fill(l) {
			if busy < capacity {
				*ending, busy = append(*ending, p), busy+1
			} else {
				p.Overloaded()
				refused++
			}
		}
		time.Sleep(10 * ms)
	}
	return done, refused
}

func TestReportsOfOverloadBoundTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		done, refused := pushBack(limiter(inflight.Config{}), 50, time.Minute)
		if done < 50*600*85/100 || refused > done/7 {
			t.Errorf("%d done and %d refused, want near %d and under a seventh of that", done, refused, 50*600)
		}
	})
}

func TestLimitKeepsToItsBounds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for capacity, want := range map[int]int{0: 20, 1000: 30} {
			l := limiter(inflight.Config{Min: 20, Max: 30})
			pushBack(l, capacity, 10*time.Second)
			check.Equal(t, "the limit", l.Stats().Limit, want)
		}
	})
}

func TestOddTimesLeaveASaneLimit(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for name, c := range map[string]struct{ takes, idle func() time.Duration }{
		"no latency":        {func() time.Duration { return 0 }, func() time.Duration { return ms }},
		"no time at all":    {func() time.Duration { return 0 }, func() time.Duration { return 0 }},
		"idle for hours":    {func() time.Duration { return ms }, func() time.Duration { return time.Hour }},
		"now and then slow": {func() time.Duration { return ms << (random.IntN(100) / 99 * 12) }, func() time.Duration { return 0 }},
	} {
		synctest.Test(t, func(t *testing.T) {
			l := limiter(inflight.Config{})
			for range 2000 {
				var permits [5]inflight.Permit
				for i := range permits {
					permits[i], _ = l.TryAcquire()
				}
				for i := range permits {
					time.Sleep(c.takes() * time.Duration(1-min(i, 1)))
					permits[i].Done()
				}
				time.Sleep(c.idle())
			}
			if s := l.Stats(); s.Limit < 5 || s.Limit > 50 || s.Refused > 0 {
				t.Errorf("%s: %+v", name, s)
			}
		})
	}
}
