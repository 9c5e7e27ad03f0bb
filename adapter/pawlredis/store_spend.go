package pawlredis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlredis/internal/batcher"
)

// This file is the decisions of a store, and their settlement.

func (l *ledger) Decide(ctx context.Context, r pawl.Request) (pawl.Decision, error) {
	if err := ctx.Err(); err != nil {
		return pawl.Decision{}, err
	}
	s := spending{ledger: l, account: r.Key, cost: r.Cost}
	d, err := s.decide(ctx, true)
	if err != nil {
		return l.substitute().decide(ctx, r, err)
	}
	return d, nil
}

// Joins has every account be a step of its own. It is true only for the same one twice, which DecideStep then refuses.
func (*ledger) Joins(_ context.Context, own, other pawl.Check) bool {
	a, isStore := own.Gate.(*ledger)
	return isStore && other.Gate == pawl.Gate(a) && own.Key == other.Key
}

// DecideStep books nothing, as a quota never does.
func (l *ledger) DecideStep(ctx context.Context, checks []pawl.Check, charge bool, _ time.Duration) (pawl.Step, error) {
	switch {
	case len(checks) != 1:
		return pawl.Step{}, fmt.Errorf("%w checks: two have the same quota and account", pawl.ErrInvalid)
	case errors.Is(ctx.Err(), context.Canceled):
		return pawl.Step{}, ctx.Err()
	}
	s := &spending{ledger: l, account: checks[0].Key, cost: checks[0].Cost}
	d, err := s.decide(ctx, charge)
	if err != nil {
		return failedStep(ctx, checks, []substitute{l.substitute()}, charge, err)
	}
	return pawl.Step{Decisions: []pawl.Decision{d}, Settle: s.settle}, nil
}

// Peek changes nothing: unlike a decision that is not charged, it does not move the account to this node's allowance.
func (l *ledger) Peek(ctx context.Context, account string) (pawl.Decision, error) {
	s, err := l.ask(ctx, account, accountOp{verb: accountLook, n: 1}, batcher.Terms{})
	if err != nil || len(l.shared.rules) == 0 {
		return s.decision(unlimited), err
	}
	capacity := op{verb: verbPeek, n: 1 + s.headroom}
	target := batcher.Target{Script: l.scripts.limiter, Key: l.sharedKey, Header: l.shared.header.at(l.date)}
	a, err := l.call(ctx, target, capacity.pack(), batcher.Terms{})
	if err != nil {
		return pawl.Decision{}, err
	}
	return s.decision(capacity.decision(a, l.shared.limit)), nil
}

func (*ledger) PeekRules(context.Context, string, int64) ([]pawl.Decision, error) {
	return nil, fmt.Errorf("pawlredis: a quota has no one policy: %w", errors.ErrUnsupported)
}

func (*ledger) WithPolicy(pawl.Policy) (pawl.Gate, error) {
	return nil, fmt.Errorf("pawlredis: the accounts of a quota have tiers, and no plans: %w", errors.ErrUnsupported)
}

// unlimited is the answer of a shared capacity that has no limit.
var unlimited = pawl.Decision{Allowed: true, Limit: math.MaxInt64, Remaining: math.MaxInt64}

// spending is one request to a store, with the answers that it has had.
type spending struct {
	*ledger
	account string
	cost    int64
	spent   standing
	// capacity is the shared one's answer.
	capacity layersAnswer
}

func (s *spending) sharedLayer(headroom int64) layer {
	return layer{s.shared, s.sharedKey, s.cost, headroom}
}

// decide charges the account last, so that a failure on the way costs it nothing. It asks the account first,
// so that one which is spent cannot take the shared capacity from others even for a moment.
func (s *spending) decide(ctx context.Context, charge bool) (d pawl.Decision, err error) {
	o := accountOp{verb: accountQuote, n: s.cost}
	if len(s.shared.rules) == 0 {
		if charge {
			o.verb = accountSpend
		}
		s.spent, err = s.ask(ctx, s.account, o, s.config.decisionTerms(ctx, 1))
		return s.spent.decision(unlimited), err
	}
	s.user.Hold()
	defer s.user.Release()
	quote, err := s.ask(ctx, s.account, o, s.config.decisionTerms(ctx, 3))
	if err != nil {
		return pawl.Decision{}, err
	}
	charge = charge && quote.decision(unlimited).Allowed
	capacity := s.sharedLayer(quote.headroom)
	terms := batcher.Terms{Leads: charge, StandsInOutage: s.config.failsOpen()}
	s.capacity, err = s.askLayers(ctx, []layer{capacity}, charge, 0, terms)
	if err != nil || !s.capacity.charged {
		s.user.Forgo(s.prefix+keyPart(s.account), 1)
	}
	if err != nil {
		return pawl.Decision{}, err
	}
	s.watch(s.capacity.Text, s.sharedKey, s.shared.policy)
	shared := s.capacity.decision(0, capacity)
	if !s.capacity.charged {
		return quote.decision(shared), nil
	}
	o.verb = accountSpend
	s.spent, err = s.ask(ctx, s.account, o, batcher.Terms{StandsInOutage: s.config.failsOpen()})
	d = s.spent.decision(shared)
	// Another request may have spent what was quoted, or the caller has left.
	if err == nil && !d.Allowed || err != nil && (!s.config.failsOpen() || !isOutage(ctx, err)) {
		if err := s.settleLayer(ctx, capacity, &s.capacity, 0, 0); err != nil && ctx.Err() == nil {
			s.config.onError(err)
		}
	}
	return d, err
}

func (s *spending) settle(ctx context.Context, _ int, actual int64) error {
	stands := batcher.Terms{Stands: true}
	if more := actual - s.cost; more > 0 {
		return s.adjust(ctx, s.account, accountOp{verb: accountCharge, n: min(more, maxExact)}, more, stands)
	}
	s.user.Hold()
	defer s.user.Release()
	// The receipt names its allowance by an index into the tiers of that time.
	refund := refundOf(s.spent.answer, s.cost, 1, s.spent.answer.Later, s.cost-actual)
	_, err := s.askUnder(ctx, s.spent.tiers, s.account, refund, stands)
	return cmp.Or(err, s.settleLayer(ctx, s.sharedLayer(0), &s.capacity, 0, actual))
}
