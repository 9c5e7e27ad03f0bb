package pawl

import (
	"context"
	"errors"
	"time"

	"github.com/pawl/pawl/internal/precise"
	"github.com/pawl/pawl/internal/tick"
)

// vagueRetry is the wait after a refusal that gives no RetryAfter.
const vagueRetry = time.Millisecond

var errAskAgain = errors.New("pawl: too early to book")

// Wait blocks until g admits r. It fails as [Limiter.WaitN] does, or with the gate's own error.
// ctx alone bounds the wait: r.MaxWait is ignored.
//
// If ctx ends while a permit is booked, pawl's local gates cancel the booking. On any other, the permit goes unused,
// and a full leaky bucket is waited for like any refusal.
func Wait(ctx context.Context, g Gate, r Request) error {
	if isNil(g) {
		return errNilGate
	}
	// By exact type: a gate that embeds one of these may have a Decide of its own.
	switch local := g.(type) {
	case localKeyedGate:
		return local.wait(ctx, r)
	case *Limiter:
		return local.WaitN(ctx, r.cost())
	case *Joint:
		return local.wait(ctx, r)
	}
	// The first question books nothing, so its RetryAfter is the whole wait, and a hopeless one fails at once.
	for book := false; ; book = !book {
		maxWait, err := patience(ctx)
		if err != nil {
			return err
		}
		if r.MaxWait = 0; book {
			r.MaxWait = maxWait
		}
		d, err := g.Decide(ctx, r)
		switch {
		case err != nil:
			return err
		case d.Allowed && d.Delay <= 0:
			return nil
		case d.Allowed:
			return Reservation{Decision: d}.await(ctx)
		case d.Never:
			return whyNever(&d, r.cost())
		case d.Full:
			return ErrFull
		case d.RetryAfter > maxWait:
			return context.DeadlineExceeded
		case book && d.RetryAfter > 0:
			precise.Sleep(ctx, d.RetryAfter)
		case book:
			precise.Sleep(ctx, vagueRetry)
		}
	}
}

// waitLocally waits on a limiter that can cancel a booking. A pause that begins during the wait voids the permit.
func waitLocally(ctx context.Context, reserve func(maxWait time.Duration) (Reservation, error), paused func() bool) error {
	for {
		maxWait, err := patience(ctx)
		if err != nil {
			return err
		}
		r, err := reserve(maxWait)
		if errors.Is(err, errAskAgain) {
			precise.Sleep(ctx, r.RetryAfter)
			continue
		}
		if r.Delay == 0 {
			return err
		}
		if err := r.await(ctx); err != nil || !paused() {
			return err
		}
	}
}

// patience returns how long ctx lets a caller wait.
func patience(ctx context.Context) (time.Duration, error) {
	if deadline, ok := ctx.Deadline(); ok {
		return time.Until(deadline), ctx.Err()
	}
	return tick.Never, ctx.Err()
}

// waitError returns what a wait makes of a decision that has no Delay.
func (o *op) waitError() error {
	switch {
	case o.Allowed:
		return nil
	case o.Never:
		return whyNever(&o.Decision, o.n)
	case o.Full || o.hindrance == queueFull:
		return ErrFull
	case o.hindrance == tooFarAhead:
		return errAskAgain
	}
	return context.DeadlineExceeded
}
