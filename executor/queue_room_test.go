package executor_test

import (
	"context"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/executor"
	"github.com/pawl/pawl/internal/testkit/check"
)

func TestFullKeyIsRefusedOrDropsItsOwnOldest(t *testing.T) {
	for want, overflow := range map[string]executor.Overflow{"b0@0 a1@1 a0@1": executor.RefuseNew, "b0@0 a1@1 a2@1": executor.DropOldest} {
		bubble(t, executor.Config{Workers: 1}, func(t *testing.T, r *rig) {
			q := r.queue(executor.QueueConfig{KeyCapacity: 2, Overflow: overflow})
			q.Pause("a")
			q.Pause("b")
			r.submit(q, 0, "b0", "a0")
			check.Must(q.Submit(r.task("a1", 0), executor.Key("a"), executor.Priority(1)))
			_, err := q.Submit(r.task("a2", 0), executor.Key("a"))
			check.Is(t, err, map[executor.Overflow]error{executor.RefuseNew: executor.ErrFull}[overflow])
			q.Resume("b")
			r.sleep(ms)
			q.Resume("a")
			r.drain()
			r.wantStarts(want)
			check.Is(t, check.Error(r.NewQueue(executor.QueueConfig{KeyCapacity: -1})), pawl.ErrInvalid, "KeyCapacity")
		})
	}
}

func TestSubmitWaitForAFullKeyKeepsItsOrderAndDelaysNoOtherKey(t *testing.T) {
	for _, capacity := range []int{0, 2} {
		bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
			q := r.queue(executor.QueueConfig{Capacity: capacity, KeyCapacity: 1, Ordered: true})
			short, cancel := context.WithTimeout(t.Context(), 5*ms)
			defer cancel()
			for _, name := range []string{"a0", "a1", "a2", "a3", "a4", "b0", "b1", "b2"} {
				go func() {
					ctx, want := t.Context(), error(nil)
					if name == "a2" {
						ctx, want = short, context.DeadlineExceeded
					}
					check.Is(t, check.Error(q.SubmitWait(ctx, r.task(name, map[byte]time.Duration{'a': 10 * ms, 'b': ms}[name[0]]), executor.Key(name[:1]))), want)
				}()
				r.sleep(0)
				check.Equal(t, "within the bounds", q.Stats().Pending <= 2, true)
			}
			r.drain()
			r.wantStarts("a0@0 b0@0 b1@1 b2@2 a1@10 a3@20 a4@30")
		})
	}
}

func TestProducerThatGivesUpFreesTheRoomOfItsKey(t *testing.T) {
	bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
		q := r.queue(executor.QueueConfig{Capacity: 1, KeyCapacity: 1})
		r.at(q, 10*ms, "b")
		short, cancel := context.WithTimeout(t.Context(), 5*ms)
		defer cancel()
		check.Is(t, check.Error(q.SubmitWait(short, nothing, executor.Key("a"))), context.DeadlineExceeded)
		check.Must(q.SubmitWait(t.Context(), r.task("a", 0), executor.Key("a")))
		r.drain()
		check.Equal(t, "starts", r.startsAt("10"), 2)
	})
}

func TestQueueWaitIsForItsOwnTasksAndTheirReports(t *testing.T) {
	bubble(t, executor.Config{OnError: func(*executor.TaskError) { time.Sleep(5 * ms) }}, func(t *testing.T, r *rig) {
		q := r.queue(executor.QueueConfig{})
		check.Is(t, q.Wait(t.Context()), nil)
		r.submit(r.queue(executor.QueueConfig{}), time.Second, "other")
		check.Must(q.Submit(func(ctx context.Context) error {
			check.Is(t, q.Wait(ctx), executor.ErrDeadlock)
			check.Is(t, r.Wait(ctx), executor.ErrDeadlock)
			return check.Error(q.At(time.Now().Add(10*ms), r.failing("", after(10*ms), executor.Permanent(errBoom)), thrice))
		}))
		short, cancel := context.WithTimeout(t.Context(), ms)
		defer cancel()
		check.Is(t, q.Wait(short), context.DeadlineExceeded)
		check.Is(t, q.Wait(t.Context()), nil)
		check.Equal(t, "elapsed", r.elapsed(), 25*ms)
	})
}

func TestTaskThatTakesTheRoomOfAnotherLetsNoProducerIn(t *testing.T) {
	for _, id := range []string{"same", "other"} {
		bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
			q := r.queue(executor.QueueConfig{KeyCapacity: 1, Overflow: executor.DropOldest})
			q.Pause("")
			check.Must(q.Submit(r.task("old", 0), executor.ID("same")))
			go func() { check.Must(q.SubmitWait(t.Context(), r.task("producer", 0))) }()
			r.sleep(0)
			check.Must(q.Submit(nothing, executor.ID(id)))
			check.Equal(t, "pending", q.Stats().Pending, 1)
			q.Resume("")
			r.drain()
			r.wantStarts("producer@0")
		})
	}
}
