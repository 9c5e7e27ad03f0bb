package pawlredis

import (
	"context"
	"hash/maphash"
	"sync/atomic"

	"github.com/pawl/pawl"
)

// recentPlans spares a caller who names a policy with each request from compiling it each time. A policy has one slot.
type recentPlans [1024]atomic.Pointer[plan]

// plan is the keys of a limiter under another policy.
type plan struct {
	limiter *Limiter
	policy  *compiled
}

// WithPolicy serves [pawl.WithPolicy]. A key moves between policies as it does in a deploy: see [Limiter.SetPolicy].
// The gate's errors are those of [New], and it has the limiter's options.
func (l *Limiter) WithPolicy(p pawl.Policy) (pawl.Gate, error) {
	if l.plans.Load() == nil {
		l.plans.CompareAndSwap(nil, new(recentPlans))
		l.rivalry.expected.Store(true)
	}
	recent := l.plans.Load()
	slot := &recent[maphash.Comparable(keySeed, p)%uint64(len(recent))]
	if known := slot.Load(); known != nil && known.policy.policy == p {
		return known, nil
	}
	c, err := compile(p)
	if err != nil {
		return nil, err
	}
	made := &plan{l, c}
	slot.Store(made)
	return made, nil
}

// isExempt reports whether requests under a policy leave a key alone. It may have use under a plan, which no limit would forget.
// A limiter that has never had a limit of its own may be there for plans that this node has yet to see.
func (l *Limiter) isExempt(policy *compiled) bool {
	return len(policy.rules) == 0 && (l.plans.Load() != nil || !l.hadLimit.Load())
}

func (p *plan) Decide(ctx context.Context, r pawl.Request) (pawl.Decision, error) {
	return p.limiter.decide(ctx, p.policy, r)
}

func (p *plan) Policy() pawl.Policy { return p.policy.policy }

func (p *plan) WithPolicy(other pawl.Policy) (pawl.Gate, error) { return p.limiter.WithPolicy(other) }

func (p *plan) Charge(ctx context.Context, key string, n int64) error {
	return p.limiter.adjust(ctx, p.policy, key, max(n, 0))
}

func (p *plan) Refund(ctx context.Context, key string, n int64) error {
	return p.limiter.adjust(ctx, p.policy, key, -max(n, 0))
}

func (p *plan) Joins(ctx context.Context, own, other pawl.Check) bool {
	return p.limiter.Joins(ctx, own, other)
}

func (p *plan) DecideStep(ctx context.Context, checks []pawl.Check, charge bool) (pawl.Step, error) {
	return p.limiter.DecideStep(ctx, checks, charge)
}
