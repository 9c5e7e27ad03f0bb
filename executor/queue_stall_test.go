package executor_test

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/executor"
	"github.com/pawl/pawl/internal/testkit/check"
)

const stallWorkers = 256

// stall has other queues take every worker for a minute, ahead of most of the tasks that have just been submitted.
// The caller has set GOMAXPROCS to 1, so that no worker has run yet.
func (r *rig) stall() {
	for range 4 {
		other := r.queue(executor.QueueConfig{})
		for range stallWorkers / 4 {
			check.Must(other.Submit(func(context.Context) error { time.Sleep(time.Minute); return nil }))
		}
	}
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
			q := r.warmQueue(executor.QueueConfig{Gate: l})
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

func TestPermitsFromBeforeAStallMakeNoFlood(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	for _, policy := range []string{"100/s burst 300", "100/s burst 300 and 1000/day", "fixed-window 300/40s", "sliding-window 300/30s"} {
		for _, c := range []struct {
			keys   int
			shared bool
			starts int
		}{{1, false, 1}, {4, false, 4}, {50, true, 1}} {
			bubble(t, executor.Config{Workers: stallWorkers}, func(t *testing.T, r *rig) {
				users, global := check.Must(pawl.NewKeyed[string](check.Must(pawl.ParsePolicy(policy)))), limiter(policy)
				gate := pawl.KeyedGate(users)
				if c.shared {
					users = check.Must(pawl.NewKeyed[string](pawl.GCRA(pawl.PerSecond(1000), 1000)))
					for i := range 100 { // A joint gives the permits of known keys ahead of a worker.
						users.Allow(strconv.Itoa(i))
						users.Allow("warm" + strconv.Itoa(i))
					}
					gate = check.Must(pawl.Join(pawl.Part{Gate: pawl.KeyedGate(users)}, pawl.Part{Gate: global}))
				}
				q := r.warmQueue(executor.QueueConfig{Gate: gate})
				for i := range 200 {
					check.Must(q.Submit(r.task("", 0), executor.Key(strconv.Itoa(i%c.keys))))
				}
				r.stall()
				r.sleep(time.Minute - ms)
				global.Take(300)
				for key := range c.keys {
					users.Take(strconv.Itoa(key), 300)
				}
				r.drain()
				check.Equal(t, fmt.Sprintf("starts at the end of the stall, under %s for %+v", policy, c), r.startsAt("60000"), c.starts)
			})
		}
	}
}

func TestPermitsFromBeforeAStallStandAsFarAsTheLimitHasNotRegainedThem(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	for policy, end := range map[string]time.Duration{
		"1/61s burst 200": time.Minute, "1/50s burst 200": 100 * time.Second, "fixed-window 200/3min": time.Minute,
		"sliding-window 200/5min": time.Minute, "1000/s and 200/day": time.Minute,
	} {
		bubble(t, executor.Config{Workers: stallWorkers}, func(t *testing.T, r *rig) {
			q := r.warmQueue(executor.QueueConfig{Gate: limiter(policy)})
			for range 100 {
				check.Must(q.Submit(nothing))
			}
			r.stall()
			r.drain()
			check.Equal(t, "the end under "+policy, r.elapsed(), end)
		})
	}
}

func TestPermitsFromBeforeAStallObeyAPause(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	for range 10 {
		runtime.GOMAXPROCS(1)
		bubble(t, executor.Config{Workers: stallWorkers}, func(t *testing.T, r *rig) {
			users := check.Must(pawl.NewKeyed[string](pawl.GCRA(pawl.PerSecond(10), 1)))
			q := r.warmQueue(executor.QueueConfig{Gate: pawl.KeyedGate(users)})
			for i := range 200 {
				check.Must(q.Submit(r.task("", 0), executor.Key(strconv.Itoa(i))))
			}
			r.stall()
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
