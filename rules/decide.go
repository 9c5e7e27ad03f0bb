package rules

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/inflight"
)

// capRetry is the RetryAfter of a limit on work in flight. Nobody knows when a place will be free.
const capRetry = time.Second

var requests = sync.Pool{New: func() any { return new(request) }}

// Decide puts a request to every limit that applies to it. It passes them all or is charged to none, as in [pawl.DecideAll], and never waits.
// Call the verdict's Done when the work has ended. With local gates and up to 8 limits, nothing is allocated for clean values and known keys.
//
// The error is a gate's, or wraps [pawl.ErrInvalid] if the attribute with a cost is no whole number, or over 64 rates apply.
// Shadow limits give none.
func (s *Set) Decide(ctx context.Context, request pawl.Attributes) (v Verdict, err error) {
	err = s.decide(ctx, time.Time{}, request, &v)
	return v, err
}

// DecideAt is Decide at a time of the caller's choosing, as [pawl.DecideAllAt] is. It needs gates that have begun by then: see [pawl.KeysStartAt].
// It leaves out the limits on work in flight.
func (s *Set) DecideAt(ctx context.Context, now time.Time, request pawl.Attributes) (v Verdict, err error) {
	if now.IsZero() {
		return v, fmt.Errorf("%w time: it is the zero Time", pawl.ErrInvalid)
	}
	err = s.decide(ctx, now, request, &v)
	return v, err
}

// decide takes the zero Time for the present.
func (s *Set) decide(ctx context.Context, now time.Time, attributes pawl.Attributes, v *Verdict) error {
	b := s.current()
	if attributes == nil {
		attributes = Attributes(nil)
	}
	r := requests.Get().(*request)
	r.begin(attributes, len(b.attributes))
	err := b.choose(r, v, now.IsZero())
	r.source = nil
	requests.Put(r)
	v.Decision = pawl.Decision{Allowed: true, Limit: math.MaxInt64, Remaining: math.MaxInt64}
	if err == nil && v.hasCaps {
		err = v.takePlaces(ctx, false)
	}
	if err == nil && v.Allowed {
		err = v.charge(ctx, now)
	}
	switch {
	case err != nil:
		v.Decision = pawl.Decision{}
		v.Done()
	case !v.Allowed:
		v.Done()
	case v.hasShadows:
		v.askShadows(ctx, now)
	}
	v.count(err)
	return err
}

// choose gives the verdict the limits that apply.
func (b *book) choose(r *request, v *Verdict, withCaps bool) error {
	r.found = r.found[:0]
	if b.exempt.first(r) >= 0 {
		return nil
	}
	b.applies.appendOwners(r)
	for i := range len(r.found) {
		l := b.limits[r.found[i]]
		if l.isCap() && !withCaps || l.unless.first(r) >= 0 {
			continue
		}
		t, cost := &l.terms[max(l.overrides.first(r), 0)], l.fixedCost
		if t.gate == nil && t.places == 0 {
			continue
		}
		var err error
		if l.cost != nil {
			cost, err = parseCost(r.value(l.cost).text)
		}
		if err != nil && l.shadow {
			l.counts[failed].Add(1)
			continue
		}
		a := v.add()
		a.limit, a.terms, a.key, a.cost = l, t, r.key(l.key), cost
		v.hasCaps, v.hasShadows = v.hasCaps || l.isCap(), v.hasShadows || l.shadow
		if err != nil {
			return fmt.Errorf("%w cost in the attribute %q: %w", pawl.ErrInvalid, l.cost.name, err)
		}
	}
	return nil
}

// takePlaces asks the limits on work in flight that are enforced, or the shadows. They come before the rates, as a place is free to give back.
func (v *Verdict) takePlaces(ctx context.Context, shadows bool) (err error) {
	for i := range v.len {
		a := v.at(i)
		if !a.limit.isCap() || a.limit.shadow != shadows {
			continue
		}
		a.permit, err = a.terms.inFlight.Admit(ctx, inflight.Request{Key: a.key, Limit: a.terms.places})
		a.decision = pawl.Decision{Allowed: err == nil, Limit: int64(a.terms.places)}
		a.asked = err == nil || errors.Is(err, inflight.ErrRefused)
		if err != nil {
			a.decision.RetryAfter = capRetry
		}
		switch {
		case err == nil || shadows:
		case a.asked:
			v.Decision, v.Refuser, v.Key = a.decision, a.limit.name, a.key
			return nil
		default:
			return fmt.Errorf("limit %q: %w", a.limit.name, err)
		}
	}
	return nil
}

// fewLimits is as many as pawl.DecideAll takes without an allocation.
const fewLimits = 8

func decideAll(ctx context.Context, now time.Time, t *pawl.Ticket, checks ...pawl.Check) (err error) {
	if now.IsZero() {
		*t, err = pawl.DecideAll(ctx, checks...)
	} else {
		*t, err = pawl.DecideAllAt(ctx, now, checks...)
	}
	return err
}

// charge asks the rates that are enforced.
func (v *Verdict) charge(ctx context.Context, now time.Time) error {
	checks := make([]pawl.Check, 0, fewLimits)
	for i := range v.len {
		if a := v.at(i); a.isEnforcedRate() {
			a.check, checks = len(checks), append(checks, pawl.Check{Gate: a.terms.gate, Key: a.key, Cost: a.cost})
		}
	}
	if len(checks) == 0 {
		return nil
	}
	t := &v.ticket
	if err := decideAll(ctx, now, t, checks...); err != nil {
		return err
	}
	v.Decision = t.Decision
	for i := range v.len {
		if a := v.at(i); a.isEnforcedRate() {
			a.decision, a.asked = t.DecisionOf(a.check)
			if a.check == t.Refuser {
				v.Refuser, v.Key = a.limit.name, a.key
			}
		}
	}
	return nil
}

func (a *applied) isEnforcedRate() bool { return !a.limit.shadow && !a.limit.isCap() }

// askShadows puts a request that has been admitted to each shadow on its own.
func (v *Verdict) askShadows(ctx context.Context, now time.Time) {
	_ = v.takePlaces(ctx, true) // Shadows give no error.
	for i := range v.len {
		if a := v.at(i); a.limit.shadow && !a.limit.isCap() {
			var t pawl.Ticket
			err := decideAll(ctx, now, &t, pawl.Check{Gate: a.terms.gate, Key: a.key, Cost: a.cost})
			a.decision, a.asked = t.Decision, err == nil
		}
	}
}

func (v *Verdict) count(err error) {
	for i := range v.len {
		switch a := v.at(i); {
		case err != nil || v.Allowed && !a.asked:
			a.limit.counts[failed].Add(1)
		case v.Allowed && a.decision.Allowed:
			a.limit.counts[allowed].Add(1)
		case v.Allowed:
			a.limit.counts[shadowRefused].Add(1)
		case a.limit.name == v.Refuser:
			a.limit.counts[refused].Add(1)
		}
	}
}
