package pawl

import (
	"context"
	"errors"

	"github.com/pawl/pawl/internal/line"
	"github.com/pawl/pawl/internal/tick"
)

// Wait blocks until g admits r. It fails as [Limiter.WaitN] does, or with the gate's own error.
// ctx alone bounds the wait: r.MaxWait is ignored.
//
// All who wait for one limit take turns, and one who leaves costs the others nothing. A gate that is not one of pawl's
// local limiters is asked for one waiter after another, on another goroutine, with a context that has the values of ctx.
// A permit whose caller has left goes to the next who waits for the same key.
func Wait(ctx context.Context, g Gate, r Request) error {
	if isNil(g) {
		return errNilGate
	}
	ops := opsOf(g)
	return ops.wait(ctx, r, nil)
}

// Admit is Decide for a server that would rather hold a request for a moment than refuse it. It waits as [Wait] does,
// for up to r.MaxWait and never past ctx's deadline. If the decision is Allowed, the permit is due, and Delay is 0.
//
// A request that would have to wait longer is refused at once, as far as that can be known. It can wait and still be refused
// if the limit changes, if other processes share it, or if the gate has no policy by which to count those ahead.
//
// The error is the gate's, or ctx's if that ends during the wait.
func Admit(ctx context.Context, g Gate, r Request) (Decision, error) {
	if isNil(g) {
		return Decision{}, errNilGate
	}
	if r.MaxWait <= 0 {
		return g.Decide(ctx, r)
	}
	ops := opsOf(g)
	result := ops.await(line.Call{Context: ctx, MaxWait: r.MaxWait, Describe: true}, r)
	if !isVerdict(result.Err) {
		return Decision{}, result.Err
	}
	result.Delay = 0
	return Decision(result.Decision), nil
}

// wait is Wait. If paused is not nil, it can end the wait with line.ErrPaused.
func (ops *gateOps) wait(ctx context.Context, r Request, paused func() bool) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	r.MaxWait = 0
	result := ops.await(line.Call{Context: ctx, MaxWait: tick.Never, Describe: ops.hooks.Observe != nil, Paused: paused}, r)
	return waitError(&result, r.cost())
}

// await asks the gate for r, has the caller stand in line if need be, and tells the observers.
func (ops *gateOps) await(c line.Call, r Request) (result line.Result) {
	key := ops.hooks.key(r.Key)
	c.Cost = r.cost()
	if ops.local == nil {
		result = ops.remote().Wait(c, key)
	} else if d := ops.local.try(key, c.Cost); d.isFinal() {
		result.Decision = line.Decision(d)
	} else {
		result = line.Wait(c, ops.local.limits(key))
	}
	switch {
	case ops.hooks.Observe == nil:
	case isVerdict(result.Err):
		ops.hooks.Observe(c.Context, r, Decision(result.Decision), nil)
	case !errors.Is(result.Err, line.ErrPaused) && result.Err != c.Context.Err(): //nolint:errorlint // A gate's own timeout is wrapped.
		ops.hooks.Observe(c.Context, r, Decision{}, result.Err)
	}
	return result
}

// waitN is WaitN for a Limiter or a key, whose try has given d.
func waitN(ctx context.Context, n int64, d Decision, limit localLimit) error {
	result := line.Result{Decision: line.Decision(d)}
	if !d.isFinal() {
		result = line.Wait(line.Call{Context: ctx, Cost: n, MaxWait: tick.Never}, oneLimit(limit))
	}
	return waitError(&result, n)
}

// isFinal reports whether waiting would not change the decision.
func (d *Decision) isFinal() bool { return d.Allowed || d.Never || d.Full }

// isVerdict reports whether a wait that ended with this error has a Decision.
func isVerdict(err error) bool {
	return err == nil || errors.Is(err, line.ErrLate) || errors.Is(err, line.ErrQueueFull)
}

// waitError returns what Wait makes of a result.
func waitError(r *line.Result, cost int64) error {
	switch {
	case !isVerdict(r.Err):
		return r.Err
	case r.Allowed:
		return nil
	case r.Never:
		return whyNever((*Decision)(&r.Decision), cost)
	case r.Full || errors.Is(r.Err, line.ErrQueueFull):
		return ErrFull
	}
	return context.DeadlineExceeded
}
