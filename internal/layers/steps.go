package layers

import (
	"cmp"
	"context"
	"fmt"
	"math/bits"
	"slices"
	"time"

	"github.com/pawl/pawl/internal/gate"
	"github.com/pawl/pawl/internal/limiter"
	"github.com/pawl/pawl/internal/line"
)

// This file decides a request whose layers cannot all be charged at one instant.
//
// A step is layers that can. The steps are charged in turn, and those before a refusal give their tokens back. That alone would let a caller
// who is always refused keep taking a shared limit's tokens for a moment each. So every step but the first is looked at beforehand, and only
// a caller who loses a race gets as far as a refusal.

// remote is a layer that is not local, and its outcome.
type remote struct {
	gate.Check
	backend gate.Backend
	// bare and adapt are as in the gate.Ops that the layer was added by.
	bare  any
	adapt func(any) line.Asking
	// check is the number of the one that it belongs to. fixed is as in limiter.Merge.
	check int
	fixed int64

	asked    bool
	decision limiter.Decision
	// Once the layer has been charged, it was the check at place in the step that settleStep belongs to.
	settleStep gate.SettleFunc
	place      int
}

func (r *remote) settle(ctx context.Context, actual int64) error {
	return r.settleStep(ctx, r.place, actual)
}

type step struct {
	gate.Backend
	layers []*remote
	checks []gate.Check
	// maxWait is how far ahead the step may book. Only the first can.
	maxWait time.Duration
}

// turn is the terms on which a line asks for a request.
type turn struct {
	line.Standing
	patience time.Duration
}

// noTurn is for a request that is decided now, and passes no line.
var noTurn turn

// overtake marks the local layers whose lines stand still for the request.
func (t turn) overtake(layers []limiter.Layer) {
	for i := 0; i < len(layers) && t.Insists(); i++ {
		l := &layers[i]
		l.Terms &^= limiter.Overtakes
		if t.Keeps(l.Cause().Limit) {
			l.Terms |= limiter.Overtakes
		}
	}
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

// steps returns the remote layers in the order in which they are charged. One that books comes first, as the others are charged when it is due.
// It has the limit in whose line the request stands, and those that join it and have refused the request too.
// Next come those that cannot be looked at, which are the likeliest to refuse, and last among them those that cannot give back.
// Otherwise the order is the caller's.
func (t *Ticket) steps(ctx context.Context, turn turn) (steps []step) {
	remotes, booked := t.remotes(), -1
	if turn.patience > 0 {
		booked = slices.IndexFunc(remotes, func(r remote) bool { return turn.StandsAt(r.name()) })
	}
	// Two that cannot be looked at keep their order after a move. If each came first in turn, it could spend its tokens on the other's refusal for ever.
	if booked >= 0 && turn.HasMoved() && !remotes[booked].backend.CanLook() &&
		slices.ContainsFunc(remotes, func(r remote) bool { return !r.backend.CanLook() && !turn.StandsAt(r.name()) }) {
		booked = -1
	}
	if booked >= 0 {
		r := &remotes[booked]
		steps = append(steps, step{r.backend, []*remote{r}, []gate.Check{r.Check}, turn.patience})
	}
	for i := range remotes {
		if i == booked {
			continue
		}
		r, left := &remotes[i], len(remotes)-i
		at := slices.IndexFunc(steps, func(s step) bool {
			return r.backend.CanLook() && s.CanLook() && (s.maxWait == 0 || turn.Contends(r.name())) && s.Joins(ctx, s.checks[0], r.Check)
		})
		if at < 0 {
			at, steps = len(steps), append(steps, step{r.backend, make([]*remote, 0, left), make([]gate.Check, 0, left), 0})
		}
		steps[at].layers, steps[at].checks = append(steps[at].layers, r), append(steps[at].checks, r.Check)
	}
	place := func(s step) int {
		switch {
		case s.maxWait > 0:
			return 0
		case s.CanLook():
			return 3
		case s.CanAdjust():
			return 1
		}
		return 2
	}
	slices.SortStableFunc(steps, func(a, b step) int { return cmp.Compare(place(a), place(b)) })
	return steps
}

// look reports whether some local layers and steps would admit the request. It passes over the steps that cannot be looked at.
func (t *Ticket) look(ctx context.Context, local []limiter.Layer, steps []step) (admitted bool, err error) {
	admitted = decideLocal(local, limiter.Look)
	for i := 0; i < len(steps) && admitted; i++ {
		if steps[i].CanLook() {
			admitted, err = t.runInShare(ctx, steps[i], false)
		}
	}
	return admitted, err
}

// decideInSteps charges the local layers last. They are then never held up by a round trip, and never have to give back.
func (t *Ticket) decideInSteps(ctx context.Context, local []limiter.Layer, turn turn) (admitted bool, err error) {
	turn.overtake(local)
	if !decideLocal(local, limiter.Look) { // This comes first, as even to find the steps can take a round trip.
		return false, nil
	}
	steps := t.steps(ctx, turn)
	if admitted, err := t.look(ctx, nil, steps[min(len(steps), 1):]); !admitted {
		return false, err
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
		if delay := s.delay(); delay > 0 && !turn.Sleep(ctx, delay) {
			t.giveBack(ctx, steps[:i+1])
			return false, ctx.Err()
		}
	}
	turn.overtake(local)
	if !decideLocal(local, limiter.Take) {
		t.giveBack(ctx, steps)
		return false, nil
	}
	return true, nil
}

// delay returns how far ahead a step that has been charged is booked.
func (s *step) delay() (delay time.Duration) {
	for _, r := range s.layers {
		delay = max(delay, min(r.decision.Delay, s.maxWait))
	}
	return delay
}

// runInShare gives a call that is not the last two thirds of the time that is left. A silent server would otherwise take it all,
// and the later calls could neither enforce their limits nor tell that there is an outage.
func (t *Ticket) runInShare(ctx context.Context, s step, charge bool) (admitted bool, _ error) {
	if deadline, ok := ctx.Deadline(); ok && s.CanLook() {
		share, cancel := context.WithTimeout(ctx, time.Until(deadline)/3*2)
		defer cancel()
		ctx = share
	}
	return t.run(ctx, s, charge)
}

func (t *Ticket) run(ctx context.Context, s step, charge bool) (admitted bool, _ error) {
	decisions, settle, err := s.Decide(ctx, s.checks, charge, s.maxWait)
	if err == nil && len(decisions) != len(s.checks) {
		err = fmt.Errorf("a %T gave %d decisions for %d checks", s.Gate(), len(decisions), len(s.checks))
	}
	if err == nil && s.CanLook() && !slices.ContainsFunc(decisions, isRefusal) && slices.Contains(decisions, limiter.Decision{}) {
		err = fmt.Errorf("a %T left a check undecided, though none refused", s.Gate())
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
		r.asked = !s.CanLook() || r.decision != limiter.Decision{} // The zero Decision of a gate of the user's own is a refusal.
		admitted = admitted && decisions[place].Allowed
	}
	return admitted, nil
}

func isRefusal(d limiter.Decision) bool { return !d.Allowed && d != limiter.Decision{} }

// giveBack undoes steps that have been charged, also if ctx has ended. The caller has been refused, and has no use for a further error.
func (t *Ticket) giveBack(ctx context.Context, steps []step) {
	for _, s := range steps {
		if !s.CanLook() { // A backend sends a settlement whatever its context.
			_ = s.layers[0].settle(context.WithoutCancel(ctx), 0)
			continue
		}
		for _, r := range s.layers {
			_ = r.settle(ctx, 0)
		}
	}
}
