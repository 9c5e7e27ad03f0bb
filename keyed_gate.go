package pawl

import (
	"context"
	"fmt"
	"time"

	"github.com/pawl/pawl/atomic"
)

// KeyedGate returns the gate that asks k for a request's Key. It can be a part of a [Joint].
func KeyedGate[K ~string](k *Keyed[K]) Gate { return (*keyedGate[K])(k) }

// keyedGate is used by pointer, so that the gate of a nil Keyed is a nil pointer, which adapters refuse.
type keyedGate[K ~string] Keyed[K]

func (g *keyedGate[K]) keyed() *Keyed[K] { return (*Keyed[K])(g) }

var errNilKeyed = fmt.Errorf("%w gate: its Keyed is nil", ErrInvalid)

// localKeyedGate is any keyedGate. No other package's type can have its methods.
type localKeyedGate interface {
	holdable
	isNil() bool
	wait(ctx context.Context, r Request) error
	reserve(r Request) Reservation
}

func (g *keyedGate[K]) Decide(_ context.Context, r Request) (Decision, error) {
	if g.isNil() {
		return Decision{}, errNilKeyed
	}
	o := op{n: r.cost(), maxWait: r.MaxWait}
	g.keyed().do(K(r.Key), &o)
	return o.Decision, nil
}

func (g *keyedGate[K]) Policy() Policy { return g.keyed().Policy() }

func (g *keyedGate[K]) isNil() bool { return g == nil }

func (g *keyedGate[K]) wait(ctx context.Context, r Request) error {
	return g.keyed().WaitN(ctx, K(r.Key), r.cost())
}

func (g *keyedGate[K]) reserve(r Request) Reservation {
	return g.keyed().Reserve(K(r.Key), r.cost(), r.MaxWait)
}

func (g *keyedGate[K]) order() rank { return g.rank }

func (g *keyedGate[K]) origin() time.Time { return g.clock.Epoch() }

func (g *keyedGate[K]) hold(key string) held {
	k := g.keyed()
	entry := k.table.Lock(K(key))
	regime := entry.Regime()
	h := held{cell: cell{kernel: regime}, pausedUntil: k.pausedUntil(K(key)), owner: entry.Mutex()}
	if regime.shape != shapeNone && !entry.Live() {
		added := entry // A copy, so that only a new key allocates.
		h.added, h.forget = add(&added), added.Forget
		entry = added
	}
	switch {
	case regime.shape == shapeNone:
	case h.added == atomic.Unset:
		h.cell, h.full, h.admitWhenFull = regime.freshCell(entry.Floor()), true, k.config.admitWhenFull
	case regime.shape == shapeWord:
		h.seal(entry.Word())
	default:
		h.lock(entry.Cell())
	}
	return h
}

func (g *keyedGate[K]) cancel(key string, r receipt) {
	g.keyed().giveBack(K(key), &op{verb: verbCancel, receipt: r})
}

func (g *keyedGate[K]) adjust(key string, n int64) {
	g.keyed().Charge(K(key), n)
	g.keyed().Refund(K(key), -n)
}

func (g *keyedGate[K]) paused(key string) bool { return g.keyed().paused(K(key)) }
