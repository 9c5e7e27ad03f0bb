package limiter

import (
	"context"
	"fmt"
	"time"

	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/table"
	"github.com/pawl/pawl/shard"
)

var errNoRoom = fmt.Errorf("quota: the store has too many accounts for another: %w", ErrFull)

// BookConfig is a quota's valid Config.
type BookConfig struct {
	Tiers   []Tier
	Default string
	// Unlimited is the rules of that name. Shared may be the same.
	Shared, Unlimited policy.Rules
	MaxAccounts       int
}

// Book is the memory store of a quota. A request to it is two layers: an account, and the shared capacity, which is a Limiter.
//
// An account is a key of a table, whose plan is the allowance of its tier. One that has had credit or another tier has a
// ledger.Account in its slot's guest. The Book is the [Store] of those keys.
type Book struct {
	*KeyedGate[string]
	keys  Keyed[string]
	tiers tiers
	// shared is nil if there is no such limit.
	shared *Limiter
}

// NewBook returns a book without accounts.
func NewBook(c BookConfig) (*Book, error) {
	b := new(Book)
	if err := b.keys.Init(c.Unlimited, KeyedConfig{MaxKeys: c.MaxAccounts, Plan: shard.Detect().Plan()}); err != nil {
		return nil, err
	}
	b.KeyedGate, b.keys.tiers, b.tiers.names = b.keys.Gate(), &b.tiers, []string{c.Default}
	if c.Shared != c.Unlimited {
		block := new(Block[Limiter])
		b.shared = &block.Owner
		if err := b.shared.Init(&block.First, c.Shared); err != nil {
			return nil, err
		}
	}
	return b, b.SetTiers(c.Tiers)
}

// SetTiers changes the tiers, among which is the default. An account moves to its new allowance at its next request.
func (b *Book) SetTiers(wanted []Tier) error { return b.tiers.set(wanted, b.KeyedGate) }

// Layers returns how many a request has.
func (b *Book) Layers() int {
	if b.shared == nil {
		return 1
	}
	return 2
}

// FillIn makes so many zero layers those of a request.
func (b *Book) FillIn(layers []Layer, account table.ID, cost int64, terms Terms) {
	layers[0].Store, layers[0].Key, layers[0].Cost, layers[0].Terms = b, account, cost, terms|isAccount
	if b.shared == nil {
		return
	}
	l := &layers[1]
	l.Store, l.Cost, l.Terms = b.shared, cost, terms|isCapacity
	if b.tiers.current.Load().haveHeadroom {
		_, g := b.keys.table.FindGuest(new(b.name(account)))
		l.marks[spareMark] = uint64(-b.tiers.of(g.accountOrNil()).Headroom)
	}
}

// Spend charges an account and the shared capacity, or neither. It fills in d.
func (b *Book) Spend(ctx context.Context, account string, cost int64, d *Decision) {
	key := table.IDOf(account)
	if b.shared == nil && cost > 0 {
		// Without a record of credit or a tier, an account is a plain key on the default's plan.
		usual := &b.tiers.of(nil).allowance
		if _, word, g := b.keys.table.FindWord(key); g != nil && g == usual.shared && takeFromWord(usual.policy, word, b.keys.clock, cost, d) != undecided {
			if !d.IsFinal() {
				blame(ctx, b, key, d.RetryAfter)
			}
			return
		}
	}
	var storage [2]Layer
	layers := storage[:b.Layers()]
	b.FillIn(layers, key, cost, 0)
	a := Decide(layers, &Question{})
	Fold(layers, d)
	if !d.IsFinal() {
		layers[a.Slowest].Blame(ctx, d.RetryAfter)
	}
}

func (b *Book) find(key table.ID, ticketed bool) (s spot, r Returns, credit int64) {
	name := b.name(key)
	if ticketed {
		r = b.keys.returns.of(&name)
	}
	ref, g := b.keys.table.FindGuest(&name)
	account := g.accountOrNil()
	if allowance := b.tiers.of(account).allowance.policy; allowance != noAllowance {
		s = spotAt(ref, allowance, b.keys.clock)
	}
	return s, r, account.Spendable()
}

// Balance returns an account's standing, and does not add it.
func (b *Book) Balance(account string) (tier string, allowance, credit int64) {
	h := b.hold(table.IDOf(account), 0, present)
	defer h.release()
	now := b.keys.clock.Now()
	h.enter(now)
	allowance, _ = h.Balance(now)
	return b.tiers.of(h.account()).Name, allowance, h.account().Credit()
}

// change runs a verb that must find room for its account. That is twice the cap, so that a flood of strangers cannot block a purchase.
func (b *Book) change(account table.ID, a access, verb func(h *held, now time.Duration) error) error {
	name := b.name(account)
	h := b.keys.hold(&name, plan{}, a|adds|pastCap, present)
	if h.full {
		return errNoRoom
	}
	defer b.keys.table.ScheduleSweep()
	defer h.release()
	now := b.keys.clock.Now()
	b.keys.enter(&name, &h, now)
	return verb(&h, now)
}

// TopUp adds a positive amount of credit, unless the id has been seen.
func (b *Book) TopUp(account string, amount int64, id string) error {
	return b.change(table.IDOf(account), opensAccount, func(h *held, now time.Duration) error {
		return h.account().TopUp(now, amount, id)
	})
}

// Move puts an account in a tier that the book has, or has had, and moves it to that allowance.
func (b *Book) Move(account, tier string) error {
	key, number := table.IDOf(account), b.tiers.numberOf(tier)
	err := b.change(key, opensAccount, func(h *held, _ time.Duration) error {
		h.account().SetTier(number)
		return nil
	})
	if err != nil {
		return err
	}
	return b.change(key, naming, func(*held, time.Duration) error { return nil })
}

// Charge takes n tokens from an account and from the shared capacity, whatever their balances, or refunds them if n is negative.
func (b *Book) Charge(account string, n int64) error {
	if err := b.Adjust(table.IDOf(account), n); err != nil || b.shared == nil {
		return err
	}
	return b.shared.Adjust(keyless, n)
}

// Adjust is Charge for the account alone. A refund goes first to the credit, which paid last.
func (b *Book) Adjust(account table.ID, n int64) error {
	if n < 0 {
		h, now := b.hold(account, amends, present), b.keys.clock.Now()
		h.enter(now)
		if rest := -n - h.account().Refund(now, -n); rest > 0 {
			h.Refund(now, rest)
		}
		h.release()
		b.keys.table.ScheduleSweep()
		return nil
	}
	// Only in a tier without an allowance does a charge need credit that may not be there.
	for a := naming; ; a |= opensAccount {
		charged := false
		err := b.change(account, a, func(h *held, now time.Duration) error {
			charged = h.Policy != noAllowance || h.account() != nil
			if charged {
				h.debit(now, n)
			}
			return nil
		})
		if charged || err != nil {
			return err
		}
	}
}

// giveBack refunds the credit first, and then the allowance that the layer was charged to, whatever the account's tier is by now.
func (b *Book) giveBack(l Layer, n int64) error {
	paid, a := int64(l.marks[creditMark]), amends
	credit := min(n, paid)
	if credit > 0 {
		a |= opensAccount | adds | pastCap
	}
	name := b.name(l.Key)
	h := b.keys.hold(&name, plan{policy: l.policy}, a, present)
	if h.full {
		return errNoRoom
	}
	if credit > 0 {
		h.account().GiveBack(b.keys.clock.Now(), credit, l.at)
	}
	l.Cost -= paid
	b.keys.settle(&name, &h, &l, n-credit)
	return nil
}
