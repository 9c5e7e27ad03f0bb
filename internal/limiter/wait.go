package limiter

import (
	"context"
	"errors"
	"fmt"

	"github.com/pawl/pawl/internal/line"
	"github.com/pawl/pawl/internal/table"
	"github.com/pawl/pawl/internal/tick"
)

// These are pawl's errors of the same names.
var (
	ErrNever = errors.New("pawl: the request can never pass")
	ErrFull  = errors.New("pawl: no room to wait")
)

// These are made once, so that a refusal allocates nothing.
var (
	errNegativeCost = fmt.Errorf("%w: its cost is negative", ErrNever)
	errAboveLimit   = fmt.Errorf("%w: its cost is above the limit", ErrNever)
	errNoRefill     = fmt.Errorf("%w: the tokens are spent and will not come back, as when the rate is 0", ErrNever)
)

// WhyNever returns the cause of a decision that has Never set.
func WhyNever(d Decision, cost int64) error {
	switch {
	case cost < 0:
		return errNegativeCost
	case cost > d.Limit:
		return errAboveLimit
	}
	return errNoRefill
}

// WaitError returns the error with which a Wait ends.
func WaitError(r *line.Result, cost int64) error {
	switch {
	case !r.HasDecision():
		return r.Err
	case r.Allowed:
		return nil
	case r.Never:
		return WhyNever(r.Decision, cost)
	case r.Full || errors.Is(r.Err, line.ErrQueueFull):
		return ErrFull
	}
	return context.DeadlineExceeded
}

// finishWait is the rest of WaitN on a limiter or a key, whose first try has given d.
func finishWait(ctx context.Context, n int64, d Decision, s Store, key table.ID) error {
	result := line.Result{Decision: d}
	if !d.IsFinal() {
		result = line.Wait(line.Call{Context: ctx, Cost: n, MaxWait: tick.Never}, oneLimit(s, key))
	}
	return WaitError(&result, n)
}
