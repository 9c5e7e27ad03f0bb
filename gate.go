package pawl

import (
	"context"
	"time"

	"github.com/pawl/pawl/internal/gate"
	"github.com/pawl/pawl/internal/limiter"
	"github.com/pawl/pawl/internal/line"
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

// opsOf is the one place that works out what a gate can do. It goes by exact type, and not by optional methods:
// a type that embeds a limiter would inherit those, and its own Decide would be bypassed.
func opsOf(g Gate) gate.Ops {
	switch g := g.(type) {
	case *Limiter:
		return gate.Ops{Bare: g, Local: &g.core, Keyless: true}
	case *Joint:
		return gate.Ops{Bare: g, Local: &g.core, Hooks: limiter.Hooks{Observe: g.core.Observe}}
	case anyKeyedGate:
		return gate.Ops{Bare: g, Local: g.engine()}
	case *wrapped:
		return g.ops
	case wrappedWithPolicy:
		return g.ops
	case *hookedPlan:
		return g.ops
	case interface{ Unwrap() (Gate, Hooks) }:
		if inner, hooks := g.Unwrap(); !isNil(inner) {
			return hooks.around(opsOf(inner))
		}
	}
	return gate.Ops{Bare: g, Adapt: adaptRemote}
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
