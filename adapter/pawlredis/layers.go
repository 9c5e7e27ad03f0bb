package pawlredis

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/pawl/pawl"
)

var _ pawl.Backend = (*Limiter)(nil)

// planOf returns a check's gate as a limiter and a policy. The limiter is nil if the gate is none of this package's.
func planOf(g pawl.Gate) plan {
	switch g := g.(type) {
	case *Limiter:
		return plan{g, g.current.Load()}
	case *plan:
		return *g
	}
	return plan{}
}

// Joins serves [pawl.DecideAll]. Two checks join if their limiters have the same client, and that has a single server
// or their keys are in one group: see [GroupBy].
func (*Limiter) Joins(ctx context.Context, own, other pawl.Check) bool {
	a, b := planOf(own.Gate).limiter, planOf(other.Gate).limiter
	switch {
	case a == nil || b == nil:
		return false
	case a == b && own.Key == other.Key:
		return true
	case !reflect.ValueOf(a.client).Comparable() || a.client != b.client:
		return false
	}
	key, otherKey := a.redisKey(own.Key), b.redisKey(other.Key)
	return key == otherKey || a.batcher.Together(ctx, key, otherKey)
}

// step is checks that are decided in one script. Its slices share their indexes.
type step struct {
	checks   []pawl.Check
	limiters []*Limiter
	layers   []layer
}

// DecideStep serves [pawl.DecideAll]. It has the first limiter's [Timeout], and buys no [Prepaid] permits.
// When Redis fails, each check does what its own limiter's options say.
func (*Limiter) DecideStep(ctx context.Context, checks []pawl.Check, charge bool) (pawl.Step, error) {
	s, err := newStep(checks)
	if err != nil {
		return pawl.Step{}, err
	}
	// A deadline may have passed in an earlier step, which failed open. This one must then get as far as its own options.
	if errors.Is(ctx.Err(), context.Canceled) {
		return pawl.Step{}, ctx.Err()
	}
	first, decisions := s.limiters[0], make([]pawl.Decision, len(checks))
	now := first.now()
	var spent [maxLayers]memory
	if s.recall(&spent, decisions, charge && len(checks) == 1) {
		return pawl.Step{Decisions: decisions}, nil
	}
	terms := first.config.decisionTerms(ctx, 1)
	terms.StandsInOutage = !slices.ContainsFunc(s.limiters, func(l *Limiter) bool { return !l.config.failsOpen })
	a, err := first.askLayers(ctx, s.layers, charge, terms)
	took := first.now() - now
	for i, l := range s.limiters {
		var v verdict
		if err == nil {
			decisions[i] = a.decision(i, s.layers[i])
			v.Decision, v.answer.Text = decisions[i], a.of(i)
			l.watch(a.of(i), s.layers[i].key, s.layers[i].policy.policy)
		}
		// A cost that can never pass says nothing of how long Remaining holds, so it is not worth remembering.
		if err == nil && !v.Allowed && !v.Never || spent[i].matches {
			spent[i].note(s.question(i), &v, err, l.now()-took, l.now)
		}
		if a.charged && !l.hasTickets.Load() {
			l.hasTickets.Store(true)
		}
	}
	if err != nil {
		return failedStep(ctx, checks, charge, err, func(i int) (*config, int64) { return &s.limiters[i].config, s.layers[i].policy.limit })
	}
	return pawl.Step{Decisions: decisions, Settle: func(ctx context.Context, i int, actual int64) error { return s.settle(ctx, &a, i, actual) }}, nil
}

func newStep(checks []pawl.Check) (*step, error) {
	if len(checks) < 1 || len(checks) > maxLayers {
		return nil, fmt.Errorf("%w step: it has %d checks, want 1 to %d", pawl.ErrInvalid, len(checks), maxLayers)
	}
	s := &step{checks, make([]*Limiter, len(checks)), make([]layer, len(checks))}
	for i, c := range checks {
		p := planOf(c.Gate)
		if p.limiter == nil {
			return nil, fmt.Errorf("%w step: it has a %T, want a limiter on Redis", pawl.ErrInvalid, c.Gate)
		}
		s.limiters[i], s.layers[i] = p.limiter, layer{policy: p.policy, key: p.limiter.redisKey(c.Key), cost: c.Cost}
		switch key := s.layers[i].key; {
		case p.limiter.closed.Load():
			return nil, ErrClosed
		case slices.ContainsFunc(s.layers[:i], func(l layer) bool { return l.key == key }):
			return nil, fmt.Errorf("%w checks: two have the same limiter and key, %s", pawl.ErrInvalid, key)
		}
	}
	return s, nil
}

func (s *step) question(i int) question {
	return question{policy: s.layers[i].policy, key: s.layers[i].key, cost: s.layers[i].cost}
}

// recall reports whether a layer is refused from memory. If not, each layer's memory must be told of the call with note.
// A key that has tokens again paces only the calls that would take them. Others may fail elsewhere, and must not use up their turns.
func (s *step) recall(spent *[maxLayers]memory, decisions []pawl.Decision, paced bool) (refused bool) {
	for i, l := range s.limiters {
		spent[i] = l.refusals.find(s.question(i))
		spent[i].unpaced = !paced
		if spent[i].matches {
			d, holds := spent[i].repeat(l.now())
			decisions[i], refused = d, refused || holds
		}
	}
	for i := range s.limiters {
		if !refused {
			spent[i].send()
		}
	}
	return refused
}

func (s *step) settle(ctx context.Context, a *layersAnswer, i int, actual int64) error {
	l, layer := s.limiters[i], s.layers[i]
	if l.closed.Load() {
		return ErrClosed
	}
	if actual < layer.cost {
		defer l.refusals.forget(layer.key)
		return l.settleLayer(ctx, layer, a, i, actual)
	}
	if l.bank != nil {
		defer l.bank.era(layer.key).Add(1)
	}
	return l.config.adjustFallBack(ctx, s.checks[i].Key, actual-layer.cost, l.settleLayer(ctx, layer, a, i, actual))
}
