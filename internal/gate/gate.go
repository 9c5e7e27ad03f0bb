// Package gate is the one description of what a pawl.Gate can do, for waits, queues, joints and adapters.
//
// One of pawl's local limiters can be held, charged and watched, so a line has it give permits directly. Any other gate
// can only be asked, and is called remote. Wrappers that pawl can see through add hooks, and change nothing else.
// Package pawl sorts its types into these cases (findOps in gate.go), and nobody else tests for a gate's type.
package gate

import (
	"context"

	"github.com/pawl/pawl/internal/limiter"
	"github.com/pawl/pawl/internal/line"
)

// Ops is what a gate can do.
type Ops struct {
	// Bare is the pawl.Gate inside the wrappers.
	Bare any
	// Local is its engine, if it is one of pawl's local limiters or a joint of those. Store is that too, unless it is a joint.
	Local limiter.Gate
	Store limiter.Store
	// Keyless is set if keys make no difference to the bare gate.
	Keyless bool
	// Hooks are those of all the wrappers together.
	Hooks limiter.Hooks
	// Adapt is set unless Local is. It returns the means to ask Bare, and to learn its policy if it has one.
	Adapt func(bare any) (line.AskFunc, func() line.Policy)
}

// Of returns the Ops of a pawl.Gate that is not nil. Package pawl sets it, and so need not export the means.
var Of func(gate any) Ops

// Look answers as a pawl.Gate would answer a request of cost 1, but charges nothing and tells no observer.
// ok is false if the gate cannot do that, or fails. Package pawl sets it.
var Look func(ctx context.Context, gate any, key string) (d limiter.Decision, ok bool)

// StoreOf sees through a quota. It returns its book if that is in memory, and otherwise its store. Any other gate is its own store.
// Package quota sets it.
var StoreOf = func(bare any) (book *limiter.Book, store any) { return nil, bare }

func (ops *Ops) remote() *line.Remote { return line.RemoteOf(ops.Bare, ops.Adapt) }

// ForQueue returns the gate in the form that a queue needs.
func (ops Ops) ForQueue() line.Gate {
	g := line.Gate{Key: ops.Hooks.Key, Keyless: ops.Keyless}
	if observe := ops.Hooks.Observe; observe != nil {
		g.Observe = func(ctx context.Context, key string, cost int64, d line.Decision, err error) {
			observe(ctx, limiter.Request{Key: key, Cost: cost}, d, err)
		}
	}
	local := ops.Local
	if local == nil {
		g.Remote = ops.remote()
		g.Ask = g.Remote.Ask
		return g
	}
	takeNow := local.Taker()
	if g.Observe == nil {
		g.TakeNow = takeNow
	}
	g.Limits = local.Limits
	g.Ask = func(_ context.Context, key string, cost int64) (line.Decision, error) {
		return local.Try(key, cost), nil
	}
	return g
}
