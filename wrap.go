package pawl

import (
	"context"

	"github.com/pawl/pawl/internal/gate"
	"github.com/pawl/pawl/internal/limiter"
)

// Hooks are what [Wrap] adds to a gate. Either may be nil. They may be called concurrently, and never under a lock of pawl's.
type Hooks struct {
	// Key gives the key that the gate is asked for in place of the request's. It may be called more than once for a request.
	Key func(key string) string
	// Observe is told the outcome of each request, with the key that the gate was asked for.
	//
	// A wait is one outcome, however often the gate was asked: its permit, with the time that it took as Delay, its refusal,
	// or the gate's error. A caller who gives up, and a task that leaves its queue, have none.
	Observe func(ctx context.Context, r Request, d Decision, err error)
}

// around returns what a gate can do inside a wrapper that has these hooks.
func (h Hooks) around(ops gate.Ops) gate.Ops {
	outer := limiter.Hooks{Key: h.Key}
	if observe := h.Observe; observe != nil {
		outer.Observe = func(ctx context.Context, r limiter.Request, d limiter.Decision, err error) {
			observe(ctx, Request(r), Decision(d), err)
		}
	}
	ops.Hooks = ops.Hooks.Inside(outer)
	return ops
}

// Wrap returns g with hooks. The result waits, queues and joins exactly as g does, and has the method Policy if g has.
// A type of your own that calls g's Decide, in contrast, hides g: it can only be asked. If g is nil, so is the result.
//
// A type that needs further methods can be as transparent. It embeds the result, and declares that its Decide does nothing more:
//
//	func (g *MyGate) Unwrap() (pawl.Gate, pawl.Hooks) { return g.Gate, pawl.Hooks{} }
//
// Those who wait then ask the gate that Unwrap returns, with those hooks, and never call that type's Decide.
func Wrap(g Gate, h Hooks) Gate {
	var ops gate.Ops
	if !findOps(g, &ops) {
		return nil
	}
	return wrap(wrapped{gate: g, hooks: h}, h.around(ops))
}

// wrap completes a wrapper that can do the given ops.
func wrap(w wrapped, ops gate.Ops) Gate {
	if source, ok := ops.Bare.(policySource); ok {
		made := &wrappedWithPolicy{w, source}
		made.Described = gate.Describe(made, ops)
		return made
	}
	made := new(w)
	made.Described = gate.Describe(made, ops)
	return made
}

type wrapped struct {
	gate.Described
	gate  Gate
	hooks Hooks
}

func (w *wrapped) Decide(ctx context.Context, r Request) (Decision, error) {
	if w.hooks.Key != nil {
		r.Key = w.hooks.Key(r.Key)
	}
	d, err := w.gate.Decide(ctx, r)
	if w.hooks.Observe != nil {
		w.hooks.Observe(ctx, r, d, err)
	}
	return d, err
}

type wrappedWithPolicy struct {
	wrapped
	policySource
}
