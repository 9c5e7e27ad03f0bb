package ledger

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
	"unsafe"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/collection"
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
	credit int64
	// receiptsEnd is when the latest receipt expires. receipts finds them in Book.receipts, and is 0 if there has been none.
	receiptsEnd       time.Duration
	receipts          uint64
	tier, meteredTier uint8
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
		return fmt.Errorf("%w top-up: the id %q was used for an amount of %d, not %d", pawl.ErrInvalid, id, receipts[i].amount, amount)
	case amount > MaxCredit-a.credit:
		return fmt.Errorf("%w top-up: %d more would take the credit of %d above 2^53-1", pawl.ErrInvalid, amount, a.credit)
	}
	a.credit += amount
	if id == "" {
		return nil
	}
	if a.receipts == 0 {
		f.latest++
		a.receipts = f.latest
	}
	a.receiptsEnd = now + ReceiptLife
	f.lists.Put(a.receipts, append(receipts[max(len(receipts)+1-MaxReceipts, 0):], receipt{strings.Clone(id), amount, a.receiptsEnd}))
	return nil
}

func (a *account) move(now time.Duration, tier uint8, allowances []bucket) {
	a.tier = tier
	from, to := allowances[a.meteredTier].meter, allowances[tier].meter
	if to == nil || to == from {
		return
	}
	if from != nil {
		owed := sum(inUse(from, a.used, now), a.excess)
		a.used = to.Charge(to.Carry(a.used, now, from), now, a.excess)
		a.excess = max(owed-inUse(to, a.used, now), 0)
	}
	a.meteredTier = tier
}

// inUse returns the tokens that a state lacks, debt included, rounded up.
func inUse(meter *atomic.Meter, s atomic.State, now time.Duration) int64 {
	bucket := (*tick.Bucket)(meter)
	full := bucket.StateFullAt(now)
	return int64(tick.MulDivUp(max(uint64(s), full)-full, 1, bucket.Scale().Cost))
}

// accountPolicy is a Book as a table.Policy.
type accountPolicy Book

func (*accountPolicy) Width() int { return accountWords }

func (r *accountPolicy) Fresh(words []uint64, _ time.Duration) atomic.State {
	*accountIn(words) = *(*Book)(r).newAccount()
	return 0
}

func (r *accountPolicy) FreshAt(_ atomic.State, words []uint64) time.Duration {
	a := accountIn(words)
	if a.credit > 0 || int(a.tier) != r.plan.Default {
		return atomic.Never
	}
	if meter := r.allowances[a.meteredTier].meter; meter != nil {
		return max(meter.FullAt(a.used), a.receiptsEnd)
	}
	return a.receiptsEnd
}

func (r *accountPolicy) Forgotten(words []uint64) {
	if a := accountIn(words); a.receipts != 0 {
		r.receipts.mu.Lock()
		defer r.receipts.mu.Unlock()
		r.receipts.lists.Delete(a.receipts)
	}
}
