package jobs

import (
	"context"
	"hash/maphash"
	"math"
	"slices"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/gate"
	"github.com/pawl/pawl/internal/limiter"
	"github.com/pawl/pawl/internal/line"
)

// This file finds the limits behind a check. It looks through wrappers, plans and joints, which may be made for each job,
// and may give many keys one limit. That calls the user's code, so no lock may be held.

// demand is what a job asks of one limit.
type demand struct {
	limit limitKey
	// gate has no wrappers, and key is what they would ask it for.
	gate pawl.Gate
	key  string
	cost float64
	// policy is zero if the gate tells of none.
	policy pawl.Policy
}

func (d demand) hasQueue() bool {
	return slices.ContainsFunc(d.policy.Rules(), func(r pawl.Rule) bool { return r.Kind == pawl.KindLeakyBucket })
}

func demandsOf(checks ...pawl.Check) (all []demand) {
	for _, c := range checks {
		// A wrapper has a description, whatever is inside it.
		ops := gate.Of(pawl.Wrap(c.Gate, pawl.Hooks{Key: func(key string) string { return key }}))
		all = appendDemands(all, ops, c.Key, max(c.Cost, 1))
	}
	return all
}

func appendDemands(all []demand, ops *gate.Ops, key string, cost int64) []demand {
	if ops.Keyless {
		key = ""
	} else {
		key = ops.Hooks.KeyFor(key)
	}
	if len(ops.Parts) > 0 {
		for i := range ops.Parts {
			all = appendDemands(all, &ops.Parts[i].Ops, key, limiter.PartCost(ops.Parts[i].Cost, cost))
		}
		return all
	}
	bare := ops.Bare
	if ops.PlanOf != nil {
		if plan, err := ops.PlanOf(key); err == nil {
			bare = plan.Bare
		}
	}
	g, _ := bare.(pawl.Gate)
	policy, _ := pawl.PolicyOf(g)
	return append(all, demand{limitKey(maphash.Comparable(seed, [2]string{line.Identify(bare), key})), g, key, float64(cost), policy})
}

// refuserOf returns the limit for which a check was refused, and its state. A joint does not say which part that was,
// so it is taken to be the one that has least left for the job, and of those the last to recover.
func refuserOf(ctx context.Context, c pawl.Check, refusal pawl.Decision) (demand, pawl.Decision) {
	parts := demandsOf(c)
	refuser, state, least := parts[0], refusal, math.Inf(1)
	if len(parts) == 1 {
		return refuser, state
	}
	for _, part := range parts {
		d, err := pawl.Peek(ctx, part.gate, part.key)
		left := float64(d.Remaining) / part.cost
		if err != nil { // A part that cannot be seen is the refuser if the others all have room.
			d, left = refusal, math.Nextafter(1, 0)
		}
		if left < least || left == least && d.RetryAfter > state.RetryAfter {
			refuser, state, least = part, d, left
		}
	}
	return refuser, state
}
