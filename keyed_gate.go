package pawl

import (
	"context"
	"fmt"
	"time"

	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/clock"
	"github.com/pawl/pawl/internal/line"
	"github.com/pawl/pawl/internal/table"
)

// KeyedGate returns the gate that asks k for a request's Key. It can be a part of a [Joint].
func KeyedGate[K ~string](k *Keyed[K]) Gate { return (*keyedGate[K])(k) }

// keyedGate is used by pointer, so that the gate of a nil Keyed is a nil pointer, which adapters refuse.
type keyedGate[K ~string] Keyed[K]

func (g *keyedGate[K]) keyed() *Keyed[K] { return (*Keyed[K])(g) }

var errNilKeyed = fmt.Errorf("%w gate: its Keyed is nil", ErrInvalid)

// localKeyedGate is any keyedGate. No other package's type can have its methods.
type localKeyedGate interface {
	Gate
	policySource
	holdable
	isNil() bool
}

func (g *keyedGate[K]) Decide(ctx context.Context, r Request) (d Decision, _ error) {
	if g.isNil() {
		return Decision{}, errNilKeyed
	}
	name := g.name(r.Key)
	if !g.keyed().takeNow(&name, r.cost(), &d).settles(r.MaxWait) {
		d = g.keyed().takeInTurn(&name, r.cost(), r.MaxWait)
	}
	if !d.Allowed {
		blame(ctx, g, r.Key, d.RetryAfter)
	}
	return d, nil
}

func (g *keyedGate[K]) name(key string) table.Name[K] { return g.table.Name(K(key)) }

func (g *keyedGate[K]) Policy() Policy { return g.keyed().Policy() }

func (g *keyedGate[K]) isNil() bool { return g == nil }

func (g *keyedGate[K]) try(key string, n int64) Decision { return g.keyed().try(new(g.name(key)), n) }

func (g *keyedGate[K]) limits(key string) *limits { return oneLimit(g.limit(key)) }

func (g *keyedGate[K]) limit(key string) localLimit { return &keyLimit[K]{g.keyed(), g.name(key)} }

func (g *keyedGate[K]) lineOf(key string) *line.Line {
	if g.lines.count.Load() == 0 {
		return nil
	}
	return g.lines.of(new(g.name(key)))
}

func (g *keyedGate[K]) order() rank { return g.rank }

func (g *keyedGate[K]) origin() time.Duration { return line.TimeOf(g.clock.Epoch()) }

func (g *keyedGate[K]) hold(key string) held { return g.keyed().hold(new(g.name(key))) }

func (g *keyedGate[K]) find(key string) (*kernel, *atomic.Word, []uint64) {
	k, name := g.keyed(), g.name(key)
	if k.mayHoldBack() && k.holdsBack(&name) {
		return nil, nil, nil
	}
	ref := k.table.Find(&name)
	switch regime := ref.Regime(); {
	case regime.shape == shapeNone:
		return regime, nil, nil
	case !ref.Found():
		return nil, nil, nil
	case regime.shape == shapeWord:
		return regime, ref.Word(), nil
	case regime.Width() > table.WidestInline: // Only the holder of its word can look for a state that lies apart.
		return nil, nil, nil
	default:
		return regime, ref.Word(), ref.Further()
	}
}

func (g *keyedGate[K]) timeBase() *clock.Clock { return g.clock }

func (g *keyedGate[K]) cancel(key string, r *receipt) {
	g.keyed().giveBack(K(key), &op{verb: verbCancel, receipt: r})
}

func (g *keyedGate[K]) adjust(key string, n int64) {
	g.keyed().Charge(K(key), n)
	g.keyed().Refund(K(key), -n)
}
