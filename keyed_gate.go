package pawl

import (
	"context"

	"github.com/pawl/pawl/internal/limiter"
)

// KeyedGate returns the gate that asks k for a request's Key. It can be a part of a [Joint].
func KeyedGate[K ~string](k *Keyed[K]) Gate {
	if strings, ok := any(k).(*Keyed[string]); ok && k != nil {
		return stringGate{(*keyedGate[string])(strings)}
	}
	return (*keyedGate[K])(k)
}

// keyedGate is used by pointer, so that the gate of a nil Keyed is a nil pointer, which adapters refuse.
type keyedGate[K ~string] Keyed[K]

// anyKeyedGate is a keyedGate or a planGate of any type of key. No other package's type can have its methods.
type anyKeyedGate interface {
	Gate
	engine() limiter.Gate
	withPolicy(Policy) (Gate, error)
	isNil() bool
}

func (g *keyedGate[K]) Decide(ctx context.Context, r Request) (d Decision, _ error) {
	if g.isNil() {
		return Decision{}, errNilKeyed
	}
	(*limiter.KeyedGate[K])(&g.core).Decide(ctx, (*limiter.Request)(&r), (*limiter.Decision)(&d))
	return d, nil
}

func (g *keyedGate[K]) Policy() Policy { return (*Keyed[K])(g).Policy() }

func (g *keyedGate[K]) engine() limiter.Gate { return (*limiter.KeyedGate[K])(&g.core) }

func (g *keyedGate[K]) isNil() bool { return g == nil }

// stringGate is the gate of a Keyed[string], which has a shorter path.
type stringGate struct{ *keyedGate[string] }

func (g stringGate) Decide(ctx context.Context, r Request) (d Decision, _ error) {
	limiter.DecideString(ctx, (*limiter.KeyedGate[string])(&g.core), (*limiter.Request)(&r), (*limiter.Decision)(&d))
	return d, nil
}
