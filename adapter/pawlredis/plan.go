package pawlredis

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlredis/internal/batcher"
)

// maxPlans bounds the plans that a limiter keeps compiled, at about 500 bytes each.
const maxPlans = 1 << 14

// plan is the keys of a limiter under one policy, which may be its own.
type plan struct {
	limiter *Limiter
	policy  *compiled
	// fallBack returns the gate that decides under this policy in an outage, or nil.
	fallBack func() pawl.Gate
}

// planCache spares a caller who names a policy with each request from compiling it each time. When it is full it starts
// again, which sheds the plans that are no longer used and costs each other one a compilation.
type planCache struct {
	// plans maps a pawl.Policy to its *plan.
	plans sync.Map
	added atomic.Int64
}

func (l *Limiter) planFor(p pawl.Policy) (*plan, error) {
	if known, ok := l.cache.plans.Load(p); ok {
		return known.(*plan), nil
	}
	c, err := compile(p)
	if err != nil {
		return nil, err
	}
	if l.cache.added.Add(1)%maxPlans == 0 {
		l.cache.plans.Clear()
	}
	made, _ := l.cache.plans.LoadOrStore(p, &plan{l, c, l.fallBacks.under(p)})
	return made.(*plan), nil
}

// WithPolicy serves [pawl.WithPolicy]. The gate's errors are those of [New], and it has the limiter's options.
// It allocates nothing for a policy that it has seen, with up to 16,000 in use.
func (l *Limiter) WithPolicy(p pawl.Policy) (pawl.Gate, error) {
	if !l.rivalry.expected.Load() {
		l.rivalry.expected.Store(true)
	}
	planned, err := l.planFor(p)
	if err != nil {
		return nil, err
	}
	return planned, nil
}

func (p *plan) substitute() substitute {
	return substitute{&p.limiter.config, p.policy.limit, p.fallBack}
}

func (p *plan) Decide(ctx context.Context, r pawl.Request) (pawl.Decision, error) {
	if err := p.limiter.usable(ctx); err != nil {
		return pawl.Decision{}, err
	}
	v, err := p.limiter.decide(ctx, p, r)
	if err != nil {
		return p.substitute().decide(ctx, r, err)
	}
	return v.Decision, nil
}

func (p *plan) Policy() pawl.Policy { return p.policy.policy }

func (p *plan) WithPolicy(other pawl.Policy) (pawl.Gate, error) { return p.limiter.WithPolicy(other) }

func (p *plan) Peek(ctx context.Context, key string) (pawl.Decision, error) {
	l := p.limiter
	if err := l.usable(ctx); err != nil {
		return pawl.Decision{}, err
	}
	v, err := l.run(ctx, l.redisKey(key), p.policy, op{verb: verbPeek, n: 1}, batcher.Terms{})
	return v.Decision, err
}

func (p *plan) PeekRules(ctx context.Context, key string, cost int64) ([]pawl.Decision, error) {
	l := p.limiter
	if err := l.usable(ctx); err != nil {
		return nil, err
	}
	decisions := make([]pawl.Decision, max(len(p.policy.rules), 1))
	for i := range decisions {
		v, err := l.run(ctx, l.redisKey(key), p.policy, op{verb: verbPeek, n: cost, want: int64(i + 1)}, batcher.Terms{})
		if err != nil {
			return nil, err
		}
		decisions[i] = v.Decision
		if len(decisions) > 1 {
			decisions[i].Limit = p.policy.rules[i].limit
		}
	}
	return decisions, nil
}

func (p *plan) Reset(ctx context.Context, key string) error { return p.limiter.Reset(ctx, key) }

func (p *plan) Charge(ctx context.Context, key string, n int64) error {
	return p.limiter.adjust(ctx, p, key, max(n, 0))
}

func (p *plan) Refund(ctx context.Context, key string, n int64) error {
	return p.limiter.adjust(ctx, p, key, -max(n, 0))
}

func (p *plan) Joins(ctx context.Context, own, other pawl.Check) bool {
	return p.limiter.Joins(ctx, own, other)
}

func (p *plan) DecideStep(ctx context.Context, checks []pawl.Check, charge bool, maxWait time.Duration) (pawl.Step, error) {
	return p.limiter.DecideStep(ctx, checks, charge, maxWait)
}
