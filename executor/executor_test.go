package executor_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"math"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/executor"
	"github.com/pawl/pawl/internal/testkit/check"
)

func TestTasksRunInParallelUpToWorkers(t *testing.T) {
	bubble(t, executor.Config{Workers: 3}, func(_ *testing.T, r *rig) {
		for range 7 {
			check.Must(r.Submit(r.task("", 100*ms)))
		}
		r.drain()
		r.wantStarts("@0 @0 @0 @100 @100 @100 @200")
	})
}

func TestDueTimerGoesAheadOfTheBacklog(t *testing.T) {
	for workers, want := range map[int]time.Duration{1: 600 * ms, 2: 500 * ms, 5: 500 * ms} {
		bubble(t, executor.Config{Workers: workers}, func(t *testing.T, r *rig) {
			for range 5 {
				check.Must(r.Submit(r.task("", 200*ms)))
			}
			check.Is(t, check.Must(r.At(r.start.Add(500*ms), nothing)).Wait(t.Context()), nil)
			check.Equal(t, "start", r.elapsed(), want)
		})
	}
}

func TestTimersCannotStarveOtherWork(t *testing.T) {
	bubble(t, executor.Config{Workers: 1}, func(t *testing.T, r *rig) {
		check.Must(r.Every(ms, r.task("", 10*ms), executor.OnOverrun(executor.CatchUp)))
		r.sleep(time.Second)
		check.Must(r.Submit(nothing))
		check.Must(r.queue(executor.QueueConfig{}).Submit(nothing))
		r.drain()
		check.Equal(t, "both ran within two streaks", r.elapsed() <= time.Second+330*ms, true)
	})
}

// goroutines counts them exactly. runtime.NumGoroutine includes those that have ended while the collector frees their stacks.
func goroutines() int {
	stacks := make([]byte, 1<<20)
	return 1 + bytes.Count(stacks[:runtime.Stack(stacks, true)], []byte("\n\ngoroutine "))
}

func TestWaitingTasksHoldNoGoroutine(t *testing.T) {
	bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
		before, q := goroutines(), r.queue(executor.QueueConfig{Gate: perKey("1/h")})
		for i := range 3000 {
			check.Must(r.After(time.Hour, nothing))
			check.Must(q.Submit(nothing, executor.Key(strconv.Itoa(i%1000))))
		}
		r.sleep(ms)
		check.Equal(t, "goroutines beyond two more", max(goroutines()-before-2, 0), 0)
		check.Equal(t, "pending", r.Stats().Pending, 5000)
	})
}

func TestPanicAndGoexitCostNoWorker(t *testing.T) {
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.DiscardHandler))
	c := executor.Config{Workers: 1, OnError: func(*executor.TaskError) { runtime.Goexit() }, OnRun: func(executor.Run) { panic("hook") }}
	bubble(t, c, func(t *testing.T, r *rig) {
		for i := range 5 {
			check.Must(r.Submit(func(context.Context) error { panic(errBoom) }, executor.Tag(i)))
		}
		exited := check.Must(r.Submit(func(context.Context) error { runtime.Goexit(); return nil }))
		check.Must(r.Submit(r.task("last", 0)))
		r.drain()
		r.wantStarts("last@0")
		check.Equal(t, "panics", r.reported(errBoom), 5)
		check.Equal(t, "tag", r.reports[4].Tag, 4)
		check.Mentions(t, exited.Wait(t.Context()), "Goexit")
		panicked, _ := errors.AsType[*executor.PanicError](r.reports[0])
		check.Equal(t, "the stack names the task", bytes.Contains(panicked.Stack, []byte("TestPanicAndGoexit")), true)
	})
}

func TestCancelIsTrueOnlyIfItPreventsAStart(t *testing.T) {
	bubble(t, executor.Config{Workers: 1}, func(t *testing.T, r *rig) {
		busy := check.Must(r.Submit(r.task("busy", time.Second)))
		r.sleep(0)
		handles := []executor.Handle{
			check.Must(r.Submit(r.task("backlog", 0))),
			check.Must(r.Submit(r.task("inbox", 0))),
			check.Must(r.After(0, r.task("due", 0))),
			check.Must(r.After(math.MaxInt64, r.task("timed", 0))),
			check.Must(r.Every(ms, r.task("periodic", 0))),
			check.Must(r.queue(executor.QueueConfig{}).Submit(r.task("queued", 0))),
		}
		for _, h := range slices.Backward(handles) {
			check.Same(t, "two cancels", []bool{h.Cancel(), h.Cancel()}, true, false)
			check.Is(t, h.Wait(t.Context()), executor.ErrCancelled)
		}
		check.Equal(t, "running or zero", busy.Cancel() || executor.Handle{}.Cancel(), false)
		check.Is(t, busy.Wait(t.Context()), nil)
		r.drain()
		r.wantStarts("busy@0")
	})
}

func TestCancelRacesStart(t *testing.T) {
	bubble(t, executor.Config{Workers: 4}, func(t *testing.T, r *rig) {
		q := r.queue(executor.QueueConfig{Gate: perKey("unlimited")})
		outcomes := make([]atomic.Int32, 30_000)
		var wg sync.WaitGroup
		for part := range slices.Chunk(outcomes, 10_000) {
			wg.Go(func() {
				var last executor.Handle
				for i := range part {
					submit := []func(executor.Task, ...executor.Option) (executor.Handle, error){r.Submit, q.Submit}[i%2]
					h := check.Must(submit(func(context.Context) error { part[i].Add(1); return nil }))
					if i%3 == 1 && last.Cancel() {
						part[i-1].Add(1)
					}
					last = h
				}
			})
		}
		wg.Wait()
		r.drain()
		for i := range outcomes {
			check.Equal(t, "cancels and runs of one task", outcomes[i].Load(), 1)
		}
	})
}

func TestWaitCoversChildrenAndReports(t *testing.T) {
	bubble(t, executor.Config{OnError: func(*executor.TaskError) { time.Sleep(time.Second) }}, func(t *testing.T, r *rig) {
		check.Must(r.Every(ms*700, nothing))
		check.Must(r.After(time.Second, func(context.Context) error {
			return check.Error(r.Submit(func(context.Context) error { return check.Error(r.After(time.Second, r.failing("", errBoom))) }))
		}))
		short, cancel := context.WithTimeout(t.Context(), ms)
		defer cancel()
		check.Is(t, r.Wait(short), context.DeadlineExceeded)
		r.drain()
		check.Equal(t, "elapsed", r.elapsed(), 3*time.Second)
		check.Is(t, r.Wait(short), nil)
	})
}

func TestMaxPendingIsExact(t *testing.T) {
	bubble(t, executor.Config{Workers: 1, MaxPending: 10}, func(t *testing.T, r *rig) {
		check.Must(r.Every(time.Hour, r.task("", time.Minute), executor.InitialDelay(0)))
		r.sleep(0)
		for range 3 {
			check.Must(r.Submit(nothing))
			check.Must(r.After(time.Hour, nothing))
			check.Must(r.queue(executor.QueueConfig{}).Submit(nothing))
		}
		check.Is(t, check.Error(r.Submit(nothing)), executor.ErrFull)
		check.Is(t, check.Error(r.After(0, nothing)), executor.ErrFull)
		r.drain()
		for range 9 {
			check.Must(r.After(time.Hour, nothing))
		}
		check.Equal(t, "rejected", r.Stats().Rejected, 2)
	})
}

func TestTimeoutEndsTheContext(t *testing.T) {
	bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
		h := check.Must(r.After(time.Second, func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }, executor.Timeout(ms)))
		check.Is(t, h.Wait(t.Context()), context.DeadlineExceeded)
		check.Equal(t, "elapsed", r.elapsed(), 1001*ms)
	})
}

func TestBadInputIsRefusedByName(t *testing.T) {
	bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
		q, e := r.queue(executor.QueueConfig{}), check.Error[executor.Handle]
		for word, err := range map[string]error{
			"Workers":         check.Error(executor.New(executor.Config{Workers: -1})),
			"MaxPending":      check.Error(executor.New(executor.Config{MaxPending: -1})),
			"Tick":            check.Error(executor.New(executor.Config{Tick: 1})),
			"Capacity":        check.Error(r.NewQueue(executor.QueueConfig{Capacity: -1})),
			"Concurrency":     check.Error(r.NewQueue(executor.QueueConfig{Concurrency: -1})),
			"MaxAge":          check.Error(r.NewQueue(executor.QueueConfig{MaxAge: -1})),
			"Overflow":        check.Error(r.NewQueue(executor.QueueConfig{Overflow: 7})),
			"Gate is a nil":   check.Error(r.NewQueue(executor.QueueConfig{Gate: (*pawl.Limiter)(nil)})),
			"task: it is nil": e(r.Submit(nil)),
			"zero Option":     e(r.Submit(nothing, executor.Option{})),
			"zero Handle":     executor.Handle{}.Wait(t.Context()),
			"Key means":       e(r.Submit(nothing, executor.Key("k"))),
			"Cost means":      e(r.After(ms, nothing, executor.Cost(1))),
			"OnOverrun means": e(q.Submit(nothing, executor.OnOverrun(executor.Skip))),
			"Retry means":     e(r.Every(ms, nothing, executor.Retry(executor.Backoff{Attempts: 2}))),
			"Cost is -1":      e(q.Submit(nothing, executor.Cost(-1))),
			"Priority":        e(q.Submit(nothing, executor.Priority(101))),
			"Timeout":         e(q.Submit(nothing, executor.Timeout(0))),
			"Attempts":        e(q.Submit(nothing, executor.Retry(executor.Backoff{}))),
			"Max is 1ms":      e(q.Submit(nothing, executor.Retry(executor.Backoff{Attempts: 2, Base: time.Second, Max: ms}))),
			"period: it is 0": e(r.Every(0, nothing)),
			"OnOverrun is 9":  e(r.Every(ms, nothing, executor.OnOverrun(9))),
			"InitialDelay":    e(r.Every(ms, nothing, executor.InitialDelay(-1))),
			"the period of":   e(r.Every(ms, nothing, executor.Jitter(2*ms))),
			"the delay of":    e(r.After(ms, nothing, executor.Jitter(2*ms))),
		} {
			check.Is(t, err, pawl.ErrInvalid, word)
		}
		check.Equal(t, "stats", r.Stats(), executor.Stats{})
	})
}

func TestMemoryIsSmallAndComesBack(t *testing.T) {
	check.NeedsFullSize(t)
	synctest.Test(t, func(t *testing.T) {
		const count = 200_000
		e := check.Must(executor.New(executor.Config{}))
		q := check.Must(e.NewQueue(executor.QueueConfig{Gate: gateFunc(limiter("unlimited").Decide)}))
		before := check.Heap()
		for range count {
			check.Must(e.After(time.Hour, nothing))
		}
		check.Equal(t, "at most 82 bytes each", check.Heap()-before <= 82*count, true)
		for i := range count {
			check.Must(q.Submit(nothing, executor.Key(strconv.Itoa(i))))
		}
		check.Is(t, e.Wait(t.Context()), nil)
		// The runtime keeps the records of the goroutines that the peak needed, and a bubble the array of the timers that were stopped in it.
		if left := check.Heap() - before; left > 6<<20 {
			t.Errorf("%d bytes are left", left)
		}
		check.Equal(t, "succeeded", q.Stats().Succeeded, count)
	})
}

func TestOptionsCostNoAllocationOfTheirOwn(t *testing.T) {
	bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
		gate := limiter("1/s")
		gate.PauseUntil(time.Now().Add(time.Hour))
		q, key, tag := check.Must(r.NewQueue(executor.QueueConfig{Gate: gate})), strconv.Itoa(1000), new(int)
		check.Equal(t, "allocations", testing.AllocsPerRun(100, func() {
			check.Must(q.Submit(nothing, executor.Key(key), executor.Tag(tag), executor.Cost(1), executor.Priority(3), executor.Timeout(time.Hour)))
		}), 1)
		r.drain()
	})
}

func TestCancelledBacklogIsFreedThoughNoWorkerComes(t *testing.T) {
	bubble(t, executor.Config{Workers: 1}, func(t *testing.T, r *rig) {
		check.Must(r.Submit(r.task("busy", time.Second)))
		first := check.Must(r.Submit(r.task("first", 0)))
		before := check.Heap()
		for range 200_000 {
			check.Equal(t, "Cancel", check.Must(r.Submit(r.task("cancelled", 0))).Cancel(), true)
		}
		check.Equal(t, "memory is flat", check.Heap()-before < 100<<10, true)
		last := check.Must(r.Submit(r.task("last", 0)))
		r.drain()
		check.Is(t, errors.Join(first.Wait(t.Context()), last.Wait(t.Context())), nil)
		r.wantStarts("busy@0 first@1000 last@1000")
	})
}

func TestDefaultLogIsNotFlooded(t *testing.T) {
	var out bytes.Buffer
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&out, nil)))
	synctest.Test(t, func(t *testing.T) {
		e := check.Must(executor.New(executor.Config{}))
		for range 1000 {
			check.Must(e.Submit(func(context.Context) error { return errBoom }, executor.Tag("two\nlines")))
		}
		check.Is(t, e.Shutdown(t.Context()), nil)
	})
	check.Equal(t, "lines", strings.Count(out.String(), "\n"), 11)
	suppressed := 0
	for _, match := range regexp.MustCompile(`suppressed=(\d+)`).FindAllStringSubmatch(out.String(), -1) {
		suppressed += check.Must(strconv.Atoi(match[1]))
	}
	check.Equal(t, "counted instead", suppressed, 990)
}

func TestErrorsAndTheLogShowNoSecret(t *testing.T) {
	const token = "sk-live-0123456789abcdef"
	var out bytes.Buffer
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&out, nil)))
	e := check.Must(executor.New(executor.Config{}))
	check.Must(check.Must(e.NewQueue(executor.QueueConfig{})).Submit(func(context.Context) error { return errBoom }, executor.Key(token), executor.Tag(token)))
	check.Is(t, e.Shutdown(t.Context()), nil)
	for _, text := range []string{out.String(), (&executor.TaskError{Key: token, Tag: token, Err: errBoom}).Error()} {
		check.Same(t, text, []bool{strings.Contains(text, token[:8]+"..."), strings.Contains(text, token[:9])}, true, false)
	}
}
