package inflight_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl/inflight"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/internal/testkit/simulated"
)

// This file has back ends and callers that are not as the finder's model has them.

// offer has callers come at twice what 20 slots of 40 ms can serve, each with the deadline that patience gives. It returns the share
// of the slots' capacity that was served in time during the second half of 20 s.
func offer(l *inflight.Limiter, maxWait time.Duration, patience func(i int) time.Duration) float64 {
	const span = 20 * time.Second
	slots, random, start := make(chan struct{}, 20), rand.New(rand.NewPCG(1, 2)), time.Now()
	var served atomic.Int64
	var callers sync.WaitGroup
	for i := 0; time.Since(start) < span; i++ {
		time.Sleep(time.Duration(random.ExpFloat64() * float64(ms)))
		takes := time.Duration(random.ExpFloat64() * float64(40*ms))
		callers.Go(func() {
			ctx, cancel := context.WithTimeout(context.Background(), patience(i))
			defer cancel()
			p, err := l.Admit(ctx, inflight.Request{MaxWait: maxWait})
			if err != nil {
				return
			}
			defer p.Overloaded()
			select {
			case slots <- struct{}{}:
				defer func() { <-slots }()
			case <-ctx.Done():
				return
			}
			select {
			case <-time.After(takes):
				p.Done()
				served.Add(int64(time.Since(start) / (span / 2) % 2))
			case <-ctx.Done():
			}
		})
	}
	callers.Wait()
	return float64(served.Load()) / 5000
}

func wantServed(t *testing.T, share float64) {
	t.Helper()
	if share < 0.85 {
		t.Errorf("%.0f%% of the capacity was served, want 85%%", 100*share)
	}
}

func TestTimeoutsOfHurriedCallersAreNoOverload(t *testing.T) {
	check.NeedsFullSize(t)
	synctest.Test(t, func(t *testing.T) {
		wantServed(t, offer(limiter(inflight.Config{}), time.Hour, func(int) time.Duration { return 300 * ms }))
		wantServed(t, offer(limiter(inflight.Config{}), 0, func(i int) time.Duration { return []time.Duration{2 * ms, time.Second}[min(i%8, 1)] }))
	})
}

func TestStreamsDoNotTakeEveryPlace(t *testing.T) {
	check.NeedsFullSize(t)
	for _, maxWait := range []time.Duration{0, time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			l, patient := limiter(inflight.Config{}), func(int) time.Duration { return time.Second }
			offer(l, maxWait, patient)
			streams := fill(l)
			wantServed(t, offer(l, maxWait, patient))
			for _, p := range streams {
				p.Release()
			}
			check.Equal(t, "the limit is the slots' again", l.Stats().Limit < 40, true)
		})
	}
}

func TestBackEndThatHangsGetsLittleMore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := limiter(inflight.Config{})
		for range 3 {
			learn(l, 10*ms)
		}
		var hung []*inflight.Permit
		for range 1000 {
			hung = append(hung, fill(l)...)
			time.Sleep(time.Second)
		}
		check.Equal(t, "admitted", len(hung), 28)
		for _, p := range hung {
			p.Done()
		}
		p := simulated.Phase{Length: 5 * time.Second, Slots: 50, Service: 40 * ms, Load: 2}
		wantServed(t, simulated.NewServer(asLimit(l), time.Sleep, 1).Run(p).Goodput)
	})
}

func TestLimitComesBackAfterAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := limiter(inflight.Config{})
		server, p := simulated.NewServer(asLimit(l), time.Sleep, 1), simulated.Phase{Slots: 100, Service: 200 * ms, Load: 2}
		server.Run(p.Lasting(20 * time.Second))
		p.Load = 1e-9
		server.Run(p.Lasting(3 * time.Second))
		pushBack(l, 0, 5*time.Second)
		check.Equal(t, "the limit in the outage", l.Stats().Limit, 1)
		p.Load = 2
		server.Run(p.Lasting(10 * time.Second))
		wantServed(t, server.Run(p.Lasting(10*time.Second)).Goodput)
	})
}

// Under processor sharing with exponential times, the next to end is any of those in flight.
func TestLimitHoldsOnASharedProcessor(t *testing.T) {
	const cores, service, load = 8, 40 * ms, 3
	for seed := range uint64(5) {
		synctest.Test(t, func(t *testing.T) {
			l, random := limiter(inflight.Config{}), rand.New(rand.NewPCG(seed, 0))
			var running []*inflight.Permit
			for start := time.Now(); time.Since(start) < time.Minute; {
				events := float64(load*cores + min(len(running), cores))
				time.Sleep(time.Duration(random.ExpFloat64() * float64(service) / events))
				if random.Float64()*events >= load*cores {
					i := random.IntN(len(running))
					running[i].Done()
					running = slices.Delete(running, i, i+1)
				} else if p, ok := l.TryAcquire(); ok {
					running = append(running, &p)
				}
			}
			if limit := l.Stats().Limit; limit > 3*cores {
				t.Errorf("the limit is %d, want near %d", limit, cores)
			}
		})
	}
}

func TestOneSlowOrOldTimeRefusesNobody(t *testing.T) {
	for _, idle := range []time.Duration{0, time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			l := limiter(inflight.Config{Limit: 1})
			for range 1 + idle/time.Minute/20 {
				p := fill(l)[0]
				time.Sleep(30 * time.Second)
				p.Done()
			}
			time.Sleep(idle)
			for range 3 {
				time.AfterFunc(10*ms, fill(l)[0].Done)
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				p := check.Must(l.Acquire(ctx))
				time.Sleep(10 * ms)
				p.Done()
				cancel()
			}
		})
	}
}
