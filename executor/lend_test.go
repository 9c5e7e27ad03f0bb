package executor_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/executor"
	"github.com/pawl/pawl/internal/testkit/check"
)

type submitFunc func(executor.Task, ...executor.Option) (executor.Handle, error)

func TestTasksThatWaitForSubtasksAllEnd(t *testing.T) {
	inQueue := func(c func() executor.QueueConfig) func(*rig) submitFunc {
		return func(r *rig) submitFunc { return r.queue(c()).Submit }
	}
	for name, way := range map[string]func(*rig) submitFunc{
		"submitted": func(r *rig) submitFunc { return r.Submit },
		"delayed": func(r *rig) submitFunc {
			return func(t executor.Task, opts ...executor.Option) (executor.Handle, error) {
				return r.After(ms, t, opts...)
			}
		},
		"queued":  inQueue(func() executor.QueueConfig { return executor.QueueConfig{} }),
		"paced":   inQueue(func() executor.QueueConfig { return executor.QueueConfig{Gate: limiter("1000/s burst 1")} }),
		"remote":  inQueue(func() executor.QueueConfig { return executor.QueueConfig{Gate: perKey("1000/s burst 1")} }),
		"per key": inQueue(func() executor.QueueConfig { return executor.QueueConfig{PerKey: 60} }),
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, executor.Config{Workers: 16}, func(t *testing.T, r *rig) {
				submit := way(r)
				var working atomic.Int32
				var nest func(depth int) executor.Task
				nest = func(depth int) executor.Task {
					failed := false
					return func(ctx context.Context) error {
						check.Equal(t, "within Workers", working.Add(1) <= 16, true)
						time.Sleep(ms)
						working.Add(-1)
						switch {
						case depth > 0:
							return check.Must(submit(nest(depth-1), thrice)).Wait(ctx)
						case !failed:
							failed = true
							return errBoom
						}
						return nil
					}
				}
				for range 100 {
					check.Must(submit(nest(2)))
				}
				r.drain()
				check.Equal(t, "succeeded", r.Stats().Succeeded, 300)
			})
		})
	}
}

func TestWorkerIsLentToTheAwaitedTaskOnly(t *testing.T) {
	bubble(t, executor.Config{Workers: 1}, func(_ *testing.T, r *rig) {
		q := r.queue(executor.QueueConfig{Gate: limiter("100/s burst 1")})
		check.Must(r.Submit(func(ctx context.Context) error {
			check.Must(r.Submit(r.task("other", 0)))
			r.submit(q, 0, "queued")
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			return errors.Join(check.Must(r.Submit(r.task("first", ms))).Wait(ctx), r.submit(q, ms, "second").Wait(ctx), r.submit(q, ms, "third").Wait(ctx))
		}))
		r.drain()
		r.wantStarts("first@0 second@1 third@11 other@12 queued@21")
	})
}

func TestWaitingTaskKeepsItsPlace(t *testing.T) {
	for _, c := range []executor.QueueConfig{{Concurrency: 1}, {PerKey: 1}, {Ordered: true}} {
		for _, workers := range []int{1, 5} {
			bubble(t, executor.Config{Workers: workers}, func(_ *testing.T, r *rig) {
				q := r.queue(c)
				check.Must(q.Submit(func(ctx context.Context) error {
					r.submit(q, 0, "a")
					return check.Must(r.After(time.Second, nothing)).Wait(ctx)
				}, executor.Key("a")))
				r.drain()
				r.wantStarts("a@1000")
			})
		}
	}
}

func TestAwaitedTasksTakeTurnsForAPlace(t *testing.T) {
	for _, c := range []executor.QueueConfig{{Concurrency: 1}, {PerKey: 1}, {Ordered: true}} {
		bubble(t, executor.Config{Workers: 3}, func(_ *testing.T, r *rig) {
			q := r.queue(c)
			for range 4 {
				check.Must(r.Submit(func(ctx context.Context) error { return r.submit(q, ms, "a").Wait(ctx) }))
			}
			r.drain()
			r.wantStarts("a@0 a@1 a@2 a@3")
		})
	}
}

func TestNoLoanOutlastsItsWaitOrItsTask(t *testing.T) {
	bubble(t, executor.Config{Workers: 1}, func(t *testing.T, r *rig) {
		var kept context.Context
		check.Must(r.Submit(func(ctx context.Context) error {
			kept = ctx
			brief, cancel := context.WithTimeout(ctx, ms)
			defer cancel()
			check.Is(t, check.Must(r.Submit(r.task("slow", 10*ms))).Wait(brief), context.DeadlineExceeded)
			return check.Must(r.Submit(r.task("next", ms))).Wait(ctx)
		}))
		r.drain()
		check.Must(r.Submit(r.task("busy", 9*ms)))
		r.sleep(ms)
		check.Is(t, check.Must(r.Submit(r.task("late", 0))).Wait(kept), nil)
		r.wantStarts("slow@0 next@10 busy@11 late@20")
	})
}

func TestAwaitedTaskMeetsItsGateAsAnyOther(t *testing.T) {
	bubble(t, executor.Config{Workers: 1}, func(t *testing.T, r *rig) {
		limit, calls := limiter("1/s burst 1"), 0
		q := r.queue(executor.QueueConfig{Gate: gateFunc(func(ctx context.Context, request pawl.Request) (pawl.Decision, error) {
			calls++
			if calls <= 2 {
				return pawl.Decision{}, errBoom
			}
			return limit.Decide(ctx, request)
		})})
		check.Must(r.Submit(func(ctx context.Context) error {
			check.Is(t, r.submit(q, 0, "a0").Wait(ctx), nil)
			check.Is(t, check.Must(q.Submit(nothing, executor.Cost(2))).Wait(ctx), pawl.ErrNever)
			time.AfterFunc(ms, func() { q.Cancel("b") })
			check.Is(t, r.submit(q, 0, "b").Wait(ctx), executor.ErrCancelled)
			brief, cancel := context.WithTimeout(ctx, 10*ms)
			defer cancel()
			check.Is(t, r.submit(q, 0, "a1").Wait(brief), context.DeadlineExceeded)
			return nil
		}))
		r.drain()
		r.wantStarts("a0@30 a1@1030")
		check.Equal(t, "errors of the gate", r.reported(executor.ErrGate), 2)
	})
}

func TestKeptContextDoesNotLendForTheWorkersNextTask(t *testing.T) {
	bubble(t, executor.Config{Workers: 1}, func(t *testing.T, r *rig) {
		kept := make(chan context.Context, 1)
		check.Must(r.Submit(func(ctx context.Context) error { kept <- ctx; time.Sleep(ms); return nil }))
		check.Must(r.Submit(r.task("busy", 9*ms)))
		r.sleep(2 * ms)
		check.Is(t, check.Must(r.Submit(r.task("late", 0))).Wait(<-kept), nil)
		r.wantStarts("busy@1 late@10")
	})
}

// waitBriefly waits for a task for the given time, and wants it not to have ended.
func (r *rig) waitBriefly(ctx context.Context, h executor.Handle, d time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, d)
	defer cancel()
	check.Is(r.t, h.Wait(ctx), context.DeadlineExceeded)
}

func TestWaitThatEndsWithoutALoanLeavesTheOrder(t *testing.T) {
	bubble(t, executor.Config{Workers: 2}, func(_ *testing.T, r *rig) {
		q := r.queue(executor.QueueConfig{PerKey: 1})
		r.submit(q, 10*ms, "a0")
		r.sleep(ms)
		awaited := r.submit(q, ms, "a1", "a2")
		r.submit(q, ms, "a3")
		check.Must(r.Submit(func(ctx context.Context) error { r.waitBriefly(ctx, awaited, ms); return nil }))
		r.drain()
		r.wantStarts("a0@0 a1@10 a2@11 a3@12")
	})
}

func TestTaskThatWasAwaitedBeforeStillYieldsItsKeysPlace(t *testing.T) {
	bubble(t, executor.Config{Workers: 1}, func(_ *testing.T, r *rig) {
		q := r.queue(executor.QueueConfig{PerKey: 1})
		check.Must(r.Submit(func(ctx context.Context) error {
			q.Pause("a")
			r.waitBriefly(ctx, r.submit(q, 0, "a0"), ms)
			q.Resume("a")
			return r.submit(q, ms, "a1").Wait(ctx)
		}))
		r.drain()
		r.wantStarts("a1@1 a0@2")
	})
}

func TestWorkersNextTaskHasALoanOfItsOwn(t *testing.T) {
	bubble(t, executor.Config{Workers: 2}, func(_ *testing.T, r *rig) {
		check.Must(r.Submit(r.task("busy", 2*ms)))
		r.sleep(ms)
		check.Must(r.Submit(func(ctx context.Context) error {
			r.waitBriefly(ctx, check.Must(r.Submit(r.task("slow", time.Second))), 2*ms)
			check.Must(r.Submit(func(ctx context.Context) error { return check.Must(r.Submit(r.task("sub", 0))).Wait(ctx) }))
			return nil
		}))
		r.drain()
		r.wantStarts("busy@0 slow@1 sub@3")
	})
}

func TestResumeLetsAllAwaitedTasksOfAKeyStart(t *testing.T) {
	bubble(t, executor.Config{Workers: 3}, func(_ *testing.T, r *rig) {
		q := r.queue(executor.QueueConfig{PerKey: 3})
		q.Pause("a")
		for range 3 {
			check.Must(r.Submit(r.submit(q, ms, "a").Wait))
		}
		r.sleep(ms)
		q.Resume("a")
		r.drain()
		r.wantStarts("a@1 a@1 a@1")
	})
}

func TestLoanThatEndsUnusedPassesItsKeysPlaceOn(t *testing.T) {
	bubble(t, executor.Config{Workers: 2}, func(_ *testing.T, r *rig) {
		q := r.queue(executor.QueueConfig{PerKey: 1, Gate: limiter("100/s burst 1")})
		r.submit(q, 0, "a0")
		r.sleep(ms)
		check.Must(r.Submit(func(ctx context.Context) error {
			time.Sleep(2 * ms)
			return r.submit(q, 0, "a2").Wait(ctx)
		}))
		check.Must(r.Submit(func(ctx context.Context) error {
			time.Sleep(ms)
			r.waitBriefly(ctx, r.submit(q, 0, "a1"), 2*ms)
			time.Sleep(time.Second)
			return nil
		}))
		r.drain()
		r.wantStarts("a0@0 a2@10 a1@20")
	})
}

// Each task waits for subtasks in the queue of the next level, and gives up on some, so that loans begin and end in every state of a key.
func TestTreesOfTasksUnderPerKeyAllEnd(t *testing.T) {
	for seed := range uint64(150) {
		random := rand.New(rand.NewPCG(seed, 0))
		var mu sync.Mutex
		pick := func(n int) int {
			mu.Lock()
			defer mu.Unlock()
			return random.IntN(n)
		}
		bubble(t, executor.Config{Workers: 1 + pick(4)}, func(t *testing.T, r *rig) {
			const levels, keys = 3, 2
			var queues [levels]*executor.Queue
			var running [levels][keys]atomic.Int32
			most := 1 + pick(3)
			for i := range queues {
				table := check.Must(pawl.NewKeyed[string](check.Must(pawl.ParsePolicy("500/s burst 2"))))
				queues[i] = r.queue(executor.QueueConfig{PerKey: most, Gate: []pawl.Gate{nil, pawl.KeyedGate(table), perKey("500/s burst 2")}[pick(3)]})
			}
			var grow func(level int) executor.Handle
			grow = func(level int) executor.Handle {
				key := pick(keys)
				return check.Must(queues[level].Submit(func(ctx context.Context) error {
					check.Equal(t, "within PerKey", int(running[level][key].Add(1)) <= most, true)
					defer running[level][key].Add(-1)
					time.Sleep(time.Duration(pick(3)) * ms)
					if level == levels-1 {
						return nil
					}
					for _, h := range []executor.Handle{grow(level + 1), grow(level + 1), grow(level + 1)}[pick(3):] {
						brief, cancel := context.WithTimeout(ctx, time.Duration(pick(3))*ms)
						_ = h.Wait(brief)
						cancel()
						if pick(4) > 0 {
							check.Is(t, h.Wait(ctx), nil)
						}
					}
					return nil
				}, executor.Key(strconv.Itoa(key)), executor.Priority(pick(2))))
			}
			for range 6 {
				grow(0)
			}
			r.drain()
			check.Equal(t, "succeeded", r.Stats().Succeeded, 6*(1+3+9))
		})
	}
}

func TestLoanThatWaitsForAPermitDelaysNoOtherKey(t *testing.T) {
	bubble(t, executor.Config{Workers: 2}, func(_ *testing.T, r *rig) {
		q := r.queue(executor.QueueConfig{Concurrency: 1, Gate: perKey("1/s burst 1")})
		r.submit(q, 0, "a0")
		r.sleep(ms)
		check.Must(r.Submit(func(ctx context.Context) error { return r.submit(q, 0, "a1").Wait(ctx) }))
		check.Must(r.Submit(r.task("busy", ms)))
		r.sleep(9 * ms)
		r.submit(q, 1100*ms, "b") // It still has the only place when the permit comes.
		r.drain()
		r.wantStarts("a0@0 busy@1 b@10 a1@1110")
	})
}

func TestTaskStaysAheadThroughAPauseOnceItsLoanHasEnded(t *testing.T) {
	bubble(t, executor.Config{Workers: 1}, func(_ *testing.T, r *rig) {
		q := r.queue(executor.QueueConfig{PerKey: 2, Gate: limiter("1/s burst 1")})
		r.submit(q, 0, "a0")
		r.sleep(ms)
		check.Must(r.Submit(func(ctx context.Context) error {
			r.waitBriefly(ctx, r.submit(q, 0, "a1", "a2", "a3"), ms)
			time.Sleep(ms)
			q.Pause("a")
			q.Resume("a")
			return nil
		}))
		r.drain()
		r.wantStarts("a0@0 a3@1000 a1@2000 a2@3000")
	})
}

func TestOneTaskLendsToEachOfManyWaitsInTurn(t *testing.T) {
	bubble(t, executor.Config{Workers: 1}, func(_ *testing.T, r *rig) {
		q := r.queue(executor.QueueConfig{})
		q.Pause("p")
		check.Must(r.Submit(func(ctx context.Context) error {
			var waits sync.WaitGroup
			for _, name := range []string{"a", "p", "b", "c"} {
				sub := r.submit(q, 10*ms, name)
				waits.Go(func() { _ = sub.Wait(ctx) })
				time.Sleep(ms)
			}
			time.Sleep(time.Second)
			q.Resume("p")
			waits.Wait()
			return nil
		}))
		r.drain()
		r.wantStarts("a@0 b@10 c@20 p@1004")
	})
}

func TestLoanKeepsAPermitThatHasWaitedForItsPlace(t *testing.T) {
	bubble(t, executor.Config{Workers: 2}, func(_ *testing.T, r *rig) {
		q := r.queue(executor.QueueConfig{Concurrency: 1, Gate: pawl.KeyedGate(keyedBy("1/s burst 1", "a"))})
		check.Must(r.Submit(func(ctx context.Context) error {
			return errors.Join(r.submit(q, 0, "a0").Wait(ctx), r.submit(q, 0, "a1").Wait(ctx))
		}))
		check.Must(r.Submit(r.task("busy", 10*ms)))
		r.sleep(2 * ms)
		r.submit(q, 1980*ms, "b")
		check.Must(r.After(1500*ms, func(context.Context) error { time.Sleep(5 * time.Second); return nil })) // It takes the worker of b, so that only the loan is left.
		r.drain()
		r.wantStarts("busy@0 b@10 a0@1990 a1@2990")
	})
}

func TestLoanSeesThatAPermitIsStaleAfterAQuietStall(t *testing.T) {
	for range 20 { // The permit and the timer fall due together, in either order.
		bubble(t, executor.Config{Workers: 1}, func(_ *testing.T, r *rig) {
			q := r.queue(executor.QueueConfig{Gate: limiter("1/s burst 1")})
			first, second := r.submit(q, 0, "a0", "a1"), r.submit(q, 0, "a2")
			check.Must(r.After(time.Second, func(ctx context.Context) error {
				time.Sleep(10 * time.Second)
				return errors.Join(first.Wait(ctx), second.Wait(ctx))
			}))
			r.drain()
			check.Equal(t, "starts at the end of the stall", r.startsAt("11000"), 1)
		})
	}
}

func TestLoanGetsItsPermitThoughAnotherKeyHasFoundNoWorker(t *testing.T) {
	bubble(t, executor.Config{Workers: 1}, func(t *testing.T, r *rig) {
		shared := limiter("100/s burst 1")
		q := r.queue(executor.QueueConfig{Gate: check.Must(pawl.Join(
			pawl.Part{Gate: shared},
			pawl.Part{Gate: pawl.KeyedGate(check.Must(pawl.NewKeyed[string](pawl.GCRA(pawl.PerSecond(1000), 10))))},
		))})
		r.submit(q, 0, "a0", "a1")
		r.sleep(ms)
		check.Must(r.Submit(func(ctx context.Context) error {
			time.Sleep(15 * ms)
			check.Is(t, shared.Wait(ctx), nil)
			return r.submit(q, 0, "b").Wait(ctx)
		}, executor.Timeout(time.Second)))
		r.drain()
		r.wantStarts("a0@0 b@26 a1@36")
	})
}
