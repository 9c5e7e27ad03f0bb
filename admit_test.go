package pawl_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
)

// bookless is a gate that ignores MaxWait, as a quota does.
type bookless struct{ gate pawl.Gate }

func (b bookless) Decide(ctx context.Context, r pawl.Request) (pawl.Decision, error) {
	return b.gate.Decide(ctx, pawl.Request{Key: r.Key, Cost: r.Cost})
}

func admitGates() map[string]pawl.Gate {
	p := pawl.GCRA(pawl.PerSecond(1), 2)
	limiter := func() *pawl.Limiter { return check.Must(pawl.New(p)) }
	keyed := func() pawl.Gate { return pawl.KeyedGate(check.Must(pawl.NewKeyed[string](p))) }
	return map[string]pawl.Gate{
		"limiter": limiter(), "keyed": keyed(), "bookless": bookless{limiter()},
		"joint": check.Must(pawl.Join(pawl.Part{Gate: keyed()}, pawl.Part{Gate: check.Must(pawl.New(pawl.GCRA(pawl.PerSecond(99), 99)))})),
	}
}

func TestAdmitWaitsOnlyForWhatWillPass(t *testing.T) {
	for name := range admitGates() {
		synctest.Test(t, func(t *testing.T) {
			gate := admitGates()[name]
			admit := func(ctx context.Context, cost int64, maxWait time.Duration, allowed bool, took time.Duration) {
				t.Helper()
				start := time.Now()
				d := check.Must(pawl.Admit(ctx, gate, pawl.Request{Cost: cost, MaxWait: maxWait}))
				if d.Allowed != allowed || d.Delay != 0 || time.Since(start) != took {
					t.Errorf("%s: got %+v after %v", name, d, time.Since(start))
				}
			}
			admit(t.Context(), 2, 0, true, 0)
			admit(t.Context(), 1, 0, false, 0)
			admit(t.Context(), 1, 900*time.Millisecond, false, 0)
			admit(t.Context(), 3, time.Hour, false, 0)
			short, cancel := context.WithTimeout(t.Context(), 900*time.Millisecond)
			defer cancel()
			admit(short, 1, time.Hour, false, 0)
			admit(t.Context(), 1, time.Second, true, time.Second)

			gone, leave := context.WithCancel(t.Context())
			time.AfterFunc(500*time.Millisecond, leave)
			check.Is(t, check.Error(pawl.Admit(gone, gate, pawl.Request{MaxWait: time.Hour})), context.Canceled)
			admit(t.Context(), 1, time.Hour, true, 500*time.Millisecond)
		})
	}
}

type brokenGate struct{ err error }

func (b brokenGate) Decide(context.Context, pawl.Request) (pawl.Decision, error) {
	return pawl.Decision{}, b.err
}

func TestAdmitPassesErrorsOn(t *testing.T) {
	down := errors.New("down")
	check.Is(t, check.Error(pawl.Admit(t.Context(), brokenGate{down}, pawl.Request{MaxWait: time.Hour})), down)
	check.Is(t, check.Error(pawl.Admit(t.Context(), pawl.KeyedGate[string](nil), pawl.Request{})), pawl.ErrInvalid)
}

type countingGate struct {
	pawl.Gate
	asked atomic.Int64
}

func (c *countingGate) Decide(ctx context.Context, r pawl.Request) (pawl.Decision, error) {
	c.asked.Add(1)
	return c.Gate.Decide(ctx, r)
}

func TestCrowdAtAGateThatDoesNotBookAsksSeldom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const crowd = 500
		gate, start := &countingGate{Gate: bookless{check.Must(pawl.New(pawl.GCRA(pawl.PerSecond(100), 1)))}}, time.Now()
		var passed atomic.Int64
		var wg sync.WaitGroup
		for range crowd {
			wg.Go(func() {
				if check.Must(pawl.Admit(t.Context(), gate, pawl.Request{MaxWait: time.Second})).Allowed {
					passed.Add(1)
				}
			})
		}
		wg.Wait()
		if passed.Load() < 80 || gate.asked.Load() > 20*crowd || time.Since(start) > time.Second {
			t.Errorf("%d passed in %v, on %d questions", passed.Load(), time.Since(start), gate.asked.Load())
		}
	})
}
