package executor_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/executor"
	"github.com/pawl/pawl/internal/testkit/check"
)

func TestShutdownDropsOnlyWhatIsDelayed(t *testing.T) {
	bubble(t, executor.Config{Workers: 1}, func(t *testing.T, r *rig) {
		check.Must(r.Submit(r.task("busy", time.Second)))
		r.sleep(0)
		plain, paced := r.queue(executor.QueueConfig{MaxAge: time.Hour}), r.queue(executor.QueueConfig{Gate: limiter("1/s")})
		check.Must(r.Submit(r.task("backlog", 0)))
		check.Must(plain.Submit(r.task("queued", 0)))
		check.Must(r.After(ms, r.task("due", 0)))
		check.Must(r.After(2*ms, r.task("later", 0)))
		check.Must(r.Every(time.Minute, r.task("periodic", 0)))
		check.Must(paced.Submit(r.task("paced", 0)))
		time.Sleep(ms)
		check.Is(t, r.Shutdown(t.Context()), executor.ErrClosed, ": 1")
		r.wantStarts("busy@0 due@1000 queued@1000 backlog@1000 paced@1000")
		check.Equal(t, "dropped", r.reported(executor.ErrClosed), 1)
		for _, err := range []error{
			check.Error(r.Submit(nothing)), check.Error(r.After(0, nothing)), check.Error(r.Every(ms, nothing)), check.Error(plain.Submit(nothing)),
			check.Error(plain.SubmitWait(t.Context(), nothing)), check.Error(r.NewQueue(executor.QueueConfig{})),
		} {
			check.Is(t, err, executor.ErrClosed)
		}
	})
}

func TestShutdownGivesUpWithItsContext(t *testing.T) {
	bubble(t, executor.Config{Workers: 1}, func(t *testing.T, r *rig) {
		stuck := check.Must(r.Submit(func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }))
		r.sleep(0)
		check.Must(r.Submit(r.task("backlog", 0)))
		check.Must(r.queue(executor.QueueConfig{}).Submit(r.task("queued", 0)))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		err := r.Shutdown(ctx)
		check.Is(t, err, context.DeadlineExceeded)
		check.Is(t, err, executor.ErrClosed, ": 2")
		check.Is(t, stuck.Wait(t.Context()), context.Canceled)
		r.drain()
		r.wantStarts("")
		check.Equal(t, "dropped", r.reported(executor.ErrClosed), 2)
	})
}

func TestShutdownRacesSubmit(t *testing.T) {
	for range 50 {
		bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
			var accepted, ran atomic.Int64
			var wg sync.WaitGroup
			for range 3 {
				wg.Go(func() {
					for check.Error(r.Submit(func(context.Context) error { ran.Add(1); return nil })) == nil {
						if accepted.Add(1) == 200 {
							check.Is(t, r.Shutdown(t.Context()), nil)
						}
					}
				})
			}
			wg.Wait()
			check.Equal(t, "ran", ran.Load(), accepted.Load())
		})
	}
}

func TestShutdownFinishesAQueueAtItsPaceWithItsRetries(t *testing.T) {
	for _, ordered := range []bool{false, true} {
		eachKeyedGate(t, "100/s burst 1", executor.Config{}, func(t *testing.T, r *rig, gate pawl.Gate) {
			q := r.queue(executor.QueueConfig{Gate: gate, Ordered: ordered})
			for range 1000 {
				check.Must(q.Submit(r.failing("", after(0)), thrice))
			}
			periodic := check.Must(r.Every(time.Second, nothing))
			check.Is(t, r.shutdownWithin(time.Minute), nil)
			check.Same(t, "succeeded and retried", []int64{q.Stats().Succeeded, q.Stats().Retries}, 1000, 1000)
			check.Equal(t, "seconds", r.elapsed().Round(time.Second), 20*time.Second)
			check.Is(t, periodic.Wait(t.Context()), executor.ErrClosed)
			check.Equal(t, "reports", len(r.reports), 0)
		})
	}
}

func TestShutdownDoesNotWaitForAResume(t *testing.T) {
	bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
		q := r.queue(executor.QueueConfig{Gate: limiter("1/s burst 1")})
		check.Must(q.Submit(r.failing("a0", after(2500*ms)), executor.Key("a"), thrice))
		r.submit(q, 0, "a1", "b0", "b1", "c0")
		r.sleep(0)
		q.Pause("a")
		time.AfterFunc(1500*ms, func() { q.Pause("b") })
		check.Is(t, r.Shutdown(t.Context()), executor.ErrClosed, ": 3")
		r.wantStarts("a0@0 b0@1000 c0@2000")
		check.Equal(t, "elapsed", r.elapsed(), 2500*ms)
	})
}

func TestShutdownWaitsTenSecondsForAGateThatFails(t *testing.T) {
	for outage, want := range map[time.Duration]error{9 * time.Second: nil, time.Hour: executor.ErrClosed} {
		bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
			q := r.queue(executor.QueueConfig{Ordered: true, Gate: gateFunc(func(context.Context, pawl.Request) (pawl.Decision, error) {
				if r.elapsed() < outage {
					return pawl.Decision{}, errBoom
				}
				return pawl.Decision{Allowed: true}, nil
			})})
			r.submit(q, 0, "a0", "a1", "b0")
			check.Is(t, r.Shutdown(t.Context()), want)
			check.Equal(t, "seconds", r.elapsed().Truncate(time.Second), min(outage, 10*time.Second))
		})
	}
}

func TestStopCutsAShutdownShort(t *testing.T) {
	bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
		r.submit(r.queue(executor.QueueConfig{Gate: limiter("1/s burst 1")}), 0, "a0", "a1", "a2")
		var stopper sync.WaitGroup
		stopper.Go(func() {
			time.Sleep(1500 * ms)
			r.handedBack = len(check.Must(r.Stop(t.Context())))
		})
		check.Is(t, r.Shutdown(t.Context()), nil)
		stopper.Wait()
		check.Equal(t, "handed back", r.handedBack, 1)
	})
}

func TestShutdownCountsAnOutageFromTheGatesLastRefusal(t *testing.T) {
	bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
		var failedAgain atomic.Bool
		q := r.queue(executor.QueueConfig{Gate: gateFunc(func(context.Context, pawl.Request) (pawl.Decision, error) {
			switch now := r.elapsed(); {
			case now < 2*time.Second || now >= time.Minute && !failedAgain.Swap(true):
				return pawl.Decision{}, errBoom
			case now < time.Minute:
				return pawl.Decision{RetryAfter: time.Minute - now}, nil
			}
			return pawl.Decision{Allowed: true}, nil
		})})
		r.submit(q, 0, "a0", "a1", "a2")
		check.Is(t, r.Shutdown(t.Context()), nil)
		check.Equal(t, "succeeded", q.Stats().Succeeded, 3)
	})
}
