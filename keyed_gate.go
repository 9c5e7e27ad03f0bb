package pawl

import (
	"context"
	"fmt"
	"time"

	"github.com/pawl/pawl/internal/line"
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

func (g *keyedGate[K]) Decide(ctx context.Context, r Request) (Decision, error) {
	if g.isNil() {
		return Decision{}, errNilKeyed
	}
	o := op{n: r.cost(), maxWait: r.MaxWait}
	g.keyed().ask(K(r.Key), &o)
	if !o.Allowed {
		blame(ctx, g, r.Key, o.RetryAfter)
	}
	return o.Decision, nil
}

func (g *keyedGate[K]) Policy() Policy { return g.keyed().Policy() }

func (g *keyedGate[K]) isNil() bool { return g == nil }

func (g *keyedGate[K]) try(key string, n int64) Decision { return g.keyed().try(K(key), n) }

func (g *keyedGate[K]) limits(key string) *limits { return oneLimit(g.limit(key)) }

func (g *keyedGate[K]) limit(key string) localLimit { return &keyLimit[K]{g.keyed(), K(key)} }

func (g *keyedGate[K]) lineOf(key string) *line.Line { return g.lines.of(K(key)) }

func (g *keyedGate[K]) order() rank { return g.rank }

func (g *keyedGate[K]) origin() time.Duration { return line.TimeOf(g.clock.Epoch()) }

func (g *keyedGate[K]) hold(key string) held { return g.keyed().hold(K(key)) }

func (g *keyedGate[K]) cancel(key string, r receipt) {
	g.keyed().giveBack(K(key), &op{verb: verbCancel, receipt: r})
}

func (g *keyedGate[K]) adjust(key string, n int64) {
	g.keyed().Charge(K(key), n)
	g.keyed().Refund(K(key), -n)
}
