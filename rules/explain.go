package rules

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/pipeline"
)

// This file is for whoever is asked why a customer is refused.

// Explain has each limit that applies, in the file's order, with what is left of it now. It charges nothing.
//
// Each outcome says whether that limit alone would admit the request. A limit whose policy has several rules has an outcome for each.
// One that an override makes unlimited has none. Of a limit on work in flight, Remaining is the free places.
func (s *Set) Explain(ctx context.Context, request pawl.Attributes) ([]Outcome, error) {
	b := s.current()
	r := b.newRequest(request, time.Time{})
	defer r.recycle()
	claims, err := b.appendClaims(nil, r)
	if err != nil {
		return nil, err
	}
	var outcomes []Outcome
	for _, c := range claims {
		explain := explainRate
		if c.Gate == nil {
			explain = explainPlaces
		}
		own, err := explain(ctx, &c)
		if err != nil {
			return nil, fmt.Errorf("limit %q: %w", c.Limit.Name, err)
		}
		outcomes = append(outcomes, own...)
	}
	return outcomes, nil
}

func explainRate(ctx context.Context, c *pipeline.Claim) (outcomes []Outcome, _ error) {
	decisions, err := pawl.PeekRules(ctx, c.Gate, pawl.Request{Key: c.Key, Cost: c.Cost})
	policy, _ := pawl.PolicyOf(c.Gate)
	for i, rule := range policy.Split() {
		if i < len(decisions) {
			o := c.Outcome(decisions[i])
			o.Policy = rule
			outcomes = append(outcomes, o)
		}
	}
	return outcomes, err
}

// explainPlaces says only that the limit applies if its gate cannot count a key's places.
func explainPlaces(ctx context.Context, c *pipeline.Claim) ([]Outcome, error) {
	d := pawl.Decision{Allowed: true, Degraded: true, Limit: c.Cost}
	if counter, ok := c.Limit.Places.(interface {
		InFlight(ctx context.Context, key string) (int, error)
	}); ok {
		taken, err := counter.InFlight(ctx, c.Key)
		if err != nil {
			return nil, err
		}
		d.Degraded, d.Allowed, d.Remaining = false, int64(taken) < d.Limit, max(d.Limit-int64(taken), 0)
	}
	return []Outcome{c.Outcome(d)}, nil
}

// Reset starts the request's key afresh at the named limits, or at all that apply. An unknown name is an error.
//
// It reaches the key under every override, also those that count apart. A limit without a key is reset for everybody.
// Work in flight ends by itself, so it is an error to name such a limit. With either error, nothing has been reset.
func (s *Set) Reset(ctx context.Context, request pawl.Attributes, limits ...string) (err error) {
	b := s.current()
	r := b.newRequest(request, time.Time{})
	defer r.recycle()
	chosen, err := b.named(limits)
	if len(limits) == 0 {
		for _, number := range b.applying(r) {
			chosen = append(chosen, b.limits[number])
		}
	}
	keys := make([][]string, len(chosen))
	for i, l := range chosen {
		keys[i] = slices.Clone(r.keysAt(l))
	}
	if err != nil || r.err != nil {
		return errors.Join(err, r.err)
	}
	for i, l := range chosen {
		if failure := l.reset(ctx, keys[i]); failure != nil {
			err = errors.Join(err, fmt.Errorf("limit %q: %w", l.name, failure))
		}
	}
	return err
}

func (l *limit) reset(ctx context.Context, keys []string) error {
	for _, store := range l.stores {
		for i := 0; i < len(keys) && store.gate != nil; i++ {
			if err := pawl.Reset(ctx, store.gate, keys[i]); err != nil {
				return err
			}
		}
	}
	return nil
}

// named returns the rates that have some names.
func (b *book) named(names []string) (limits []*limit, _ error) {
	for _, name := range names {
		i := slices.IndexFunc(b.limits, func(l *limit) bool { return l.name == strings.TrimSpace(name) })
		switch {
		case i < 0:
			return nil, fmt.Errorf("%w name: the rules have no limit %.40q", pawl.ErrInvalid, name)
		case b.limits[i].isCap():
			return nil, fmt.Errorf("%w name: the limit %q is on work in flight, which cannot be reset", pawl.ErrInvalid, name)
		}
		limits = append(limits, b.limits[i])
	}
	return limits, nil
}
