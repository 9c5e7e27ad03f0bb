package gate

import (
	"context"
	"errors"

	"github.com/pawl/pawl/internal/limiter"
	"github.com/pawl/pawl/internal/line"
	"github.com/pawl/pawl/internal/tick"
)

// Wait is pawl.Wait.
func (ops *Ops) Wait(ctx context.Context, r limiter.Request) error {
	return ops.wait(line.Call{Context: ctx}, r)
}

// WaitOutside is Wait for a permit that comes while the request's key is not paused in pauses, a table that limits nothing else.
func (ops *Ops) WaitOutside(ctx context.Context, r limiter.Request, pauses *limiter.Keyed[string]) error {
	paused := pauses.PauseCheck(r.Key)
	for {
		if err := pauses.WaitN(ctx, r.Key, 1); err != nil {
			return err
		}
		if err := ops.wait(line.Call{Context: ctx, Paused: paused}, r); !errors.Is(err, line.ErrPaused) {
			return err
		}
	}
}

// TakeAtOnce takes a permit if a local gate without hooks has one now, and reports whether it did.
func (ops *Ops) TakeAtOnce(ctx context.Context, r limiter.Request) bool {
	return ops.Local != nil && ops.Hooks.Key == nil && ops.Hooks.Observe == nil && ctx.Err() == nil && ops.Local.Try(r.Key, r.Tokens()).Allowed
}

// Admit is pawl.Admit for a request that has a MaxWait.
func (ops *Ops) Admit(ctx context.Context, r limiter.Request) (line.Decision, error) {
	result := ops.await(&line.Call{Context: ctx, MaxWait: r.MaxWait, Describe: true}, &r)
	if !result.HasDecision() {
		return line.Decision{}, result.Err
	}
	result.Delay = 0
	return result.Decision, nil
}

// WaitForSome is Wait for as many of n tokens as a limiter or a key has left of its window, if that is less. Any other gate gives all n.
func (ops *Ops) WaitForSome(ctx context.Context, n int64) line.Result {
	if err := ctx.Err(); err != nil {
		return line.Result{Err: err}
	}
	c := line.Call{Context: ctx, MaxWait: tick.Never, Partial: ops.Store != nil, Describe: ops.Store == nil || ops.Hooks.Observe != nil}
	return ops.await(&c, &limiter.Request{Cost: n})
}

// wait has no bound but the call's context.
func (ops *Ops) wait(c line.Call, r limiter.Request) error {
	if err := c.Context.Err(); err != nil {
		return err
	}
	r.MaxWait, c.MaxWait, c.Describe = 0, tick.Never, ops.Hooks.Observe != nil
	return limiter.WaitError(new(ops.await(&c, &r)), r.Tokens())
}

// await asks the gate for r, has the caller stand in line if need be, and tells the observers.
func (ops *Ops) await(c *line.Call, r *limiter.Request) (result line.Result) {
	key := ops.Hooks.KeyFor(r.Key)
	c.Cost = r.Tokens()
	if ops.Local == nil {
		result = ops.Remote().Wait(*c, key)
	} else {
		result.Decision, result.Cost = ops.Local.Try(key, c.Cost), c.Cost
		if !result.IsFinal() {
			result = line.Wait(*c, ops.Local.Limits(key))
		}
	}
	switch {
	case ops.Hooks.Observe == nil:
	case result.HasDecision():
		ops.Hooks.Observe(c.Context, *r, result.Decision, nil)
	case !errors.Is(result.Err, line.ErrPaused) && result.Err != c.Context.Err(): //nolint:errorlint // A gate's own timeout is wrapped.
		ops.Hooks.Observe(c.Context, *r, line.Decision{}, result.Err)
	}
	return result
}
