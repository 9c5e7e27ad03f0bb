package ledger

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
	"unsafe"

	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/collection"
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
)

// account lies in the extra words of a table's slot, so it has no pointer. The holder of the slot's word guards it.
type account struct {
	// used is a state of the meter of meteredTier, the latest tier that had one. Use outlasts a stay in a tier without.
	used atomic.State
	// excess is the use that the meter cannot hold, as its debt ends some centuries ahead. A faster tier gets it back.
	excess int64
	// credit is negative if the account has been charged more than it had, in a tier without an allowance.
	credit int64
	// keptUntil is when the latest receipt expires, or the counts below stop mattering, whichever is later.
	keptUntil time.Duration
	// receipts finds the receipts in Book.receipts, and is 0 if there has been none.
	receipts uint64
	// returned counts the allowance that tickets have given back. voids counts the resets and changes of meter, which end their refunds.
	returned uint64
	voids    uint16
	// ticketed is set once the account has been charged for a ticket.
	ticketed          bool
	tier, meteredTier tierID
}

const accountWords = (int(unsafe.Sizeof(account{})) + 7) / 8

func accountIn(words []uint64) *account { return (*account)(unsafe.Pointer(&words[0])) }

type receipt struct {
	id      string
	amount  int64
	expires time.Duration
}

// receiptFile holds the receipts of all accounts.
type receiptFile struct {
	mu     sync.Mutex
	latest uint64
	lists  collection.Map[uint64, []receipt]
}

func (f *receiptFile) topUp(a *account, now time.Duration, amount int64, id string) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	receipts := f.lists.Get(a.receipts)
	for len(receipts) > 0 && receipts[0].expires <= now {
		receipts = receipts[1:]
	}
	switch i := slices.IndexFunc(receipts, func(r receipt) bool { return r.id == id }); {
	case i >= 0 && receipts[i].amount == amount:
		return nil
	case i >= 0:
		return fmt.Errorf("%w top-up: the id %q was used for an amount of %d, not %d", misuse.ErrInvalid, id, receipts[i].amount, amount)
	case amount > MaxCredit-max(a.credit, 0):
		return fmt.Errorf("%w top-up: %d more would take the credit of %d above 2^53-1", misuse.ErrInvalid, amount, a.credit)
	}
	a.credit += amount
	if id == "" {
		return nil
	}
	if a.receipts == 0 {
		f.latest++
		a.receipts = f.latest
	}
	a.keptUntil = max(a.keptUntil, now+ReceiptLife)
	f.lists.Put(a.receipts, append(receipts[max(len(receipts)+1-MaxReceipts, 0):], receipt{strings.Clone(id), amount, now + ReceiptLife}))
	return nil
}

// spendable returns the credit without its debt, which only a top-up repays.
func (a *account) spendable() int64 { return max(a.credit, 0) }

// move puts the account in a tier.
func (a *account) move(now time.Duration, to tierID, tiers []tier) {
	a.tier = to
	if tiers[to].allowance.meter != nil {
		a.carry(now, tiers[a.meteredTier].meter, tiers[to].meter)
		a.meteredTier = to
	}
}

// carry converts the account's use from one meter to another. from is nil if it has had none.
func (a *account) carry(now time.Duration, from, to *atomic.Meter) {
	if from == nil || from == to {
		return
	}
	a.voidTickets(from)
	owed := sum(inUse(from, a.used, now), a.excess)
	a.used = to.Charge(to.Carry(a.used, now, from), now, a.excess)
	a.excess = max(owed-inUse(to, a.used, now), 0)
}

// voidTickets comes before the account's use is reset or converted.
func (a *account) voidTickets(meter *atomic.Meter) {
	a.voids++
	a.keepCounts(meter)
}

// keepCounts keeps the account for as long as a ticket from before now can have anything to give back.
func (a *account) keepCounts(meter *atomic.Meter) {
	if meter != nil && a.ticketed {
		a.keptUntil = max(a.keptUntil, meter.FullAt(a.used))
	}
}

func inUse(meter *atomic.Meter, s atomic.State, now time.Duration) int64 {
	return (*tick.Bucket)(meter).InUse(uint64(s), now)
}
