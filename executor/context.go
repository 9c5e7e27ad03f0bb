package executor

import (
	"context"
	"fmt"
	"time"

	"github.com/pawl/pawl"
)

// runContext is the context of one run. It ends with Executor.alive. Its address tells Handle.Wait which run is waiting, even if
// a goroutine has kept it for longer than the run lasted. So none is used twice, and they are allocated many at a time.
type runContext struct{ worker *worker }

// mostContexts fills 512 bytes.
const mostContexts = 64

// runKey is the key of a runContext in itself. It differs among executors, as a task of one may carry the values of another's.
type runKey struct{ e *Executor }

func (c *runContext) Deadline() (time.Time, bool) { return time.Time{}, false }

func (c *runContext) Done() <-chan struct{} { return c.worker.e.alive.ctx.Done() }

func (c *runContext) Err() error { return c.worker.e.alive.ctx.Err() }

func (c *runContext) Value(key any) any {
	if key == (runKey{c.worker.e}) {
		return c
	}
	return c.worker.e.alive.ctx.Value(key)
}

// String keeps fmt from reading the worker.
func (c *runContext) String() string { return "executor.Task" }

// beginRun gives the worker a new current context. It needs the lock.
func (w *worker) beginRun() {
	if len(w.contexts) == 0 {
		w.contexts = make([]runContext, mostContexts)
	}
	w.current, w.contexts = &w.contexts[0], w.contexts[1:]
	w.current.worker = w
}

// Values lets a task's context have the values of ctx, such as a trace or a logger, but not its deadline or cancellation.
// They are kept alive until the task ends.
func Values(ctx context.Context) Option { return Option{&valuesOption, argument{tag: ctx}} }

var valuesOption = optionKind{"Values", anyCall, func(s *spec, a argument) error {
	ctx, ok := a.tag.(context.Context)
	if !ok {
		return fmt.Errorf("%w option: the context of Values is nil", pawl.ErrInvalid)
	}
	s.values = &ctx
	return nil
}}

// withValues is a run's context, and behind it the values of another.
type withValues struct {
	*runContext
	values context.Context
}

// Value asks the run first, which answers for all that concerns cancellation.
func (c *withValues) Value(key any) any {
	if value := c.runContext.Value(key); value != nil {
		return value
	}
	return c.values.Value(key)
}

// context returns that of the task which the worker is about to run.
func (w *worker) context() context.Context {
	var ctx context.Context = w.current
	s := w.task.spec
	if s.values != nil {
		ctx = &withValues{w.current, *s.values}
	}
	if w.plan.schedule != nil {
		ctx = context.WithValue(ctx, scheduledKey{}, w.plan.scheduled)
	}
	if s.timeout > 0 {
		ctx, w.cancel = context.WithTimeout(ctx, s.timeout)
	}
	return ctx
}
