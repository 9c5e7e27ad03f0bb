// Package ledger is the memory store of package quota. An account is held while it changes; the shared capacity is one word.
package ledger

import (
	"fmt"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/cacheline"
	"github.com/pawl/pawl/internal/clock"
	"github.com/pawl/pawl/internal/latch"
	"github.com/pawl/pawl/internal/table"
	"github.com/pawl/pawl/shard"
)

var errFull = fmt.Errorf("quota: the store has too many accounts for another: %w", pawl.ErrFull)

// Plan is a quota's valid Config, with tiers known by their index.
type Plan struct {
	Tiers       []Tier
	Default     int
	Shared      pawl.Policy
	MaxAccounts int
}

// Tier is one tier of a Plan.
type Tier struct {
	Allowance pawl.Policy
	Headroom  int64
}

// Book holds the accounts.
type Book struct {
	plan       Plan
	clock      *clock.Clock
	accounts   *table.Table[string, *accountPolicy]
	receipts   receiptFile
	allowances []bucket
	shared     bucket
	_          cacheline.Pad
	sharedUse  atomic.Word
	_          cacheline.Pad
}

// New returns a book without accounts.
func New(plan Plan) (b *Book, err error) {
	b = &Book{plan: plan, clock: new(clock.Clock), allowances: make([]bucket, len(plan.Tiers))}
	b.clock.Start()
	b.accounts = table.New[string]((*accountPolicy)(b), plan.MaxAccounts, shard.Detect().Plan(), b.clock)
	for i, tier := range plan.Tiers {
		b.allowances[i], err = newBucket(tier.Allowance, b.clock.Epoch())
		if err != nil {
			return nil, err
		}
	}
	b.shared, err = newBucket(plan.Shared, b.clock.Epoch())
	return b, err
}

func (b *Book) newAccount() *account {
	return &account{tier: uint8(b.plan.Default), meteredTier: uint8(b.plan.Default)}
}

// hold returns an account and its word, in which the caller stores 0 when it is done. It returns nil for a new account,
// unless add is set and the table has room with so many extra places.
func (b *Book) hold(key string, add bool, extra int) (*account, *atomic.Word) {
	name := b.accounts.Name(key)
	if ref := b.accounts.Find(&name); ref.Found() {
		if _, ok := latch.Try(ref.Word()); ok {
			return accountIn(ref.Extra()), ref.Word()
		}
	}
	entry := b.accounts.Lock(&name)
	defer entry.Unlock()
	held := entry.Live()
	if held {
		latch.Hold(entry.Word())
	} else if add {
		_, held = entry.Insert(extra)
	}
	if !held {
		return nil, nil
	}
	return accountIn(entry.Extra()), entry.Word()
}

// Spend charges an account and the shared capacity, or neither.
func (b *Book) Spend(name string, cost int64) pawl.Decision {
	a, word := b.hold(name, true, 0)
	if a == nil {
		limit := b.limit(b.newAccount())
		if cost < 0 || cost > limit {
			return pawl.Decision{Never: true, Limit: limit}
		}
		return pawl.Decision{Full: true, RetryAfter: table.FullRetry, Limit: limit}
	}
	defer word.Store(0)
	own, headroom := b.allowances[a.tier], b.plan.Tiers[a.tier].Headroom
	for {
		sharedUse := b.sharedUse.Load()
		now := b.clock.Now()
		at := atomic.Never
		if cost > 0 {
			at = max(own.earliest(a.used, cost-a.credit), b.shared.earliest(sharedUse, sum(cost, headroom)))
		}
		switch {
		case at == atomic.Never:
			return b.describe(pawl.Decision{Never: true}, a, sharedUse, now)
		case at > now:
			return b.describe(pawl.Decision{RetryAfter: at - now}, a, sharedUse, now)
		}
		if next := b.shared.charge(sharedUse, now, cost); next == sharedUse || b.sharedUse.CompareAndSwap(sharedUse, next) {
			b.debit(a, now, cost)
			return b.describe(pawl.Decision{Allowed: true}, a, next, now)
		}
	}
}

func (b *Book) debit(a *account, now time.Duration, cost int64) {
	own := b.allowances[a.tier]
	covered := min(cost, own.remaining(a.used, now))
	a.used = own.charge(a.used, now, covered)
	a.credit -= cost - covered
	if covered < cost && a.credit == 0 {
		b.accounts.ScheduleSweep()
	}
}

func (b *Book) limit(a *account) int64 {
	return min(sum(b.allowances[a.tier].limit, a.credit), b.shared.limit-b.plan.Tiers[a.tier].Headroom)
}

func (b *Book) describe(d pawl.Decision, a *account, sharedUse atomic.State, now time.Duration) pawl.Decision {
	own := b.allowances[a.tier]
	offered := max(b.shared.remaining(sharedUse, now)-b.plan.Tiers[a.tier].Headroom, 0)
	d.Limit, d.Remaining = b.limit(a), min(sum(own.remaining(a.used, now), a.credit), offered)
	if fullAt := own.earliest(a.used, own.limit); fullAt != atomic.Never {
		d.ResetAfter = max(fullAt-now, 0)
	}
	return d
}

// Balance returns an account's standing, and does not add it.
func (b *Book) Balance(name string) (tier int, allowance, credit int64) {
	a, word := b.hold(name, false, 0)
	if a == nil {
		a = b.newAccount()
	} else {
		defer word.Store(0)
	}
	return int(a.tier), b.allowances[a.tier].remaining(a.used, b.clock.Now()), a.credit
}

// TopUp adds a positive amount of credit, unless the id has been seen.
func (b *Book) TopUp(name string, amount int64, id string) error {
	a, word := b.hold(name, true, b.plan.MaxAccounts)
	if a == nil {
		return errFull
	}
	defer word.Store(0)
	return b.receipts.topUp(a, b.clock.Now(), amount, id)
}

// Move puts an account in a tier.
func (b *Book) Move(name string, tier int) error {
	a, word := b.hold(name, true, b.plan.MaxAccounts)
	if a == nil {
		return errFull
	}
	defer word.Store(0)
	a.move(b.clock.Now(), uint8(tier), b.allowances)
	b.accounts.ScheduleSweep()
	return nil
}
