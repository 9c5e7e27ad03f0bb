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
// No assignment is stored. A key has a state for each policy that it has been under lately, and a request is judged by the one that it names.
// So the requests that name a policy never exceed it, whichever others the key has had in between, and a move leaves a key no worse off
// than an empty limit. It keeps its pause and its line. Under [Unlimited] it is not counted, and keeps the use that it had.
// The zero Policy stands for g's own.
//
// g is a [KeyedGate], a limiter on Redis, or the result of this function, and may be inside a [Wrap], whose hooks the result has too.
// Any other gate gives [errors.ErrUnsupported]. The function is cheap enough to call for each request.
//
// In a table, a key that has been under one policy costs about 42 bytes, and is as lock-free as any other.
func WithPolicy(g Gate, p Policy) (Gate, error) {
	if p != (Policy{}) { // Two short cuts that allocate nothing.
		if keys, ok := g.(stringGate); ok {
			return keys.withPolicy(p)
		}
		if b := backendOf(g); b != nil {
			return b.WithPolicy(p)
		}
	}
	var ops gate.Ops
	if !findOps(g, &ops) {
		return nil, errNilGate
	}
	withPolicy, err := plansOf(&ops)
	if err != nil {
		return nil, err
	}
	if p == (Policy{}) {
		return g, nil
	}
	planned, err := withPolicy(p)
	if err != nil {
		return nil, err
	}
	return withHooks(planned, ops.Hooks), nil
}

// plansOf returns the function that gives a gate's keys another policy, without its wrappers.
func plansOf(ops *gate.Ops) (func(Policy) (Gate, error), error) {
	if keys, ok := ops.Bare.(anyKeyedGate); ok {
		return keys.withPolicy, nil
	}
	if remote, ok := ops.Backend.(*remoteGate); ok && remote.backend != nil {
		return remote.backend.WithPolicy, nil
	}
	return nil, fmt.Errorf("pawl: a %T cannot have a policy for each key, want a KeyedGate or a limiter on Redis: %w", ops.Bare, errors.ErrUnsupported)
}

// WithPolicyByKey returns a gate that is [WithPolicy] of g and the policy that policyOf gives for each request's key.
// It serves a queue or a client whose keys each have their own rate. policyOf may be called concurrently, and more than once for a request.
//
// The result has g's hooks, and policyOf gets a key as those have changed it. It can be a layer or a part of a joint.
// Those who wait on it see a key's new policy within a second, but [WaitAll] keeps the one that it began with.
// An invalid policy is an error of the requests for its key.
func WithPolicyByKey(g Gate, policyOf func(key string) Policy) (Gate, error) {
	if _, err := WithPolicy(g, Policy{}); err != nil {
		return nil, err
	}
	if policyOf == nil {
		return nil, fmt.Errorf("%w argument: the function that gives a key's policy is nil", ErrInvalid)
	}
	ops := opsOf(g)
	p := &planner{keys: ops.Bare.(Gate), policyOf: policyOf}
	p.Described = gate.Describe(p, gate.Ops{Bare: p, PlanOf: p.opsFor, Adapt: askingOf})
	return withHooks(p, ops.Hooks), nil
}

// planner is a gate without wrappers, whose keys each have their own policy.
type planner struct {
	gate.Described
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

func (p *planner) opsFor(key string) (gate.Ops, error) {
	planned, err := WithPolicy(p.keys, p.policyOf(key))
	return opsOf(planned), err
}

// withHooks returns a gate without wrappers inside one that has the given hooks.
func withHooks(bare Gate, hooks limiter.Hooks) Gate {
	if hooks.Key == nil && hooks.Observe == nil {
		return bare
	}
	ops := opsOf(bare)
	ops.Hooks = hooks
	return wrap(wrapped{gate: &hooked{bare, hooks}}, ops)
}

// hooked is a gate with the hooks of several wrappers, whose observer takes the key that the outermost is given.
type hooked struct {
	bare  Gate
	hooks limiter.Hooks
}

func (h *hooked) Decide(ctx context.Context, r Request) (Decision, error) {
	d, err := h.bare.Decide(ctx, Request{Key: h.hooks.KeyFor(r.Key), Cost: r.Cost, MaxWait: r.MaxWait})
	h.hooks.Tell(ctx, limiter.Request(r), limiter.Decision(d), err)
	return d, err
}
