package pawl

import (
	"context"

	"github.com/pawl/pawl/internal/gate"
	"github.com/pawl/pawl/internal/limiter"
)

// Wait blocks until g admits r. It fails as [Limiter.WaitN] does, or with the gate's own error.
// ctx alone bounds the wait: r.MaxWait is ignored.
//
// All who wait for one limit take turns, and one who leaves costs the others nothing. A gate that is not one of pawl's
// local limiters is asked for one waiter after another, on another goroutine, with a context that has the values of ctx.
// A permit whose caller has left goes to the next who waits for the same key.
func Wait(ctx context.Context, g Gate, r Request) error {
	var ops gate.Ops
	if !findOps(g, &ops) {
		return errNilGate
	}
	return ops.Wait(ctx, limiter.Request(r))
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
	var ops gate.Ops
	findOps(g, &ops)
	d, err := ops.Admit(ctx, limiter.Request(r))
	return Decision(d), err
}
