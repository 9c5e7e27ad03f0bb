package limiter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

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

// GreatestCost returns the cost by which a request of some layers waits: the greatest that is not Fixed, or else 1.
func GreatestCost(layers []Layer) int64 {
	cost := int64(1)
	for i := range layers {
		if layers[i].Terms&Fixed == 0 {
			cost = max(cost, layers[i].Cost)
		}
	}
	return cost
}

// Wait stands in line until it can charge every layer, and fills in their outcomes and receipts. None is a quota's.
func Wait(ctx context.Context, layers []Layer, maxWait time.Duration) line.Result {
	cost := GreatestCost(layers)
	result := line.Wait(line.Call{Context: ctx, Cost: cost, MaxWait: maxWait, Describe: true}, ticketedLimits(layers, cost))
	switch {
	case result.Allowed:
		result.Receipt.(*receipts).moveTo(layers)
		result.Receipt = nil
	case result.HasDecision() && Decide(layers, &Question{Verb: Peek}).Allowed: // It has had to wait for less than a moment ago.
		layers[0].setVerdict(&result.Decision)
	}
	return result
}

func ticketedLimits(layers []Layer, cost int64) *limits {
	if len(layers) == 1 && layers[0].Cost == cost {
		one := oneLimit(layers[0].Store, layers[0].Key)
		one.ticketed = true
		return one
	}
	layers = slices.Clone(layers)
	for i := range layers {
		if layers[i].Key == keyless {
			layers[i].Terms |= Shared
		}
	}
	return limitsOf(layers, cost, true)
}
