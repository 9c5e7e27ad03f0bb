package pawl

import (
	"context"

	"github.com/pawl/pawl/internal/gate"
	"github.com/pawl/pawl/internal/limiter"
	"github.com/pawl/pawl/internal/misuse"
	"github.com/pawl/pawl/internal/table"
)

// Gate gives permits. It is what middleware and queues ask. It must be safe for concurrent use.
// A Gate that has one policy also has the method Policy() Policy, and books as far ahead as MaxWait and that policy allow.
//
// All who wait on one gate of your own share a line, so make it once and not for each call. To add to a gate, see [Wrap].
type Gate interface {
	// Decide answers a request. A refusal is not an error: an error means that no answer could be had.
	Decide(ctx context.Context, r Request) (Decision, error)
}

// PolicyOf returns the policy that is in force at a gate, if it has one. A quota and a [Joint] have none.
func PolicyOf(g Gate) (p Policy, ok bool) {
	if source, ok := opsOf(g).Bare.(policySource); ok && !isNil(g) {
		return source.Policy(), true
	}
	return Policy{}, false
}

type policySource interface{ Policy() Policy }

func opsOf(g Gate) (ops gate.Ops) {
	findOps(g, &ops)
	return ops
}

// findOps works out what a gate can do. It fills in ops, which is zero, and reports false for a nil gate.
// It goes by exact type, and not by optional methods: a type that embeds a limiter would inherit those, and its own Decide would be bypassed.
func findOps(g Gate, ops *gate.Ops) bool {
	ops.Bare = g
	switch g := g.(type) {
	case stringGate:
		ops.Local, ops.Store = g.core(), g.core()
		return true
	case *Limiter:
		if g != nil {
			ops.Local, ops.Store, ops.Keyless = &g.core, &g.core, true
		}
		return g != nil
	case *Joint:
		if g != nil {
			*ops = *g.describe()
		}
		return g != nil
	case anyKeyedGate:
		if !g.isNil() {
			ops.Local, ops.Store = g.engine()
		}
		return !g.isNil()
	}
	return findOtherOps(g, ops)
}

// findOtherOps is findOps for a gate that is not a plain local one. Its frame is too large for the stack of every waiter.
func findOtherOps(g Gate, ops *gate.Ops) bool {
	if described := gate.Of(g); described != nil {
		*ops = *described
		return true
	}
	ops.Adapt = askingOf
	if misuse.IsNil(g) {
		return false
	}
	if wrapper, ok := g.(interface{ Unwrap() (Gate, Hooks) }); ok {
		if inner, hooks := wrapper.Unwrap(); !isNil(inner) {
			*ops = hooks.around(opsOf(inner))
			return true
		}
	}
	ops.Backend = newRemoteGate(g)
	return true
}

// plainLocal is a short cut past findOps for the commonest layers. It returns nil for any other, and otherwise the key that counts.
func plainLocal(g Gate, key string) (limiter.Store, table.ID) {
	switch g := g.(type) {
	case stringGate:
		return (*limiter.KeyedGate[string])(g.keyedGate), table.IDOf(key)
	case *Limiter:
		if g != nil {
			return &g.core, table.ID{}
		}
	}
	return nil, table.ID{}
}

func isNil(g Gate) bool {
	keyed, ok := g.(anyKeyedGate)
	return g == nil || g == (*Limiter)(nil) || g == (*Joint)(nil) || ok && keyed.isNil()
}
