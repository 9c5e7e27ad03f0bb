// Package layers is the engine of pawl.DecideAll: it sorts the checks of a request by where their state is, and charges all or none.
//
// Local limiters and quotas are held together, and decided at one instant. Everything else is decided in steps (steps.go).
package layers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/pawl/pawl/internal/gate"
	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/limiter"
	"github.com/pawl/pawl/internal/misuse"
)

// Max is the most layers of a request. A check has one, or one for each part of a joint.
const Max = limiter.MaxParts

// ErrTooMany is the error for more.
var ErrTooMany = fmt.Errorf("%w checks: want at most %d, counting each part of a joint", misuse.ErrInvalid, Max)

// AddPlain is Add for a limiter or a table without wrappers. It reports false, having added nothing, if Add may fail.
func (t *Ticket) AddPlain(local limiter.Joinable, key string, cost int64) bool {
	if t.count == Max || cost < 0 {
		return false
	}
	for i := range t.layers[:t.count] {
		if other := &t.layers[i]; other.Key == key && (other.Limiter == nil || limiter.SameLimiter(other.Limiter, local)) {
			return false
		}
	}
	l := &t.layers[t.count]
	l.Limiter, l.Key, l.Cost, t.checkOf[t.count] = local, key, max(cost, 1), t.checks
	t.count, t.checks = t.count+1, t.checks+1
	return true
}

// Add adds a check. adapt makes a Backend of a gate that is not local.
func (t *Ticket) Add(ops *gate.Ops, key string, cost int64, adapt func(store any) Backend) error {
	first, check := int(t.count), int(t.checks)
	if first == Max {
		return ErrTooMany
	}
	l, added := &t.layers[first], 1
	l.Cost, t.hasNegative = cmp.Or(cost, 1), t.hasNegative || cost < 0
	if !ops.Keyless {
		l.Key = ops.Hooks.KeyFor(key)
	}
	switch local := ops.Local.(type) {
	case nil:
		book, store := gate.StoreOf(ops.Bare)
		if book == nil {
			t.addRemote(first, adapt(store))
		}
		t.accounts[first].Book, t.hasAccounts = book, t.hasAccounts || book != nil
	case *limiter.Joint:
		var fixed uint8
		added, fixed = local.Layers(t.layers[first:], l.Key, l.Cost)
		t.fixed |= fixed << first
	case limiter.Joinable:
		l.Limiter = local
	}
	if added == 0 {
		return ErrTooMany
	}
	t.count, t.checks = t.count+uint8(added), t.checks+1
	for i := first; i < int(t.count); i++ {
		t.checkOf[i] = uint8(check)
		for j := range first {
			if t.layers[i].Key == t.layers[j].Key && t.sameLimit(i, j) {
				return fmt.Errorf("%w checks: %d and %d have the same limiter and key", misuse.ErrInvalid, t.checkOf[j], check)
			}
		}
	}
	return nil
}

// sameLimit reports whether two layers are known to have their state in one place. A backend looks for that among its own.
func (t *Ticket) sameLimit(i, j int) bool {
	a, b := t.layers[i].Limiter, t.layers[j].Limiter
	switch {
	case a != nil || b != nil:
		return a != nil && b != nil && limiter.SameLimiter(a, b)
	case t.accounts[i].Book != nil || t.accounts[j].Book != nil:
		return t.accounts[i].Book == t.accounts[j].Book
	}
	return misuse.Same(t.remote[i].Gate, t.remote[j].Gate)
}

// Decide charges every layer or none, at the given time unless that is nil. It fills in d, unless it fails.
func (t *Ticket) Decide(ctx context.Context, at *time.Time, d *limiter.Decision) (refuser int, err error) {
	q := limiter.Question{Charge: true}
	if at != nil {
		q.IsTimed, q.At, t.timed, err = true, *at, true, t.checkTime(*at)
	}
	switch {
	case err != nil:
	case t.hasNegative: // Nobody need be asked.
		for i := range t.layers[:t.count] {
			t.layers[i].Never = t.layers[i].Cost < 0
		}
	case t.remote != nil:
		t.admitted, err = t.decideInSteps(ctx)
	default:
		t.admitted = t.decideLocal(&q)
	}
	if err != nil {
		return -1, err
	}
	return t.whole(d), nil
}

// Look decides every layer that can be decided without being charged.
func (t *Ticket) Look(ctx context.Context) error {
	t.decideLocal(&limiter.Question{})
	for _, s := range t.steps(ctx) {
		if s.CanLook {
			if _, err := t.run(ctx, s, false); err != nil {
				return err
			}
		}
	}
	return nil
}

func (t *Ticket) checkTime(at time.Time) error {
	for i := range t.layers[:t.count] {
		l := t.layers[i].Limiter
		if l == nil {
			return fmt.Errorf("pawl: check %d is no local limiter, and cannot be given a time: %w", t.checkOf[i], errors.ErrUnsupported)
		}
		if start := limiter.Start(l); at.Before(start) {
			return fmt.Errorf("%w time: %v is before the limiter of check %d starts, at %v: see StartAt and KeysStartAt",
				misuse.ErrInvalid, at.Round(0), t.checkOf[i], start.Round(0))
		}
	}
	return nil
}

func (t *Ticket) decideLocal(q *limiter.Question) bool {
	layers := t.layers[:t.count]
	if !t.hasAccounts {
		return limiter.DecideAll(layers, q, nil)
	}
	return limiter.DecideAll(layers, q, func(charge bool) bool { return ledger.SpendAll(layers, t.accounts[:], charge) })
}

// Tell tells the observer of a check what concerns it: an admission, its own refusal, or its own error. err is that of Decide.
func (t *Ticket) Tell(ctx context.Context, check int, hooks limiter.Hooks, r limiter.Request, err error) {
	if failure, ok := errors.AsType[*stepError](err); ok && failure.checks>>check&1 != 0 {
		hooks.Tell(ctx, r, limiter.Decision{}, failure.cause)
	} else if own, asked := t.DecisionOf(check); err == nil && asked && (t.admitted || !own.Allowed) {
		hooks.Tell(ctx, r, own, nil)
	}
}
