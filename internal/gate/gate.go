// Package gate is the one description of what a pawl.Gate can do, for waits, queues, layers and adapters.
//
// One of pawl's local limiters can be held, charged and watched, so a line has it give permits directly. Any other gate
// can only be asked, and is called remote. Wrappers that pawl can see through add hooks, and change nothing else.
// Package pawl sorts its types into these cases (findOps in gate.go).
package gate

import (
	"context"
	"slices"
	"time"

	"github.com/pawl/pawl/internal/limiter"
	"github.com/pawl/pawl/internal/line"
	"github.com/pawl/pawl/internal/misuse"
)

// Ops is what a gate can do.
type Ops struct {
	// Bare is the pawl.Gate inside the wrappers, and Hooks are those of all the wrappers together.
	Bare  any
	Hooks limiter.Hooks
	// Keyless is set if keys make no difference to the bare gate.
	Keyless bool

	// One of these four says where the gate's state is, unless it is a nil pointer.
	Store   limiter.Store
	Book    *limiter.Book
	Parts   []Part
	Backend Backend
	// PlanOf, if it is set, gives the gate without wrappers that stands for this one under a key. It is the user's code.
	PlanOf func(key string) (Ops, error)

	// Local is set if those who wait stand in the lines of local limits. Otherwise Adapt gives the means to ask Bare.
	Local limiter.Gate
	Adapt func(bare any) line.Asking
}

// Part is one gate of a joint.
type Part struct {
	Ops Ops
	// Cost is what every request costs here, or 0 for its own.
	Cost  int64
	Terms limiter.Terms
}

// Check is a pawl.Check whose gate has no wrappers.
type Check struct {
	Gate any
	Key  string
	Cost int64
}

// Backend is a gate whose state is not in this process: a pawl.Backend, or what a gate of the user's own can do of that.
// A method that the gate does not have gives an error that wraps errors.ErrUnsupported.
type Backend interface {
	// Gate returns the one to put in a Check.
	Gate() any
	// CanLook reports whether Decide can leave the tokens, and the other two whether the gate has those methods.
	CanLook() bool
	CanReset() bool
	CanAdjust() bool
	Joins(ctx context.Context, own, other Check) bool
	Decide(ctx context.Context, checks []Check, charge bool, maxWait time.Duration) ([]limiter.Decision, SettleFunc, error)
	Peek(ctx context.Context, key string) (limiter.Decision, error)
	PeekRules(ctx context.Context, key string, cost int64) ([]limiter.Decision, error)
	Reset(ctx context.Context, key string) error
	// Adjust charges a positive n and refunds a negative one.
	Adjust(ctx context.Context, key string, n int64) error
}

// SettleFunc corrects the cost of one of a step's checks.
type SettleFunc func(ctx context.Context, check int, actual int64) error

// Described gives the gate that embeds it a description, and no exported method.
type Described struct {
	self any
	ops  Ops
}

// Describe returns the description of the gate self.
func Describe(self any, ops Ops) Described { return Described{self, ops} }

func (d *Described) described() *Described { return d }

// Of returns the Ops of a gate that has a description, as a quota and the result of pawl.Wrap have, or nil.
// A type that embeds such a gate has none, as it may have a Decide of its own.
func Of(g any) *Ops {
	if d, ok := g.(interface{ described() *Described }); ok && !misuse.IsNil(g) && d.described().self == g {
		return &d.described().ops
	}
	return nil
}

// Remote returns the lines of a gate that is not Local.
func (ops *Ops) Remote() *line.Remote { return line.RemoteOf(ops.Bare, ops.Adapt) }

// ForQueue returns the gate in the form that a queue needs.
func (ops Ops) ForQueue() line.Gate {
	g := line.Gate{Keyless: ops.Keyless}
	if !ops.Keyless {
		g.Key = ops.Hooks.Key
	}
	if observe := ops.Hooks.Observe; observe != nil {
		g.Observe = func(ctx context.Context, key string, cost int64, d line.Decision, err error) {
			observe(ctx, limiter.Request{Key: key, Cost: cost}, d, err)
		}
	}
	local := ops.Local
	if local == nil {
		g.Remote = ops.Remote()
		return g
	}
	if ops.Store != nil {
		limiter.Start(ops.Store) // It refuses a zero limiter.
	}
	g.Limits = func(key string) line.Limits { return limiter.QueueLimits(local, key) }
	return g
}

// ForTaker returns the gate if it is local and its keys need no code of the user's, and otherwise nil.
func (ops *Ops) ForTaker() limiter.Gate {
	if ops.hasKeyHook() || slices.ContainsFunc(ops.Parts, func(p Part) bool { return p.Ops.hasKeyHook() }) {
		return nil
	}
	return ops.Local
}

func (ops *Ops) hasKeyHook() bool { return !ops.Keyless && ops.Hooks.Key != nil }
