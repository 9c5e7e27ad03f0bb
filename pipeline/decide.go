package pipeline

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/inflight"
	"github.com/pawl/pawl/internal/layers"
	"github.com/pawl/pawl/internal/limiter"
	"github.com/pawl/pawl/internal/once"
)

// placeRetry is the RetryAfter of a limit on work in flight. Nobody knows when a place will be free.
const placeRetry = time.Second

// Terms say how a request is decided. With the zero Terms, that is now and without a wait.
type Terms struct {
	// MaxWait is how long the request may wait for its rates and its places together.
	MaxWait time.Duration
	// Priority is as in [inflight.Request].
	Priority int
	// DryRun has the request wait for nothing. One whose rates would pass within MaxWait is charged ahead, and admitted.
	DryRun bool
	// At, unless it is zero, is the time, as in [pawl.DecideAllAt].
	At time.Time
}

// Decide fills in a zero Verdict. The request passes every claim or is charged to none, and with an error it holds nothing.
//
// The error is a gate's or ctx's, or wraps [ErrMalformed] for more than 64 rates. Shadows give none.
// With local gates, up to 8 claims of which 2 are places or shadows allocate nothing.
func (v *Verdict) Decide(ctx context.Context, claims []Claim, terms Terms) (err error) {
	v.Decision = pawl.Decision{Allowed: true, Limit: math.MaxInt64, Remaining: math.MaxInt64}
	switch rates := v.begin(claims); {
	case rates > limiter.MaxLayers:
		err = fmt.Errorf("%w: %d rates apply to it, want at most %d", ErrMalformed, rates, limiter.MaxLayers)
	case v.sideCount == 0:
		err = v.charge(ctx, &terms)
	default:
		err = v.decideWithSides(ctx, &terms)
	}
	if err != nil {
		v.Decision = pawl.Decision{}
	}
	v.count(err)
	return err
}

// begin gives the verdict its entries, and returns the number of rates that are enforced.
func (v *Verdict) begin(claims []Claim) (rates int32) {
	for i := range claims {
		if l := claims[i].Limit; l.Shadow || l.Places != nil {
			v.sideCount++
		}
	}
	v.entryCount = len(claims)
	if v.entryCount > len(v.fewEntries) || v.sideCount > len(v.fewSides) {
		v.spill = &spill{make([]entry, v.entryCount), make([]side, v.sideCount)}
	}
	entries := v.entries()
	for i := range claims {
		e, c, l := &entries[i], &claims[i], claims[i].Limit
		e.Limit, e.Gate, e.Key, e.Cost, e.check, e.side = l, c.Gate, c.Key, c.Cost, -1, int32(i)-rates
		if !l.Shadow && l.Places == nil {
			e.check, e.side, rates = rates, -1, rates+1
		}
	}
	return rates
}

// decideWithSides takes the places first, as they are free to give back, unless that would hold them during a wait for the rates.
func (v *Verdict) decideWithSides(ctx context.Context, terms *Terms) (err error) {
	admitted := false
	defer func() {
		if !admitted { // Also if a gate or one of its hooks has panicked.
			v.Cancel(ctx)
		}
	}()
	if terms.MaxWait <= 0 || terms.DryRun {
		err = v.takePlaces(ctx, &Terms{})
		if err == nil && v.Allowed {
			err = v.charge(ctx, terms)
		}
	} else {
		began := time.Now()
		err = v.charge(ctx, terms)
		if err == nil && v.Allowed {
			err = v.takePlaces(ctx, &Terms{MaxWait: terms.MaxWait - time.Since(began), Priority: terms.Priority})
		}
	}
	if err == nil && v.Allowed {
		v.askShadows(ctx, terms.At)
		admitted = true
	}
	return err
}

func (v *Verdict) refuse(index int, d pawl.Decision) {
	e := &v.entries()[index]
	v.Decision, v.Refuser, v.Key, v.refuser = d, e.Limit.Name, e.Key, index+1
}

// takePlaces asks the limits on work in flight that are enforced.
func (v *Verdict) takePlaces(ctx context.Context, terms *Terms) error {
	entries, left := v.entries(), terms.MaxWait
	var began time.Time
	if left > 0 && v.sideCount > 1 {
		began = time.Now()
	}
	for i := range entries {
		e := &entries[i]
		if e.Limit.Places == nil || e.Limit.Shadow {
			continue
		}
		s := &v.sides()[e.side]
		if err := s.takePlace(ctx, &e.Claim, max(left, 0), terms.Priority); err != nil {
			return fmt.Errorf("limit %q: %w", e.Limit.Name, err)
		}
		if !s.decision.Allowed {
			v.refuse(i, s.decision)
			return nil
		}
		if !began.IsZero() {
			left = terms.MaxWait - time.Since(began)
		}
	}
	return nil
}

// takePlace returns no error for a refusal.
func (s *side) takePlace(ctx context.Context, c *Claim, maxWait time.Duration, priority int) (err error) {
	s.permit, err = c.Limit.Places.Admit(ctx, inflight.Request{Key: c.Key, Limit: int(c.Cost), MaxWait: maxWait, Priority: priority})
	s.decision = pawl.Decision{Allowed: err == nil, Limit: c.Cost}
	if errors.Is(err, inflight.ErrRefused) {
		s.decision.RetryAfter, err = placeRetry, nil
	}
	s.asked = err == nil
	return err
}

// charge asks the rates that are enforced.
func (v *Verdict) charge(ctx context.Context, terms *Terms) (err error) {
	entries := v.entries()
	checks := slices.Grow(make([]pawl.Check, 0, limiter.FewLayers), len(entries))[:len(entries)-v.sideCount]
	for i := range entries {
		if e := &entries[i]; e.check >= 0 {
			c := &checks[e.check]
			c.Gate, c.Key, c.Cost = e.Gate, e.Key, e.Cost
		}
	}
	t := &v.ticket
	switch {
	case len(checks) == 0:
		return nil
	case !terms.At.IsZero():
		err = t.Decide(ctx, &terms.At, checks)
	case terms.MaxWait > 0 && !terms.DryRun:
		*t, err = pawl.AdmitAll(ctx, terms.MaxWait, checks...)
	default:
		err = t.Decide(ctx, nil, checks)
	}
	v.Decision = t.Decision
	switch {
	case err != nil || t.Allowed:
	case terms.DryRun && !t.Never && !t.Full && !t.Degraded && t.RetryAfter > 0 && t.RetryAfter <= terms.MaxWait:
		v.chargeAhead(ctx)
	default:
		if terms.DryRun && t.RetryAfter > terms.MaxWait {
			t.RetryAfter -= terms.MaxWait
		}
		for i := range entries { // A line can refuse without naming a check. The first then stands for all.
			if entries[i].check == int32(max(t.Refuser, 0)) {
				v.refuse(i, t.Decision)
			}
		}
	}
	return err
}

// chargeAhead puts the rates into debt for a request that would have waited, so that the next would have to wait longer.
func (v *Verdict) chargeAhead(ctx context.Context) {
	v.spill = &spill{append([]entry(nil), v.entries()...), append([]side(nil), v.sides()...)}
	v.Allowed, v.RetryAfter = true, 0
	for i := range v.spill.entries {
		e := &v.spill.entries[i]
		if e.check < 0 {
			continue
		}
		s := side{decision: v.Decision, asked: true}
		if pawl.Adjust(ctx, e.Gate, e.Key, max(e.Cost, 1)) == nil {
			s.settled = once.New(1)
		}
		e.check, e.side, v.spill.sides = -1, int32(v.sideCount), append(v.spill.sides, s)
		v.sideCount++
	}
}

// askShadows puts a request that has been admitted to each shadow on its own.
func (v *Verdict) askShadows(ctx context.Context, at time.Time) {
	entries := v.entries()
	for i := range entries {
		e := &entries[i]
		if !e.Limit.Shadow {
			continue
		}
		var err error
		switch s := &v.sides()[e.side]; {
		case e.Limit.Places != nil:
			_ = s.takePlace(ctx, &e.Claim, 0, 0) // It is then counted as not asked.
		case at.IsZero():
			s.decision, err = e.Gate.Decide(ctx, pawl.Request{Key: e.Key, Cost: e.Cost})
			s.asked = err == nil
			if s.decision.Allowed {
				s.settled = once.New(1)
			}
		default:
			t, err := pawl.DecideAllAt(ctx, at, pawl.Check{Gate: e.Gate, Key: e.Key, Cost: e.Cost})
			s.decision, s.asked = t.Decision, err == nil
			if t.Allowed {
				s.timed = new(layers.Of(&t).Keep())
			}
		}
	}
}

// count counts the request once at each limit, whose claims lie side by side.
func (v *Verdict) count(err error) {
	entries := v.entries()
	if v.refuser > 0 && err == nil {
		entries = entries[v.refuser-1:][:1]
	}
	for i := range entries {
		e := &entries[i]
		counts := e.Limit.Counts
		if counts == nil || i > 0 && counts == entries[i-1].Limit.Counts {
			continue
		}
		if v.Allowed && !v.Degraded && e.side < 0 {
			counts.add(allowed)
			continue
		}
		var d pawl.Decision
		switch asked := v.describe(e, &d); {
		case err != nil || !asked && v.Allowed:
			counts.add(failed)
		case d.Degraded:
			counts.add(degraded)
		case !v.Allowed:
			counts.add(refused)
		case !d.Allowed:
			counts.add(shadowRefused)
		default:
			counts.add(allowed)
		}
	}
}
