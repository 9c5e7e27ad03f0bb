package pawlredis

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/pawl/pawl"
)

var _, _, _ pawl.Backend = (*Limiter)(nil), (*plan)(nil), (*ledger)(nil)

// planOf returns a check's gate as a plan, or nil if the gate is none of this package's.
func planOf(g pawl.Gate) *plan {
	if l, ok := g.(*Limiter); ok {
		return l.current.Load()
	}
	p, _ := g.(*plan)
	return p
}

// Joins serves [pawl.DecideAll]. Two checks join if their limiters have the same client, and that has a single server
// or their keys are in one group: see [GroupBy].
func (*Limiter) Joins(ctx context.Context, own, other pawl.Check) bool {
	ownPlan, otherPlan := planOf(own.Gate), planOf(other.Gate)
	if ownPlan == nil || otherPlan == nil {
		return false
	}
	a, b := ownPlan.limiter, otherPlan.limiter
	switch {
	case a == b && own.Key == other.Key:
		return true
	case !reflect.ValueOf(a.client).Comparable() || a.client != b.client:
		return false
	}
	key, otherKey := a.redisKey(own.Key), b.redisKey(other.Key)
	return key == otherKey || a.user.Together(ctx, key, otherKey)
}

// step is checks that are decided in one script. Its slices share their indexes.
type step struct {
	checks []pawl.Check
	plans  []*plan
	layers []layer
	// maxWait is how far ahead they can all be booked.
	maxWait time.Duration
}

// DecideStep serves [pawl.DecideAll]. It has the first limiter's [Timeout], and uses [Prepaid] permits only for a lone check of cost 1.
// When Redis fails, each check does what its own limiter's options say.
func (*Limiter) DecideStep(ctx context.Context, checks []pawl.Check, charge bool, maxWait time.Duration) (pawl.Step, error) {
	s, err := newStep(checks, maxWait)
	if err != nil {
		return pawl.Step{}, err
	}
	// A deadline may have passed in an earlier step, which failed open. This one must then get as far as its own options.
	if errors.Is(ctx.Err(), context.Canceled) {
		return pawl.Step{}, ctx.Err()
	}
	if p := s.plans[0]; p.limiter.bank != nil && charge && len(checks) == 1 && checks[0].Cost == 1 && maxWait <= 0 {
		return p.prepaidStep(ctx, checks)
	}
	first, decisions := s.plans[0].limiter, make([]pawl.Decision, len(checks))
	now := first.now()
	spent := make([]memory, len(checks))
	if s.recall(spent, decisions, charge && len(checks) == 1) {
		return pawl.Step{Decisions: decisions}, nil
	}
	terms := first.config.decisionTerms(ctx, 1)
	terms.StandsInOutage = !slices.ContainsFunc(s.plans, func(p *plan) bool { return !p.limiter.config.failsOpen() })
	a, err := first.askLayers(ctx, s.layers, charge, s.maxWait, terms)
	took := first.now() - now
	for i, p := range s.plans {
		l := p.limiter
		var v verdict
		if err == nil {
			decisions[i] = a.decision(i, s.layers[i])
			v.Decision, v.answer.Text = decisions[i], a.of(i)
			l.watch(a.of(i), s.layers[i].key, s.layers[i].policy.policy)
		}
		// A cost that can never pass says nothing of how long Remaining holds, so it is not worth remembering.
		if err == nil && !v.Allowed && !v.Never || a.charged || spent[i].matches {
			spent[i].note(s.question(i), &v, err, l.now()-took, l.now)
		}
		if a.charged && !l.hasTickets.Load() {
			l.hasTickets.Store(true)
		}
	}
	if err != nil {
		substitutes := make([]substitute, len(checks))
		for i, p := range s.plans {
			substitutes[i] = p.substitute()
		}
		return failedStep(ctx, checks, substitutes, charge, err)
	}
	return pawl.Step{Decisions: decisions, Settle: func(ctx context.Context, i int, actual int64) error { return s.settle(ctx, &a, i, actual) }}, nil
}

// prepaidStep decides a lone check of cost 1. A permit that is not used goes back to its block while the node has that, and else to the server.
func (p *plan) prepaidStep(ctx context.Context, checks []pawl.Check) (pawl.Step, error) {
	l, key := p.limiter, checks[0].Key
	v, err := l.decide(ctx, p, pawl.Request{Key: key})
	if err != nil {
		return failedStep(ctx, checks, []substitute{p.substitute()}, true, err)
	}
	return pawl.Step{Decisions: []pawl.Decision{v.Decision}, Settle: func(ctx context.Context, _ int, actual int64) error {
		ctx = context.WithoutCancel(ctx)
		switch {
		case actual > 0:
			return l.adjust(ctx, p, key, actual-1)
		case v.block != nil && v.block.left.Add(1) <= 0:
			return l.alter(ctx, p.policy, key, op{verb: verbGiveBack, n: 1, takenAt: v.block.takenAt})
		case v.answer.Text != "":
			return l.alter(ctx, p.policy, key, op{verb: verbGiveBack, n: 1, takenAt: numberAt(v.answer.Text, timeAt)})
		}
		return nil
	}}, nil
}

func newStep(checks []pawl.Check, maxWait time.Duration) (*step, error) {
	if len(checks) < 1 || len(checks) > maxLayers {
		return nil, fmt.Errorf("%w step: it has %d checks, want 1 to %d", pawl.ErrInvalid, len(checks), maxLayers)
	}
	s := &step{checks, make([]*plan, len(checks)), make([]layer, len(checks)), max(maxWait, 0)}
	for i, c := range checks {
		p := planOf(c.Gate)
		if p == nil {
			return nil, fmt.Errorf("%w step: it has a %T, want a limiter on Redis", pawl.ErrInvalid, c.Gate)
		}
		s.plans[i], s.layers[i] = p, layer{policy: p.policy, key: p.limiter.redisKey(c.Key), cost: c.Cost}
		s.maxWait = min(s.maxWait, p.policy.maxWait)
		switch key := s.layers[i].key; {
		case p.limiter.user.IsClosed():
			return nil, ErrClosed
		case slices.ContainsFunc(s.layers[:i], func(l layer) bool { return l.key == key }):
			return nil, fmt.Errorf("%w checks: two have the same limiter and key, %s", pawl.ErrInvalid, redactKeys(key))
		}
	}
	return s, nil
}

func (s *step) question(i int) question {
	return question{policy: s.layers[i].policy, key: s.layers[i].key, cost: s.layers[i].cost, maxWait: s.maxWait}
}

// recall reports whether a layer is refused from memory. If not, each layer's memory must be told of the call with note.
// A key that has tokens again paces only the calls that would take them. Others may fail elsewhere, and must not use up their turns.
func (s *step) recall(spent []memory, decisions []pawl.Decision, paced bool) (refused bool) {
	for i, p := range s.plans {
		spent[i] = p.limiter.refusals.find(s.question(i))
		spent[i].unpaced = !paced
		if spent[i].matches {
			d, holds := spent[i].repeat(p.limiter.now())
			decisions[i], refused = d, refused || holds
		}
	}
	for i, p := range s.plans {
		if !refused {
			spent[i].send()
		} else if s.layers[i].cost > p.policy.limit { // Or the caller would wait for the other layer in vain.
			decisions[i] = pawl.Decision{Never: true, Limit: p.policy.limit}
		}
	}
	return refused
}

func (s *step) settle(ctx context.Context, a *layersAnswer, i int, actual int64) error {
	l, layer := s.plans[i].limiter, s.layers[i]
	if l.user.IsClosed() {
		return ErrClosed
	}
	defer l.refusals.forget(layer.key)
	if actual < layer.cost {
		return l.settleLayer(ctx, layer, a, i, actual)
	}
	if l.bank != nil {
		defer l.bank.era(layer.key).Add(1)
	}
	return s.plans[i].substitute().adjust(ctx, s.checks[i].Key, actual-layer.cost, l.settleLayer(ctx, layer, a, i, actual))
}
