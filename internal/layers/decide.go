// Package layers is the engine of pawl.DecideAll and pawl.Joint: it sorts the limits of a request by where their state is,
// and charges all or none.
//
// A check has one layer or, for a joint or a quota, several (checks.go). The local ones go to limiter.Decide, and are decided at one instant.
// Everything else is decided in steps (steps.go).
package layers

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/pawl/pawl/internal/limiter"
	"github.com/pawl/pawl/internal/misuse"
	"github.com/pawl/pawl/internal/once"
)

// Decide charges every layer or none, at the given time unless that is nil. It fills in d, unless it fails.
func (t *Ticket) Decide(ctx context.Context, at *time.Time, d *limiter.Decision) (refuser int, err error) {
	if at != nil {
		t.timed, err = true, t.checkTime(*at)
	}
	var a limiter.Answer
	switch {
	case err != nil || t.negative > 0: // Nobody need be asked.
	case t.remotes() != nil:
		t.admitted, err = t.decideInSteps(ctx, t.layers(), noTurn)
	case t.count == 0:
		t.admitted = true
	default:
		a = limiter.Decide(t.layers(), &limiter.Question{Ticketed: at == nil, At: at})
		t.admitted = a.Allowed
	}
	if t.admitted {
		t.settled = once.New(t.Checks())
	}
	switch {
	case err != nil:
		return -1, err
	case t.spill != nil || t.hasFixed || t.negative > 0:
	case t.admitted:
		limiter.Fold(t.layers(), d)
		return -1, nil
	case t.count == t.checks:
		t.few[a.Slowest].Describe(d)
		return a.Slowest, nil
	}
	return t.whole(d), nil
}

func (t *Ticket) checkTime(at time.Time) error {
	unsupported := func(check int) error {
		return fmt.Errorf("pawl: check %d is no local limiter, and cannot be given a time: %w", check, errors.ErrUnsupported)
	}
	if remotes := t.remotes(); remotes != nil {
		return unsupported(remotes[0].check)
	}
	layers := t.layers()
	for i := range layers {
		l := &layers[i]
		if l.IsOfQuota() {
			return unsupported(int(l.Check))
		}
		if start := limiter.Start(l.Store); at.Before(start) {
			return fmt.Errorf("%w time: %v is before the limiter of check %d starts, at %v: see StartAt and KeysStartAt",
				misuse.ErrInvalid, at.Round(0), l.Check, start.Round(0))
		}
	}
	return nil
}

func decideLocal(layers []limiter.Layer, verb limiter.Verb) bool {
	return len(layers) == 0 || limiter.Decide(layers, &limiter.Question{Verb: verb, Ticketed: verb == limiter.Take}).Allowed
}

// Tell tells the observer of a check what concerns it: an admission, its own refusal, or its own error.
// err is that of Decide, and waited how long an admission took.
func (t *Ticket) Tell(ctx context.Context, check int, hooks limiter.Hooks, r limiter.Request, waited time.Duration, err error) {
	var own limiter.Decision
	if failure, ok := errors.AsType[*stepError](err); ok && failure.checks>>check&1 != 0 {
		hooks.Tell(ctx, r, limiter.Decision{}, failure.cause)
	} else if err == nil && t.Describe(check, &own) && (t.admitted || !own.Allowed) {
		own.Delay = waited
		hooks.Tell(ctx, r, own, nil)
	}
}
