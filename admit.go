package pawl

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/pawl/pawl/internal/precise"
	"github.com/pawl/pawl/internal/tick"
)

// Admit is Decide for a server that would rather hold a request for a moment than refuse it. It blocks for up to r.MaxWait,
// and never past ctx's deadline. If the decision is Allowed, the permit is due, and Delay is 0. A request that would have to wait
// longer is refused at once.
//
// A gate without one policy, such as a quota or a [Joint], may not book that far. Admit then sleeps and asks again, in no promised
// order, so a request can wait and still be refused.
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
	r.MaxWait = budget
	booking, err := reserve(ctx, g, r)
	d := booking.Decision
	if _, books := g.(interface{ Policy() Policy }); err == nil && !books && worthWaiting(d, budget) {
		return poll(ctx, g, Request{Key: r.Key, Cost: r.Cost}, start, budget)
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

// poll asks without booking, so that a RetryAfter is the whole wait. Each time that another caller gets the token,
// it spreads its next question twice as widely: a crowd must not all wake for every one.
func poll(ctx context.Context, g Gate, r Request, start time.Time, budget time.Duration) (Decision, error) {
	for spread := uint64(0); ; spread = 2*spread + 1 {
		d, err := g.Decide(ctx, r)
		left := budget - time.Since(start)
		if err != nil || !worthWaiting(d, left) {
			return d, err
		}
		wait := min(max(d.RetryAfter, vagueRetry), left)
		wait += time.Duration(rand.N(min(tick.Mul(uint64(wait), spread), uint64(left-wait)) + 1))
		if !precise.Sleep(ctx, wait) {
			return Decision{}, ctx.Err()
		}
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
