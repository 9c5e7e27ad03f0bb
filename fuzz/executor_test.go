package fuzz

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/executor"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/internal/testkit/choice"
)

var errTask = errors.New("the task failed")

// job is what the fuzzer knows of one accepted task.
type job struct {
	handle                      executor.Handle
	periodic, bare              bool
	notBefore                   time.Time
	running, successes, reports atomic.Int32
	cancelled                   bool
	started, wasPutBack         atomic.Bool
	// queue and key are set for a queued task. order counts the jobs before it.
	queue   *executor.Queue
	key, id string
	order   int
	// isDelayed is set if the job joins its key later, and so out of its order.
	isDelayed bool
}

// FuzzExecutor mixes every operation, and checks that each task ends in exactly one way and that no bound is passed.
func FuzzExecutor(f *testing.F) {
	play(f, func(t *testing.T, s *script) {
		workers := int(s.Scaled(4))
		x := &mix{t: t, s: s, workers: int32(workers), priorities: s.Below(2), configs: map[*executor.Queue]executor.QueueConfig{}, keys: map[queueKey]*keyRuns{}}
		x.executor = check.Must(executor.New(executor.Config{Workers: workers, MaxPending: int(choice.OneOf(s, 0, s.Scaled(64))), OnError: func(failure *executor.TaskError) {
			if failure.Tag == nil {
				x.untagged.Add(1)
			} else if !errors.Is(failure, executor.ErrGate) {
				failure.Tag.(*job).reports.Add(1)
			}
		}}))
		x.newest.Store(new(executor.Handle))
		for range 3 {
			c := executor.QueueConfig{
				Gate: x.gate(), Capacity: int(choice.OneOf(s, 0, s.Below(8))), Concurrency: int(s.Below(3)),
				MaxAge: choice.OneOf(s, 0, 0, x.span()), Overflow: executor.Overflow(s.Below(3) / 2),
				PerKey: int(s.Below(3)), Ordered: s.Below(3) == 0, KeyCapacity: int(choice.OneOf(s, 0, 0, s.Below(4))),
				Weight: choice.OneOf(s, nil, nil, func(key string) int { return int(key[0]-'a') + 1 }),
			}
			q := check.Must(x.executor.NewQueue(c))
			x.queues, x.configs[q] = append(x.queues, q), c
		}
		for s.More() {
			x.step()
			x.checkCounts(x.executor.Stats())
			x.checkCounts(choice.OneOf(s, x.queues...).Stats())
		}
		x.finish()
	})
}

type mix struct {
	t              *testing.T
	s              *script
	executor       *executor.Executor
	queues         []*executor.Queue
	jobs           []*job
	workers        int32
	cancelledByKey int
	// priorities is 0 in a run whose tasks all have the same, as only those use a queue's inbox.
	priorities int64
	running    atomic.Int32
	// untagged counts the reports on tasks without options.
	untagged atomic.Int32
	// overlaps counts the tasks that went on after a wait, beside one that they may have lent their worker to.
	overlaps atomic.Int32
	// newest is the handle of the latest job.
	newest  atomic.Pointer[executor.Handle]
	configs map[*executor.Queue]executor.QueueConfig
	mu      sync.Mutex
	keys    map[queueKey]*keyRuns
}

// queueKey with the empty key stands for the whole queue, and with one that begins with # for an ID.
type queueKey struct {
	queue *executor.Queue
	key   string
}

type keyRuns struct{ running, latest int }

var fuzzKeys, fuzzIDs = []string{"a", "b", "c"}, []string{"x", "y"}

// enter checks the bounds of a queued task that starts, and returns what to call at its end.
func (x *mix) enter(j *job) (leave func()) {
	count := func(delta int) {
		x.mu.Lock()
		defer x.mu.Unlock()
		c := x.configs[j.queue]
		for key, most := range map[string]int{"": c.Concurrency, j.key: c.PerKey, "#" + j.id: len(j.id)} {
			k := cmp.Or(x.keys[queueKey{j.queue, key}], new(keyRuns))
			k.running += delta
			if most > 0 && k.running > most || key == j.key && c.Ordered && (k.running > 1 || !j.isDelayed && j.order < k.latest) {
				x.t.Errorf("job %d ran as one of %d, after job %d, under %+v", j.order, k.running, k.latest, c)
			}
			x.keys[queueKey{j.queue, key}] = k
			if !j.isDelayed {
				k.latest = j.order
			}
		}
	}
	count(1)
	return func() { count(-1) }
}

// await has a task wait for another, for a while.
func (x *mix) await(ctx context.Context, h executor.Handle, patience time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	x.running.Add(-1)
	defer x.running.Add(1)
	if errors.Is(h.Wait(ctx), ctx.Err()) && ctx.Err() != nil {
		x.overlaps.Add(1)
	}
}

type everyMultiple time.Duration

func (m everyMultiple) Next(after time.Time) time.Time {
	return after.Truncate(time.Duration(m)).Add(time.Duration(m))
}

// older returns one of the jobs so far, or one that has the zero Handle.
func (x *mix) older() *job {
	if len(x.jobs) == 0 {
		return new(job)
	}
	return x.jobs[len(x.jobs)-int(x.s.Scaled(int64(len(x.jobs))))]
}

// control uses a verb that accepts no task.
func (x *mix) control(span time.Duration) {
	s, old, q, key := x.s, x.older(), choice.OneOf(x.s, x.queues...), choice.OneOf(x.s, fuzzKeys...)
	switch s.Below(10) {
	case 8:
		q.CancelID(choice.OneOf(s, fuzzIDs...))
	case 9:
		ctx, cancel := context.WithTimeout(x.t.Context(), span)
		defer cancel()
		if q.Wait(ctx) == nil {
			check.Equal(x.t, "tasks after Queue.Wait", q.Stats().Pending+q.Stats().Running, 0)
		}
	case 0:
		q.Pause(key)
	case 1:
		q.Resume(key)
	case 2:
		x.cancelledByKey += q.Cancel(key)
	case 3:
		old.handle.RunNow()
	case 4:
		_ = old.handle.SetPeriod(span + 50*time.Millisecond)
	case 5:
		_ = old.handle.SetSchedule(everyMultiple(span + 50*time.Millisecond))
	default:
		old.cancelled = old.handle.Cancel() || old.cancelled
	}
	old.handle.NextRun()
}

func (x *mix) span() time.Duration { return time.Duration(x.s.Scaled(200_000)) * time.Microsecond }

// flaky is a gate with keys that is slow, and fails every third time.
type flaky struct {
	pawl.Gate
	delay time.Duration
	calls atomic.Int32
}

func (g *flaky) Decide(ctx context.Context, r pawl.Request) (pawl.Decision, error) {
	time.Sleep(g.delay)
	if g.calls.Add(1)%3 == 0 {
		return pawl.Decision{}, errTask
	}
	return g.Gate.Decide(ctx, r)
}

func (x *mix) gate() pawl.Gate {
	l := check.Must(pawl.New(pawl.GCRA(pawl.PerSecond(10*x.s.Scaled(1000)), x.s.Scaled(4))))
	keys := pawl.KeyedGate(check.Must(pawl.NewKeyed[string](l.Policy())))
	return choice.OneOf[pawl.Gate](x.s, nil, l, keys, keys, struct{ pawl.Gate }{l}, &flaky{Gate: l, delay: x.span() / 10})
}

func (x *mix) task(j *job) executor.Task {
	takes, ending := choice.OneOf(x.s, 0, x.span()/4), x.s.Below(6)
	awaited, patience := choice.OneOf(x.s, nil, nil, new(job), x.older()), x.span()
	trueCost := x.s.Below(8)
	var subtask executor.Handle
	if awaited != nil {
		subtask = awaited.handle
	}
	return func(ctx context.Context) error {
		j.started.Store(true)
		if j.queue != nil {
			defer x.enter(j)()
		}
		defer x.running.Add(-1)
		defer j.running.Add(-1)
		if x.running.Add(1) > x.workers+x.overlaps.Load() || j.running.Add(1) > 1 || time.Now().Before(j.notBefore) {
			x.t.Error("a task started beyond Workers, beside itself, or early")
		}
		time.Sleep(takes)
		if trueCost < 4 {
			err := executor.Settle(ctx, trueCost)
			check.Equal(x.t, "only the task of a queue can settle", errors.Is(err, pawl.ErrInvalid), j.queue == nil)
		}
		if awaited != nil {
			x.await(ctx, cmp.Or(subtask, *x.newest.Load()), patience)
		}
		switch ending {
		case 0:
			return errTask
		case 1:
			panic(errTask)
		case 2:
			runtime.Goexit()
		case 3:
			if !j.wasPutBack.Swap(true) {
				j.started.Store(ctx.Err() != nil) // Unless Stop has given up on it, it waits as any other.
				return executor.PutBack(patience)
			}
		}
		j.successes.Add(1)
		return nil
	}
}

func (x *mix) step() {
	s, e, j := x.s, x.executor, &job{order: len(x.jobs), key: choice.OneOf(x.s, fuzzKeys...)}
	task, span := x.task(j), x.span()
	opts := []executor.Option{executor.Tag(j), executor.Retry(executor.Backoff{Attempts: int(s.Scaled(3)), Base: span})}
	queued := append(slices.Clip(opts), executor.Key(j.key), executor.Cost(s.Scaled(3)), executor.Priority(int(x.priorities*s.Below(3))))
	var err error
	verb := s.Below(20)
	if s.Below(4) == 0 && (verb == 3 || verb > 11) {
		j.id = choice.OneOf(s, fuzzIDs...)
		queued = append(queued, executor.ID(j.id))
	}
	switch verb {
	case 18, 19:
		j.queue, j.isDelayed, j.notBefore = choice.OneOf(s, x.queues...), true, time.Now().Add(span/2)
		j.handle, err = j.queue.At(time.Now().Add(span), task, append(queued, executor.Jitter(choice.OneOf(s, 0, span/2)))...)
	case 0:
		j.handle, err = e.Submit(task, opts...)
	case 7, 8:
		j.bare = true
		j.handle, err = e.Submit(task)
	case 1:
		j.notBefore = time.Now().Add(span)
		j.handle, err = e.After(span, task, opts...)
	case 2:
		j.periodic = true
		j.handle, err = e.Every(span+50*time.Millisecond, task, opts[0], executor.OnOverrun(executor.Overrun(s.Below(3))))
	case 9:
		j.periodic = true
		j.handle, err = e.On(everyMultiple(span+50*time.Millisecond), task, opts[0], executor.OnOverrun(executor.Overrun(s.Below(2))))
	case 3:
		j.queue = choice.OneOf(s, x.queues...)
		ctx, cancel := context.WithTimeout(x.t.Context(), span)
		defer cancel()
		j.handle, err = j.queue.SubmitWait(ctx, task, queued...)
	case 4, 5:
		time.Sleep(span.Truncate(choice.OneOf(s, 1, time.Millisecond)))
		return
	case 6, 10, 11:
		x.control(span)
		return
	default:
		j.queue = choice.OneOf(s, x.queues...)
		j.handle, err = j.queue.Submit(task, queued...)
	}
	if err == nil {
		x.jobs = append(x.jobs, j)
		x.newest.Store(new(j.handle))
	}
}

func (x *mix) checkCounts(s executor.Stats) {
	if s.Accepted != s.Succeeded+s.Failed+s.Cancelled+s.Dropped+s.Pending+s.Running || min(s.Pending, s.Running) < 0 {
		x.t.Fatalf("the counts do not add up: %+v", s)
	}
}

// stop counts each task that is handed back as a report, and returns those that were still running.
func (x *mix) stop(ctx context.Context) (running map[*job]bool) {
	running = map[*job]bool{}
	left, _ := x.executor.Stop(ctx)
	latest := map[*executor.Queue]int{}
	for _, u := range left {
		j, tagged := u.Tag.(*job)
		switch {
		case u.Running:
			running[j] = true
		case tagged:
			j.reports.Add(1)
		default:
			x.untagged.Add(1)
		}
		if tagged {
			check.Equal(x.t, "it has its queue and ID", u.Queue == j.queue && u.ID == j.id, true)
		}
		if tagged && !j.isDelayed {
			check.Equal(x.t, "it is handed back in order", j.order >= latest[u.Queue], true)
			latest[u.Queue] = j.order
		}
	}
	return running
}

func (x *mix) finish() {
	ctx, cancel := context.WithTimeout(x.t.Context(), []time.Duration{0, time.Millisecond, time.Hour, time.Hour}[len(x.jobs)%4])
	defer cancel()
	if len(x.jobs)%4 == 3 {
		for _, q := range x.queues {
			for _, key := range fuzzKeys {
				q.Resume(key)
			}
		}
		check.Is(x.t, x.executor.Wait(ctx), nil)
	}
	var givenUp map[*job]bool
	if len(x.jobs)%3 == 0 {
		givenUp = x.stop(ctx)
	}
	hasDropped, anyDropped := errors.Is(x.executor.Shutdown(ctx), executor.ErrClosed), false
	if err := x.executor.Shutdown(x.t.Context()); err != nil { // A task that was still running has failed with attempts left.
		check.Is(x.t, ctx.Err(), context.DeadlineExceeded)
		check.Is(x.t, err, executor.ErrClosed)
	}
	var successes, reports, cancels int64
	cancelledWithID := 0
	for _, j := range x.jobs {
		result := j.handle.Wait(x.t.Context())
		anyDropped = anyDropped || !j.periodic && errors.Is(result, executor.ErrClosed)
		switch {
		case errors.Is(result, executor.ErrCancelled) && !j.cancelled:
			j.cancelled = true
			if j.id == "" {
				x.cancelledByKey--
			} else {
				cancelledWithID++
			}
		case result == nil || j.cancelled:
		case j.periodic && errors.Is(result, executor.ErrClosed):
			j.cancelled = true
		case givenUp[j] || j.bare && givenUp[nil] && errors.Is(result, executor.ErrClosed) && j.started.Load():
			j.reports.Add(1)
		case j.bare:
			j.reports.Add(1)
			x.untagged.Add(-1)
		}
		successes, reports = successes+int64(j.successes.Load()), reports+int64(j.reports.Load())
		endings := j.successes.Load() + j.reports.Load()
		if j.cancelled {
			cancels++
			endings++
		}
		if endings < 1 || endings > 1 && !j.periodic {
			x.t.Fatalf("a task ended %d times: %+v", endings, j)
		}
	}
	if len(x.jobs)%3 != 0 && ctx.Err() == nil {
		check.Equal(x.t, "Shutdown tells of a drop", hasDropped, anyDropped)
	}
	check.Equal(x.t, "untagged reports that no handle explains", x.untagged.Load(), 0)
	check.Equal(x.t, "the handles explain the cancellations by key", x.cancelledByKey >= 0 && x.cancelledByKey <= cancelledWithID, true)
	s := x.executor.Stats()
	check.Same(x.t, "counts", []int64{s.Succeeded, s.Failed + s.Dropped, s.Cancelled, s.Pending + s.Running}, successes, reports, cancels, 0)
}
