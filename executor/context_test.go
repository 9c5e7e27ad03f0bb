package executor_test

import (
	"context"
	"runtime"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/cron"
	"github.com/pawl/pawl/executor"
	"github.com/pawl/pawl/internal/testkit/check"
)

type traceKey struct{}

func TestValuesReachATaskWithoutTheCancellation(t *testing.T) {
	bubble(t, executor.Config{Workers: 1}, func(t *testing.T, r *rig) {
		caller, cancel := context.WithTimeout(context.WithValue(t.Context(), traceKey{}, "trace"), ms)
		cancel()
		inspect := func(ctx context.Context) error {
			_, hasDeadline := ctx.Deadline()
			check.Same(t, "value, deadline and cause", []any{ctx.Value(traceKey{}), hasDeadline, context.Cause(ctx)}, "trace", false, nil)
			return ctx.Err()
		}
		check.Is(t, check.Must(r.Submit(func(ctx context.Context) error {
			return check.Must(r.Submit(func(ctx context.Context) error {
				return check.Must(r.Submit(inspect, executor.Values(ctx))).Wait(ctx)
			}, executor.Values(ctx))).Wait(ctx)
		}, executor.Values(caller))).Wait(t.Context()), nil)
		check.Must(r.Submit(func(ctx context.Context) error {
			check.Equal(t, "without the option", ctx.Value(traceKey{}), nil)
			return nil
		}))
		var none context.Context
		check.Is(t, check.Error(r.Submit(nothing, executor.Values(none))), pawl.ErrInvalid, "Values")
	})
}

func TestValuesDoNotLendTheWorkerOfAnotherTask(t *testing.T) {
	bubble(t, executor.Config{Workers: 1}, func(t *testing.T, r *rig) {
		other := check.Must(executor.New(executor.Config{}))
		check.Must(r.Submit(func(ctx context.Context) error {
			late := check.Must(r.Submit(r.task("late", 0)))
			check.Must(other.Submit(late.Wait, executor.Values(ctx)))
			return r.task("busy", 9*ms)(ctx)
		}))
		r.drain()
		r.wantStarts("busy@0 late@9")
		check.Is(t, other.Shutdown(t.Context()), nil)
	})
}

func TestValuesDoNotCarryAScheduledTime(t *testing.T) {
	bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
		seen := make(chan time.Time, 2)
		note := func(ctx context.Context) error { seen <- executor.ScheduledTime(ctx); return nil }
		check.Must(r.On(check.Must(cron.Parse("@hourly", time.UTC)), func(ctx context.Context) error {
			return check.Must(r.Submit(note, executor.Values(ctx))).Wait(ctx)
		}))
		check.Equal(t, "time of a subtask", <-seen, time.Time{})
	})
}

func TestTaskThatPassesItsValuesOnBuildsNoChain(t *testing.T) {
	bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
		var depths []int
		var relay executor.Task
		relay = func(ctx context.Context) error {
			depths = append(depths, ctx.Value(traceKey{}).(int))
			if len(depths) < 20 {
				check.Must(r.After(ms, relay, executor.Values(ctx), executor.Timeout(time.Second)))
			}
			return nil
		}
		check.Must(r.Submit(relay, executor.Values(stackDepth{t.Context()})))
		r.drain()
		check.Equal(t, "calls to reach a value in the last task", depths[19], depths[1])
	})
}

// stackDepth has one value: how deep the stack is when it is asked.
type stackDepth struct{ context.Context }

func (stackDepth) Value(any) any { return runtime.Callers(0, make([]uintptr, 200)) }

func TestTaskThatAddsToItsValuesBuildsNoChain(t *testing.T) {
	type generationKey struct{}
	type earlyKey struct{}
	bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
		var depths []int
		var relay executor.Task
		relay = func(ctx context.Context) error {
			if len(depths) > 0 {
				check.Equal(t, "the value that the last task has added", ctx.Value(generationKey{}).(int), len(depths))
			}
			depths = append(depths, ctx.Value(traceKey{}).(int))
			if len(depths) == 1 {
				ctx = context.WithValue(ctx, earlyKey{}, "early")
			} else if len(depths) == 3 {
				check.Must(r.After(time.Second, func(ctx context.Context) error {
					check.Equal(t, "an early value, on a short branch", ctx.Value(earlyKey{}), "early")
					return nil
				}, executor.Values(context.WithoutCancel(ctx))))
			}
			if len(depths) < 60 {
				check.Must(r.After(ms, relay, executor.Values(context.WithValue(ctx, generationKey{}, len(depths)))))
			}
			return nil
		}
		check.Must(r.Submit(relay, executor.Values(stackDepth{t.Context()})))
		r.drain()
		check.Equal(t, "calls to reach a value of the first task from the last", depths[59], depths[40])
	})
}
