package limiter

import (
	"context"
	"time"

	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/clock"
	"github.com/pawl/pawl/internal/line"
	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/table"
)

// KeyedGate is a [Keyed] that is asked by a request's key. It is a [Joinable].
type KeyedGate[K ~string] Keyed[K]

func (g *KeyedGate[K]) keyed() *Keyed[K] { return (*Keyed[K])(g) }

func (g *KeyedGate[K]) name(key string) table.Name[K] {
	g.keyed().mustBeMade()
	return table.StringName[K](key)
}

// Decide fills in d, which is zero.
func (g *KeyedGate[K]) Decide(ctx context.Context, r *Request, d *Decision) {
	name := g.name(r.Key)
	g.finishDecide(ctx, r, &name, g.keyed().takeNow(&name, r.Tokens(), d), d)
}

// DecideString is Decide for the commonest type of key. It has the commonest case written out, and is not generic.
// It then has so few instructions that the processor can begin one call's miss to memory during that of the last.
func DecideString(ctx context.Context, g *KeyedGate[string], r *Request, d *Decision) {
	k, name, n := g.keyed(), table.StringName[string](r.Key), r.Tokens()
	k.mustBeMade()
	search := k.table.Begin(&name)
	if !search.Policy().Smooth || n <= 0 || k.mayHoldBack() {
		g.finishDecide(ctx, r, &name, k.takeBegun(search, &name, n, d), d)
		return
	}
	early, late := k.clock.Bounds()
	bucket := search.Policy().Bucket()
	ticks := bucket.Ticks(early)
	ref := search.Finish(&name)
	if ref.Found() {
		next, taken := tryTake(ref.Word(), bucket, ticks, n)
		if taken {
			d.Allowed, d.Limit, d.Remaining = true, bucket.Burst(), bucket.Left(next, ticks)
			d.ResetAfter = bucket.UntilFull(next, early)
			return
		}
	}
	g.finishDecide(ctx, r, &name, k.takeFromRef(ref, &name, early, late, n, d), d)
}

// finishDecide is the rest of a Decide whose fast path has given the verdict v.
func (g *KeyedGate[K]) finishDecide(ctx context.Context, r *Request, name *table.Name[K], v verdict, d *Decision) {
	if !v.settles(r.MaxWait) {
		*d = g.keyed().takeInTurn(name, r.Tokens(), r.MaxWait)
	}
	if !d.Allowed {
		tellCause(ctx, limitName{g, r.Key}, d.RetryAfter)
	}
}

// Try is as in [Gate].
func (g *KeyedGate[K]) Try(key string, n int64) Decision { return g.keyed().try(new(g.name(key)), n) }

// Taker is as in [Gate].
func (g *KeyedGate[K]) Taker() func(string, int64) bool {
	g.keyed().mustBeMade()
	return func(key string, n int64) bool { return g.keyed().takeNow(new(g.name(key)), n, nil) == admitted }
}

// Limits is as in [Gate].
func (g *KeyedGate[K]) Limits(key string) line.Limits { return oneLimit(g.limit(key)) }

func (g *KeyedGate[K]) limit(key string) localLimit { return &keyLimit[K]{g.keyed(), g.name(key), nil} }

func (g *KeyedGate[K]) lineOf(key string) *line.Line {
	if g.lines.count.Load() == 0 {
		return nil
	}
	return g.lines.of(new(g.name(key)))
}

func (g *KeyedGate[K]) order() rank { return g.rank }

func (g *KeyedGate[K]) timeBase() *clock.Clock {
	g.keyed().mustBeMade()
	return g.clock
}

func (g *KeyedGate[K]) hold(key string, at time.Duration) heldState {
	return g.keyed().hold(new(g.name(key)), nil, at)
}

func (g *KeyedGate[K]) tryHold(key string) (heldState, bool) {
	return g.keyed().tryHold(new(g.name(key)), nil)
}

func (g *KeyedGate[K]) forgetIfUnused(key string, added policy.State) {
	g.keyed().forgetIf(new(g.name(key)), func(s policy.State) bool { return s.Equals(&added) })
}

func (g *KeyedGate[K]) beginTicket(key string) (Returns, *clock.Clock) {
	if !g.returns.wanted.Load() {
		g.returns.wanted.Store(true)
	}
	if counts := g.returns.table.Load(); counts != nil && counts.Len() > 0 {
		return g.returns.of(new(g.name(key))), g.clock
	}
	return Returns{}, g.clock
}

func (g *KeyedGate[K]) giveBackTo(key string, r Receipt, cost, n int64) {
	k, name := g.keyed(), g.name(key)
	k.settle(&name, k.holdWhereItIs(&name, nil, present), r, cost, n)
}

func (g *KeyedGate[K]) find(key string) (*policy.Compiled, *atomic.Word, []uint64) {
	k, name := g.keyed(), table.StringName[K](key)
	if k.mayHoldBack() && k.holdsBack(&name) {
		return nil, nil, nil
	}
	ref := k.table.Begin(&name).Finish(&name)
	switch p := ref.Policy(); {
	case p.Shape == policy.Stateless:
		return p, nil, nil
	case !ref.Found():
		return nil, nil, nil
	case p.Shape == policy.OneWord:
		return p, ref.Word(), nil
	case p.Width() > table.WidestInline: // Only the holder of the word may look for extra words that lie apart.
		return p, nil, nil
	default:
		return p, ref.Word(), ref.Extra()
	}
}

func (g *KeyedGate[K]) cancel(key string, r *receipt) {
	g.keyed().giveBack(K(key), &op{verb: verbCancel, receipt: r})
}

// Adjust is as in [Gate].
func (g *KeyedGate[K]) Adjust(key string, n int64) {
	g.keyed().Charge(K(key), n)
	g.keyed().Refund(K(key), -n)
}
