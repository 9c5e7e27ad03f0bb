package executor_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/executor"
	"github.com/pawl/pawl/internal/testkit/check"
)

func TestTasksThatNeedNotWaitKeepEveryBound(t *testing.T) {
	for name, c := range map[string]struct {
		executor executor.Config
		queue    executor.QueueConfig
	}{
		"the queue's":    {executor.Config{}, executor.QueueConfig{Concurrency: 200, Capacity: 300}},
		"the executor's": {executor.Config{Workers: 200, MaxPending: 300}, executor.QueueConfig{}},
	} {
		bubble(t, c.executor, func(t *testing.T, r *rig) {
			l := limiter("1/h burst 10000")
			c.queue.Gate = l
			q, accepted := r.queue(c.queue), 0
			for range 2 {
				for range 600 {
					if _, err := q.Submit(r.task("", time.Second)); err == nil {
						accepted++
					}
				}
				r.sleep(0)
			}
			s := q.Stats()
			check.Same(t, name+" accepted, running, pending and permits", []int64{int64(accepted), s.Running, s.Pending, 10_000 - l.Peek().Remaining}, 500, 200, 300, 200)
			r.drain()
		})
	}
}

func TestTasksThatLoseTheirWorkersObeyAPause(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1)) // No worker runs before the test sleeps.
	bubble(t, executor.Config{Workers: 40}, func(t *testing.T, r *rig) {
		l := limiter("1000/s")
		q := r.queue(executor.QueueConfig{Gate: l})
		r.sleep(time.Second)
		for i := range 10 {
			check.Must(q.Submit(r.task(strconv.Itoa(i), 0)))
		}
		for range 100 { // Due timers go first, and take every worker.
			check.Must(r.After(0, func(context.Context) error { time.Sleep(time.Second); return nil }))
		}
		r.sleep(500 * ms)
		l.PauseUntil(time.Now().Add(time.Minute))
		before := q.Stats().Pending
		r.sleep(59 * time.Second)
		check.Equal(t, "pending after most of the pause", q.Stats().Pending, before)
		r.drain()
		check.Equal(t, "tasks", q.Stats().Succeeded, 10)
	})
}

func TestTasksOfManySubmittersAreAllAccountedFor(t *testing.T) {
	for seed := range uint64(6) {
		bubble(t, executor.Config{Workers: 100 << (seed % 3)}, func(t *testing.T, r *rig) {
			users := check.Must(pawl.NewKeyed[string](pawl.GCRA(pawl.PerSecond(5000), 100)))
			queues := []*executor.Queue{r.queue(executor.QueueConfig{Gate: pawl.KeyedGate(users)}), r.queue(executor.QueueConfig{Gate: limiter("20000/s burst 500")})}
			var accepted, ran, cancelled atomic.Int64
			var submitters sync.WaitGroup
			for id := range uint64(3) {
				submitters.Go(func() {
					random := rand.New(rand.NewPCG(seed, id))
					for range 1500 {
						takes, fails := time.Duration(random.IntN(40)/39)*3*ms, random.IntN(200) == 0
						h, err := queues[id%2].Submit(func(context.Context) error {
							time.Sleep(takes)
							if fails {
								fails = false
								return errBoom
							}
							ran.Add(1)
							return nil
						}, executor.Key(strconv.Itoa(random.IntN(10))), executor.Retry(executor.Backoff{Attempts: 2, Base: ms}))
						if errors.Is(err, executor.ErrClosed) {
							return
						}
						accepted.Add(1)
						switch random.IntN(100) {
						case 0:
							if h.Cancel() {
								cancelled.Add(1)
							}
						case 1, 2:
							time.Sleep(time.Duration(random.IntN(8)) * ms)
						}
					}
				})
			}
			if seed%2 == 0 {
				time.Sleep(60 * ms)
				check.Is(t, r.Shutdown(t.Context()), nil)
			}
			submitters.Wait()
			r.drain()
			s := r.Stats()
			check.Same(t, "accepted, run and cancelled", []int64{s.Accepted, s.Succeeded, s.Cancelled}, accepted.Load(), ran.Load(), cancelled.Load())
			check.Equal(t, "dropped without a Shutdown", s.Dropped*int64(seed%2), 0)
		})
	}
}

func TestTasksInTheInboxKeepTheirTurnsAndBounds(t *testing.T) {
	for _, gate := range []func() pawl.Gate{
		func() pawl.Gate { return nil },
		func() pawl.Gate { return pawl.KeyedGate(check.Must(pawl.NewKeyed[string](pawl.Unlimited()))) },
	} {
		bubble(t, executor.Config{Workers: 1}, func(t *testing.T, r *rig) {
			q := r.queue(executor.QueueConfig{Gate: gate(), Ordered: true, Capacity: 100})
			check.Must(r.Submit(r.task("busy", ms)))
			r.sleep(0)
			r.submit(q, ms, "a0", "a1", "a2", "b0", "b1", "c0")
			check.Equal(t, "cancelled by its handle", r.submit(q, ms, "d0").Cancel(), true)
			r.submit(q, ms, "e0", "e1")
			check.Equal(t, "cancelled by its key", q.Cancel("e"), 2)
			accepted := 0
			for check.Error(q.Submit(nothing, executor.Key("z"))) == nil {
				accepted++
			}
			check.Same(t, "accepted and cancelled", []int{accepted, q.Cancel("z")}, 94, 94)
			r.drain()
			r.wantStarts("busy@0 a0@1 b0@2 c0@3 a1@4 b1@5 a2@6")
		})
	}
}

func TestRetryGoesAheadOfItsKeysTasksInTheInbox(t *testing.T) {
	bubble(t, executor.Config{Workers: 1}, func(_ *testing.T, r *rig) {
		q := r.queue(executor.QueueConfig{Ordered: true})
		check.Must(q.Submit(r.failing("a0", after(2*ms)), executor.Key("a"), thrice))
		r.sleep(ms)
		check.Must(r.Submit(r.task("busy", 5*ms)))
		r.sleep(0)
		r.submit(q, ms, "b0", "a1")
		r.drain()
		r.wantStarts("a0@0 busy@1 b0@6 a0@7 a1@7")
	})
}

func TestPriorityNeverWaitsInTheInbox(t *testing.T) {
	bubble(t, executor.Config{Workers: 1}, func(_ *testing.T, r *rig) {
		q := r.queue(executor.QueueConfig{PerKey: 1})
		check.Must(r.Submit(r.task("busy", ms)))
		r.sleep(0)
		check.Must(q.Submit(func(context.Context) error {
			return check.Error(q.Submit(r.task("urgent", 0), executor.Key("urgent"), executor.Priority(1)))
		}))
		r.submit(q, 0, "a", "b", "c")
		r.drain()
		r.wantStarts("busy@0 urgent@1 a@1 b@1 c@1")
	})
}

func TestRefusedKeyKeepsItsTurnAmongThoseThatAreNot(t *testing.T) {
	bubble(t, executor.Config{Workers: 1}, func(_ *testing.T, r *rig) {
		q := r.queue(executor.QueueConfig{Ordered: true, Gate: pawl.KeyedGate(check.Must(pawl.NewKeyed[string](pawl.GCRA(pawl.PerSecond(10), 1))))})
		r.submit(q, ms, "a0", "a1")
		for i := range 300 {
			check.Must(q.Submit(func(context.Context) error { time.Sleep(7 * ms); return nil }, executor.Key(strconv.Itoa(i))))
			if i == 10 {
				r.sleep(2 * ms)
			}
		}
		r.drain()
		r.wantStarts("a0@0 a1@106")
	})
}

func TestEachOfARunOfBriefTasksCanBeAwaited(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1)) // No worker runs before the test waits.
	bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
		q := r.queue(executor.QueueConfig{Gate: limiter("1000/s")})
		var handles []executor.Handle
		for range 20 {
			handles = append(handles, check.Must(q.Submit(nothing)))
		}
		check.Is(t, handles[10].Wait(t.Context()), nil)
		r.drain()
		s := q.Stats()
		check.Same(t, "successes, run times and latenesses", []int64{s.Succeeded, s.RunTime.Count(), s.Lateness.Count()}, 20, 20, 20)
	})
}

// A queue remembers where the state of each key lies, and a table moves those as it changes.
func TestEachTaskIsChargedToItsOwnKeyWhileTheTableChanges(t *testing.T) {
	bubble(t, executor.Config{Workers: 1}, func(t *testing.T, r *rig) {
		const keys, rounds, burst = 100, 12, 1000
		table := check.Must(pawl.NewKeyed[string](pawl.GCRA(pawl.PerHour(1), burst)))
		q := r.queue(executor.QueueConfig{Gate: pawl.KeyedGate(table)})
		for round := range rounds {
			for key := range keys {
				for range 1 + key%3 {
					check.Must(q.Submit(nothing, executor.Key(strconv.Itoa(key))))
				}
			}
			r.sleep(0)
			for stranger := range 300 {
				table.Allow(fmt.Sprint(round, "/", stranger))
			}
			table.Reset(strconv.Itoa(round))
			if round%4 == 3 {
				check.Is(t, table.SetPolicy(pawl.GCRA(pawl.PerHour(int64(round)), burst)), nil)
			}
		}
		for key := range keys {
			charged := rounds
			if key < rounds {
				charged -= key + 1
			}
			check.Equal(t, fmt.Sprint("left at ", key), table.Peek(strconv.Itoa(key)).Remaining, int64(burst-charged*(1+key%3)))
		}
	})
}

func TestQueueHeedsThePauseAndTheResetOfAKnownKey(t *testing.T) {
	bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
		table := check.Must(pawl.NewKeyed[string](pawl.GCRA(pawl.PerHour(1), 100)))
		q := r.queue(executor.QueueConfig{Gate: pawl.KeyedGate(table)})
		spend := func() {
			check.Must(q.Submit(func(ctx context.Context) error { return executor.Settle(ctx, 10) }, executor.Key("a"), executor.Cost(40)))
			r.drain()
		}
		spend()
		table.Reset("a") // That ends the refunds of earlier permits, and of no later one.
		spend()
		spend()
		check.Equal(t, "left", table.Peek("a").Remaining, 80)

		table = check.Must(pawl.NewKeyed[string](pawl.GCRA(pawl.PerHour(1), 100)))
		q = r.queue(executor.QueueConfig{Gate: pawl.KeyedGate(table)})
		check.Must(q.Submit(r.task("before", 0), executor.Key("a")))
		r.drain()
		table.PauseUntil("a", time.Now().Add(time.Second))
		check.Must(q.Submit(r.task("after", 0), executor.Key("a")))
		r.drain()
		r.wantStarts("before@0 after@1000")
	})
}

func TestPermitsOfAJointAllocateNothing(t *testing.T) {
	bubble(t, executor.Config{Workers: 1}, func(t *testing.T, r *rig) {
		const tasks = 1000
		q := r.queue(executor.QueueConfig{Gate: check.Must(pawl.Join(pawl.Part{Gate: limiter("1/h burst 1M")}, pawl.Part{Gate: limiter("1/h burst 1M")}))})
		allocs := testing.AllocsPerRun(3, func() {
			for range tasks {
				check.Must(q.Submit(nothing))
			}
			r.drain()
		})
		check.Equal(t, "allocations for each task besides its record", int(allocs)/tasks-1, 0)
	})
}

// Each task is dropped by the next within moments, and so some between their permits and their starts.
func TestTaskThatIsDroppedCostsItsKeyNothing(t *testing.T) {
	bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
		policy := pawl.GCRA(pawl.PerHour(1), 1)
		table := check.Must(pawl.NewKeyed[string](policy))
		gate := check.Must(pawl.WithPolicyByKey(pawl.KeyedGate(table), func(string) pawl.Policy { return policy }))
		q := r.queue(executor.QueueConfig{Gate: gate, Capacity: 50, Overflow: executor.DropOldest})
		const keys = 20_000
		for key := range keys {
			check.Must(q.Submit(nothing, executor.Key(strconv.Itoa(key))))
		}
		r.drain()
		r.sleep(0)
		spent := int64(0)
		for key := range keys {
			spent += 1 - table.Peek(strconv.Itoa(key)).Remaining
		}
		check.Equal(t, "keys that are spent", spent, q.Stats().Succeeded)
	})
}
