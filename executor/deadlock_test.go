package executor_test

import (
	"context"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/executor"
	"github.com/pawl/pawl/internal/testkit/check"
)

func TestOnlyTheWaitThatClosesADeadlockFails(t *testing.T) {
	for _, c := range []struct {
		executor.QueueConfig
		places int
	}{{executor.QueueConfig{Concurrency: 1}, 1}, {executor.QueueConfig{Ordered: true}, 1}, {executor.QueueConfig{Concurrency: 3}, 3}, {executor.QueueConfig{PerKey: 3}, 3}} {
		for _, workers := range []int{3, 0} {
			bubble(t, executor.Config{Workers: workers}, func(t *testing.T, r *rig) {
				q := r.queue(c.QueueConfig)
				for i := range c.places {
					check.Must(q.Submit(func(ctx context.Context) error {
						time.Sleep(time.Duration(1+i) * ms)
						return r.submit(q, 0, "a").Wait(ctx)
					}, executor.Key("a")))
				}
				r.drain()
				check.Same(t, "deadlocks, successes and milliseconds", []int{r.reported(executor.ErrDeadlock), int(q.Stats().Succeeded), int(r.elapsed() / ms)}, 1, 2*c.places-1, c.places)
			})
		}
	}
}

func TestDeadlockIsFoundThroughOtherTasks(t *testing.T) {
	bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
		first, second := r.queue(executor.QueueConfig{Ordered: true}), r.queue(executor.QueueConfig{Concurrency: 1})
		outer := check.Must(first.Submit(func(ctx context.Context) error {
			check.Is(t, r.submit(first, 0, "b").Wait(ctx), nil)
			return check.Must(second.Submit(func(ctx context.Context) error {
				time.Sleep(ms)
				return check.Must(r.Submit(func(ctx context.Context) error {
					time.Sleep(ms)
					return r.submit(first, 0, "a").Wait(ctx)
				})).Wait(ctx)
			})).Wait(ctx)
		}, executor.Key("a")))
		check.Is(t, outer.Wait(t.Context()), executor.ErrDeadlock)
		own := make(chan executor.Handle, 1)
		self := check.Must(r.Submit(func(ctx context.Context) error { return (<-own).Wait(ctx) }))
		own <- self
		check.Is(t, self.Wait(t.Context()), executor.ErrDeadlock)
	})
}

func TestLoanRunsTheEarlierTasksOfAnOrderedKey(t *testing.T) {
	bubble(t, executor.Config{Workers: 1}, func(_ *testing.T, r *rig) {
		q := r.queue(executor.QueueConfig{Ordered: true, Gate: limiter("100/s burst 1")})
		check.Must(r.Submit(func(ctx context.Context) error { return r.submit(q, ms, "b", "a0", "a1", "a2").Wait(ctx) }))
		r.drain()
		r.wantStarts("a0@0 a1@10 a2@20 b@30")
	})
}

func TestTaskCannotWaitForItsTwin(t *testing.T) {
	bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
		q := r.queue(executor.QueueConfig{})
		first := check.Must(q.Submit(func(ctx context.Context) error {
			return check.Must(q.Submit(r.task("twin", 0), executor.ID("a"))).Wait(ctx)
		}, executor.ID("a"), executor.Timeout(time.Second)))
		check.Is(t, first.Wait(t.Context()), executor.ErrDeadlock)
		r.drain()
		r.wantStarts("twin@0")
	})
}

func TestTaskCannotWaitForOneThatIsOrderedBehindItsTwin(t *testing.T) {
	for _, key := range [][]executor.Option{nil, {executor.Key("b")}} {
		for _, busyFor := range []time.Duration{0, 5 * ms} {
			bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
				q := r.queue(executor.QueueConfig{Ordered: true})
				check.Must(q.Submit(r.task("busy", busyFor), key...))
				first := check.Must(q.Submit(func(ctx context.Context) error {
					time.Sleep(ms)
					ahead := check.Must(q.Submit(r.task("ahead", 0), key...))
					check.Must(q.Submit(r.task("twin", 0), append(key, executor.ID("a"))...))
					behind := check.Must(q.Submit(r.task("behind", 0), key...))
					check.Is(t, behind.Wait(ctx), executor.ErrDeadlock)
					check.Is(t, ahead.Wait(ctx), nil)
					return behind.Wait(ctx)
				}, executor.Key("a"), executor.ID("a"), executor.Timeout(time.Second)))
				check.Is(t, first.Wait(t.Context()), executor.ErrDeadlock)
				r.drain()
				check.Equal(t, "successes", q.Stats().Succeeded, 4)
			})
		}
	}
}

func TestLenderThatWillGoOnHidesNoDeadlock(t *testing.T) {
	for _, c := range []executor.QueueConfig{{Ordered: true}, {PerKey: 1}} {
		bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
			q := r.queue(c)
			check.Must(q.Submit(func(ctx context.Context) error {
				return check.Must(r.Submit(r.task("subtask", 5*ms))).Wait(ctx)
			}, executor.Key("b"), executor.ID("b")))
			stuck := check.Must(q.Submit(func(ctx context.Context) error {
				time.Sleep(ms)
				return check.Must(q.Submit(r.task("twin", 0), executor.Key("a"), executor.ID("b"))).Wait(ctx)
			}, executor.Key("a"), executor.Timeout(time.Minute)))
			check.Is(t, stuck.Wait(t.Context()), executor.ErrDeadlock)
			check.Equal(t, "the time", r.elapsed(), ms)
			r.drain()
		})
	}
}

func TestDeadlockThatALaterTwinClosesIsFound(t *testing.T) {
	bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
		q := r.queue(executor.QueueConfig{Ordered: true})
		stuck := check.Must(q.Submit(func(ctx context.Context) error {
			check.Must(q.At(time.Now().Add(1500*ms), r.task("twin", 0), executor.Key("b"), executor.ID("a")))
			return check.Must(q.At(time.Now().Add(5*time.Second), r.task("awaited", 0), executor.Key("b"))).Wait(ctx)
		}, executor.Key("a"), executor.ID("a"), executor.Timeout(time.Minute)))
		check.Is(t, stuck.Wait(t.Context()), executor.ErrDeadlock)
		r.drain()
		r.wantStarts("twin@2000 awaited@5000")
	})
}

func TestWaitThatNobodyDependsOnSearchesNoChain(t *testing.T) {
	bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
		last := check.Must(r.Submit(r.task("first", ms)))
		lengthen := func() {
			last = check.Must(r.Submit(last.Wait))
			r.sleep(0)
		}
		short := testing.AllocsPerRun(500, lengthen)
		check.Equal(t, "a longer chain costs more", testing.AllocsPerRun(500, lengthen) > short+1, false)
		check.Is(t, last.Wait(t.Context()), nil)
	})
}

func TestWaitingTasksCannotFillAnAdaptiveLimit(t *testing.T) {
	for _, gate := range []func() pawl.Gate{func() pawl.Gate { return nil }, func() pawl.Gate { return perKey("1000/s burst 1") }} {
		bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
			q := r.queue(executor.QueueConfig{Adaptive: true, Gate: gate()})
			for range 100 {
				check.Must(q.Submit(func(ctx context.Context) error {
					time.Sleep(50 * ms)
					return check.Must(q.Submit(nothing)).Wait(ctx)
				}, executor.Timeout(time.Minute)))
			}
			r.drain()
			check.Equal(t, "successes", q.Stats().Succeeded, 200)
		})
	}
}
