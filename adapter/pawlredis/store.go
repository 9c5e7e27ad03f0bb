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
// An account's key has no expiry while it has credit or is outside the default tier. A decision is one round trip,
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
}

type tier struct {
	name            string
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
		l.tiers = append(l.tiers, tier{t.Name, allowance.limit, t.Headroom})
		header = append(append(allowance.pack(header), byte(len(t.Name))), t.Name...)
	}
	l.header = string(header)
	return nil
}

type accountVerb uint8

const (
	accountSpend accountVerb = iota + 1
	accountQuote             // Answers as accountSpend would, and spends nothing.
	accountTopUp
	accountMove
)

// standing is an answer of account.lua: what every answer starts with, then the index of the tier, and the credit.
type standing struct {
	reply string
	tier
	allowance, credit int64
}

// ask sends an op: a verb, an amount, and the text of an ID or a tier.
func (l *ledger) ask(ctx context.Context, account string, v accountVerb, n int64, text string) (standing, error) {
	target := batcher.Target{Script: l.accountScript, Key: l.prefix + keyPart(account), Header: l.header}
	reply, err := call(ctx, l.batcher, target, append(pack(nil, float64(v), amount(n)), text...))
	if err != nil {
		return standing{}, err
	}
	return standing{reply: reply, tier: l.tiers[numberAt(reply, 4)], allowance: numberAt(reply, 2), credit: numberAt(reply, 5)}, nil
}

// decision counts the credit in, and the shared capacity's answer.
func (s standing) decision(shared pawl.Decision) pawl.Decision {
	plusCredit := func(n int64) int64 { return n + min(s.credit, math.MaxInt64-n) }
	d := decisionOf(s.reply, min(plusCredit(s.limit), shared.Limit-s.headroom))
	d.Remaining = min(plusCredit(d.Remaining), max(shared.Remaining-s.headroom, 0))
	d.Allowed, d.Never, d.RetryAfter = d.Allowed && shared.Allowed, d.Never || shared.Never, max(d.RetryAfter, shared.RetryAfter)
	if d.Never {
		d.RetryAfter = 0
	}
	return d
}

func (l *ledger) askShared(ctx context.Context, o op) (pawl.Decision, error) {
	reply, err := call(ctx, l.batcher, batcher.Target{Script: l.sharedScript, Key: l.sharedKey, Header: l.shared.header}, o.pack())
	if err != nil {
		return pawl.Decision{}, err
	}
	return decisionOf(reply, l.shared.limit), nil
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
	shared, limited := pawl.Decision{Allowed: true, Limit: math.MaxInt64, Remaining: math.MaxInt64}, len(l.shared.rules) > 0
	start := time.Now()
	if limited {
		quote, err := l.ask(ctx, r.Key, accountQuote, r.Cost, "")
		if err != nil {
			return pawl.Decision{}, err
		}
		o := op{verb: verbPeek, n: r.Cost, headroom: quote.headroom}
		if quote.decision(shared).Allowed {
			o.verb = verbTake
		}
		shared, err = l.askShared(ctx, o)
		if err != nil || !shared.Allowed || o.verb == verbPeek {
			return quote.decision(shared), err
		}
	}
	spent, err := l.ask(ctx, r.Key, accountSpend, r.Cost, "")
	if err != nil {
		return pawl.Decision{}, err
	}
	d := spent.decision(shared)
	// Another request may have spent what was quoted. Once the shared tokens have refilled, a refund would cancel others' use.
	if limited && !d.Allowed && (shared.ResetAfter == 0 || time.Since(start) < shared.ResetAfter) {
		if _, err := l.askShared(ctx, op{verb: verbCharge, n: -r.Cost}); err != nil {
			l.config.onError(err)
		}
	}
	return d, nil
}

func (l *ledger) Balance(ctx context.Context, account string) (quota.Balance, error) {
	s, err := l.ask(ctx, account, accountQuote, 0, "")
	return quota.Balance{Tier: s.name, Allowance: s.allowance, Credit: s.credit}, err
}

func (l *ledger) TopUp(ctx context.Context, account string, n int64, id string) error {
	s, err := l.ask(ctx, account, accountTopUp, n, id)
	if err != nil {
		return err
	}
	switch numberAt(s.reply, 0) {
	case verdictOtherAmount:
		return fmt.Errorf("%w top-up: the id %q was used for an amount of %d, not %d", pawl.ErrInvalid, id, numberAt(s.reply, 1), n)
	case verdictTooMuch:
		return fmt.Errorf("%w top-up: %d more would take the credit of %d above 2^53-1", pawl.ErrInvalid, n, s.credit)
	}
	return nil
}

func (l *ledger) Move(ctx context.Context, account, name string) error {
	if name == l.tiers[0].name {
		name = ""
	}
	_, err := l.ask(ctx, account, accountMove, 0, name)
	return err
}
