package ledger

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/atomic"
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

type account struct {
	mu      sync.Mutex
	retired bool
	tier    uint8
	// used is a state of meter, which is that of the latest tier that had one. Use outlasts a stay in a tier without.
	meter *atomic.Meter
	used  atomic.State
	// excess is the use that meter cannot hold, as its debt ends some centuries ahead. A faster tier gets it back.
	excess   int64
	credit   int64
	receipts []receipt
}

type receipt struct {
	id      string
	amount  int64
	expires time.Duration
}

func (a *account) topUp(now time.Duration, amount int64, id string) error {
	a.receipts = slices.DeleteFunc(a.receipts, func(r receipt) bool { return r.expires <= now })
	switch i := slices.IndexFunc(a.receipts, func(r receipt) bool { return r.id == id }); {
	case i >= 0 && a.receipts[i].amount == amount:
		return nil
	case i >= 0:
		return fmt.Errorf("%w top-up: the id %q was used for an amount of %d, not %d", pawl.ErrInvalid, id, a.receipts[i].amount, amount)
	case amount > MaxCredit-a.credit:
		return fmt.Errorf("%w top-up: %d more would take the credit of %d above 2^53-1", pawl.ErrInvalid, amount, a.credit)
	}
	if a.credit += amount; id != "" {
		a.receipts = slices.Delete(a.receipts, 0, max(len(a.receipts)+1-MaxReceipts, 0))
		a.receipts = append(a.receipts, receipt{strings.Clone(id), amount, now + ReceiptLife})
	}
	return nil
}

func (a *account) move(now time.Duration, tier uint8, meter *atomic.Meter) {
	if a.tier = tier; meter == nil || meter == a.meter {
		return
	}
	if a.meter != nil {
		owed := sum(inUse(a.meter, a.used, now), a.excess)
		a.used = meter.Charge(meter.Carry(a.used, now, a.meter), now, a.excess)
		a.excess = max(owed-inUse(meter, a.used, now), 0)
	}
	a.meter = meter
}

// inUse returns the tokens that a state lacks, debt included, rounded up.
func inUse(meter *atomic.Meter, s atomic.State, now time.Duration) int64 {
	full, _ := meter.Take(0, now, 0)
	token, _ := meter.Take(0, 0, 1)
	return int64(tick.MulDivUp(uint64(max(s, full)-full), 1, uint64(token)))
}

// regime tells the table when an account is as a new one would be. It is the default tier.
type regime uint8

func (regime) Meter() *atomic.Meter { return nil }

func (r regime) Retire(a *account, by time.Duration) (freshAt time.Duration) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.meter != nil {
		freshAt = a.meter.FullAt(a.used)
	}
	if last := len(a.receipts) - 1; last >= 0 {
		freshAt = max(freshAt, a.receipts[last].expires)
	}
	if a.credit > 0 || a.tier != uint8(r) {
		freshAt = atomic.Never
	}
	a.retired = freshAt <= by
	return freshAt
}
