package rules

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/pipeline"
)

// This file chooses the limits of a request. Package pipeline does the rest.

// Verdict is the answer of [Set.Decide].
type Verdict = pipeline.Verdict

// Outcome is what one limit has made of a request.
type Outcome = pipeline.Outcome

// Decide puts a request to every limit that applies to it. It passes them all or is charged to none, as in [pawl.DecideAll], and never waits.
// Call the verdict's Done when the work has ended. With local gates, clean values and known keys, it allocates as [Verdict.Decide] does.
//
// The error is a gate's, or wraps [pipeline.ErrMalformed] and so [pawl.ErrInvalid]: the path has a "." or a "..",
// the attribute with a cost is no whole number, or over 64 rates apply. Shadow limits give none.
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
func (s *Set) decide(ctx context.Context, now time.Time, attributes pawl.Attributes, v *Verdict) (err error) {
	b := s.current()
	r := b.newRequest(attributes, now)
	r.claims, err = b.appendClaims(r.claims[:0], r)
	if !now.IsZero() {
		r.claims = slices.DeleteFunc(r.claims, func(c pipeline.Claim) bool { return c.Gate == nil })
	}
	if err == nil {
		err = v.Decide(ctx, r.claims, pipeline.Terms{At: now})
	} else {
		countErrors(r.claims)
	}
	r.recycle()
	return err
}

// AppendClaims serves the adapters: see [pipeline.Rules].
func (s *Set) AppendClaims(claims []pipeline.Claim, request pawl.Attributes) ([]pipeline.Claim, error) {
	b := s.current()
	r := b.newRequest(request, time.Time{})
	all, err := b.appendClaims(claims, r)
	r.recycle()
	if err != nil {
		countErrors(all[len(claims):])
	}
	return all, err
}

func countErrors(claims []pipeline.Claim) {
	for i, c := range claims {
		if i == 0 || c.Limit.Counts != claims[i-1].Limit.Counts {
			c.Limit.Counts.AddError()
		}
	}
}

// appendClaims appends those of a request, also if it turns out to be malformed.
func (b *book) appendClaims(claims []pipeline.Claim, r *request) ([]pipeline.Claim, error) {
	for i := range len(b.applying(r)) {
		l := b.limits[r.found[i]]
		cost, err := r.costAt(l)
		switch {
		case err != nil && l.shadow:
			l.counts.AddError()
			continue
		case err != nil && r.err == nil:
			r.err = err
		}
		keys := r.keysAt(l)
		for _, t := range r.termsAt(l) {
			for _, key := range keys {
				claims = pipeline.AppendClaim(claims, &t.claimed, t.gate, key, max(cost, int64(t.places)))
			}
		}
	}
	return claims, r.err
}

// applying returns the numbers of the limits that apply to a request, which are also all that is in r.found.
func (b *book) applying(r *request) []int32 {
	r.found = r.found[:0]
	r.readings(b.path) // A path with dots is refused, whatever the rules test.
	if b.exempt.conditions != nil && b.exempt.isSure(r) {
		return nil
	}
	b.applies.appendMatches(r)
	kept := 0
	for i := range len(r.found) {
		owner := match(r.found[i]).owner()
		if unless := &b.limits[owner].unless; unless.conditions == nil || !unless.isSure(r) {
			r.found[kept] = int32(owner)
			kept++
		}
	}
	r.found = r.found[:kept]
	return r.found
}

// termsAt returns those that a request must pass at a limit: of each override that some reading meets, up to the first that all do.
// They last until the next call.
func (r *request) termsAt(l *limit) []*terms {
	start := len(r.found)
	if l.overrides.conditions != nil {
		l.overrides.appendMatches(r)
	}
	if len(r.found) == start {
		return l.usual
	}
	return r.overriddenTerms(l, start)
}

// overriddenTerms is termsAt for the overrides that r.found has from start on, which it takes out.
func (r *request) overriddenTerms(l *limit, start int) []*terms {
	isSure := false
	r.terms = r.terms[:0]
	for i := start; i < len(r.found) && !isSure; i++ {
		m := match(r.found[i])
		if t := &l.terms[m.owner()]; t.until.IsZero() || r.time().Before(t.until) {
			r.addTerms(t)
			isSure = m.isSure()
		}
	}
	if !isSure {
		r.addTerms(&l.terms[0])
	}
	r.found = r.found[:start]
	return r.terms
}

// addTerms adds to r.terms. Two plans of one gate cannot both be charged, so the request is then under one that has the rules of both.
func (r *request) addTerms(t *terms) {
	if t.isUnlimited() {
		return
	}
	i := slices.IndexFunc(r.terms, func(other *terms) bool { return other.store == t.store })
	if i < 0 {
		r.terms = append(r.terms, t)
		return
	}
	both := *r.terms[i]
	both.places = min(both.places, t.places)
	if both.gate != nil && both.policy != t.policy {
		policy := pawl.All(both.policy, t.policy)
		gate, err := pawl.WithPolicy(t.store.gate, policy)
		if err != nil {
			r.err = fmt.Errorf("%w: it can be read as under several overrides of the limit %q", pipeline.ErrMalformed, t.claimed.Name)
			return
		}
		both.policy, both.gate = policy, gate
	}
	r.terms[i] = &both
}
