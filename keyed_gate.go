package pawl

import (
	"context"

	"github.com/pawl/pawl/internal/limiter"
)

// KeyedGate returns the gate that asks k for a request's Key. It can be a part of a [Joint].
func KeyedGate[K ~string](k *Keyed[K]) Gate {
	if k == nil {
		return (*keyedGate[K])(nil)
	}
	return gateOf(k.core.Gate())
}

func gateOf[K ~string](keys *limiter.KeyedGate[K]) Gate {
	if strings, ok := any(keys).(*limiter.KeyedGate[string]); ok {
		return stringGate{(*keyedGate[string])(strings)}
	}
	return (*keyedGate[K])(keys)
}

// keyedGate is the keys of a table, under its own policy or a plan.
// It is used by pointer, so that the gate of a nil Keyed is a nil pointer, which adapters refuse.
type keyedGate[K ~string] limiter.KeyedGate[K]

// anyKeyedGate is a keyedGate of any type of key. No other package's type can have its methods.
type anyKeyedGate interface {
	Gate
	engine() (limiter.Gate, limiter.Store)
	withPolicy(Policy) (Gate, error)
	isNil() bool
}

func (g *keyedGate[K]) core() *limiter.KeyedGate[K] { return (*limiter.KeyedGate[K])(g) }

func (g *keyedGate[K]) Decide(ctx context.Context, r Request) (d Decision, _ error) {
	if g.isNil() {
		return Decision{}, errNilKeyed
	}
	g.core().Decide(ctx, (*limiter.Request)(&r), (*limiter.Decision)(&d))
	return d, nil
}

func (g *keyedGate[K]) Policy() Policy { return Policy{g.core().Policy().Rules} }

func (g *keyedGate[K]) withPolicy(p Policy) (Gate, error) {
	plan, err := g.core().Plan(p.rules)
	if err != nil {
		return nil, err
	}
	return gateOf(plan), nil
}

func (g *keyedGate[K]) engine() (limiter.Gate, limiter.Store) { return g.core(), g.core() }

func (g *keyedGate[K]) isNil() bool { return g == nil }

// stringGate is the gate of a Keyed[string], which has a shorter path.
type stringGate struct{ *keyedGate[string] }

func (g stringGate) Decide(ctx context.Context, r Request) (d Decision, _ error) {
	limiter.DecideString(ctx, (*limiter.KeyedGate[string])(g.keyedGate), (*limiter.Request)(&r), (*limiter.Decision)(&d))
	return d, nil
}
