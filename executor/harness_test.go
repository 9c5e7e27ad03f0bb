package executor_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/executor"
	"github.com/pawl/pawl/internal/testkit/check"
)

const ms = time.Millisecond

var errBoom = errors.New("boom")

// rig is an executor in a synctest bubble that records starts and reports.
type rig struct {
	*executor.Executor
	t     *testing.T
	start time.Time

	mu         sync.Mutex
	starts     []string
	reports    []*executor.TaskError
	handedBack int
}

// bubble runs a test, shuts the executor down, and checks that every task is accounted for.
func bubble(t *testing.T, c executor.Config, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, start: time.Now()}
		onError := c.OnError
		c.OnError = func(failure *executor.TaskError) {
			r.mu.Lock()
			r.reports = append(r.reports, failure)
			r.mu.Unlock()
			if onError != nil {
				onError(failure)
			}
		}
		r.Executor = check.Must(executor.New(c))
		test(t, r)
		_ = r.shutdownWithin(time.Minute) // Tests may leave tasks that it has to drop.
		check.Is(t, r.Shutdown(context.Background()), nil)
		s := r.Stats()
		check.Equal(t, "left over", s.Pending+s.Running, 0)
		check.Equal(t, "ended", s.Succeeded+s.Failed+s.Cancelled+s.Dropped, s.Accepted)
		check.Equal(t, "reports", int64(len(r.reports)+r.handedBack-r.reported(executor.ErrGate)), s.Failed+s.Dropped)
	})
}

func (r *rig) elapsed() time.Duration { return time.Since(r.start) }

// task records its start as name@milliseconds, and takes the given time.
func (r *rig) task(name string, takes time.Duration) executor.Task {
	return func(context.Context) error {
		r.mu.Lock()
		r.starts = append(r.starts, fmt.Sprint(name, "@", float64(r.elapsed())/float64(ms)))
		r.mu.Unlock()
		time.Sleep(takes)
		return nil
	}
}

// failing is task, but its runs return the given errors first.
func (r *rig) failing(name string, errs ...error) executor.Task {
	return func(ctx context.Context) (err error) {
		_ = r.task(name, 0)(ctx)
		if len(errs) > 0 {
			err, errs = errs[0], errs[1:]
		}
		return err
	}
}

func (r *rig) sleep(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (r *rig) shutdownWithin(d time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), d)
	defer cancel()
	return r.Shutdown(ctx)
}

func (r *rig) drain() { check.Is(r.t, r.Wait(r.t.Context()), nil) }

func (r *rig) wantStarts(want string) {
	r.t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	check.Equal(r.t, "starts", strings.Join(r.starts, " "), want)
}

func (r *rig) reported(cause error) (count int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, report := range r.reports {
		if errors.Is(report, cause) {
			count++
		}
	}
	return count
}

func (r *rig) queue(c executor.QueueConfig) *executor.Queue { return check.Must(r.NewQueue(c)) }

func limiter(text string) *pawl.Limiter {
	return check.Must(pawl.New(check.Must(pawl.ParsePolicy(text))))
}

func nothing(context.Context) error { return nil }

type gateFunc func(context.Context, pawl.Request) (pawl.Decision, error)

func (f gateFunc) Decide(ctx context.Context, r pawl.Request) (pawl.Decision, error) {
	return f(ctx, r)
}

// perKey is a gate with a limiter for each key.
func perKey(policy string) pawl.Gate {
	var limiters sync.Map
	return gateFunc(func(ctx context.Context, r pawl.Request) (pawl.Decision, error) {
		l, ok := limiters.Load(r.Key)
		if !ok {
			l, _ = limiters.LoadOrStore(r.Key, limiter(policy))
		}
		return l.(*pawl.Limiter).Decide(ctx, r)
	})
}
