package executor_test

import (
	"context"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/executor"
	"github.com/pawl/pawl/internal/check"
)

// opaque hides that a gate is a Limiter, so that its queue asks for one task at a time.
type opaque struct{ pawl.Gate }

func TestBookingInBulkMovesNoStart(t *testing.T) {
	starts := func(text string, wrap func(*pawl.Limiter) pawl.Gate) (times [3000]time.Duration) {
		synctest.Test(t, func(t *testing.T) {
			e, random := check.Must(executor.New(executor.Config{})), rand.New(rand.NewPCG(1, 2))
			l, start := check.Must(pawl.New(check.Must(pawl.ParsePolicy(text)))), time.Now()
			q := check.Must(e.NewQueue(executor.QueueConfig{Gate: wrap(l)}))
			for i := range times {
				check.Must(q.Submit(func(context.Context) error {
					times[i] = time.Since(start)
					return nil
				}, executor.Cost(1+random.Int64N(min(3, l.Peek().Limit)))))
			}
			check.Is(t, e.Wait(t.Context()), nil)
		})
		return times
	}
	for _, text := range []string{"100000/s burst 1000", "77777/s burst 9", "1000000/s burst 600", "3000/s burst 3", "50000/s burst 1"} {
		bulk, single := starts(text, func(l *pawl.Limiter) pawl.Gate { return l }), starts(text, func(l *pawl.Limiter) pawl.Gate { return opaque{l} })
		for i := range bulk {
			if bulk[i] != single[i] {
				t.Fatalf("%s: task %d starts at %v, and at %v if asked for alone", text, i, bulk[i], single[i])
			}
		}
	}
}
