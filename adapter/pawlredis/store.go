package pawlredis

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlredis/internal/batcher"
	"github.com/pawl/pawl/quota"
)

// Store returns the store that keeps the accounts of the named quota in Redis, for all nodes that use the name.
// It takes every option but [Prepaid] and every client but a ring, and needs no closing.
//
// An account's key has no expiry while it has credit, or has been moved to a tier. A decision is one round trip,
// or three under a Shared limit: accounts and the shared capacity are separate keys, so that a cluster can spread them.
func Store(c redis.UniversalClient, name string, opts ...Option) quota.Store {
	return func(plan quota.Config) (quota.Ledger, error) {
		config, err := configure(c, opts)
		if err != nil {
			return nil, err
		}
		if _, ring := c.(*redis.Ring); ring {
			return nil, fmt.Errorf("pawlredis: a Store cannot be on a ring, which moves keys without their credit: %w", errors.ErrUnsupported)
		}
		if config.prepaid {
			return nil, fmt.Errorf("pawlredis: a Store cannot be Prepaid: %w", errors.ErrUnsupported)
		}
		l := &ledger{
			config: config, batcher: batcher.New(c, config.timeout), accountScript: accountScript, sharedScript: limiterScript,
			prefix: keyPrefix(accountKeys, name), sharedKey: keyPrefix(sharedKeys, name),
		}
		l.now = l.batcher.Now
		l.shared, err = compile(plan.Shared)
		if err != nil {
			return nil, fmt.Errorf("quota: Shared: %w", err)
		}
		return l, l.addTiers(plan)
	}
}

type ledger struct {
	config                      config
	batcher                     *batcher.Batcher
	accountScript, sharedScript *batcher.Script
	prefix, sharedKey           string
	shared                      *compiled
	// tiers has the default first. header lists them for account.lua: each is a rule, the length of its name, and that name.
	tiers  []tier
	header string
	// now is as in Limiter.
	now     func() time.Duration
	rivalry rivalry
}

type tier struct {
	name            string
	allowance       pawl.Policy
	limit, headroom int64
}

func (l *ledger) addTiers(plan quota.Config) error {
	first := slices.IndexFunc(plan.Tiers, func(t quota.Tier) bool { return t.Name == plan.Default })
	var header []byte
	for _, t := range slices.Concat(plan.Tiers[first:], plan.Tiers[:first]) {
		var allowance rule
		if t.Allowance == pawl.Unlimited() {
			allowance.limit = math.MaxInt64
		} else if t.Allowance != (pawl.Policy{}) {
			c, err := compile(t.Allowance)
			if err != nil {
				return fmt.Errorf("quota: tier %q: %w", t.Name, err)
			}
			allowance = c.rules[0]
		}
		l.tiers = append(l.tiers, tier{t.Name, t.Allowance, allowance.limit, t.Headroom})
		header = append(append(allowance.pack(header), byte(len(t.Name))), t.Name...)
	}
	l.header = string(header)
	return nil
}

func (l *ledger) sharedTarget() batcher.Target {
	return batcher.Target{Script: l.sharedScript, Key: l.sharedKey, Header: l.shared.header}
}

func (l *ledger) askShared(ctx context.Context, o op) (verdict, error) {
	a, err := call(ctx, l.batcher, l.sharedTarget(), o.pack(), batcher.Terms{Leads: o.verb == verbTake, StandsInOutage: l.config.failsOpen})
	if err != nil {
		return verdict{}, err
	}
	l.rivalry.watch(a, l.now, l.sharedKey, l.shared.policy, l.config.onError)
	return verdict{o.decision(a, l.shared.limit), a}, nil
}

func (l *ledger) Decide(ctx context.Context, r pawl.Request) (pawl.Decision, error) {
	if err := ctx.Err(); err != nil {
		return pawl.Decision{}, err
	}
	d, err := l.spend(ctx, r)
	if err != nil {
		return l.config.failed(ctx, r, l.shared.limit, err)
	}
	return d, nil
}

// spend charges the account last, so that a failure on the way costs it nothing. It asks the account first,
// so that one which is spent cannot take the shared capacity from others even for a moment.
func (l *ledger) spend(ctx context.Context, r pawl.Request) (pawl.Decision, error) {
	unlimited := pawl.Decision{Allowed: true, Limit: math.MaxInt64, Remaining: math.MaxInt64}
	if len(l.shared.rules) == 0 {
		spent, err := l.ask(ctx, r.Key, accountOp{verb: accountSpend, n: r.Cost}, l.config.decisionTerms(ctx, 1))
		return spent.decision(unlimited), err
	}
	quote, err := l.ask(ctx, r.Key, accountOp{verb: accountQuote, n: r.Cost}, l.config.decisionTerms(ctx, 3))
	if err != nil {
		return pawl.Decision{}, err
	}
	o := op{verb: verbPeek, n: r.Cost, headroom: quote.headroom}
	if quote.decision(unlimited).Allowed {
		o.verb = verbTake
	}
	shared, err := l.askShared(ctx, o)
	if err != nil || !shared.Allowed || o.verb == verbPeek {
		return quote.decision(shared.Decision), err
	}
	spent, err := l.ask(ctx, r.Key, accountOp{verb: accountSpend, n: r.Cost}, batcher.Terms{StandsInOutage: l.config.failsOpen})
	d := spent.decision(shared.Decision)
	// Another request may have spent what was quoted, or the caller has left.
	if err == nil && !d.Allowed || err != nil && (!l.config.failsOpen || !isOutage(ctx, err)) {
		if _, err := call(ctx, l.batcher, l.sharedTarget(), giveBack(r.Cost, shared.answer), batcher.Terms{Stands: true}); err != nil && ctx.Err() == nil {
			l.config.onError(err)
		}
	}
	return d, err
}

func (l *ledger) Balance(ctx context.Context, account string) (quota.Balance, error) {
	s, err := l.ask(ctx, account, accountOp{verb: accountLook}, batcher.Terms{})
	return quota.Balance{Tier: s.name, Allowance: s.Remaining, Credit: s.credit}, err
}

func (l *ledger) TopUp(ctx context.Context, account string, n int64, id string) error {
	s, err := l.ask(ctx, account, accountOp{verb: accountTopUp, n: n, text: id}, batcher.Terms{})
	if err != nil {
		return err
	}
	switch numberAt(s.reply, verdictAt) {
	case verdictOtherAmount:
		return fmt.Errorf("%w top-up: the id %q was used for an amount of %d, not %d", pawl.ErrInvalid, id, numberAt(s.reply, waitAt), n)
	case verdictTooMuch:
		return fmt.Errorf("%w top-up: %d more would take the credit of %d above 2^53-1", pawl.ErrInvalid, n, s.credit)
	}
	return nil
}

// Move stores the name of the default tier too, so that the account stays in it when another becomes the default.
func (l *ledger) Move(ctx context.Context, account, name string) error {
	_, err := l.ask(ctx, account, accountOp{verb: accountMove, text: name}, batcher.Terms{})
	return err
}
