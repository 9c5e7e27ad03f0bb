package pawl

import (
	"context"
	"time"

	"github.com/pawl/pawl/internal/gate"
	"github.com/pawl/pawl/internal/limiter"
	"github.com/pawl/pawl/internal/line"
	"github.com/pawl/pawl/internal/table"
)

// Gate gives permits. It is what middleware and queues ask. It must be safe for concurrent use.
// A Gate that has one policy also has the method Policy() Policy, and books as far ahead as MaxWait and that policy allow.
//
// Give a type of your own as a pointer: only then do all who wait on it share a line. To add to a gate, see [Wrap].
type Gate interface {
	// Decide answers a request. A refusal is not an error: an error means that no answer could be had.
	Decide(ctx context.Context, r Request) (Decision, error)
}

// PolicyOf returns the policy that is in force at a gate, if it has one. A quota and a [Joint] have none.
func PolicyOf(g Gate) (p Policy, ok bool) {
	if isNil(g) {
		return Policy{}, false
	}
	if source, ok := opsOf(g).Bare.(policySource); ok {
		return source.Policy(), true
	}
	return Policy{}, false
}

type policySource interface{ Policy() Policy }

func init() {
	gate.Of = func(g any) gate.Ops { return opsOf(g.(Gate)) }
}

func opsOf(g Gate) (ops gate.Ops) {
	findOps(g, &ops)
	return ops
}

// findOps is the one place that works out what a gate can do. It fills in ops, which is zero: to copy that would cost a layer a fifth of its time.
// It goes by exact type, and not by optional methods: a type that embeds a limiter would inherit those, and its own Decide would be bypassed.
// A nil pointer has no Local.
func findOps(g Gate, ops *gate.Ops) {
	ops.Bare = g
	switch g := g.(type) {
	case stringGate:
		ops.Local, ops.Store = g.core(), g.core()
	case *Limiter:
		if g != nil {
			ops.Local, ops.Store, ops.Keyless = &g.core, &g.core, true
		}
	case *Joint:
		if g != nil {
			ops.Local, ops.Hooks.Observe = &g.core, g.core.Observe
		}
	case *wrapped:
		*ops = g.ops
	case wrappedWithPolicy:
		*ops = g.ops
	case *hookedPlan:
		*ops = g.ops
	case anyKeyedGate:
		if !g.isNil() {
			ops.Local, ops.Store = g.engine()
		}
	case interface{ Unwrap() (Gate, Hooks) }:
		ops.Adapt = adaptRemote
		if inner, hooks := g.Unwrap(); !isNil(inner) {
			*ops = hooks.around(opsOf(inner))
		}
	default:
		ops.Adapt = adaptRemote
	}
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

// adaptRemote is gate.Ops.Adapt.
func adaptRemote(bare any) (ask line.AskFunc, policy func() line.Policy) {
	g := bare.(Gate)
	ask = func(ctx context.Context, key string, cost int64, maxWait time.Duration) (line.Decision, error) {
		d, err := g.Decide(ctx, Request{Key: key, Cost: cost, MaxWait: maxWait})
		return line.Decision(d), err
	}
	if source, ok := bare.(policySource); ok {
		policy = func() line.Policy { return source.Policy().rules }
	}
	return ask, policy
}

func isNil(g Gate) bool {
	keyed, ok := g.(anyKeyedGate)
	return g == nil || g == (*Limiter)(nil) || g == (*Joint)(nil) || ok && keyed.isNil()
}
