// Package ledger is the memory store of package quota. An account is held while it changes; the shared capacity is one word.
package ledger

import (
	"fmt"
	"slices"
	"sync"
	stdatomic "sync/atomic"

	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/cacheline"
	"github.com/pawl/pawl/internal/clock"
	"github.com/pawl/pawl/internal/latch"
	"github.com/pawl/pawl/internal/limiter"
	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/table"
	"github.com/pawl/pawl/shard"
)

var errFull = fmt.Errorf("quota: the store has too many accounts for another: %w", limiter.ErrFull)

// Config is a quota's valid Config.
type Config struct {
	Tiers       []Tier
	Default     string
	Shared      policy.Rules
	MaxAccounts int
}

// Book holds the accounts.
type Book struct {
	maxAccounts int
	// rank numbers the books. Whoever holds accounts of several takes them in that order, and after any limiters.
	rank     uint64
	clock    *clock.Clock
	accounts *table.Table[string, *tierSet]
	receipts receiptFile
	// changing guards current, and keeps an account from being moved to a tier while the tiers change.
	changing sync.RWMutex
	current  *tierSet

	shared bucket
	// sharedReturned counts what tickets have given back to the shared capacity. Only the holder of returning adds to it.
	returning      sync.Mutex
	sharedReturned stdatomic.Uint64
	_              cacheline.Pad
	sharedUse      atomic.Word
	_              cacheline.Pad
}

var lastRank stdatomic.Uint64

// New returns a book without accounts.
func New(c Config) (b *Book, err error) {
	b = &Book{maxAccounts: c.MaxAccounts, rank: lastRank.Add(1), clock: new(clock.Clock)}
	b.clock.Start()
	b.current, err = (&tierSet{book: b, names: []string{c.Default}}).next(c.Tiers)
	if err != nil {
		return nil, err
	}
	b.accounts = table.New[string](b.current, table.Config{MaxKeys: c.MaxAccounts, Plan: shard.Detect().Plan(), Clock: b.clock})
	b.shared, err = newBucket(c.Shared, b.clock.Epoch())
	return b, err
}

// held is an account that its holder alone can change, with the tiers that it is under.
type held struct {
	*account
	*tierSet
	// word is nil for a new account that has not been added. Its holder then has a copy.
	word *atomic.Word
	// isNew is set if the account was not in the table.
	isNew bool
}

func (h *held) own() *tier { return &h.tiers[h.tier] }

func (h *held) release() {
	if h.word != nil {
		h.word.Store(0)
	}
}

// tryHold is hold that waits for nothing, and fails for a new account.
func (b *Book) tryHold(name *table.Name[string]) (held, bool) {
	if ref := b.accounts.Find(name); ref.Found() {
		if _, ok := latch.Try(ref.Word()); ok {
			return held{account: accountIn(ref.Extra()), tierSet: ref.Policy(), word: ref.Word()}, true
		}
	}
	return held{}, false
}

// room says whether a new account is added.
type room uint8

const (
	noRoom room = iota
	// usualRoom is up to MaxAccounts, and moreRoom twice that, so that a flood of strangers cannot block a purchase.
	usualRoom
	moreRoom
)

func (b *Book) hold(key string, r room) held {
	name := b.accounts.Name(key)
	if h, ok := b.tryHold(&name); ok {
		return h
	}
	entry := b.accounts.Lock(&name)
	defer entry.Unlock()
	live, added := entry.Live(), false
	if live {
		latch.Hold(entry.Word())
	} else if r != noRoom {
		_, added = entry.Insert(int(r-usualRoom) * b.maxAccounts)
	}
	if !live && !added {
		return held{account: new(account), tierSet: entry.Policy(), isNew: true}
	}
	return held{accountIn(entry.Extra()), entry.Policy(), entry.Word(), added}
}

// Balance returns an account's standing, and does not add it.
func (b *Book) Balance(name string) (tier string, allowance, credit int64) {
	h := b.hold(name, noRoom)
	defer h.release()
	return h.own().Name, h.own().allowance.remaining(h.used, b.clock.Now()), h.credit
}

// change runs a verb that must find room for its account.
func (b *Book) change(name string, verb func(h *held) error) error {
	h := b.hold(name, moreRoom)
	if h.word == nil {
		return errFull
	}
	defer h.release()
	defer b.accounts.ScheduleSweep()
	return verb(&h)
}

// TopUp adds a positive amount of credit, unless the id has been seen.
func (b *Book) TopUp(name string, amount int64, id string) error {
	return b.change(name, func(h *held) error { return b.receipts.topUp(h.account, b.clock.Now(), amount, id) })
}

// Move puts an account in a tier that the book has, or has had.
func (b *Book) Move(name, tier string) error {
	b.changing.RLock()
	defer b.changing.RUnlock()
	return b.change(name, func(h *held) error {
		h.move(b.clock.Now(), tierID(slices.Index(h.names, tier)), h.tiers)
		return nil
	})
}

// Charge takes n tokens from an account and from the shared capacity, whatever their balances.
func (b *Book) Charge(name string, n int64) error {
	return b.change(name, func(h *held) error {
		now := b.clock.Now()
		h.debit(now, n)
		b.changeShared(func(s atomic.State) atomic.State { return b.shared.charge(s, now, n) })
		return nil
	})
}

// Refund repays an account's debt and refills its allowance by n tokens in all, and the shared capacity by as many.
func (b *Book) Refund(name string, n int64) {
	h, now := b.hold(name, noRoom), b.clock.Now()
	defer h.release()
	repaid := min(n, h.spendable()-h.credit)
	h.credit += repaid
	if meter := h.tiers[h.meteredTier].meter; meter != nil {
		excess := min(n-repaid, h.excess)
		h.excess, h.used = h.excess-excess, meter.Refund(h.used, now, n-repaid-excess)
	}
	if b.shared.meter != nil {
		b.changeShared(func(s atomic.State) atomic.State { return b.shared.meter.Refund(s, now, n) })
	}
	b.accounts.ScheduleSweep()
}

// Reset forgets an account's use and debt.
func (b *Book) Reset(name string) {
	h := b.hold(name, noRoom)
	defer h.release()
	h.voidTickets(h.tiers[h.meteredTier].meter)
	h.used, h.excess, h.credit = 0, 0, h.spendable()
	b.accounts.ScheduleSweep()
}

func (b *Book) changeShared(change func(atomic.State) atomic.State) {
	for {
		seen := b.sharedUse.Load()
		if next := change(seen); next == seen || b.sharedUse.CompareAndSwap(seen, next) {
			return
		}
	}
}
