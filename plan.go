package pawl

import (
	"context"
	"errors"
	"fmt"

	"github.com/pawl/pawl/internal/gate"
	"github.com/pawl/pawl/internal/limiter"
)

// WithPolicy returns a gate that has g's keys, and judges them by p. It serves plans, and overrides for single keys:
//
//	gate, err := pawl.WithPolicy(users, plans[user.Plan])
//
// No assignment is stored: a key is under the policy of its latest request. It passes from one to the next with its tokens in use,
// as [Limiter.SetPolicy] says, and keeps its pause and its line. Under [Unlimited] it is not counted, and keeps the use that it had.
// The zero Policy stands for g's own.
//
// g is a [KeyedGate], a limiter on Redis, or the result of this function, and may be inside a [Wrap], whose hooks the result has too.
// Any other gate gives [errors.ErrUnsupported]. The function is cheap enough to call for each request.
//
// In a table, a key under such a policy takes a short lock, and about 80 bytes. MaxKeys of them can be remembered besides the others.
func WithPolicy(g Gate, p Policy) (planned Gate, err error) {
	if isNil(g) {
		return nil, errNilGate
	}
	ops := opsOf(g)
	keys, isLocal := ops.Bare.(anyKeyedGate)
	remote, isRemote := ops.Bare.(interface{ WithPolicy(Policy) (Gate, error) })
	switch {
	case !isLocal && (!isRemote || asBackend(ops.Bare.(Gate)) == nil):
		return nil, fmt.Errorf("pawl: a %T cannot have a policy for each key, want a KeyedGate or a limiter on Redis: %w", ops.Bare, errors.ErrUnsupported)
	case p == Policy{}:
		return g, nil
	case isLocal:
		planned, err = keys.withPolicy(p)
	default:
		planned, err = remote.WithPolicy(p)
	}
	if err != nil {
		return nil, err
	}
	return withHooks(planned, ops.Hooks), nil
}

// WithPolicyByKey returns a gate that is [WithPolicy] of g and the policy that policyOf gives for each request's key.
// It serves a queue or a client whose keys each have their own rate. policyOf may be called concurrently, and more than once for a request.
//
// The result has g's hooks, and policyOf gets a key as those have changed it. Otherwise it can only be asked, like a gate of your own:
// for a joint or a layer, use WithPolicy. An invalid policy is an error of the requests for its key.
func WithPolicyByKey(g Gate, policyOf func(key string) Policy) (Gate, error) {
	if _, err := WithPolicy(g, Policy{}); err != nil {
		return nil, err
	}
	if policyOf == nil {
		return nil, fmt.Errorf("%w argument: the function that gives a key's policy is nil", ErrInvalid)
	}
	ops := opsOf(g)
	return withHooks(&planner{ops.Bare.(Gate), policyOf}, ops.Hooks), nil
}

// planner is a gate without wrappers, whose keys each have their own policy.
type planner struct {
	keys     Gate
	policyOf func(key string) Policy
}

func (p *planner) Decide(ctx context.Context, r Request) (Decision, error) {
	planned, err := WithPolicy(p.keys, p.policyOf(r.Key))
	if err != nil {
		return Decision{}, err
	}
	return planned.Decide(ctx, r)
}

// hookedPlan is a gate under another policy, with the hooks of the wrappers that were around the first.
type hookedPlan struct{ ops gate.Ops }

func withHooks(bare Gate, hooks limiter.Hooks) Gate {
	if hooks.Key == nil && hooks.Observe == nil {
		return bare
	}
	h := &hookedPlan{opsOf(bare)}
	h.ops.Hooks = hooks
	return h
}

func (h *hookedPlan) Decide(ctx context.Context, r Request) (Decision, error) {
	d, err := h.ops.Bare.(Gate).Decide(ctx, Request{Key: h.ops.Hooks.KeyFor(r.Key), Cost: r.Cost, MaxWait: r.MaxWait})
	h.ops.Hooks.Tell(ctx, limiter.Request(r), limiter.Decision(d), err)
	return d, err
}

func (h *hookedPlan) Policy() Policy {
	p, _ := PolicyOf(h.ops.Bare.(Gate))
	return p
}
