package executor_test

import (
	"context"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/executor"
	"github.com/pawl/pawl/internal/testkit/check"
)

// submit queues a task for each name. Its key is the first letter, and its Tag the name.
func (r *rig) submit(q *executor.Queue, takes time.Duration, names ...string) (last executor.Handle) {
	for _, name := range names {
		last = check.Must(q.Submit(r.task(name, takes), executor.Key(name[:1]), executor.Tag(name)))
	}
	return last
}

// after has a task wait exactly so long for its retry.
func after(d time.Duration) error { return executor.RetryAfter(errBoom, d) }

var thrice = executor.Retry(executor.Backoff{Attempts: 3})

// eachKeyedGate runs a test on every kind of gate that has a limit for each key.
func eachKeyedGate(t *testing.T, policy string, c executor.Config, test func(*testing.T, *rig, pawl.Gate)) {
	keyed := func() pawl.Gate {
		return pawl.KeyedGate(check.Must(pawl.NewKeyed[string](check.Must(pawl.ParsePolicy(policy)))))
	}
	for name, gate := range map[string]func() pawl.Gate{
		"keyed":  keyed,
		"remote": func() pawl.Gate { return perKey(policy) },
		"observed": func() pawl.Gate {
			return pawl.Wrap(keyed(), pawl.Hooks{Observe: func(context.Context, pawl.Request, pawl.Decision, error) {}})
		},
		"joint": func() pawl.Gate {
			return check.Must(pawl.Join(pawl.Part{Gate: keyed()}, pawl.Part{Gate: limiter("1000000/s")}))
		},
	} {
		t.Run(name, func(t *testing.T) { bubble(t, c, func(t *testing.T, r *rig) { test(t, r, gate()) }) })
	}
}

func TestHungKeyTakesOnlyItsShareOfWorkers(t *testing.T) {
	bubble(t, executor.Config{Workers: 3}, func(_ *testing.T, r *rig) {
		q := r.queue(executor.QueueConfig{PerKey: 2})
		r.submit(q, 25*time.Second, "a", "a", "a", "a")
		r.sleep(ms)
		r.submit(q, ms, "b")
		r.drain()
		r.wantStarts("a@0 a@0 b@1 a@25000 a@25000")
	})
}

func TestRetryKeepsItsPlaceOnlyUnderOrdered(t *testing.T) {
	for want, c := range map[string]executor.QueueConfig{
		"a0@0 a0@10 a1@10 a2@11": {Ordered: true},
		"a0@0 a1@0 a2@1 a0@10":   {PerKey: 1},
	} {
		bubble(t, executor.Config{}, func(_ *testing.T, r *rig) {
			q := r.queue(c)
			check.Must(q.Submit(r.failing("a0", after(10*ms)), executor.Key("a"), thrice))
			r.submit(q, ms, "a1", "a2")
			r.drain()
			r.wantStarts(want)
		})
	}
}

func TestOrderedGoesOnAfterATaskIsGivenUp(t *testing.T) {
	bubble(t, executor.Config{}, func(_ *testing.T, r *rig) {
		q := r.queue(executor.QueueConfig{Ordered: true})
		check.Must(q.Submit(r.failing("spent", after(ms), after(ms), errBoom), thrice))
		cancelled := check.Must(q.Submit(r.failing("cancelled", after(time.Hour)), thrice))
		check.Must(q.Submit(r.task("urgent", 0), executor.Priority(100)))
		r.sleep(5 * ms)
		cancelled.Cancel()
		r.drain()
		r.wantStarts("spent@0 spent@1 spent@2 cancelled@2 urgent@5")
	})
}

func TestPriorityHoldsWithinAKeyThatIsFull(t *testing.T) {
	eachKeyedGate(t, "100/s burst 1", executor.Config{}, func(_ *testing.T, r *rig, gate pawl.Gate) {
		q := r.queue(executor.QueueConfig{Gate: gate, PerKey: 1})
		r.submit(q, 0, "a0")
		r.sleep(ms)
		r.submit(q, 0, "a1", "a2")
		r.sleep(ms) // While a remote gate is asked for a task, that keeps its place.
		check.Must(q.Submit(r.task("urgent", 0), executor.Key("a"), executor.Priority(1)))
		r.drain()
		r.wantStarts("a0@0 urgent@10 a1@20 a2@30")
	})
}

func TestKeysKeepTheirRateAndTakeNoPermitWhileHeld(t *testing.T) {
	eachKeyedGate(t, "100/s burst 1", executor.Config{}, func(_ *testing.T, r *rig, gate pawl.Gate) {
		q := r.queue(executor.QueueConfig{Gate: gate, Ordered: true})
		r.submit(q, 100*ms, "a0")
		r.submit(q, ms, "a1")
		cancelled := r.submit(q, ms, "a2")
		r.submit(q, ms, "a3", "a4")
		r.sleep(105 * ms)
		cancelled.Cancel()
		r.drain()
		r.wantStarts("a0@0 a1@100 a3@110 a4@120")
	})
}

func TestPauseHoldsOneKeyInOrder(t *testing.T) {
	for _, c := range []executor.QueueConfig{{}, {PerKey: 2}, {Ordered: true}, {MaxAge: time.Hour}} {
		eachKeyedGate(t, "100/s burst 1", executor.Config{}, func(_ *testing.T, r *rig, gate pawl.Gate) {
			c.Gate = gate
			q := r.queue(c)
			r.submit(q, 0, "a0", "a1", "a2")
			r.sleep(ms)
			q.Pause("a")
			q.Pause("a")
			r.submit(q, 0, "a3", "b0", "b1")
			r.sleep(99 * ms)
			q.Resume("b")
			q.Resume("a")
			r.drain()
			r.wantStarts("a0@0 b0@1 b1@11 a1@100 a2@110 a3@120")
		})
	}
}

func TestPausedKeyLeavesASharedLimitToOthers(t *testing.T) {
	bubble(t, executor.Config{}, func(_ *testing.T, r *rig) {
		q := r.queue(executor.QueueConfig{Gate: limiter("100/s burst 1")})
		check.Must(q.Submit(r.failing("a0", after(5*ms)), executor.Key("a"), thrice))
		r.submit(q, 0, "a1", "b0", "a2")
		check.Must(q.Submit(r.task("plain", 0)))
		r.submit(q, 0, "b1")
		r.sleep(ms)
		q.Pause("a")
		q.Pause("")
		r.sleep(99 * ms)
		q.Resume("a")
		q.Resume("")
		r.drain()
		r.wantStarts("a0@0 b0@10 b1@20 a1@100 plain@110 a2@120 a0@130")
	})
}

func TestHeldTasksCountTowardCapacityAndMaxAge(t *testing.T) {
	bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
		q := r.queue(executor.QueueConfig{Capacity: 2, MaxAge: time.Second, Overflow: executor.DropOldest})
		q.Pause("a")
		r.submit(q, 0, "a0", "a1", "a2")
		r.drain()
		check.Same(t, "dropped and expired", []int{r.reported(executor.ErrFull), r.reported(executor.ErrExpired)}, 1, 2)
	})
}

func TestCancelEndsEveryTaskOfAKey(t *testing.T) {
	for _, c := range []executor.QueueConfig{{}, {PerKey: 2}} {
		eachKeyedGate(t, "100/s burst 1", executor.Config{}, func(t *testing.T, r *rig, gate pawl.Gate) {
			c.Gate = gate
			q := r.queue(c)
			check.Must(q.Submit(r.failing("retrying", after(time.Second)), executor.Key("a"), thrice))
			running := check.Must(q.Submit(func(context.Context) error { time.Sleep(time.Second); return errBoom }, executor.Key("a"), thrice))
			waiting := r.submit(q, 0, "a2", "a3", "a4")
			r.sleep(15 * ms)
			check.Same(t, "cancelled", []int{q.Cancel("a"), q.Cancel("a"), q.Cancel("b")}, 4, 0, 0)
			r.submit(q, 0, "a5")
			check.Is(t, waiting.Wait(t.Context()), executor.ErrCancelled)
			check.Is(t, running.Wait(t.Context()), errBoom)
			check.Equal(t, "the running task is not retried", q.Stats().Retries, 1)
			r.wantStarts("retrying@0 a5@20")
		})
	}
}

func TestShutdownNeverRunsATaskPastADroppedOne(t *testing.T) {
	bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
		q := r.queue(executor.QueueConfig{Ordered: true})
		check.Must(q.Submit(r.failing("a0", after(time.Hour)), executor.Key("a"), executor.Tag("a0"), thrice))
		failsLate := check.Must(q.Submit(func(context.Context) error { time.Sleep(5 * ms); return errBoom }, executor.Key("b"), executor.Tag("b0"), thrice))
		r.sleep(ms)
		r.submit(q, 2*ms, "a1", "b1", "c0", "c1")
		check.Is(t, r.shutdownWithin(3500*time.Microsecond), executor.ErrClosed)
		r.drain()
		r.wantStarts("a0@0 c0@1 c1@3")
		check.Is(t, failsLate.Wait(t.Context()), executor.ErrClosed, "boom")
		var tags []any
		for _, report := range r.reports {
			tags = append(tags, report.Tag)
		}
		check.Equal(t, "reports", len(tags), 4)
		check.Equal(t, "those of the first key", slices.Index(tags, "a0") < slices.Index(tags, "a1"), true)
	})
}

func TestOnErrorCanPauseAnOrderedKeyBeforeItsNextTask(t *testing.T) {
	var q *executor.Queue
	bubble(t, executor.Config{OnError: func(failure *executor.TaskError) {
		time.Sleep(ms)
		q.Pause(failure.Key)
	}}, func(_ *testing.T, r *rig) {
		q = r.queue(executor.QueueConfig{Ordered: true})
		check.Must(q.Submit(r.failing("a0", errBoom), executor.Key("a")))
		r.submit(q, 0, "a1")
		r.sleep(time.Second)
		q.Resume("a")
		r.drain()
		r.wantStarts("a0@0 a1@1000")
	})
}

func TestKeysAreForgotten(t *testing.T) {
	bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
		q, before := r.queue(executor.QueueConfig{Ordered: true}), check.Heap()
		for _, verb := range []func(string){q.Pause, func(key string) { check.Must(q.Submit(nothing, executor.Key(key))) }, q.Resume} {
			for i := range check.Size(100_000) {
				verb(strconv.Itoa(i))
			}
		}
		r.drain()
		r.sleep(ms)
		check.Equal(t, "under 1 MB is left", check.Heap()-before < 1<<20, true)
		check.Equal(t, "ran", q.Stats().Succeeded, int64(check.Size(100_000)))
		check.Is(t, check.Error(r.NewQueue(executor.QueueConfig{PerKey: -1})), pawl.ErrInvalid, "PerKey")
	})
}
