package executor_test

import (
	"context"
	"fmt"
	"io/fs"
	"testing"
	"time"

	"github.com/pawl/pawl/executor"
	"github.com/pawl/pawl/internal/testkit/check"
)

func TestRetriesTakeAPermitAgain(t *testing.T) {
	bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
		q := r.queue(executor.QueueConfig{Gate: limiter("1/s")})
		for i := range 10 {
			check.Must(q.Submit(r.failing("", []error{errBoom, nil}[i%2]), executor.Retry(executor.Backoff{Attempts: 2})))
		}
		r.drain()
		r.wantStarts("@0 @1000 @2000 @3000 @4000 @5000 @6000 @7000 @8000 @9000 @10000 @11000 @12000 @13000 @14000")
		check.Same(t, "retries and failures", []int64{q.Stats().Retries, q.Stats().Failed}, 5, 0)
	})
}

func TestBackoffDoublesUpToItsCap(t *testing.T) {
	bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
		var starts []time.Duration
		h := check.Must(r.Submit(func(context.Context) error {
			starts = append(starts, r.elapsed())
			return errBoom
		}, executor.Retry(executor.Backoff{Attempts: 80, Base: time.Second, Max: 5 * time.Second})))
		check.Is(t, h.Wait(t.Context()), errBoom)
		gaps := map[time.Duration]bool{}
		for i := range 79 {
			gap, full := starts[i+1]-starts[i], min(time.Second<<min(i, 3), 5*time.Second)
			gaps[gap] = true
			if gap < full/2 || gap > full {
				t.Errorf("wait %d is %v, want half to all of %v", i+1, gap, full)
			}
		}
		check.Equal(t, "the waits are jittered", len(gaps) > 40, true)
	})
}

func TestErrorsSteerRetries(t *testing.T) {
	bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
		h := check.Must(r.Submit(
			r.failing("", fmt.Errorf("wrapped: %w", executor.RetryAfter(errBoom, time.Minute)), executor.Permanent(errBoom)),
			executor.Retry(executor.Backoff{Attempts: 5, Max: ms}),
		))
		check.Is(t, h.Wait(t.Context()), errBoom)
		r.wantStarts("@0 @60000")
		check.Is(t, executor.Permanent(executor.RetryAfter(nil, ms)), nil)
	})
}

func TestCancelAndShutdownEndRetries(t *testing.T) {
	bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
		slowly := executor.Retry(executor.Backoff{Attempts: 5, Base: time.Hour})
		running := check.Must(r.Submit(func(context.Context) error { time.Sleep(ms); return errBoom }, slowly))
		cancelled, dropped := check.Must(r.Submit(r.failing("", errBoom), slowly)), check.Must(r.Submit(r.failing("", errBoom), slowly))
		r.sleep(0)
		check.Same(t, "Cancel", []bool{running.Cancel(), cancelled.Cancel()}, false, true)
		check.Is(t, running.Wait(t.Context()), errBoom)
		check.Equal(t, "elapsed", r.elapsed(), ms)
		check.Is(t, r.shutdownWithin(time.Second), executor.ErrClosed)
		check.Is(t, dropped.Wait(t.Context()), executor.ErrClosed, "boom")
	})
}

func TestPutBackIsNoAttempt(t *testing.T) {
	later := executor.PutBack(time.Second)
	for name, submit := range map[string]func(*rig, executor.Task, ...executor.Option) (executor.Handle, error){
		"executor": (*rig).Submit,
		"queue": func(r *rig, task executor.Task, opts ...executor.Option) (executor.Handle, error) {
			return r.queue(executor.QueueConfig{}).Submit(task, opts...)
		},
		"ordered": func(r *rig, task executor.Task, opts ...executor.Option) (executor.Handle, error) {
			return r.queue(executor.QueueConfig{Ordered: true, Gate: limiter("9/s")}).Submit(task, opts...)
		},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
				check.Is(t, check.Must(submit(r, r.failing("a", later, later, errBoom))).Wait(t.Context()), errBoom)
				check.Must(submit(r, r.failing("b", later, after(0), later, later, after(0)), thrice))
				check.Is(t, r.Shutdown(t.Context()), nil)
				r.wantStarts("a@0 a@1000 a@2000 b@2000 b@3000 b@3000 b@4000 b@5000 b@5000")
				check.Equal(t, "reports", len(r.reports), 1)
			})
		})
	}
}

func TestTaskThatWasPutBackIsCancelledWithItsKey(t *testing.T) {
	bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
		q := r.queue(executor.QueueConfig{})
		h := check.Must(q.Submit(func(context.Context) error { q.Pause("other"); return executor.PutBack(time.Hour) }))
		r.sleep(ms)
		check.Equal(t, "cancelled", q.Cancel(""), 1)
		check.Is(t, h.Wait(t.Context()), executor.ErrCancelled)
	})
}

func TestAnErrorThatPanicsInUnwrapIsNotRetried(t *testing.T) {
	bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
		var broken *fs.PathError
		check.Must(r.Submit(r.failing("first", broken, broken, broken, broken), thrice))
		r.drain()
		check.Must(r.Submit(r.failing("later", executor.PutBack(ms), broken, broken, broken, broken)))
		r.drain()
		r.wantStarts("first@0 later@0 later@1")
		check.Equal(t, "failed", r.Stats().Failed, 2)
		for _, report := range r.reports {
			report.Err = errBoom // The rig unwraps them.
		}
	})
}
