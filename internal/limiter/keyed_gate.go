package limiter

import (
	"cmp"
	"context"
	"time"
	"unsafe"

	"github.com/pawl/pawl/internal/clock"
	"github.com/pawl/pawl/internal/line"
	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/table"
)

// KeyedGate is the keys of a [Keyed] under its own policy, or under a plan. It is a [Store] and, if they are strings, a [Gate].
type KeyedGate[K comparable] struct {
	keys *Keyed[K]
	plan plan
	// stored completes an ID to a name. It is zero but in a gate that is made for one key, which its table stores.
	stored K
}

// Gate returns the keys under the table's own policy.
func (k *Keyed[K]) Gate() *KeyedGate[K] { return &k.own }

func (g *KeyedGate[K]) name(id table.ID) table.Name[K] {
	g.keys.mustBeMade()
	return table.NameOf(id, g.stored)
}

// Policy returns the plan's policy, or the table's.
func (g *KeyedGate[K]) Policy() *policy.Compiled { return cmp.Or(g.plan.policy, g.keys.Policy()) }

// Decide fills in d, which is zero.
func (g *KeyedGate[K]) Decide(ctx context.Context, r *Request, d *Decision) {
	name := g.name(table.IDOf(r.Key))
	g.finishDecide(ctx, r, &name, g.keys.takeNow(&name, &g.plan, r.Tokens(), d), d)
}

// DecideString is Decide for the commonest type of key. It has the commonest case written out, and is not generic.
// It then has so few instructions that the processor can begin one call's miss to memory during that of the last.
func DecideString(ctx context.Context, g *KeyedGate[string], r *Request, d *Decision) {
	k, name, n := g.keys, table.StringName[string](r.Key), r.Tokens()
	k.mustBeMade()
	search, p := k.table.Begin(&name), g.plan.policy
	if p == nil {
		p = search.Policy()
	}
	v := undecided
	if p.Shape == policy.OneWord && n > 0 && !k.mayHoldBack() {
		var early time.Duration
		if p.Smooth {
			early, _ = k.clock.Bounds()
		}
		bucket := p.Bucket()
		ticks := bucket.Ticks(early)
		if ref := search.Finish(&name); ref.Found() && ref.Guest() == g.plan.shared {
			if p.Smooth {
				if next, taken := tryTake(ref.Word(), bucket, ticks, n); taken {
					d.Allowed, d.Limit, d.Remaining = true, bucket.Burst(), bucket.Left(next, ticks)
					d.ResetAfter = bucket.UntilFull(next, early)
					return
				}
			}
			v = takeFromWord(p, ref.Word(), k.clock, n, d)
		}
	}
	if v == undecided {
		v = k.takeBegun(search, &name, &g.plan, n, d)
	}
	if !v.settles(r.MaxWait) || line.MayListen() {
		g.finishDecide(ctx, r, &name, v, d)
	}
}

// finishDecide is the rest of a Decide whose fast path has given the verdict v.
func (g *KeyedGate[K]) finishDecide(ctx context.Context, r *Request, name *table.Name[K], v verdict, d *Decision) {
	if !v.settles(r.MaxWait) {
		*d = g.keys.takeInTurn(name, g.plan, r.Tokens(), r.MaxWait)
	}
	if !d.Allowed {
		id, _ := name.Split()
		blame(ctx, g, id, d.RetryAfter)
	}
}

// Try is as in [Gate].
func (g *KeyedGate[K]) Try(key string, n int64) Decision {
	return g.keys.try(new(g.name(table.IDOf(key))), g.plan, n)
}

// Layers is as in [Gate].
func (g *KeyedGate[K]) Layers(storage []Layer, key string, n int64) []Layer {
	return one(storage, g, table.IDOf(key), n)
}

// Limits is as in [Gate].
func (g *KeyedGate[K]) Limits(key string) line.Limits { return oneLimit(g, table.IDOf(key)) }

// Adjust is as in [Store]. A table that is full does not record a charge to a new key.
func (g *KeyedGate[K]) Adjust(key table.ID, n int64) error {
	if name := g.name(key); n > 0 {
		g.keys.do(&name, g.plan, &op{verb: verbCharge, n: n})
	} else if n < 0 {
		g.keys.giveBack(&name, g.plan, &op{verb: verbRefund, n: -n})
	}
	return nil
}

// Reset is as in [Store].
func (g *KeyedGate[K]) Reset(key table.ID) { g.keys.reset(new(g.name(key))) }

func (g *KeyedGate[K]) order() rank { return g.keyed().rank }

func (g *KeyedGate[K]) timeBase() *clock.Clock { return g.keyed().clock }

func (g *KeyedGate[K]) keyed() *Keyed[K] {
	g.keys.mustBeMade()
	return g.keys
}

func (g *KeyedGate[K]) find(key table.ID, ticketed bool) (_ spot, r Returns, _ int64) {
	k, name := g.keys, g.name(key)
	if k.mayHoldBack() && k.holdsBack(&name, &g.plan) {
		return spot{}, r, 0
	}
	if ticketed {
		r = k.returns.of(&name)
	}
	return spotAt(k.table.Find(&name), g.plan.policy, k.clock), r, 0
}

// spotAt returns where the state of a key lies, under the policy that is named or the table's for nil.
func spotAt[K comparable](ref keyRef[K], named *policy.Compiled, clk *clock.Clock) spot {
	s := spot{policy: cmp.Or(named, ref.Policy()), clock: clk}
	switch {
	case !ref.Found() || s.policy.Shape == policy.Stateless:
	case soleUnder(ref, named) == nil:
		return spot{}
	case s.policy.Shape == policy.OneWord:
		s.word = ref.Word()
	case s.policy.Width() > table.WidestInline: // Only the holder of the word may look for extra words that lie apart.
		return spot{}
	default:
		s.word, s.extra = ref.Word(), unsafe.SliceData(extraAt(ref))
	}
	return s
}

func (g *KeyedGate[K]) hold(key table.ID, a access, at time.Duration) held {
	return g.keys.hold(new(g.name(key)), g.plan, a, at)
}

func (g *KeyedGate[K]) tryHold(key table.ID, a access) (held, bool) {
	return g.keys.tryHold(new(g.name(key)), g.plan, a)
}

func (g *KeyedGate[K]) forgetIfUnused(key table.ID) { g.keys.table.ForgetIfUnused(new(g.name(key))) }

func (g *KeyedGate[K]) cancel(key table.ID, r *receipt) {
	g.keys.giveBack(new(g.name(key)), g.plan, &op{verb: verbCancel, receipt: r})
}

func (g *KeyedGate[K]) returnsOf(key table.ID) Returns { return g.keys.returns.of(new(g.name(key))) }

func (g *KeyedGate[K]) voidTickets(key table.ID, until time.Duration) {
	g.keys.voidTickets(new(g.name(key)), until)
}

func (g *KeyedGate[K]) noteBooking(key table.ID, due time.Duration) {
	g.keys.noteBooking(new(g.name(key)), due)
}

func (g *KeyedGate[K]) giveBack(l Layer, n int64) error {
	if name := g.name(l.Key); !g.keys.settleWord(&name, g.plan.policy, &l, n) {
		g.keys.settle(&name, new(g.keys.hold(&name, g.plan, amends, present)), &l, n)
	}
	return nil
}

func (g *KeyedGate[K]) hub() *line.Hub { return g.keys.lines.hub.Get() }

func (g *KeyedGate[K]) lineOf(key table.ID) *line.Line { return g.keys.lines.of(new(g.name(key))) }

func (g *KeyedGate[K]) setLine(key table.ID, waiting *line.Line) {
	g.keys.lines.set(new(g.name(key)), waiting)
}

func (g *KeyedGate[K]) paused(key table.ID) bool { return g.keys.paused(new(g.name(key))) }

func (g *KeyedGate[K]) limitID(key table.ID) line.LimitID {
	return line.LimitID{Owner: unsafe.Pointer(g.keys), Key: g.name(key)}
}

func (g *KeyedGate[K]) planName() policy.Rules {
	if g.plan.policy == nil {
		return ""
	}
	return g.plan.policy.Rules
}
