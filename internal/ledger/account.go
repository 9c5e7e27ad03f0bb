// Package ledger is what a quota's account has besides its allowance: its tier, its credit, and the records that keep credit
// from being given twice. It takes no lock and reads no clock. Package limiter keeps the accounts (book.go).
package ledger

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl/internal/misuse"
	"github.com/pawl/pawl/internal/tick"
)

// These hold for every store.
const (
	// MaxCredit is the greatest whole number that a float64, and so a script in Redis, holds along with all below it.
	MaxCredit = 1<<53 - 1
	// An account remembers up to MaxReceipts top-ups, each for ReceiptLife.
	MaxReceipts = 1000
	ReceiptLife = 30 * 24 * time.Hour

	// Credit can be refunded for spendingLife after it was spent. What is spent within spendingSpan counts as spent at its start.
	spendingLife = 24 * time.Hour
	spendingSpan = time.Hour
)

// Account is guarded by the word of its key, but for Tier and Credit, which anyone may read. A nil Account is a new one, and can only be read.
type Account struct {
	// credit is negative if the account has been charged more than it had, in a tier without an allowance.
	credit atomic.Int64
	tier   atomic.Uint32
	// Both lists have the oldest first.
	receipts []receipt
	spent    []spending
}

// receipt is a top-up that has an ID.
type receipt struct {
	id      string
	amount  int64
	expires time.Duration
}

// spending is credit that has been spent, and has not come back.
type spending struct {
	at     time.Duration
	amount int64
}

// Tier returns the number of the account's tier. That of the default is 0.
func (a *Account) Tier() uint32 {
	if a == nil {
		return 0
	}
	return a.tier.Load()
}

// SetTier changes the tier.
func (a *Account) SetTier(tier uint32) { a.tier.Store(tier) }

// Credit returns the credit, or its debt as a negative number.
func (a *Account) Credit() int64 {
	if a == nil {
		return 0
	}
	return a.credit.Load()
}

// Spendable returns the credit without its debt.
func (a *Account) Spendable() int64 { return max(a.Credit(), 0) }

// FreshAt returns the time from which the account is as a new one.
func (a *Account) FreshAt() (at time.Duration) {
	switch {
	case a == nil:
		return 0
	case a.Credit() != 0 || a.Tier() != 0:
		return tick.Never
	case len(a.spent) > 0:
		at = a.spent[len(a.spent)-1].at + spendingLife
	}
	if len(a.receipts) > 0 {
		at = max(at, a.receipts[len(a.receipts)-1].expires)
	}
	return at
}

// TopUp adds a positive amount of credit, unless the id has been seen.
func (a *Account) TopUp(now time.Duration, amount int64, id string) error {
	a.receipts = slices.DeleteFunc(a.receipts, func(r receipt) bool { return r.expires <= now })
	switch i := slices.IndexFunc(a.receipts, func(r receipt) bool { return r.id == id }); {
	case i >= 0 && a.receipts[i].amount == amount:
		return nil
	case i >= 0:
		return fmt.Errorf("%w top-up: the id %q was used for an amount of %d, not %d", misuse.ErrInvalid, id, a.receipts[i].amount, amount)
	case amount > MaxCredit-a.Spendable():
		return fmt.Errorf("%w top-up: %d more would take the credit of %d above 2^53-1", misuse.ErrInvalid, amount, a.Credit())
	}
	a.add(amount)
	if id != "" {
		a.receipts = append(a.receipts[max(len(a.receipts)+1-MaxReceipts, 0):], receipt{strings.Clone(id), amount, now + ReceiptLife})
	}
	return nil
}

func (a *Account) add(amount int64) { a.credit.Store(min(tick.Sum(a.Credit(), amount), MaxCredit)) }

// Spend takes a positive amount of credit, into debt if need be.
func (a *Account) Spend(now time.Duration, amount int64) {
	amount = min(amount, a.Credit()+MaxCredit)
	a.add(-amount)
	a.expireSpending(now)
	if len(a.spent) == 0 || now-a.spent[len(a.spent)-1].at >= spendingSpan {
		a.spent = append(a.spent, spending{at: now})
	}
	latest := &a.spent[len(a.spent)-1]
	latest.amount = min(latest.amount+amount, MaxCredit)
}

func (a *Account) expireSpending(now time.Duration) {
	a.spent = slices.DeleteFunc(a.spent, func(s spending) bool { return s.at+spendingLife <= now || s.amount == 0 })
}

// unspend takes up to n off the record of what had been spent by a time, the latest first, and returns how much.
func (a *Account) unspend(now time.Duration, n int64, by time.Duration) (taken int64) {
	a.expireSpending(now)
	for i := range slices.Backward(a.spent) {
		if s := &a.spent[i]; s.at <= by {
			part := min(n-taken, s.amount)
			s.amount, taken = s.amount-part, taken+part
		}
	}
	a.expireSpending(now)
	return taken
}

// Refund gives back up to n of the credit that was spent in the last day, repays a debt with the rest, and returns how much that was in all.
func (a *Account) Refund(now time.Duration, n int64) (given int64) {
	if a == nil {
		return 0
	}
	given = max(a.unspend(now, n, now), min(n, -a.Credit()))
	a.add(given)
	return given
}

// GiveBack returns the credit that a ticket spent at a time. While the record of that lasts, it leaves out what a Refund has returned already.
func (a *Account) GiveBack(now time.Duration, n int64, spentAt time.Duration) {
	if recorded := a.unspend(now, n, spentAt); now-spentAt < spendingLife-spendingSpan {
		n = recorded
	}
	a.add(n)
}

// Forgive ends a debt of credit.
func (a *Account) Forgive(now time.Duration) { a.Refund(now, max(-a.Credit(), 0)) }
