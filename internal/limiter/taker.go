package limiter

import (
	"slices"
	"time"

	"github.com/pawl/pawl/internal/clock"
	"github.com/pawl/pawl/internal/line"
	"github.com/pawl/pawl/internal/table"
)

// Taker takes the permits of one worker, which runs a queue's tasks one at a time. It uses one receipt for them all.
// Its gates must have no hooks for keys, as it runs under the executor's lock.
type Taker struct {
	// Clock is the one that gives TakeSmooth its times.
	Clock *clock.Clock
	spare *receipts
}

// Take takes a permit if one is there and nobody waits for it, and fills in d. Otherwise it returns nil. It tells no observer.
func (t *Taker) Take(g Gate, key string, cost int64, d *Decision) line.Receipt {
	rs := t.receipts()
	rs.layers = g.Layers(rs.layers, key, cost)
	if !Try(rs.layers, true) || slices.ContainsFunc(rs.layers, func(l Layer) bool { return l.outcome&isAllowed == 0 }) {
		return nil
	}
	Fold(rs.layers, d)
	return rs
}

// TakeSmooth is one try at the commonest Take, from a lone bucket that refills smoothly. Its result is nil if that has failed.
// now has just been read. next is the key that is likely to follow, or nil.
func (t *Taker) TakeSmooth(g Gate, key, next *table.Bookmark, cost int64, now time.Duration) line.Receipt {
	rs := t.receipts()
	l, at := &rs.layers[0], spot{}
	l.Cost, l.Terms, l.series, l.returned = cost, 0, 0, 0
	switch g := g.(type) {
	case *Limiter:
		l.Store, l.Key = g, keyless
		at = l.find(true)
	case *KeyedGate[string]:
		l.Store, l.Key = g, key.Key()
		k := g.keys
		if next != nil {
			k.table.Prefetch(next)
		}
		if k.mayHoldBack() || !k.returns.areZero() {
			at = l.find(true)
		} else {
			p, word, guest := k.table.FindMarked(key)
			at = plainSpot(g, p, word, guest)
		}
	}
	if at.word == nil || !at.policy.Smooth {
		return nil
	}
	bucket, ok := at.policy.Bucket(), false
	l.policy, l.at = at.policy, now+t.Clock.Since(at.clock)
	if l.at >= 0 {
		l.marks[0], ok = tryTake(at.word, bucket, bucket.Ticks(l.at), cost)
	}
	if !ok {
		return nil
	}
	rs.layers = rs.layers[:1]
	return rs
}

func (t *Taker) receipts() *receipts {
	if t.spare == nil {
		t.spare = spareReceipts.Get().(*receipts)
	}
	return t.spare
}

// Owns reports whether a receipt is the one that the next take will use again.
func (t *Taker) Owns(r line.Receipt) bool { return r == line.Receipt(t.spare) }

// Disown leaves a receipt to the caller, who must then recycle it.
func (t *Taker) Disown(r line.Receipt) {
	if t.Owns(r) {
		t.spare = nil
	}
}

// Close recycles the taker's receipt.
func (t *Taker) Close() {
	if t.spare != nil {
		t.spare.Recycle()
	}
	t.spare = nil
}
