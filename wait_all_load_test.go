package pawl_test

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
)

// meter watches a limit of one token in each interval, with a burst.
type meter struct {
	t        *testing.T
	interval time.Duration
	burst    int64

	mu     sync.Mutex
	total  int64
	paidAt time.Time
}

func (m *meter) policy() string { return pawl.GCRA(pawl.Every(m.interval), m.burst).String() }

// spend fails the test if the tokens exceed the limit, over any span.
func (m *meter) spend(n int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	debt := max(time.Until(m.paidAt), 0) + time.Duration(n)*m.interval
	if debt > time.Duration(m.burst)*m.interval && !m.t.Failed() {
		m.t.Errorf("%s has given %d tokens at once", m.policy(), debt/m.interval)
	}
	m.total, m.paidAt = m.total+n, time.Now().Add(debt)
}

// wasUsed fails the test if less than 97% of the tokens that came in a span were spent.
func (m *meter) wasUsed(span time.Duration) {
	m.t.Helper()
	m.mu.Lock()
	defer m.mu.Unlock()
	share := 100 * float64(m.total) / float64(m.burst+int64(span/m.interval))
	m.t.Logf("%.1f%% of %s was used", share, m.policy())
	if share < 97 {
		m.t.Error("want at least 97%")
	}
}

// callers calls a function again and again on several goroutines, until it fails. The result ends them.
func callers(t *testing.T, count int, call func(context.Context, *rand.Rand) error) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	for i := range count {
		wg.Go(func() {
			random, err := rand.New(rand.NewPCG(1, uint64(i))), error(nil)
			for err == nil {
				err = call(ctx, random)
			}
			check.Equal(t, "a caller fails only by being stopped", ctx.Err() != nil, true)
		})
	}
	return func() {
		cancel()
		wg.Wait()
	}
}

func TestWaitAllKeepsEveryLimitAndFillsOneUnderOverload(t *testing.T) {
	const span = 10 * time.Second
	for name, load := range map[string]struct {
		leastCost, mostCost int64
		gap                 time.Duration
		hangsUp             bool
	}{
		"requests bind, deadlines": {1, 5, 10 * ms, false},
		"requests bind, hang-ups":  {1, 5, 10 * ms, true},
		"tokens bind, deadlines":   {12, 18, 15 * ms, false},
		"tokens bind, hang-ups":    {12, 18, 15 * ms, true},
	} {
		t.Run(name, func(t *testing.T) {
			eachMix(t, func(t *testing.T, newFirst, newSecond gateMaker) {
				requests, tokens := &meter{t: t, interval: 100 * ms, burst: 3}, &meter{t: t, interval: 10 * ms, burst: 40}
				a, b := newFirst(requests.policy()), newSecond(tokens.policy())
				random := rand.New(rand.NewPCG(1, 2))
				var wg sync.WaitGroup
				for range span / load.gap {
					cost := load.leastCost + random.Int64N(load.mostCost-load.leastCost+1)
					wg.Go(func() {
						ctx := within(t, time.Second)
						if load.hangsUp {
							ctx = leavingAfter(t, time.Second)
						}
						if waitAll(ctx, at(a, "k", 1), at(b, "k", cost)) == nil {
							requests.spend(1)
							tokens.spend(cost)
						}
					})
					sleep(load.gap)
				}
				if load.mostCost < 10 {
					requests.wasUsed(span)
				} else {
					tokens.wasUsed(span)
				}
				wg.Wait()
			})
		})
	}
}

func TestWaitAllDoesNotStarveALargeCost(t *testing.T) {
	for name, rival := range map[string]func(ctx context.Context, a, b pawl.Gate, random *rand.Rand) error{
		"beside small ones": func(ctx context.Context, a, b pawl.Gate, random *rand.Rand) error {
			return waitAll(ctx, at(a, "k", 1), at(b, "k", 1+random.Int64N(3)))
		},
		"beside Wait on its tokens": func(ctx context.Context, _, b pawl.Gate, _ *rand.Rand) error {
			return pawl.Wait(ctx, b, pawl.Request{Key: "k"})
		},
		"beside Wait on its requests": func(ctx context.Context, a, _ pawl.Gate, _ *rand.Rand) error {
			return pawl.Wait(ctx, a, pawl.Request{Key: "k"})
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachMix(t, func(t *testing.T, newFirst, newSecond gateMaker) {
				a, b := newFirst("50/s burst 5"), newSecond("50/s burst 20")
				var served atomic.Int64
				defer callers(t, 4, func(ctx context.Context, random *rand.Rand) error {
					defer served.Add(1)
					return rival(ctx, a, b, random)
				})()
				sleep(time.Second)
				before := served.Load()
				for range 20 {
					check.Is(t, waitAll(leavingAfter(t, 2*time.Second), at(a, "k", 1), at(b, "k", 20)), nil)
				}
				if turns := served.Load() - before; turns < 10 {
					t.Errorf("the others had %d turns beside its 20", turns)
				}
			})
		})
	}
}

func TestWaitAllGetsTurnsWhereOthersWaitAtEachLimit(t *testing.T) {
	eachMix(t, func(t *testing.T, newFirst, newSecond gateMaker) {
		a, b := newFirst("50/s burst 5"), newSecond("70/s burst 20")
		for _, g := range []pawl.Gate{a, b} {
			defer callers(t, 3, func(ctx context.Context, _ *rand.Rand) error { return pawl.Wait(ctx, g, pawl.Request{Key: "k"}) })()
		}
		sleep(time.Second)
		for range 5 {
			check.Is(t, waitAll(leavingAfter(t, 3*time.Second), at(a, "k", 1), at(b, "k", 20)), nil)
		}
	})
}

func TestWaitAllGetsTurnsBesideCallersWhoNeverWait(t *testing.T) {
	eachGate(t, func(t *testing.T, newGate gateMaker) {
		a, b := newGate("1000/s"), limiter("100/s burst 20")
		defer callers(t, 2, func(ctx context.Context, _ *rand.Rand) error {
			b.Allow()
			time.Sleep(3 * ms)
			return ctx.Err()
		})()
		sleep(time.Second)
		for range 5 {
			check.Is(t, waitAll(leavingAfter(t, 2*time.Second), at(a, "k", 1), at(b, "k", 20)), nil)
		}
	})
}

// A slow limit that others wait for must not make the request hold up a fast one that many share.
func TestWaitAllThatInsistsWastesLittleOfAFastLimit(t *testing.T) {
	for _, slowFirst := range []bool{false, true} {
		eachMix(t, func(t *testing.T, newFast, newSlow gateMaker) {
			if slowFirst {
				newFast, newSlow = newSlow, newFast
			}
			used := &meter{t: t, interval: 10 * ms, burst: 2}
			fast, slow := newFast(used.policy()), newSlow("1/2s burst 1")
			start := time.Now()
			defer callers(t, 3, func(ctx context.Context, _ *rand.Rand) error {
				err := pawl.Wait(ctx, fast, pawl.Request{Key: "k"})
				if err == nil {
					used.spend(1)
				}
				return err
			})()
			defer callers(t, 2, func(ctx context.Context, _ *rand.Rand) error { return pawl.Wait(ctx, slow, pawl.Request{Key: "k"}) })()
			sleep(100 * ms)
			check.Is(t, waitAll(leavingAfter(t, 20*time.Second), at(fast, "k", 1), at(slow, "k", 1)), nil)
			used.wasUsed(time.Since(start))
		})
	}
}

// The calls are short beside the time that their estimates take to come back, as a refund is only of what a bucket has not regained.
func TestCallersWhoOverestimateAndSettleFillTheLimit(t *testing.T) {
	const span = time.Minute
	for name, newGate := range gateMakers {
		if name == "own" {
			continue // It takes no refund.
		}
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				tokens := &meter{t: t, interval: ms, burst: 6000}
				requests, g := limiter("1000/s"), newGate(tokens.policy())
				defer callers(t, 20, func(ctx context.Context, random *rand.Rand) error {
					cost := 50 + random.Int64N(100)
					ticket, err := pawl.WaitAll(ctx, at(requests, "", 1), at(g, "k", 3*cost))
					if err != nil {
						return err
					}
					tokens.spend(cost)
					time.Sleep(time.Duration(50+random.Int64N(100)) * ms)
					return ticket.Settle(ctx, 1, cost)
				})()
				sleep(span)
				tokens.wasUsed(span)
			})
		})
	}
}
