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
	return batcher.Terms{Trips: trips, Deadline: deadline, StandsInOutage: c.failsOpen()}
}

// isOutage reports whether an error is the server's own or its silence. A caller who has gone away, or closed the limiter, is neither.
func isOutage(ctx context.Context, err error) bool {
	return !batcher.IsBusy(err) && !errors.Is(ctx.Err(), context.Canceled) && !errors.Is(err, ErrClosed)
}

// substitute answers in place of Redis under one policy, as the options say.
type substitute struct {
	*config
	limit int64
	// gate returns the gate of FallBack for the policy.
	gate func() pawl.Gate
}

// decide answers a request that failed on Redis with err.
func (s substitute) decide(ctx context.Context, r pawl.Request, err error) (pawl.Decision, error) {
	switch {
	case errors.Is(err, batcher.ErrBusy) || s.mode != returnError && batcher.IsBusy(err):
		return pawl.Decision{Full: true, Degraded: true, RetryAfter: busyRetry, Limit: s.limit}, nil
	case s.mode == returnError || !isOutage(ctx, err):
		return pawl.Decision{}, err
	}
	s.onError(err)
	switch {
	case s.mode == fallBack:
		d, err := s.gate().Decide(ctx, r)
		d.Degraded = err == nil
		return d, err
	case r.Cost < 0 || r.Cost > s.limit:
		return pawl.Decision{Never: true, Degraded: true, Limit: s.limit}, nil
	case s.mode == failOpen:
		return pawl.Decision{Allowed: true, Degraded: true, Limit: s.limit}, nil
	}
	return pawl.Decision{RetryAfter: time.Second, Degraded: true, Limit: s.limit}, nil
}

// adjust takes the outcome of a charge or a refund on Redis, and makes up for an outage.
func (s substitute) adjust(ctx context.Context, key string, n int64, err error) error {
	if err == nil || s.mode != fallBack || !isOutage(ctx, err) {
		return err
	}
	if failure := pawl.Adjust(context.WithoutCancel(ctx), s.gate(), key, n); failure != nil {
		return errors.Join(err, failure)
	}
	s.onError(err)
	return nil
}

// failedStep answers a step that Redis did not, with a substitute for each check. The gates of FallBack are asked
// together, and only if no other check refuses.
func failedStep(ctx context.Context, checks []pawl.Check, subs []substitute, charge bool, cause error) (pawl.Step, error) {
	decisions, places := make([]pawl.Decision, len(checks)), map[int]int{}
	var local []pawl.Check
	for i, c := range checks {
		s := subs[i]
		if s.mode == fallBack && isOutage(ctx, cause) {
			s.onError(cause)
			decisions[i], places[i] = pawl.Decision{Allowed: true, Degraded: true, Limit: s.limit}, len(local)
			local = append(local, pawl.Check{Gate: s.gate(), Key: c.Key, Cost: c.Cost})
			continue
		}
		d, err := s.decide(ctx, pawl.Request{Key: c.Key, Cost: c.Cost}, cause)
		if err != nil {
			return pawl.Step{}, err
		}
		decisions[i], charge = d, charge && d.Allowed
	}
	if !charge {
		return pawl.Step{Decisions: decisions}, nil
	}
	ticket, err := pawl.DecideAll(ctx, local...)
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
