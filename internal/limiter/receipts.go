package limiter

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/pawl/pawl/internal/clock"
	"github.com/pawl/pawl/internal/line"
	"github.com/pawl/pawl/internal/table"
)

// receipts is the layers of a permit, as a line.Receipt. Those that a line gives are in the order of their limits.
type receipts struct{ layers []Layer }

// spareReceipts keeps a paced queue from making garbage for each task.
var spareReceipts = sync.Pool{New: func() any { return new(receipts) }}

// receiptsOf copies some layers. bookedEarlier has a bit for each whose state has moved on since its take, and so has no marks.
func receiptsOf(layers []Layer, bookedEarlier uint64) *receipts {
	rs := spareReceipts.Get().(*receipts)
	rs.layers = append(rs.layers[:0], layers...)
	for i := range rs.layers {
		if bookedEarlier>>i&1 != 0 {
			clear(rs.layers[i].marks[:])
		}
	}
	return rs
}

// TakeNow is line.Gate.TakeNow.
func TakeNow(g Gate, r *line.Immediate) line.Receipt {
	rs, ok := r.Spare.(*receipts)
	if !ok {
		rs = spareReceipts.Get().(*receipts)
		r.Spare = rs
	}
	rs.layers = g.Layers(rs.layers, r.Key, r.Cost)
	if !r.Describe && len(rs.layers) == 1 && rs.layers[0].takeSmooth(r.Clock, r.Now) {
		return rs
	}
	if !Try(rs.layers, true) || slices.ContainsFunc(rs.layers, func(l Layer) bool { return l.outcome&isAllowed == 0 }) {
		return nil
	}
	Fold(rs.layers, &r.Decision)
	return rs
}

// takeSmooth is one try at the commonest take, from a lone bucket that refills smoothly. It fills in the receipt, and no decision.
func (l *Layer) takeSmooth(clk *clock.Clock, now time.Duration) (ok bool) {
	at := findPlain(l.Store, l.Key, true)
	if at.word == nil {
		at = l.find(true)
	}
	if at.word == nil || !at.policy.Smooth {
		return false
	}
	bucket := at.policy.Bucket()
	l.policy, l.at = at.policy, now+clk.Since(at.clock)
	if l.at < 0 {
		return false
	}
	l.marks[0], ok = tryTake(at.word, bucket, bucket.Ticks(l.at), l.Cost)
	return ok
}

// one returns storage as a single layer. It writes only what a request gives, which is much faster than a whole Layer.
func one(storage []Layer, s Store, key table.ID, cost int64) []Layer {
	storage = slices.Grow(storage[:0], 1)[:1]
	l := &storage[0]
	l.Store, l.Key, l.Cost, l.Terms, l.series, l.returned = s, key, cost, 0, 0, 0
	return storage
}

// QueueLimits is line.Gate.Limits. Their permits have receipts.
func QueueLimits(g Gate, key string) line.Limits {
	ls := g.Limits(key).(*limits)
	ls.ticketed = true
	return ls
}

func (rs *receipts) GiveBack() { GiveBack(rs.layers) }

func (rs *receipts) SettleCost(_ context.Context, actual int64) (err error) {
	for i := range rs.layers {
		if l := &rs.layers[i]; l.FixedCost() == 0 {
			err = errors.Join(err, l.Settle(actual))
		}
	}
	return err
}

func (rs *receipts) Recycle() { spareReceipts.Put(rs) }

// moveTo gives the same limits, in any order, their outcomes. A permit that was meant for another waiter may have cost more.
func (rs *receipts) moveTo(layers []Layer) {
	for i := range layers {
		l := &layers[i]
		at, _ := slices.BinarySearchFunc(rs.layers, *l, func(a, b Layer) int { return compareLimits(&a, &b) })
		check, terms := l.Check, l.Terms
		*l = rs.layers[at]
		l.Check, l.Terms = check, terms
	}
	rs.Recycle()
}

// GiveBack undoes the take of some layers, as far as their limits still count it.
func GiveBack(layers []Layer) {
	for i := range layers {
		_ = layers[i].Settle(0) // Whoever gives a permit back has no use for an error.
	}
}
