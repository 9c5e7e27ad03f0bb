package executor_test

import (
	"context"
	"fmt"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/executor"
	"github.com/pawl/pawl/internal/testkit/check"
)

func TestQueuePacesWithoutHoldingAnyoneUp(t *testing.T) {
	bubble(t, executor.Config{Workers: 1}, func(t *testing.T, r *rig) {
		q := r.queue(executor.QueueConfig{Gate: limiter("2/s burst 1")})
		for _, name := range []string{"a", "b", "c", "d"} {
			check.Must(q.Submit(r.task(name, 0)))
		}
		check.Equal(t, "the submitter went on at", r.elapsed(), 0)
		check.Must(r.After(499*ms, r.task("other", 0)))
		r.drain()
		r.wantStarts("a@0 other@499 b@500 c@1000 d@1500")
	})
}

func TestRatesAboveAndBetweenTicksHold(t *testing.T) {
	for _, rate := range []int{3, 300, 7000, 100_000} {
		for _, workers := range []int{1, 0} {
			bubble(t, executor.Config{Workers: workers}, func(t *testing.T, r *rig) {
				q := r.queue(executor.QueueConfig{Gate: limiter(fmt.Sprint(rate, "/s burst 1"))})
				count := min(rate, 5000)
				for i := range count + 1 {
					check.Must(q.Submit(func(context.Context) error {
						if late := r.elapsed() - time.Duration(i)*time.Second/time.Duration(rate); late < 0 || late > ms {
							t.Errorf("%d/s: task %d is late by %v", rate, i, late)
						}
						return nil
					}))
				}
				r.drain()
			})
		}
	}
}

func TestFastProducerIsRefusedAndLosesNothing(t *testing.T) {
	bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
		q := r.queue(executor.QueueConfig{Gate: limiter("2/s burst 1"), Capacity: 4})
		var heap int64
		for i := range 20_000 {
			if _, err := q.Submit(nothing); err != nil {
				check.Is(t, err, executor.ErrFull)
			}
			r.sleep(250 * ms)
			if i == 100 {
				heap = check.Heap()
			}
		}
		check.Equal(t, "memory is flat", check.Heap()-heap < 100<<10, true)
		r.drain()
		s := q.Stats()
		check.Same(t, "accepted, succeeded, rejected", []int64{s.Accepted, s.Succeeded, s.Rejected}, 10_004, 10_004, 9996)
	})
}

func TestWaitingKeyDelaysNoOther(t *testing.T) {
	bubble(t, executor.Config{Workers: 1}, func(_ *testing.T, r *rig) {
		q := r.queue(executor.QueueConfig{Gate: perKey("1/s")})
		for _, name := range []string{"a1", "a2", "a3"} {
			check.Must(q.Submit(r.task(name, 0), executor.Key("a")))
		}
		r.sleep(100 * ms)
		for _, name := range []string{"b1", "b2"} {
			check.Must(q.Submit(r.task(name, 0), executor.Key("b")))
		}
		r.drain()
		r.wantStarts("a1@0 b1@100 a2@1000 b2@1100 a3@2000")
	})
}

func TestKeysThatShareALimitTakeTurnsCheaply(t *testing.T) {
	for _, keys := range []int{2, 5000} {
		bubble(t, executor.Config{Workers: 1}, func(t *testing.T, r *rig) {
			var questions atomic.Int64
			shared := limiter("2000/s burst 1")
			q := r.queue(executor.QueueConfig{Gate: gateFunc(func(ctx context.Context, request pawl.Request) (pawl.Decision, error) {
				questions.Add(1)
				return shared.Decide(ctx, request)
			})})
			var last executor.Handle
			for i := range 5000 {
				last = check.Must(q.Submit(nothing, executor.Key(strconv.Itoa(i%keys))))
			}
			check.Is(t, last.Wait(t.Context()), nil)
			r.drain()
			if r.elapsed() > 2530*ms || questions.Load() > 60*5000 {
				t.Errorf("%d keys took %v and %d questions", keys, r.elapsed(), questions.Load())
			}
		})
	}
}

func TestCostAndPriority(t *testing.T) {
	for _, gate := range []func(string) pawl.Gate{perKey, func(p string) pawl.Gate { return limiter(p) }} {
		bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
			q := r.queue(executor.QueueConfig{Gate: gate("10/s")})
			check.Must(q.Submit(r.task("drain", 0), executor.Cost(10)))
			r.sleep(0)
			check.Must(q.Submit(r.task("low", 0), executor.Priority(-1)))
			check.Must(q.Submit(r.task("big", 0), executor.Cost(5)))
			check.Must(q.Submit(r.task("impossible", 0), executor.Cost(11)))
			r.sleep(50 * ms)
			check.Must(q.Submit(r.task("urgent", 0), executor.Priority(1)))
			r.drain()
			r.wantStarts("drain@0 urgent@100 big@600 low@700")
			check.Equal(t, "never", r.reported(pawl.ErrNever), 1)
		})
	}
}

func TestPriorityAndTurnsAcrossKeys(t *testing.T) {
	bubble(t, executor.Config{}, func(_ *testing.T, r *rig) {
		q := r.queue(executor.QueueConfig{Gate: perKey("unlimited"), Concurrency: 1})
		check.Must(q.Submit(r.task("busy", ms)))
		r.sleep(0)
		for _, name := range []string{"a1", "a2", "b1", "b2"} {
			check.Must(q.Submit(r.task(name, ms), executor.Key(name[:1])))
		}
		check.Must(q.Submit(r.task("vip", ms), executor.Key("c"), executor.Priority(5)))
		r.drain()
		r.wantStarts("busy@0 vip@1 a1@2 b1@3 a2@4 b2@5")
	})
}

func TestStallIsNotFollowedByAFlood(t *testing.T) {
	for stall, want := range map[time.Duration]string{10 * time.Second: "@10499 @10999 @11499", 400 * ms: "@899 @1399 @1899"} {
		bubble(t, executor.Config{Workers: 1}, func(_ *testing.T, r *rig) {
			q := r.queue(executor.QueueConfig{Gate: limiter("2/s burst 1")})
			for range 4 {
				check.Must(q.Submit(r.task("", 0)))
			}
			check.Must(r.After(499*ms, r.task("stall", stall))) // Between a booking and its time.
			r.drain()
			r.wantStarts("@0 stall@499 " + want)
		})
	}
}

func TestCancelledAndExpiredTasksCostNothing(t *testing.T) {
	bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
		q := r.queue(executor.QueueConfig{Gate: limiter("1/s"), MaxAge: 700 * ms})
		check.Must(q.Submit(r.task("a", 0)))
		stale := check.Must(q.Submit(r.task("stale", 0)))
		r.sleep(300 * ms)
		cancelled := check.Must(q.Submit(r.task("cancelled", 0)))
		check.Must(q.Submit(r.task("b", 0)))
		check.Is(t, stale.Wait(t.Context()), executor.ErrExpired)
		check.Equal(t, "expired at", r.elapsed(), 701*ms)
		check.Equal(t, "Cancel", cancelled.Cancel(), true)
		r.drain()
		r.wantStarts("a@0 b@1000")
	})
}

func TestTasksExpireWhileEveryWorkerIsBusy(t *testing.T) {
	bubble(t, executor.Config{Workers: 1}, func(t *testing.T, r *rig) {
		q := r.queue(executor.QueueConfig{MaxAge: time.Second})
		for range 1000 {
			check.Must(q.Submit(r.task("", time.Hour)))
		}
		r.sleep(1001 * ms)
		check.Equal(t, "expired", r.reported(executor.ErrExpired), 999)
	})
}

func TestChangeOfPolicyIsNoticed(t *testing.T) {
	bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
		l := limiter("1/h")
		q := r.queue(executor.QueueConfig{Gate: l})
		for range 4 {
			check.Must(q.Submit(r.task("", 0)))
		}
		r.sleep(500 * ms)
		check.Is(t, l.SetPolicy(pawl.GCRA(pawl.PerSecond(10), 2)), nil)
		r.sleep(0)
		r.wantStarts("@0 @500")
		r.drain()
		check.Equal(t, "elapsed", r.elapsed().Round(ms), 700*ms)
	})
}

func TestBrokenGateKeepsItsTasks(t *testing.T) {
	bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
		q := r.queue(executor.QueueConfig{Gate: gateFunc(func(_ context.Context, request pawl.Request) (pawl.Decision, error) {
			switch {
			case request.Key == "sound" || r.elapsed() > 3*time.Second:
				return pawl.Decision{Allowed: true}, nil
			case r.elapsed() > time.Second:
				panic(errBoom)
			}
			return pawl.Decision{Allowed: true}, errBoom
		})})
		check.Must(q.Submit(r.task("kept", 0)))
		check.Must(q.Submit(r.task("sound", 0), executor.Key("sound")))
		r.drain()
		r.wantStarts("sound@0 kept@3270")
		check.Same(t, "reports", []int{r.reported(executor.ErrGate), r.reported(errBoom)}, 9, 9)
	})
}

func TestBlockedGateStopsNothingElse(t *testing.T) {
	bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
		q := r.queue(executor.QueueConfig{Gate: gateFunc(func(ctx context.Context, _ pawl.Request) (pawl.Decision, error) {
			<-ctx.Done()
			return pawl.Decision{}, ctx.Err()
		})})
		check.Must(q.Submit(r.task("never", 0)))
		check.Must(r.After(ms, r.task("timer", 0)))
		r.sleep(time.Second)
		check.Is(t, r.shutdownWithin(time.Second), executor.ErrClosed)
		r.drain()
		r.wantStarts("timer@1")
		check.Same(t, "reports", []int{r.reported(executor.ErrGate), r.reported(executor.ErrClosed)}, 0, 1)
	})
}

func TestDropOldest(t *testing.T) {
	bubble(t, executor.Config{MaxPending: 2}, func(t *testing.T, r *rig) {
		q := r.queue(executor.QueueConfig{Concurrency: 1, Overflow: executor.DropOldest})
		for _, name := range []string{"a", "b", "c", "d", "e"} {
			check.Must(q.Submit(r.task(name, ms), executor.Key(name)))
			r.sleep(0)
		}
		r.drain()
		r.wantStarts("a@0 d@1 e@2")
		check.Same(t, "dropped", []string{r.reports[0].Key, r.reports[1].Key}, "b", "c")
		check.Is(t, r.reports[0], executor.ErrFull)
		check.Is(t, r.reports[0], pawl.ErrFull)
	})
}

func TestStuckOnErrorBoundsTheDrops(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		e := check.Must(executor.New(executor.Config{MaxPending: 1, OnError: func(*executor.TaskError) { <-release }}))
		paused := limiter("1/s")
		paused.Charge(1000)
		q := check.Must(e.NewQueue(executor.QueueConfig{Gate: paused, Overflow: executor.DropOldest}))
		for err := error(nil); err == nil && q.Stats().Dropped < 1<<17; {
			_, err = q.Submit(nothing)
		}
		check.Equal(t, "rejected", q.Stats().Rejected, 1)
		check.Equal(t, "the refused task displaced none", q.Stats().Pending, 1)
		close(release)
		check.Is(t, e.Shutdown(t.Context()), nil)
	})
}

func TestErrorsOfAGateDoNotPileUp(t *testing.T) {
	bubble(t, executor.Config{OnError: func(*executor.TaskError) { time.Sleep(10 * ms) }}, func(t *testing.T, r *rig) {
		q := r.queue(executor.QueueConfig{Gate: gateFunc(func(context.Context, pawl.Request) (pawl.Decision, error) {
			if r.elapsed() < 20*time.Second {
				return pawl.Decision{}, errBoom
			}
			return pawl.Decision{Allowed: true}, nil
		})})
		for key := range 1000 {
			check.Must(q.Submit(nothing, executor.Key(strconv.Itoa(key))))
		}
		r.drain()
		check.Equal(t, "reports end soon after the outage", r.elapsed() < 25*time.Second, true)
		check.Equal(t, "succeeded", q.Stats().Succeeded, 1000)
	})
}

func TestSubmitWaitServesProducersInOrder(t *testing.T) {
	for _, c := range []struct{ capacity, maxPending int }{{1, 0}, {0, 2}} {
		bubble(t, executor.Config{MaxPending: c.maxPending}, func(t *testing.T, r *rig) {
			check.Must(r.After(time.Hour, nothing))
			q := r.queue(executor.QueueConfig{Capacity: c.capacity, Concurrency: 1})
			short, cancel := context.WithTimeout(t.Context(), 500*ms)
			defer cancel()
			for i, want := range []error{nil, nil, context.DeadlineExceeded, nil, nil, executor.ErrClosed} {
				go func() {
					ctx := map[bool]context.Context{true: short, false: t.Context()}[i == 2]
					check.Is(t, check.Error(q.SubmitWait(ctx, r.task(strconv.Itoa(i), time.Second))), want)
				}()
				r.sleep(0)
			}
			r.sleep(2500 * ms)
			check.Is(t, r.Shutdown(t.Context()), executor.ErrClosed, ": 1")
			r.wantStarts("0@0 1@1000 3@2000 4@3000")
		})
	}
}

func TestQueueDoesNotIdleAfterAStall(t *testing.T) {
	bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
		q := r.queue(executor.QueueConfig{Gate: limiter("2000/s burst 1"), Concurrency: 1})
		for i := range 20 {
			check.Must(q.Submit(r.task("", map[int]time.Duration{2: 10 * time.Second}[i])))
		}
		r.drain()
		check.Equal(t, "done soon after the stall", r.elapsed() < 10*time.Second+15*ms, true)
	})
}

func TestDropOldestAcceptsThoughRetriesOverdrawTheRoom(t *testing.T) {
	bubble(t, executor.Config{MaxPending: 1}, func(_ *testing.T, r *rig) {
		check.Must(r.Submit(func(context.Context) error { time.Sleep(ms); return errBoom }, executor.Retry(executor.Backoff{Attempts: 2})))
		r.sleep(0)
		spent := limiter("1/s")
		spent.Allow()
		q := r.queue(executor.QueueConfig{Gate: spent, Overflow: executor.DropOldest})
		check.Must(q.Submit(r.task("old", 0)))
		r.sleep(ms)
		check.Must(q.Submit(r.task("new", 0)))
		r.drain()
		r.wantStarts("new@1000")
	})
}
