package pawlprom_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlprom"
	"github.com/pawl/pawl/executor"
	"github.com/pawl/pawl/internal/testkit/check"
)

// story has waiters meet a full queue, a cancel, a pause and a queue of three keys, and tells what became of each.
func story(t *testing.T, wrap func(*pawl.Limiter) pawl.Gate) (told []string) {
	synctest.Test(t, func(t *testing.T) {
		l, start := check.Must(pawl.New(pawl.LeakyBucket(pawl.PerSecond(1), 3))), time.Now()
		gate := wrap(l)
		var mu sync.Mutex
		tell := func(who string, err error) {
			mu.Lock()
			defer mu.Unlock()
			told = append(told, fmt.Sprint(who, " ", time.Since(start), " ", err))
		}
		leaving, leave := context.WithCancel(t.Context())
		for i, ctx := range []context.Context{t.Context(), leaving, t.Context(), t.Context(), t.Context()} {
			go func() { tell(fmt.Sprint(i), pawl.Wait(ctx, gate, pawl.Request{})) }()
			synctest.Wait()
		}
		leave()
		time.Sleep(1500 * time.Millisecond)
		l.PauseUntil(start.Add(time.Minute))
		e := check.Must(executor.New(executor.Config{}))
		q := check.Must(e.NewQueue(executor.QueueConfig{Gate: gate}))
		for _, key := range []string{"a", "a", "b", "c"} {
			check.Must(q.Submit(func(context.Context) error { tell(key, nil); return nil }, executor.Key(key)))
		}
		check.Is(t, e.Wait(t.Context()), nil)
	})
	return told
}

func TestObservedGateBehavesAsTheBareOne(t *testing.T) {
	want := []string{
		"0 0s <nil>", "4 0s pawl: no room to wait", "1 0s context canceled", "2 1s <nil>", "3 1m0s <nil>",
		"a 1m1s <nil>", "b 1m2s <nil>", "c 1m3s <nil>", "a 1m4s <nil>",
	}
	var observed pawlprom.Gate
	check.Same(t, "bare", story(t, func(l *pawl.Limiter) pawl.Gate { return l }), want...)
	check.Same(t, "observed", story(t, func(l *pawl.Limiter) pawl.Gate {
		observed = pawlprom.Observe("a", l)
		return observed
	}), want...)
	has(t, scrape(exposed(t, observed)), map[string]float64{
		`pawl_gate_decisions_total{gate="a", outcome="allowed"}`: 1, `pawl_gate_decisions_total{gate="a", outcome="delayed"}`: 6,
		`pawl_gate_decisions_total{gate="a", outcome="refused"}`: 1, `pawl_gate_admitted_tokens_total{gate="a"}`: 7,
	})
}

func TestObservedGateCanBeJoined(t *testing.T) {
	part := pawlprom.Observe("a", pawl.KeyedGate(table("1/h")))
	joint := check.Must(pawl.Join(pawl.Part{Gate: part}))
	for range 3 {
		check.Must(joint.Decide(t.Context(), pawl.Request{}))
	}
	has(t, scrape(exposed(t, part)), map[string]float64{
		`pawl_gate_decisions_total{gate="a", outcome="allowed"}`: 1, `pawl_gate_decisions_total{gate="a", outcome="refused"}`: 2,
	})
}

// closed embeds an observed gate, and refuses everything.
type closed struct{ pawlprom.Gate }

func (closed) Decide(context.Context, pawl.Request) (pawl.Decision, error) {
	return pawl.Decision{Never: true}, nil
}

func TestGateThatEmbedsAnObservedOneIsNotBypassed(t *testing.T) {
	check.Is(t, pawl.Wait(t.Context(), closed{pawlprom.Observe("a", pawl.KeyedGate(table("1/s")))}, pawl.Request{}), pawl.ErrNever)
}
