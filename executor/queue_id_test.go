package executor_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/executor"
	"github.com/pawl/pawl/internal/testkit/check"
)

// at queues a task for so long after the start. Its key is the first letter of its name, and its Tag the name.
func (r *rig) at(q *executor.Queue, due time.Duration, name string, opts ...executor.Option) executor.Handle {
	return check.Must(q.At(r.start.Add(due), r.task(name, 0), append(opts, executor.Key(name[:1]), executor.Tag(name))...))
}

func TestDelayedTaskJoinsItsKeyWhenItIsDue(t *testing.T) {
	eachKeyedGate(t, "10/s burst 1", executor.Config{}, func(t *testing.T, r *rig, gate pawl.Gate) {
		q := r.queue(executor.QueueConfig{Gate: gate, Ordered: true, MaxAge: time.Second, KeyCapacity: 2})
		r.at(q, time.Hour, "a4")
		r.at(q, 50*ms, "a2")
		r.at(q, 50*ms, "a3")
		r.at(q, -time.Hour, "a0")
		r.submit(q, 0, "a1")
		check.Is(t, q.Wait(t.Context()), nil)
		r.wantStarts("a0@0 a1@100 a2@200 a3@300 a4@3.6e+06")
	})
}

func TestDelayedTasksOfAnOrderedKeyRunInTheOrderOfTheirTimes(t *testing.T) {
	for _, delay := range []time.Duration{5 * ms, time.Second, time.Hour} {
		bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
			q := r.queue(executor.QueueConfig{Ordered: true})
			var order []int
			for i := range 2000 {
				check.Must(q.At(r.start.Add(delay+time.Duration(i/500)*ms), func(context.Context) error { order = append(order, i); return nil }))
				if i == 250 {
					r.sleep(delay - 2*ms) // The rest go into a nearer level of the wheel.
				}
			}
			r.drain()
			check.Equal(t, fmt.Sprint("they ran in order, after ", delay), slices.IsSorted(order), true)
		})
	}
}

func TestDelayedTasksObeyTheVerbsOfTheirKey(t *testing.T) {
	bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
		q := r.queue(executor.QueueConfig{Capacity: 3})
		cancelled := r.at(q, 10*ms, "a0")
		r.at(q, 10*ms, "b0")
		r.at(q, 10*ms, "c0")
		check.Is(t, check.Error(q.At(r.start.Add(ms), nothing)), executor.ErrFull)
		q.Pause("b")
		check.Equal(t, "cancelled", q.Cancel("a"), 1)
		r.at(q, 20*ms, "a1")
		r.sleep(30 * ms)
		q.Resume("b")
		r.drain()
		check.Is(t, cancelled.Wait(t.Context()), executor.ErrCancelled)
		r.wantStarts("c0@10 a1@20 b0@30")
	})
}

func TestJitterSpreadsTheTasksOfAQueue(t *testing.T) {
	bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
		q := r.queue(executor.QueueConfig{})
		for range 1000 {
			check.Must(q.Submit(r.task("now", 0), executor.Jitter(time.Second)))
			check.Must(q.At(r.start.Add(10*time.Second), r.task("later", 0), executor.Jitter(time.Second)))
		}
		for _, c := range []struct {
			at          time.Duration
			least, most int
		}{{500 * ms, 400, 600}, {8999 * ms, 1000, 1000}, {10 * time.Second, 1400, 1600}, {11 * time.Second, 2000, 2000}} {
			r.sleep(c.at - r.elapsed())
			if got := int(q.Stats().Succeeded); got < c.least || got > c.most {
				t.Errorf("%d have run by %v, want %d to %d", got, c.at, c.least, c.most)
			}
		}
	})
}

func TestIDReschedulesAndDebouncesInAFullQueue(t *testing.T) {
	bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
		q := r.queue(executor.QueueConfig{Capacity: 1, KeyCapacity: 1})
		var replaced []executor.Handle
		for i := range 4 {
			replaced = append(replaced, r.at(q, r.elapsed()+10*ms, fmt.Sprint("ab"[i%2:][:1], i), executor.ID("x")))
			r.sleep(5 * ms)
		}
		check.Is(t, check.Error(q.Submit(nothing, executor.ID("y"))), executor.ErrFull)
		r.drain()
		r.wantStarts("b3@25")
		check.Is(t, replaced[0].Wait(t.Context()), executor.ErrCancelled)
		q.Pause("a")
		for range 2 {
			check.Must(q.SubmitWait(t.Context(), nothing, executor.Key("a"), executor.ID("x")))
		}
		check.Same(t, "CancelID", []bool{q.CancelID("y"), q.CancelID("x"), q.CancelID("x")}, false, true, false)
		check.Same(t, "cancelled, and reported", []int{int(q.Stats().Cancelled), len(r.reports)}, 5, 0)
		check.Is(t, check.Error(q.Submit(nothing, executor.ID(""))), pawl.ErrInvalid, "ID is empty")
		check.Is(t, check.Error(r.After(0, nothing, executor.ID("x"))), pawl.ErrInvalid, "ID means nothing")
	})
}

func TestTaskNeverRunsBesideItsTwin(t *testing.T) {
	for want, ordered := range map[string]bool{"a0@0 b1@1 b2@2 b0@10": false, "a0@0 b0@10 b1@10 b2@11": true} {
		bubble(t, executor.Config{}, func(_ *testing.T, r *rig) {
			q := r.queue(executor.QueueConfig{Ordered: ordered, PerKey: 1})
			check.Must(q.Submit(r.task("a0", 10*ms), executor.Key("a"), executor.ID("x")))
			r.sleep(ms)
			check.Must(q.Submit(r.task("replaced", 0), executor.Key("b"), executor.ID("x")))
			check.Must(q.Submit(r.task("b0", 0), executor.Key("b"), executor.ID("x")))
			r.submit(q, ms, "b1", "b2")
			r.drain()
			r.wantStarts(want)
		})
	}
}

func TestIDReplacesARetry(t *testing.T) {
	for _, takes := range []time.Duration{0, 10 * ms} { // It is waiting for the retry by then, or has yet to fail.
		bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
			q := r.queue(executor.QueueConfig{})
			check.Must(q.Submit(func(ctx context.Context) error { _ = r.task("old", takes)(ctx); return after(time.Second) }, executor.ID("x"), thrice))
			r.sleep(ms)
			r.at(q, time.Minute, "new", executor.ID("x"))
			r.drain()
			r.wantStarts("old@0 new@60000")
			check.Equal(t, "reports", len(r.reports), min(int(takes), 1))
		})
	}
}

func TestStopHandsBackDelayedTasksWithTheirIDsAndTimes(t *testing.T) {
	count := check.Size(50_000)
	bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
		q := r.queue(executor.QueueConfig{Gate: limiter("5000/s burst 1")})
		seen := make([]atomic.Int32, count)
		due := func(i int) time.Time { return r.start.Add(time.Duration(i) * 100 * time.Microsecond) }
		for i := range count {
			check.Must(q.At(due(i), func(context.Context) error { seen[i].Add(1); return nil }, executor.ID(strconv.Itoa(i))))
		}
		time.Sleep(due(count / 2).Sub(r.start))
		left := check.Must(r.Stop(t.Context()))
		r.handedBack = len(left)
		for _, u := range left {
			i := check.Must(strconv.Atoi(u.ID))
			seen[i].Add(1)
			if isLater := due(i).After(time.Now()); isLater && !u.Due.Equal(due(i)) || !isLater && u.Due.After(time.Now()) {
				t.Fatalf("task %d is due at %v, want %v", i, u.Due, due(i))
			}
		}
		for i := range seen {
			check.Equal(t, "runs and returns of a task", seen[i].Load(), 1)
		}
	})
}

func TestShutdownDropsTheDelayedTasksOfAQueue(t *testing.T) {
	bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
		q := r.queue(executor.QueueConfig{})
		r.at(q, time.Hour, "a", executor.ID("x"))
		check.Is(t, r.Shutdown(t.Context()), executor.ErrClosed, ": 1")
		check.Equal(t, "the report's ID", r.reports[0].ID, "x")
	})
}

func TestMillionDelayedTasksWithIDs(t *testing.T) {
	count := check.Size(1_000_000)
	bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
		q, runs := r.queue(executor.QueueConfig{}), make([]atomic.Int32, count)
		ids, tasks := make([]string, count), make([]executor.Task, count)
		for i := range ids {
			ids[i], tasks[i] = strconv.Itoa(i), func(context.Context) error { runs[i].Add(1); return nil }
		}
		before := check.Heap()
		arm := func(i int, after time.Duration) {
			check.Must(q.At(r.start.Add(after+time.Duration(i%1000)*ms), tasks[i], executor.ID(ids[i]), executor.Key(ids[i])))
		}
		for i := range count {
			arm(i, time.Hour)
		}
		for i := 0; i < count; i += 4 {
			arm(i, 2*time.Hour)
		}
		each := (check.Heap() - before) / int64(count)
		check.Equal(t, fmt.Sprint("at most 250 bytes for each, with ", each), each <= 250, true)
		for i := 1; i < count; i += 4 {
			check.Equal(t, "CancelID", q.CancelID(ids[i]), true)
		}
		r.drain()
		for i := range runs {
			if got := runs[i].Load(); got != map[bool]int32{false: 1}[i%4 == 1] {
				t.Fatalf("task %d ran %d times", i, got)
			}
		}
	})
}
