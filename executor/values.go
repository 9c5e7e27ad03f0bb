package executor

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/pawl/pawl"
)

// mostGenerations is how many tasks at either end of a chain, in which each has submitted the next, keep their values.
const mostGenerations = 16

// Values lets a task's context have the values of ctx, such as a trace or a logger, but not its deadline or cancellation.
// They are kept alive until the task ends.
//
// Tasks may hand their contexts on in this way without end. The values of the first 16 stay. Those of a later one go once any task is over 16 generations below it.
func Values(ctx context.Context) Option { return Option{&valuesOption, argument{tag: ctx}} }

var valuesOption = optionKind{"Values", anyCall, func(s *spec, a argument) error {
	ctx, ok := a.tag.(context.Context)
	if !ok {
		return fmt.Errorf("%w option: the context of Values is nil", pawl.ErrInvalid)
	}
	if own, ok := ctx.(*withValues); ok { // It has added nothing, and need not count as a generation.
		s.ownExtras().values = own.behind.Load()
		return nil
	}
	forgetOldGenerations(ctx)
	s.ownExtras().values = &ctx
	return nil
}}

// forgetOldGenerations frees the contexts between the first of a chain and its latest, by linking a run that has ended past them.
// The first are never changed, so a short branch loses nothing to a long one.
func forgetOldGenerations(ctx context.Context) {
	chain := make([]*withValues, 0, 2*mostGenerations+2) // The latest comes first.
	for run, ok := ctx.Value(valuesKey{}).(*withValues); ok; run, ok = (*run.behind.Load()).Value(valuesKey{}).(*withValues) {
		chain = append(chain, run)
	}
	oldestBetween := len(chain) - mostGenerations - 1
	for i := mostGenerations; i < oldestBetween; i++ {
		if chain[i].hasEnded.Load() {
			chain[i].behind.Store(chain[oldestBetween].behind.Load())
			return
		}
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
