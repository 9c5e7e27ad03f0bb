//go:build unix

package pawlredis

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/executor"
	"github.com/pawl/pawl/internal/testkit/check"
)

func TestQueueOfLargeCostsGetsTurnsAmongNodes(t *testing.T) {
	s := newStage(t)
	s.inBubble(t, s.limiter(t, policy("1000/s burst 500")), func(t *testing.T, _ pawl.Gate, b *bridge) {
		e := check.Must(executor.New(executor.Config{OnError: func(*executor.TaskError) {}}))
		var sent [3]atomic.Int64
		var tokens atomic.Int64
		for node, cost := range []int64{30, 50, 400} {
			// Each gate has lines of its own, as each process has.
			q := check.Must(e.NewQueue(executor.QueueConfig{Gate: &limiterBridge{b}, MaxAge: 30 * time.Second}))
			for range 1000 {
				check.Must(q.Submit(func(context.Context) error {
					sent[node].Add(1)
					tokens.Add(cost)
					return nil
				}, executor.Cost(cost)))
			}
			time.Sleep(103 * ms)
		}
		time.Sleep(30 * time.Second)
		check.Must(e.Stop(t.Context()))
		small, medium, large := sent[0].Load(), sent[1].Load(), sent[2].Load()
		t.Logf("the nodes sent %d, %d and %d tasks, of %d tokens", small, medium, large, tokens.Load())
		if min(small, medium, large) < 25 || tokens.Load() < 29_500 {
			t.Error("want 25 tasks of each, and 29,500 tokens")
		}
	})
}
