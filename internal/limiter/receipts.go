package limiter

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/pawl/pawl/internal/line"
	"github.com/pawl/pawl/internal/table"
)

// receipts is the layers of a permit, as a line.Receipt. Those that a line gives are in the order of their limits.
type receipts struct{ layers []Layer }

// spareReceipts keeps a paced queue from making garbage for each task. Each has a layer or more.
var spareReceipts = sync.Pool{New: func() any { return &receipts{make([]Layer, 1)} }}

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
