package pawl

import (
	"cmp"
	"context"
	"time"

	"github.com/pawl/pawl/internal/precise"
)

// Admit is Decide for a server that would rather hold a request for a moment than refuse it. It blocks for up to r.MaxWait,
// and never past ctx's deadline. If the decision is Allowed, the permit is due, and Delay is 0. A request that would have to wait
// longer is refused at once.
//
// The error is the gate's, or ctx's if that ends during the wait. pawl's local gates then cancel the booking.
func Admit(ctx context.Context, g Gate, r Request) (Decision, error) {
	if isNil(g) {
		return Decision{}, errNilGate
	}
	if r.MaxWait <= 0 {
		return g.Decide(ctx, r)
	}
	start, budget := time.Now(), r.MaxWait
	if deadline, ok := ctx.Deadline(); ok {
		budget = min(budget, deadline.Sub(start))
	}
	for {
		r.MaxWait = budget - time.Since(start)
		booking, err := reserve(ctx, g, r)
		d := booking.Decision
		// A gate with one policy books, so its refusal is final. Another may only say when to ask again:
		// a question that books nothing gives the whole wait.
		if _, books := g.(interface{ Policy() Policy }); err == nil && !books && worthWaiting(d, r.MaxWait) {
			whole, err := g.Decide(ctx, Request{Key: r.Key, Cost: r.Cost})
			if err != nil || whole.Allowed {
				return whole, err
			}
			if worthWaiting(whole, budget-time.Since(start)) {
				if !precise.Sleep(ctx, cmp.Or(whole.RetryAfter, vagueRetry)) {
					return Decision{}, ctx.Err()
				}
				continue
			}
		}
		if err != nil || d.Delay <= 0 {
			return d, err
		}
		if err := booking.await(ctx); err != nil {
			return Decision{}, err
		}
		d.Delay, d.ResetAfter = 0, max(d.ResetAfter-d.Delay, 0)
		return d, nil
	}
}

func worthWaiting(d Decision, patience time.Duration) bool {
	return !d.Allowed && !d.Never && !d.Full && max(d.RetryAfter, 1) <= patience
}

// reserve is Decide, with a booking that can be cancelled if the gate is local.
func reserve(ctx context.Context, g Gate, r Request) (Reservation, error) {
	switch local := g.(type) {
	case localKeyedGate:
		return local.reserve(r), nil
	case *Limiter:
		return local.Reserve(r.cost(), r.MaxWait), nil
	case *Joint:
		return local.Reserve(r), nil
	}
	d, err := g.Decide(ctx, r)
	return Reservation{Decision: d}, err
}
