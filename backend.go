package pawl

import (
	"context"

	"github.com/pawl/pawl/internal/layers"
	"github.com/pawl/pawl/internal/limiter"
)

// Backend is a gate that keeps its state elsewhere, and can still do for [DecideAll] all that a local one does. Package pawlredis has them.
// Only the author of a back end needs this. The gates of its checks have no wrappers, and their costs are positive.
//
// A Backend that also has the method WithPolicy(Policy) (Gate, error) serves [WithPolicy].
type Backend interface {
	Gate
	// Joins reports whether two checks can be decided at one instant. With one check as both, it reports whether that one's Gate is
	// the back end itself. So a type that merely embeds a back end is asked through its own Decide.
	Joins(ctx context.Context, own, other Check) bool
	// DecideStep decides checks that join the first. It charges them only if all admit the request, and charge is set.
	DecideStep(ctx context.Context, checks []Check, charge bool) (Step, error)
}

// Step is the answer of a [Backend].
type Step struct {
	// Decisions has each check's own. One may be left zero if another refuses.
	Decisions []Decision
	// Settle is [Ticket.Settle] for a step that has been charged. It is called at most once for each check, and must take effect though ctx has ended.
	Settle func(ctx context.Context, check int, actual int64) error
}

// asBackend returns nil for a gate that is none.
func asBackend(g Gate) Backend {
	if b, ok := g.(Backend); ok && b.Joins(context.Background(), Check{Gate: g}, Check{Gate: g}) {
		return b
	}
	return nil
}

// backendOf describes a gate that is not local.
func backendOf(store any) layers.Backend {
	g := store.(Gate)
	b := asBackend(g)
	if b == nil {
		return ownGate(g)
	}
	convert := func(c layers.Check) Check { return Check{c.Gate.(Gate), c.Key, c.Cost} }
	return layers.Backend{
		Gate: g, CanLook: true, CanRefund: true,
		Joins: func(ctx context.Context, own, other layers.Check) bool {
			return b.Joins(ctx, convert(own), convert(other))
		},
		Decide: func(ctx context.Context, checks []layers.Check, charge bool) ([]limiter.Decision, layers.SettleFunc, error) {
			converted := make([]Check, len(checks))
			for i, c := range checks {
				converted[i] = convert(c)
			}
			step, err := b.DecideStep(ctx, converted, charge)
			decisions := make([]limiter.Decision, len(step.Decisions))
			for i, d := range step.Decisions {
				decisions[i] = limiter.Decision(d)
			}
			return decisions, step.Settle, err
		},
	}
}

// ownGate describes a gate that can only be asked.
func ownGate(g Gate) layers.Backend {
	_, canRefund := g.(adjustable)
	return layers.Backend{
		Gate: g, CanRefund: canRefund,
		Decide: func(ctx context.Context, checks []layers.Check, _ bool) ([]limiter.Decision, layers.SettleFunc, error) {
			c := checks[0]
			d, err := g.Decide(ctx, Request{Key: c.Key, Cost: c.Cost})
			settle := func(ctx context.Context, _ int, actual int64) error { return Adjust(ctx, g, c.Key, actual-c.Cost) }
			return []limiter.Decision{limiter.Decision(d)}, settle, err
		},
	}
}
