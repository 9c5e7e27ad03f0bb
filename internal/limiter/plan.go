package limiter

import (
	"context"
	"hash/maphash"
	stdatomic "sync/atomic"
	"time"

	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/clock"
	"github.com/pawl/pawl/internal/line"
	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/table"
)

// plans is what a Keyed has for the keys that are under other policies than its own.
type plans[K comparable] struct {
	// table is mixed.
	table *table.Table[K, *policy.Compiled]
	// recent spares a caller who names a policy with each request from compiling it each time. A policy has one slot.
	recent [1024]stdatomic.Pointer[plan[K]]
}

var planSeed = maphash.MakeSeed()

type plan[K comparable] struct {
	keys   *Keyed[K]
	policy *policy.Compiled
}

// Plan is the keys of a [KeyedGate] under another policy. It is a [Joinable], and shares their use, pauses and lines.
type Plan[K ~string] plan[K]

// Plan returns the gate's keys under some rules.
func (g *KeyedGate[K]) Plan(rules policy.Rules) (*Plan[K], error) {
	k := g.keyed()
	k.mustBeMade()
	if k.plans.Load() == nil {
		config := k.tableConfig()
		config.Mixed = true
		k.plans.CompareAndSwap(nil, &plans[K]{table: table.New[K](pauseEnds, config)}) // Any policy of one word would do.
	}
	recent := &k.plans.Load().recent
	slot := &recent[maphash.String(planSeed, string(rules))%uint64(len(recent))]
	p := slot.Load()
	if p == nil || p.policy.Rules != rules {
		compiled, err := k.compile(rules)
		if err != nil {
			return nil, err
		}
		p = &plan[K]{k, compiled}
		slot.Store(p)
	}
	return (*Plan[K])(p), nil
}

// Gate returns the keys under their table's own policy.
func (p *Plan[K]) Gate() *KeyedGate[K] { return (*KeyedGate[K])(p.keys) }

// Rules returns the plan's policy.
func (p *Plan[K]) Rules() policy.Rules { return p.policy.Rules }

// Decide fills in d, which is zero.
func (p *Plan[K]) Decide(ctx context.Context, r *Request, d *Decision) {
	o := op{n: r.Tokens(), maxWait: r.MaxWait, plan: p.policy}
	p.keys.ask(new(p.Gate().name(r.Key)), &o)
	*d = o.Decision
	if !d.Allowed {
		tellCause(ctx, limitName{p.Gate(), r.Key}, d.RetryAfter)
	}
}

// Try is as in [Gate].
func (p *Plan[K]) Try(key string, n int64) Decision {
	o, name := op{n: n, plan: p.policy}, p.Gate().name(key)
	if n <= 0 || !p.keys.holdsBack(&name) {
		p.keys.doHeld(&name, &o)
	}
	return o.Decision
}

// Taker is as in [Gate].
func (p *Plan[K]) Taker() func(string, int64) bool {
	return func(key string, n int64) bool { return p.Try(key, n).Allowed }
}

// Limits is as in [Gate].
func (p *Plan[K]) Limits(key string) line.Limits { return oneLimit(p.limit(key)) }

// Adjust is as in [Gate]. It leaves a key under the policy that it has.
func (p *Plan[K]) Adjust(key string, n int64) {
	if n > 0 {
		p.keys.doHeld(new(p.Gate().name(key)), &op{verb: verbCharge, n: n, plan: p.policy})
	} else if n < 0 {
		p.keys.giveBack(K(key), &op{verb: verbRefund, n: -n, plan: p.policy})
	}
}

func (p *Plan[K]) limit(key string) localLimit {
	return &keyLimit[K]{p.keys, p.Gate().name(key), p.policy}
}

func (p *Plan[K]) hold(key string, at time.Duration) heldState {
	return p.keys.hold(new(p.Gate().name(key)), p.policy, at)
}

func (p *Plan[K]) tryHold(key string) (heldState, bool) {
	return p.keys.tryHold(new(p.Gate().name(key)), p.policy)
}

func (p *Plan[K]) find(key string) (*policy.Compiled, *atomic.Word, []uint64) {
	if p.keys.mayHoldBack() && p.keys.holdsBack(new(p.Gate().name(key))) {
		return nil, nil, nil
	}
	return p.policy, nil, nil
}

// The rest is the same under any policy.

func (p *Plan[K]) order() rank { return p.keys.rank }

func (p *Plan[K]) timeBase() *clock.Clock { return p.keys.clock }

func (p *Plan[K]) lineOf(key string) *line.Line { return p.Gate().lineOf(key) }

func (p *Plan[K]) cancel(key string, r *receipt) { p.Gate().cancel(key, r) }

func (p *Plan[K]) forgetIfUnused(key string, added policy.State) { p.Gate().forgetIfUnused(key, added) }

func (p *Plan[K]) beginTicket(key string) (Returns, *clock.Clock) {
	return p.Gate().beginTicket(key)
}

func (p *Plan[K]) giveBackTo(key string, r Receipt, cost, n int64) {
	k, name := p.keys, p.Gate().name(key)
	k.settle(&name, k.holdWhereItIs(&name, p.policy, present), r, cost, n)
}
