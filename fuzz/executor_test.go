package fuzz

import (
	"context"
	"errors"
	"runtime"
	"slices"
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
}

// FuzzExecutor mixes every operation, and checks that each task ends in exactly one way and that no bound is passed.
func FuzzExecutor(f *testing.F) {
	play(f, func(t *testing.T, s *script) {
		workers := int(s.Scaled(4))
		x := &mix{t: t, s: s, workers: int32(workers)}
		x.executor = check.Must(executor.New(executor.Config{Workers: workers, MaxPending: int(s.Scaled(64)), OnError: func(failure *executor.TaskError) {
			if failure.Tag == nil {
				x.untagged.Add(1)
			} else if !errors.Is(failure, executor.ErrGate) {
				failure.Tag.(*job).reports.Add(1)
			}
		}}))
		for range 3 {
			x.queues = append(x.queues, check.Must(x.executor.NewQueue(executor.QueueConfig{
				Gate: x.gate(), Capacity: int(s.Below(8)), Concurrency: int(s.Below(3)), MaxAge: choice.OneOf(s, 0, x.span()), Overflow: executor.Overflow(s.Below(2)),
			})))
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
	t        *testing.T
	s        *script
	executor *executor.Executor
	queues   []*executor.Queue
	jobs     []*job
	workers  int32
	running  atomic.Int32
	// untagged counts the reports on tasks without options.
	untagged atomic.Int32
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
	return choice.OneOf[pawl.Gate](x.s, nil, l, struct{ pawl.Gate }{l}, &flaky{Gate: l, delay: x.span() / 10})
}

func (x *mix) task(j *job) executor.Task {
	takes, ending := choice.OneOf(x.s, 0, x.span()/4), x.s.Below(6)
	return func(context.Context) error {
		defer x.running.Add(-1)
		defer j.running.Add(-1)
		if x.running.Add(1) > x.workers || j.running.Add(1) > 1 || time.Now().Before(j.notBefore) {
			x.t.Error("a task started beyond Workers, beside itself, or early")
		}
		time.Sleep(takes)
		switch ending {
		case 0:
			return errTask
		case 1:
			panic(errTask)
		case 2:
			runtime.Goexit()
		}
		j.successes.Add(1)
		return nil
	}
}

func (x *mix) step() {
	s, e, j := x.s, x.executor, &job{}
	task, span := x.task(j), x.span()
	opts := []executor.Option{executor.Tag(j), executor.Retry(executor.Backoff{Attempts: int(s.Scaled(3)), Base: span})}
	queued := append(slices.Clip(opts), executor.Key(choice.OneOf(s, "a", "b", "c")), executor.Cost(s.Scaled(3)), executor.Priority(int(s.Below(3))))
	var err error
	switch s.Below(12) {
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
	case 3:
		ctx, cancel := context.WithTimeout(x.t.Context(), span)
		defer cancel()
		j.handle, err = choice.OneOf(s, x.queues...).SubmitWait(ctx, task, queued...)
	case 4, 5:
		time.Sleep(span.Truncate(choice.OneOf(s, 1, time.Millisecond)))
		return
	case 6:
		if len(x.jobs) > 0 {
			old := x.jobs[len(x.jobs)-int(s.Scaled(int64(len(x.jobs))))]
			old.cancelled = old.handle.Cancel() || old.cancelled
		}
		return
	default:
		j.handle, err = choice.OneOf(s, x.queues...).Submit(task, queued...)
	}
	if err == nil {
		x.jobs = append(x.jobs, j)
	}
}

func (x *mix) checkCounts(s executor.Stats) {
	if s.Accepted != s.Succeeded+s.Failed+s.Cancelled+s.Dropped+s.Pending+s.Running || min(s.Pending, s.Running) < 0 {
		x.t.Fatalf("the counts do not add up: %+v", s)
	}
}

func (x *mix) finish() {
	ctx, cancel := context.WithTimeout(x.t.Context(), []time.Duration{0, time.Millisecond, time.Hour, time.Hour}[len(x.jobs)%4])
	defer cancel()
	if len(x.jobs)%4 == 3 {
		check.Is(x.t, x.executor.Wait(ctx), nil)
	}
	_ = x.executor.Shutdown(ctx)
	check.Is(x.t, x.executor.Shutdown(x.t.Context()), nil)
	var successes, reports, cancels int64
	for _, j := range x.jobs {
		if result := j.handle.Wait(x.t.Context()); j.bare && result != nil && !errors.Is(result, executor.ErrCancelled) {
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
	check.Equal(x.t, "untagged reports that no handle explains", x.untagged.Load(), 0)
	s := x.executor.Stats()
	check.Same(x.t, "counts", []int64{s.Succeeded, s.Failed + s.Dropped, s.Cancelled, s.Pending + s.Running}, successes, reports, cancels, 0)
}
