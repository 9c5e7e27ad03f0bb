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

// adjustFallBack takes the outcome of an adjustment on Redis, and makes up for an outage.
func (c *config) adjustFallBack(ctx context.Context, key string, n int64, err error) error {
	if err == nil || c.fallBack == nil || !isOutage(ctx, err) {
		return err
	}
	if failure := pawl.Adjust(context.WithoutCancel(ctx), c.fallBack, key, n); failure != nil {
		return errors.Join(err, failure)
	}
	c.onError(err)
	return nil
}

// failedStep answers a step that Redis did not. The gates of FallBack are asked together, and only if no other check refuses.
// optionsOf gives the options and the limit of a check.
func failedStep(ctx context.Context, checks []pawl.Check, charge bool, cause error, optionsOf func(int) (*config, int64)) (pawl.Step, error) {
	decisions, places := make([]pawl.Decision, len(checks)), map[int]int{}
	var fallBacks []pawl.Check
	for i, c := range checks {
		options, limit := optionsOf(i)
		if options.fallBack != nil && isOutage(ctx, cause) {
			options.onError(cause)
			decisions[i], places[i] = pawl.Decision{Allowed: true, Degraded: true, Limit: limit}, len(fallBacks)
			fallBacks = append(fallBacks, pawl.Check{Gate: options.fallBack, Key: c.Key, Cost: c.Cost})
			continue
		}
		d, err := options.failed(ctx, pawl.Request{Key: c.Key, Cost: c.Cost}, limit, cause)
		if err != nil {
			return pawl.Step{}, err
		}
		decisions[i], charge = d, charge && d.Allowed
	}
	if !charge {
		return pawl.Step{Decisions: decisions}, nil
	}
	ticket, err := pawl.DecideAll(ctx, fallBacks...)
	for i, place := range places {
		d, asked := ticket.DecisionOf(place)
		d.Degraded = asked
		decisions[i] = d
	}
	return pawl.Step{Decisions: decisions, Settle: func(ctx context.Context, i int, actual int64) error {
		if place, ok := places[i]; ok {
			return ticket.Settle(ctx, place, actual)
		}
		return nil // FailOpen has charged nothing.
	}}, err
}
