package pawl

import (
	"context"
	"time"

	"github.com/pawl/pawl/internal/line"
)

// gateOps is what a gate can do. opsOf is the one place that works that out, for waits, queues, joints and adapters.
type gateOps struct {
	// bare is the gate inside the wrappers that pawl can see through. local is the same gate, if it is one of pawl's own.
	bare  Gate
	local localGate
	// keyless is set if keys make no difference to the bare gate.
	keyless bool
	// policy is nil for a gate that has none.
	policy policySource
	// hooks are those of all the wrappers together. Observe takes the key that the outermost was given.
	hooks Hooks
}

type policySource interface{ Policy() Policy }

// localGate is a Limiter, a KeyedGate or a Joint.
type localGate interface {
	// try is the first step of a wait: a take that tells no observer. If a line or a pause is in the way, it returns the zero Decision.
	try(key string, cost int64) Decision
	// taker returns try without a Decision, or nil if that would run code of the user's.
	taker() (takeNow func(key string, cost int64) bool)
	limits(key string) *limits
}

// opsOf goes by exact type: a gate that embeds one of pawl's may have a Decide of its own, which must not be bypassed.
func opsOf(g Gate) gateOps {
	switch g := g.(type) {
	case *Limiter:
		return gateOps{bare: g, local: g, keyless: true, policy: g}
	case *Joint:
		return gateOps{bare: g, local: g, hooks: Hooks{Observe: g.observe}}
	case localKeyedGate:
		return gateOps{bare: g, local: g, policy: g}
	case *wrapped:
		return g.ops
	case wrappedWithPolicy:
		return g.ops
	case interface{ Unwrap() (Gate, Hooks) }:
		if inner, hooks := g.Unwrap(); !isNil(inner) {
			return opsOf(inner).with(hooks)
		}
	}
	policy, _ := g.(policySource)
	return gateOps{bare: g, policy: policy}
}

func isNil(g Gate) bool {
	keyed, ok := g.(localKeyedGate)
	return g == nil || g == (*Limiter)(nil) || g == (*Joint)(nil) || ok && keyed.isNil()
}

// with returns the operations inside one more wrapper.
func (ops gateOps) with(outer Hooks) gateOps {
	if outer.Key == nil && outer.Observe == nil {
		return ops
	}
	inner := ops.hooks
	if outer.Key != nil {
		ops.hooks.Key = func(key string) string { return inner.key(outer.Key(key)) }
	}
	if outer.Observe != nil || inner.Observe != nil {
		ops.hooks.Observe = func(ctx context.Context, r Request, d Decision, err error) {
			r.Key = outer.key(r.Key)
			inner.observe(ctx, r, d, err)
			outer.observe(ctx, r, d, err)
		}
	}
	return ops
}

func (h Hooks) key(key string) string {
	if h.Key == nil {
		return key
	}
	return h.Key(key)
}

func (h Hooks) observe(ctx context.Context, r Request, d Decision, err error) {
	if h.Observe != nil {
		h.Observe(ctx, r, d, err)
	}
}

// remote returns the lines of a gate that is not local.
func (ops *gateOps) remote() *line.Remote {
	bare, source := ops.bare, ops.policy
	return line.RemoteOf(bare, func() (ask line.AskFunc, policy func() line.Policy) {
		ask = func(ctx context.Context, key string, cost int64, maxWait time.Duration) (line.Decision, error) {
			d, err := bare.Decide(ctx, Request{Key: key, Cost: cost, MaxWait: maxWait})
			return line.Decision(d), err
		}
		if source != nil {
			policy = func() line.Policy { return remotePolicy(source.Policy().Rules()) }
		}
		return ask, policy
	})
}

func init() {
	line.Describe = func(g any) line.Gate { return opsOf(g.(Gate)).forQueue() }
}

func (ops gateOps) forQueue() line.Gate {
	g := line.Gate{
		Key: ops.hooks.Key, Keyless: ops.keyless,
		WhyNever: func(d line.Decision, cost int64) error { return whyNever((*Decision)(&d), cost) },
	}
	if observe := ops.hooks.Observe; observe != nil {
		g.Observe = func(ctx context.Context, key string, cost int64, d line.Decision, err error) {
			observe(ctx, Request{Key: key, Cost: cost}, Decision(d), err)
		}
	}
	local := ops.local
	if local == nil {
		g.Remote = ops.remote()
		g.Ask = g.Remote.Ask
		return g
	}
	if g.Observe == nil {
		g.TakeNow = local.taker()
	}
	g.Limits = func(key string) line.Limits { return local.limits(key) }
	g.Ask = func(_ context.Context, key string, cost int64) (line.Decision, error) {
		return line.Decision(local.try(key, cost)), nil
	}
	return g
}

// limitName tells one local limit from all others.
type limitName struct {
	limiter holdable
	key     string
}

// blame tells a line that asks through a wrapper which limit has refused. The key is empty for a limiter that has none.
func blame(ctx context.Context, limiter holdable, key string, retryAfter time.Duration) {
	if listener := line.ListenerOf(ctx); listener != nil {
		listener.Tell(line.Blame{Limit: limitName{limiter, key}, RetryAfter: retryAfter, HasLine: limiter.lineOf(key).Backlog() > 0})
	}
}
