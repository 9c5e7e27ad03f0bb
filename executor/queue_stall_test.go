package executor_test

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/executor"
	"github.com/pawl/pawl/internal/testkit/check"
)

const stallWorkers = 256

// stallRig is for a test whose tasks must not run before it has had others take every worker.
type stallRig struct {
	*rig
	// hasRun is set by the first task. preempted is set if that came too soon.
	hasRun    atomic.Bool
	preempted bool
}

// stallBubble has one core, so no worker runs until the test sleeps, unless the runtime preempts it. It then begins again.
func stallBubble(t *testing.T, test func(*testing.T, *stallRig)) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	for range 100 {
		var s stallRig
		bubble(t, executor.Config{Workers: stallWorkers}, func(t *testing.T, r *rig) { s.rig = r; test(t, &s) })
		if !s.preempted {
			return
		}
	}
	t.Error("a task ran before the stall in every try")
}

func (r *stallRig) submit(q *executor.Queue, task executor.Task, opts ...executor.Option) {
	check.Must(q.Submit(func(ctx context.Context) error { r.hasRun.Store(true); return task(ctx) }, opts...))
}

// stall has other queues take every worker for a minute, ahead of most of the tasks that have just been submitted. If it fails, the test must return.
func (r *stallRig) stall() bool { return r.stallFor(time.Minute, time.Minute) }

// stallFor has one worker come free at another time than the rest.
func (r *stallRig) stallFor(first, rest time.Duration) bool {
	for range 4 {
		other := r.queue(executor.QueueConfig{})
		for range stallWorkers / 4 {
			own := first
			r.submit(other, func(context.Context) error { time.Sleep(own); return nil })
			first = rest
		}
	}
	r.preempted = r.hasRun.Load()
	return !r.preempted
}

// startsAt counts the recorded starts at a time in milliseconds.
func (r *rig) startsAt(millis string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(slices.DeleteFunc(slices.Clone(r.starts), func(start string) bool { return !strings.HasSuffix(start, "@"+millis) }))
}

func TestWorkersInOnErrorAreNotFree(t *testing.T) {
	for _, backlog := range []int{0, 1000} {
		config := executor.Config{Workers: stallWorkers, OnError: func(*executor.TaskError) { time.Sleep(time.Minute) }}
		bubble(t, config, func(t *testing.T, r *rig) {
			l := limiter("10/s burst 100")
			q := r.queue(executor.QueueConfig{Gate: l})
			for range backlog {
				check.Must(q.Submit(nothing))
			}
			r.sleep(time.Second)
			for range stallWorkers {
				check.Must(r.Submit(func(context.Context) error { return errBoom }))
			}
			for range 300 {
				r.sleep(100 * ms)
				check.Must(q.Submit(nothing))
			}
			check.Equal(t, "tokens left", l.Peek().Remaining, 100)
			r.drain()
		})
	}
}

func TestTasksFromBeforeAStallMakeNoFlood(t *testing.T) {
	for _, policy := range []string{"100/s burst 300", "100/s burst 300 and 1000/day", "fixed-window 300/40s", "sliding-window 300/30s"} {
		for _, c := range []struct {
			keys   int
			shared bool
		}{{1, false}, {4, false}, {50, true}} {
			stallBubble(t, func(t *testing.T, r *stallRig) {
				users, global := keyedBy(policy), limiter(policy)
				gate := pawl.KeyedGate(users)
				if c.shared {
					users = keyedBy("1000/s")
					gate = check.Must(pawl.Join(pawl.Part{Gate: pawl.KeyedGate(users)}, pawl.Part{Gate: global}))
				}
				q := r.queue(executor.QueueConfig{Gate: gate})
				for i := range 200 {
					r.submit(q, r.task("", 0), executor.Key(strconv.Itoa(i%c.keys)))
				}
				if !r.stall() {
					return
				}
				r.sleep(time.Minute - ms)
				check.Equal(t, "the limit has lost nothing to the stall", global.Take(global.Peek().Limit).Allowed, true)
				for key := range c.keys {
					users.Take(strconv.Itoa(key), 300)
				}
				r.drain()
				check.Equal(t, fmt.Sprintf("starts at the end of the stall, under %s for %+v", policy, c), r.startsAt("60000"), 0)
			})
		}
	}
}

func TestStallCostsNoPermit(t *testing.T) {
	for _, policy := range []string{"1/61s burst 200", "1/50s burst 200", "fixed-window 200/3min", "sliding-window 200/5min", "1000/s and 200/day"} {
		stallBubble(t, func(t *testing.T, r *stallRig) {
			q := r.queue(executor.QueueConfig{Gate: limiter(policy)})
			for range 200 {
				r.submit(q, nothing)
			}
			if !r.stall() {
				return
			}
			r.drain()
			check.Equal(t, "the end under "+policy, r.elapsed(), time.Minute)
		})
	}
}

func TestTasksFromBeforeAStallObeyAPause(t *testing.T) {
	for range 10 {
		stallBubble(t, func(t *testing.T, r *stallRig) {
			users := check.Must(pawl.NewKeyed[string](pawl.GCRA(pawl.PerSecond(10), 1)))
			q := r.queue(executor.QueueConfig{Gate: pawl.KeyedGate(users)})
			for i := range 200 {
				r.submit(q, r.task("", 0), executor.Key(strconv.Itoa(i)))
			}
			if !r.stall() {
				return
			}
			r.sleep(time.Second)
			for i := range 200 {
				users.PauseUntil(strconv.Itoa(i), time.Now().Add(time.Hour))
			}
			runtime.GOMAXPROCS(4) // The workers come free side by side.
			r.drain()
			check.Equal(t, "starts at the end of the stall", r.startsAt("60000"), 0)
		})
	}
}

func TestLongTaskAfterAStallDelaysNoOther(t *testing.T) {
	for range 5 {
		stallBubble(t, func(t *testing.T, r *stallRig) {
			q := r.queue(executor.QueueConfig{Gate: pawl.KeyedGate(keyedBy("10/s burst 2"))})
			for i := range 200 {
				r.submit(q, func(context.Context) error { time.Sleep(min(r.elapsed(), time.Minute)); return nil }, executor.Key(strconv.Itoa(i)))
			}
			if !r.stall() {
				return
			}
			r.sleep(time.Second)
			runtime.GOMAXPROCS(4) // The workers come free side by side.
			defer runtime.GOMAXPROCS(1)
			r.drain()
			check.Equal(t, "the end", r.elapsed(), 2*time.Minute)
		})
	}
}

func keyedBy(policy string, known ...string) *pawl.Keyed[string] {
	users := check.Must(pawl.NewKeyed[string](check.Must(pawl.ParsePolicy(policy))))
	for _, key := range known {
		users.Allow(key)
	}
	return users
}

func TestEachPartThatWasSpentDuringAStallHolds(t *testing.T) {
	join := func(parts ...pawl.Part) executor.QueueConfig {
		return executor.QueueConfig{Gate: check.Must(pawl.Join(parts...))}
	}
	// Each case submits tasks, and returns what happens just before the stall ends.
	for name, submit := range map[string]func(*stallRig) func(){
		"a part with a fixed cost": func(r *stallRig) func() {
			requests := limiter("100/s burst 300")
			q := r.queue(join(pawl.Part{Gate: requests, Cost: 1}, pawl.Part{Gate: limiter("1000000/s")}))
			for i := range int64(200) {
				r.submit(q, r.task("", 0), executor.Cost(1+i/100*99))
			}
			return func() { requests.Take(300) }
		},
		"a key beside a shared part": func(r *stallRig) func() {
			users, global := keyedBy("10/s burst 50", "a"), limiter("100/s burst 300")
			q := r.queue(join(pawl.Part{Gate: pawl.KeyedGate(users)}, pawl.Part{Gate: global}))
			for i := range 185 {
				if i >= 70 && i < 115 {
					r.submit(q, r.task("", 0), executor.Key("a"))
				} else {
					r.submit(q, nothing, executor.Key(strconv.Itoa(i%115)))
				}
			}
			return func() { users.Take("a", 50); global.Take(60) }
		},
		"a key of a part that many keys share": func(r *stallRig) func() {
			tenants := keyedBy("100/s burst 300")
			tenant := pawl.Wrap(pawl.KeyedGate(tenants), pawl.Hooks{Key: func(string) string { return "t" }})
			q := r.queue(join(pawl.Part{Gate: tenant}, pawl.Part{Gate: pawl.KeyedGate(keyedBy("1000/s"))}))
			tenants.PauseUntil("t", time.Now().Add(time.Hour))
			for i := range 200 {
				r.submit(q, r.task("", 0), executor.Key(strconv.Itoa(i)))
			}
			r.sleep(time.Second)
			tenants.Resume("t")
			return func() { tenants.Take("t", 300) }
		},
		"a tighter policy": func(r *stallRig) func() {
			l := limiter("100/s burst 300")
			q := r.queue(executor.QueueConfig{Gate: l})
			for range 200 {
				r.submit(q, r.task("", 0))
			}
			return func() { check.Must(0, l.SetPolicy(pawl.GCRA(pawl.PerSecond(1), 5))); l.Take(5) }
		},
	} {
		stallBubble(t, func(t *testing.T, r *stallRig) {
			spend := submit(r)
			if !r.stall() {
				return
			}
			r.sleep(time.Minute - ms)
			spend()
			end := r.elapsed() + ms
			r.drain()
			check.Equal(t, "starts at the end of the stall, for "+name, r.startsAt(strconv.FormatInt(end.Milliseconds(), 10)), 0)
		})
	}
}

func TestWorkerThatComesFreeEarlyInAStallDoesNotVouchForTheRest(t *testing.T) {
	stallBubble(t, func(t *testing.T, r *stallRig) {
		l := limiter("1/s burst 300")
		q := r.queue(executor.QueueConfig{Gate: l})
		for i := range 200 {
			r.submit(q, r.task("", time.Duration(min(i/64, 1))*10*time.Minute))
		}
		if !r.stallFor(3*time.Second, 9*time.Minute) {
			return
		}
		r.sleep(3*time.Second - ms)
		l.Charge(3)
		r.sleep(9*time.Minute - 3*time.Second)
		l.Take(l.Peek().Remaining)
		r.drain()
		check.Equal(t, "starts at the end of the stall", r.startsAt("540000"), 0)
	})
}

// scripted is a gate that answers by the number of the question.
type scripted struct {
	asked  atomic.Int64
	answer func(ctx context.Context, question int64) (pawl.Decision, error)
}

func (g *scripted) Decide(ctx context.Context, _ pawl.Request) (pawl.Decision, error) {
	return g.answer(ctx, g.asked.Add(1))
}

func TestLostQuestionOfACancelledTaskStrandsNoOther(t *testing.T) {
	bubble(t, executor.Config{Workers: 16}, func(t *testing.T, r *rig) {
		q := r.queue(executor.QueueConfig{Gate: &scripted{answer: func(ctx context.Context, question int64) (pawl.Decision, error) {
			switch question {
			case 19:
				time.Sleep(300 * ms)
				return pawl.Decision{Limit: 1000, RetryAfter: 10 * ms}, nil
			case 20:
				<-ctx.Done()
				return pawl.Decision{}, ctx.Err()
			}
			time.Sleep(10*ms + time.Duration(question)*ms/10)
			return pawl.Decision{Allowed: true, Limit: 1000, Remaining: 999}, nil
		}}})
		var last executor.Handle
		for range 20 {
			last = check.Must(q.Submit(nothing))
		}
		r.sleep(200 * ms)
		check.Equal(t, "cancelled", last.Cancel(), true)
		r.sleep(time.Minute)
		check.Equal(t, "pending", q.Stats().Pending, 0)
	})
}
