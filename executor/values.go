package executor

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/pawl/pawl"
)

// mostGenerations is how many tasks back, each submitted by the one before, a context keeps their values.
const mostGenerations = 16

// Values lets a task's context have the values of ctx, such as a trace or a logger, but not its deadline or cancellation.
// They are kept alive until the task ends.
//
// Tasks may hand their contexts on in this way without end. The values that were given to the first stay, as do those that the latest 16 have added.
func Values(ctx context.Context) Option { return Option{&valuesOption, argument{tag: ctx}} }

var valuesOption = optionKind{"Values", anyCall, func(s *spec, a argument) error {
	ctx, ok := a.tag.(context.Context)
	if !ok {
		return fmt.Errorf("%w option: the context of Values is nil", pawl.ErrInvalid)
	}
	if own, ok := ctx.(*withValues); ok { // It has added nothing, and need not count as a generation.
		s.values = own.behind.Load()
		return nil
	}
	forgetOldGenerations(ctx)
	s.values = &ctx
	return nil
}}

// forgetOldGenerations links an old run that has ended straight to the values of the first, which frees the contexts between them.
func forgetOldGenerations(ctx context.Context) {
	var old, first *withValues
	for age := 0; ; age++ {
		run, _ := ctx.Value(valuesKey{}).(*withValues)
		if run == nil {
			break
		}
		if old == nil && age >= mostGenerations && run.hasEnded.Load() {
			old = run
		}
		first, ctx = run, *run.behind.Load()
	}
	if old != nil {
		old.behind.Store(first.behind.Load())
	}
}

// withValues is a run's context, and behind it the values of another.
type withValues struct {
	context.Context
	behind   atomic.Pointer[context.Context]
	hasEnded atomic.Bool
}

type valuesKey struct{}

// Value asks the run first, which answers for all that concerns cancellation. What describes another task's run is not passed on.
func (c *withValues) Value(key any) any {
	if key == (valuesKey{}) {
		return c
	}
	value := c.Context.Value(key)
	if _, isRun := key.(runKey); value != nil || isRun || key == (scheduledKey{}) {
		return value
	}
	return (*c.behind.Load()).Value(key)
}
