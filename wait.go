package pawl

import (
	"context"
	"fmt"
	"time"

	"github.com/pawl/pawl/internal/precise"
	"github.com/pawl/pawl/internal/tick"
)

// vagueRetry is the wait after a refusal that gives no RetryAfter.
const vagueRetry = time.Millisecond

// Wait blocks until g admits r. It fails as [Limiter.WaitN] does, or with the gate's own error.
// ctx alone bounds the wait: r.MaxWait is ignored.
//
// If ctx ends while a permit is booked, pawl's local gates cancel the booking. On any other, the permit goes unused.
func Wait(ctx context.Context, g Gate, r Request) error {
	// By exact type: a gate that embeds one of these may have a Decide of its own.
	switch local := g.(type) {
	case nil:
		return fmt.Errorf("%w gate: it is nil", ErrInvalid)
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
	case o.Full || o.queueFull:
		return ErrFull
	}
	return context.DeadlineExceeded
}
