package layers

import (
	"cmp"
	"context"
	"fmt"
	"math/bits"
	"slices"
	"time"

	"github.com/pawl/pawl/internal/limiter"
)

// This file decides a request whose layers cannot all be charged at one instant.
//
// A step is layers that can. The steps are charged in turn, and those before a refusal give their tokens back. That alone would let a caller
// who is always refused keep taking a shared limit's tokens for a moment each. So every step but the first is looked at beforehand, and only
// a caller who loses a race gets as far as a refusal.

// Check is a pawl.Check whose gate has no wrappers.
type Check struct {
	Gate any
	Key  string
	Cost int64
}

// Backend is what can be done with a gate that is not local.
type Backend struct {
	Gate any
	// CanLook is set if Decide can leave the tokens. CanRefund is set if it can give them back.
	CanLook, CanRefund bool
	// Joins and Decide are as in pawl.Backend. Joins is nil unless CanLook is set.
	Joins  func(ctx context.Context, own, other Check) bool
	Decide func(ctx context.Context, checks []Check, charge bool) ([]limiter.Decision, SettleFunc, error)
}

// SettleFunc corrects the cost of one of a step's checks.
type SettleFunc func(ctx context.Context, check int, actual int64) error

// remote is a layer that is not local, and its outcome.
type remote struct {
	Check
	backend Backend
	// check is the number of the one that it belongs to. fixed is as in limiter.Merge.
	check int
	fixed int64

	asked    bool
	decision limiter.Decision
	// Once the layer has been charged, it was the check at place in the step that settleStep belongs to.
	settleStep SettleFunc
	place      int
}

func (r *remote) settle(ctx context.Context, actual int64) error {
	return r.settleStep(ctx, r.place, actual)
}

type step struct {
	*Backend
	layers []*remote
	checks []Check
}

// stepError is the error of a gate. checks has a bit for each check of its step.
type stepError struct {
	cause  error
	checks uint64
}

func (e *stepError) Error() string {
	return fmt.Sprintf("pawl: check %d: %v", bits.TrailingZeros64(e.checks), e.cause)
}

func (e *stepError) Unwrap() error { return e.cause }

// steps returns the remote layers in the order in which they are charged. Those that cannot be looked at are the likeliest to refuse,
// and so come first. Among them, those that cannot give back come last. Otherwise the order is the caller's.
func (t *Ticket) steps(ctx context.Context) (steps []step) {
	remotes := t.remotes()
	for i := range remotes {
		r := &remotes[i]
		at := slices.IndexFunc(steps, func(s step) bool { return r.backend.CanLook && s.CanLook && s.Joins(ctx, s.checks[0], r.Check) })
		if at < 0 {
			at, steps = len(steps), append(steps, step{&r.backend, make([]*remote, 0, len(remotes)-i), make([]Check, 0, len(remotes)-i)})
		}
		steps[at].layers, steps[at].checks = append(steps[at].layers, r), append(steps[at].checks, r.Check)
	}
	place := func(s step) int {
		switch {
		case s.CanLook:
			return 2
		case s.CanRefund:
			return 0
		}
		return 1
	}
	slices.SortStableFunc(steps, func(a, b step) int { return cmp.Compare(place(a), place(b)) })
	return steps
}

// decideInSteps charges the local layers last. They are then never held up by a round trip, and never have to give back.
func (t *Ticket) decideInSteps(ctx context.Context) (admitted bool, err error) {
	if !t.decideLocal(limiter.Look) {
		return false, nil
	}
	steps := t.steps(ctx)
	looks := steps[1:]
	for len(looks) > 0 && !looks[0].CanLook {
		looks = looks[1:]
	}
	for _, s := range looks {
		if admitted, err := t.runInShare(ctx, s, false); !admitted {
			return false, err
		}
	}
	for i, s := range steps {
		run := t.runInShare
		if i == len(steps)-1 {
			run = t.run
		}
		if admitted, err := run(ctx, s, true); !admitted {
			t.giveBack(ctx, steps[:i])
			return false, err
		}
	}
	if !t.decideLocal(limiter.Take) {
		t.giveBack(ctx, steps)
		return false, nil
	}
	return true, nil
}

// runInShare gives a call that is not the last two thirds of the time that is left. A silent server would otherwise take it all,
// and the later calls could neither enforce their limits nor tell that there is an outage.
func (t *Ticket) runInShare(ctx context.Context, s step, charge bool) (admitted bool, _ error) {
	if deadline, ok := ctx.Deadline(); ok && s.CanLook {
		share, cancel := context.WithTimeout(ctx, time.Until(deadline)/3*2)
		defer cancel()
		ctx = share
	}
	return t.run(ctx, s, charge)
}

func (t *Ticket) run(ctx context.Context, s step, charge bool) (admitted bool, _ error) {
	decisions, settle, err := s.Decide(ctx, s.checks, charge)
	if err == nil && len(decisions) != len(s.checks) {
		err = fmt.Errorf("a %T gave %d decisions for %d checks", s.Gate, len(decisions), len(s.checks))
	}
	if err == nil && s.CanLook && !slices.ContainsFunc(decisions, isRefusal) && slices.Contains(decisions, limiter.Decision{}) {
		err = fmt.Errorf("a %T left a check undecided, though none refused", s.Gate)
	}
	if err != nil {
		failure := &stepError{cause: err}
		for _, r := range s.layers {
			failure.checks |= 1 << r.check
		}
		return false, failure
	}
	admitted = true
	for place, r := range s.layers {
		r.decision, r.settleStep, r.place = decisions[place], settle, place
		r.asked = !s.CanLook || r.decision != limiter.Decision{} // The zero Decision of a gate of the user's own is a refusal.
		admitted = admitted && decisions[place].Allowed
	}
	return admitted, nil
}

func isRefusal(d limiter.Decision) bool { return !d.Allowed && d != limiter.Decision{} }

// giveBack undoes steps that have been charged, also if ctx has ended. The caller has been refused, and has no use for a further error.
func (t *Ticket) giveBack(ctx context.Context, steps []step) {
	for _, s := range steps {
		if !s.CanLook { // A backend sends a settlement whatever its context.
			_ = s.layers[0].settle(context.WithoutCancel(ctx), 0)
			continue
		}
		for _, r := range s.layers {
			_ = r.settle(ctx, 0)
		}
	}
}
