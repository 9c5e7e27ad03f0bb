package pawlredis

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlredis/internal/batcher"
	"github.com/pawl/pawl/quota"
)

// Store returns the store that keeps the accounts of the named quota in Redis, for all nodes that use the name.
// It takes every option but [Prepaid], [GroupBy] and [LeaseTime], and every client but a ring. Close the quota before the client: that is as [Limiter.Close].
//
// An account's key has no expiry while it has credit, or has been moved to a tier. A decision is one round trip,
// or three under a Shared limit: accounts and the shared capacity are separate keys, so that a cluster can spread them.
func Store(c redis.UniversalClient, name string, opts ...Option) quota.Store {
	return func(plan quota.Config) (quota.Ledger, error) {
		l := &ledger{prefix: keyPrefix(accountKeys, name), sharedKey: keyPrefix(sharedKeys, name), defaultTier: plan.Default}
		err := l.configure(c, opts)
		if err != nil {
			return nil, err
		}
		if _, ring := c.(*redis.Ring); ring {
			return nil, fmt.Errorf("pawlredis: a Store cannot be on a ring, which moves keys without their credit: %w", errors.ErrUnsupported)
		}
		if l.config.leaseTime != 0 {
			return nil, errLeaseTime
		}
		if l.config.prepaid || l.config.group != nil {
			return nil, fmt.Errorf("pawlredis: a Store cannot be Prepaid, or have GroupBy: %w", errors.ErrUnsupported)
		}
		l.shared, err = compile(plan.Shared)
		if err != nil {
			return nil, fmt.Errorf("quota: Shared: %w", err)
		}
		if err := l.SetTiers(plan.Tiers); err != nil {
			return nil, err
		}
		l.connect()
		return l, nil
	}
}

type ledger struct {
	node
	prefix, sharedKey, defaultTier string
	shared                         *compiled
	tiers                          atomic.Pointer[tierList]
}

// tierList has the default first. header lists them for account.lua: each is a rule, the length of its name, and that name.
type tierList struct {
	list   []tier
	header header
}

type tier struct {
	name            string
	allowance       pawl.Policy
	rule            rule
	limit, headroom int64
}

// Close serves [quota.Quota.Close].
func (l *ledger) Close() error { return l.close(func() {}) }

// substitute has the gate of FallBack as it was given: an account's tier is not known without Redis.
func (l *ledger) substitute() substitute {
	return substitute{&l.config, l.shared.limit, func() pawl.Gate { return l.config.fallBack }}
}

// SetTiers changes this node's tiers, as a restart with others would.
func (l *ledger) SetTiers(wanted []quota.Tier) error {
	first := slices.IndexFunc(wanted, func(t quota.Tier) bool { return t.Name == l.defaultTier })
	tiers := new(tierList)
	for _, t := range slices.Concat(wanted[first:], wanted[:first]) {
		var allowance rule
		if t.Allowance == pawl.Unlimited() {
			allowance.limit = math.MaxInt64
		} else if t.Allowance != (pawl.Policy{}) {
			c, err := compile(t.Allowance)
			if err != nil {
				return fmt.Errorf("quota: tier %q: %w", t.Name, err)
			}
			allowance, tiers.header.dated = c.rules[0], tiers.header.dated || c.header.dated
		}
		tiers.list = append(tiers.list, tier{t.Name, t.Allowance, allowance, allowance.limit, t.Headroom})
	}
	tiers.header.pack = func(now time.Time) (packed []byte) {
		for _, t := range tiers.list {
			packed = append(append(t.rule.pack(packed, now), byte(len(t.name))), t.name...)
		}
		return packed
	}
	l.tiers.Store(tiers)
	l.rivalry.forget()
	return nil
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
	switch numberAt(s.answer.Text, verdictAt) {
	case verdictOtherAmount:
		return fmt.Errorf("%w top-up: the id %q was used for an amount of %d, not %d", pawl.ErrInvalid, id, numberAt(s.answer.Text, waitAt), n)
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

func (l *ledger) Charge(ctx context.Context, account string, n int64) error {
	return l.adjust(ctx, account, accountOp{verb: accountCharge, n: min(n, maxExact)}, n, batcher.Terms{})
}

func (l *ledger) Refund(ctx context.Context, account string, n int64) error {
	return l.adjust(ctx, account, accountOp{verb: accountRefund, n: n}, -n, batcher.Terms{})
}

// adjust runs an op on an account, and then charges the shared capacity n tokens, or refunds them if n is negative.
func (l *ledger) adjust(ctx context.Context, account string, o accountOp, n int64, terms batcher.Terms) error {
	l.user.Hold()
	defer l.user.Release()
	_, err := l.ask(ctx, account, o, terms)
	if len(l.shared.rules) == 0 || err != nil && !terms.Stands {
		return l.substitute().adjust(ctx, account, n, err)
	}
	target := batcher.Target{Script: l.scripts.limiter, Key: l.sharedKey, Header: l.shared.header.at(l.date)}
	_, failure := l.call(ctx, target, (&op{verb: verbCharge, n: n}).pack(), batcher.Terms{Stands: true})
	if err != nil {
		return l.substitute().adjust(ctx, account, n, err)
	}
	return failure
}

func (l *ledger) Reset(ctx context.Context, account string) error {
	_, err := l.ask(ctx, account, accountOp{verb: accountReset}, batcher.Terms{})
	return err
}
