package pawl

import (
	"context"
	"fmt"
	"time"

	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/clock"
	"github.com/pawl/pawl/internal/line"
	"github.com/pawl/pawl/internal/table"
)

// KeyedGate returns the gate that asks k for a request's Key. It can be a part of a [Joint].
func KeyedGate[K ~string](k *Keyed[K]) Gate {
	if strings, ok := any(k).(*Keyed[string]); ok && k != nil {
		return stringGate{(*keyedGate[string])(strings)}
	}
	return (*keyedGate[K])(k)
}

// keyedGate is used by pointer, so that the gate of a nil Keyed is a nil pointer, which adapters refuse.
type keyedGate[K ~string] Keyed[K]

func (g *keyedGate[K]) keyed() *Keyed[K] { return (*Keyed[K])(g) }

var errNilKeyed = fmt.Errorf("%w gate: its Keyed is nil", ErrInvalid)

// localKeyedGate is any keyedGate. No other package's type can have its methods.
type localKeyedGate interface {
	Gate
	policySource
	holdable
	isNil() bool
}

func (g *keyedGate[K]) Decide(ctx context.Context, r Request) (d Decision, _ error) {
	if g.isNil() {
		return Decision{}, errNilKeyed
	}
	name := g.name(r.Key)
	g.conclude(ctx, &r, &name, g.keyed().takeNow(&name, r.cost(), &d), &d)
	return d, nil
}

// conclude finishes a Decide whose fast path has given the verdict v.
func (g *keyedGate[K]) conclude(ctx context.Context, r *Request, name *table.Name[K], v verdict, d *Decision) {
	if !v.settles(r.MaxWait) {
		*d = g.keyed().takeInTurn(name, r.cost(), r.MaxWait)
	}
	if !d.Allowed {
		blame(ctx, g, r.Key, d.RetryAfter)
	}
}

// stringGate is the gate of a Keyed[string]. Its Decide has the commonest case written out, and is no instance of generic code.
// It then has so few instructions that the processor can begin one call's miss to memory during that of the last.
type stringGate struct{ *keyedGate[string] }

func (g stringGate) Decide(ctx context.Context, r Request) (d Decision, _ error) {
	k, name, n := g.keyed(), table.StringName(r.Key), r.cost()
	search := k.table.Begin(&name)
	if !search.Regime().smooth || n <= 0 || k.mayHoldBack() {
		g.conclude(ctx, &r, &name, k.takeBegun(search, &name, n, &d), &d)
		return d, nil
	}
	early, late := k.clock.Bounds()
	bucket := search.Regime().bucket()
	ticks := bucket.Ticks(early)
	ref := search.Finish(&name)
	if ref.Found() {
		if next, ok := swapTaken(ref.Word(), bucket, ticks, n); ok {
			return Decision{Allowed: true, Limit: bucket.Burst(), Remaining: bucket.Left(next, ticks), ResetAfter: bucket.UntilFull(next, early)}, nil
		}
	}
	g.conclude(ctx, &r, &name, k.takeAt(ref, &name, early, late, n, &d), &d)
	return d, nil
}

func (g *keyedGate[K]) name(key string) table.Name[K] { return g.table.Name(K(key)) }

func (g *keyedGate[K]) Policy() Policy { return g.keyed().Policy() }

func (g *keyedGate[K]) isNil() bool { return g == nil }

func (g *keyedGate[K]) try(key string, n int64) Decision { return g.keyed().try(new(g.name(key)), n) }

func (g *keyedGate[K]) taker() func(string, int64) bool {
	return func(key string, n int64) bool { return g.keyed().takeNow(new(g.name(key)), n, nil) == admitted }
}

func (g *keyedGate[K]) limits(key string) *limits { return oneLimit(g.limit(key)) }

func (g *keyedGate[K]) limit(key string) localLimit { return &keyLimit[K]{g.keyed(), g.name(key)} }

func (g *keyedGate[K]) lineOf(key string) *line.Line {
	if g.lines.count.Load() == 0 {
		return nil
	}
	return g.lines.of(new(g.name(key)))
}

func (g *keyedGate[K]) order() rank { return g.rank }

func (g *keyedGate[K]) origin() time.Duration { return line.TimeOf(g.clock.Epoch()) }

func (g *keyedGate[K]) hold(key string) held { return g.keyed().hold(new(g.name(key))) }

func (g *keyedGate[K]) find(key string) (*kernel, *atomic.Word, []uint64) {
	k, name := g.keyed(), g.name(key)
	if k.mayHoldBack() && k.holdsBack(&name) {
		return nil, nil, nil
	}
	ref := k.table.Find(&name)
	switch regime := ref.Regime(); {
	case regime.shape == shapeNone:
		return regime, nil, nil
	case !ref.Found():
		return nil, nil, nil
	case regime.shape == shapeWord:
		return regime, ref.Word(), nil
	case regime.Width() > table.WidestInline: // Only the holder of its word can look for a state that lies apart.
		return nil, nil, nil
	default:
		return regime, ref.Word(), ref.Further()
	}
}

func (g *keyedGate[K]) timeBase() *clock.Clock { return g.clock }

func (g *keyedGate[K]) cancel(key string, r *receipt) {
	g.keyed().giveBack(K(key), &op{verb: verbCancel, receipt: r})
}

func (g *keyedGate[K]) adjust(key string, n int64) {
	g.keyed().Charge(K(key), n)
	g.keyed().Refund(K(key), -n)
}
