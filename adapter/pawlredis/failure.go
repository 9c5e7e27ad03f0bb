package pawlredis

import (
	"context"
	"errors"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlredis/internal/batcher"
)

// busyRetry is the RetryAfter of a refusal for overload.
const busyRetry = 50 * time.Millisecond

// decisionTerms returns the terms for the first of so many calls that make one decision.
func (c *config) decisionTerms(ctx context.Context, trips int) batcher.Terms {
	deadline, _ := ctx.Deadline()
	return batcher.Terms{Trips: trips, Deadline: deadline, StandsInOutage: c.failsOpen}
}

// isOutage reports whether an error is the server's own or its silence. A caller who has gone away, or closed the limiter, is neither.
func isOutage(ctx context.Context, err error) bool {
	return !batcher.IsBusy(err) && !errors.Is(ctx.Err(), context.Canceled) && !errors.Is(err, ErrClosed)
}

// failed answers a request that Redis did not.
func (c *config) failed(ctx context.Context, r pawl.Request, limit int64, err error) (pawl.Decision, error) {
	switch {
	case errors.Is(err, batcher.ErrBusy) || c.substitute != nil && batcher.IsBusy(err):
		return pawl.Decision{Full: true, Degraded: true, RetryAfter: busyRetry, Limit: limit}, nil
	case c.substitute == nil || !isOutage(ctx, err):
		return pawl.Decision{}, err
	}
	c.onError(err)
	d, err := c.substitute(ctx, r, limit)
	d.Degraded = err == nil
	return d, err
}
