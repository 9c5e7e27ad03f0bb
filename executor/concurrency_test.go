package executor_test

import (
	"context"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/executor"
	"github.com/pawl/pawl/internal/testkit/check"
)

func TestWorkersAndConcurrencyChangeWhileRunning(t *testing.T) {
	for _, kind := range []string{"submitted", "queued", "gated", "remote", "concurrency", "gated concurrency"} {
		bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
			gate := map[string]pawl.Gate{"gated": limiter("1000000/s"), "remote": perKey("1000000/s"), "gated concurrency": limiter("1000000/s")}[kind]
			q := r.queue(executor.QueueConfig{Gate: gate})
			submit, set := q.Submit, r.SetWorkers
			switch kind {
			case "submitted":
				submit = r.Submit
			case "concurrency", "gated concurrency":
				set = q.SetConcurrency
			}
			check.Is(t, set(1), nil)
			for range 9 {
				check.Must(submit(r.task("", 10*ms)))
			}
			r.sleep(5 * ms)
			check.Is(t, set(3), nil)
			r.sleep(12 * ms)
			check.Is(t, set(1), nil)
			r.sleep(20 * ms)
			check.Is(t, set(0), nil)
			r.drain()
			r.wantStarts("@0 @5 @5 @10 @15 @15 @25 @35 @37")
			check.Is(t, set(-1), pawl.ErrInvalid, "-1")
		})
	}
}

func TestAdaptiveQueueFindsItsBackEnd(t *testing.T) {
	for _, pushesBack := range []bool{false, true} {
		bubble(t, executor.Config{OnError: func(*executor.TaskError) {}}, func(t *testing.T, r *rig) {
			q, slots := r.queue(executor.QueueConfig{Adaptive: true, Capacity: 1000}), make(chan struct{}, 40)
			// No two times are the same. The order of what happens in one instant is the scheduler's, and would change the result.
			for random := rand.New(rand.NewPCG(1, 2)); r.elapsed() < 20*time.Second; {
				way, work := time.Duration(random.Int64N(int64(ms/10))), 45*ms+time.Duration(random.Int64N(int64(10*ms)))
				check.Must(q.SubmitWait(t.Context(), func(context.Context) error {
					time.Sleep(way)
					if pushesBack && len(slots) == cap(slots) {
						time.Sleep(work / 5)
						return executor.RetryAfter(errBoom, 0)
					}
					slots <- struct{}{}
					time.Sleep(work)
					<-slots
					return nil
				}))
			}
			if s := q.Stats(); s.Succeeded < 16_000*85/100 || s.Failed > s.Succeeded/10 || q.Concurrency() > 60 {
				t.Errorf("%d succeeded and %d failed, at a concurrency of %d; want near 16000 and 40", s.Succeeded, s.Failed, q.Concurrency())
			}
			check.Is(t, q.SetConcurrency(7), nil)
			r.sleep(time.Second)
			check.Equal(t, "within the bound", q.Stats().Running <= 7 && q.Concurrency() <= 7, true)
		})
	}
}
