package pawl

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/pawl/pawl/internal/gate"
	"github.com/pawl/pawl/internal/layers"
	"github.com/pawl/pawl/internal/limiter"
	"github.com/pawl/pawl/internal/line"
	"github.com/pawl/pawl/internal/misuse"
)

// Backend is a gate that keeps its state elsewhere, and can still do all that a local one does. Package pawlredis has them.
// Only the author of a back end needs this. The gates of its checks have no wrappers, and their costs and amounts are positive.
type Backend interface {
	Gate
	// Joins reports whether two checks can be decided at one instant. With one check as both, it reports whether that one's Gate is
	// the back end itself. So a type that merely embeds a back end is asked through its own Decide.
	Joins(ctx context.Context, own, other Check) bool
	// DecideStep decides checks that join the first, for [DecideAll] and [WaitAll]. It charges them only if all admit the request, and charge is set.
	// A back end that can book does so up to maxWait ahead, for one instant at all the checks, and gives that as their Delay.
	DecideStep(ctx context.Context, checks []Check, charge bool, maxWait time.Duration) (Step, error)

	// These serve the functions [Peek], [PeekRules], [Reset], [Adjust] and [WithPolicy]. One that the back end cannot do gives [errors.ErrUnsupported].
	Peek(ctx context.Context, key string) (Decision, error)
	PeekRules(ctx context.Context, key string, cost int64) ([]Decision, error)
	Reset(ctx context.Context, key string) error
	Charge(ctx context.Context, key string, n int64) error
	Refund(ctx context.Context, key string, n int64) error
	WithPolicy(p Policy) (Gate, error)
}

// Step is the answer of a [Backend].
type Step struct {
	// Decisions has each check's own. One may be left zero if another refuses.
	Decisions []Decision
	// Settle is [Ticket.Settle] for a step that has been charged. It is called at most once for each check, and must take effect though ctx has ended.
	Settle func(ctx context.Context, check int, actual int64) error
}

// remoteGate is the gate.Backend of a gate that is not local.
type remoteGate struct {
	gate Gate
	// backend is nil for a gate of the user's own, and adjustable too if that has no Charge and Refund.
	backend    Backend
	adjustable adjustable
}

type adjustable interface {
	Charge(ctx context.Context, key string, n int64) error
	Refund(ctx context.Context, key string, n int64) error
}

// backendOf returns nil unless the gate is itself a back end.
func backendOf(g Gate) Backend {
	if b, ok := g.(Backend); ok && !misuse.IsNil(g) && b.Joins(context.Background(), Check{Gate: g}, Check{Gate: g}) {
		return b
	}
	return nil
}

func newRemoteGate(g Gate) *remoteGate {
	r := &remoteGate{gate: g, backend: backendOf(g)}
	r.adjustable, _ = g.(adjustable)
	return r
}

func (r *remoteGate) unsupported(what string) error {
	return fmt.Errorf("pawl: a %T cannot be %s: %w", r.gate, what, errors.ErrUnsupported)
}

func (r *remoteGate) Gate() any { return r.gate }

func (r *remoteGate) CanLook() bool { return r.backend != nil }

func (r *remoteGate) CanReset() bool { return r.backend != nil }

func (r *remoteGate) CanAdjust() bool { return r.adjustable != nil }

func checkOf(c gate.Check) Check { return Check{c.Gate.(Gate), c.Key, c.Cost} }

func (r *remoteGate) Joins(ctx context.Context, own, other gate.Check) bool {
	return r.backend.Joins(ctx, checkOf(own), checkOf(other))
}

func (r *remoteGate) Decide(ctx context.Context, checks []gate.Check, charge bool, maxWait time.Duration) ([]limiter.Decision, gate.SettleFunc, error) {
	if r.backend == nil {
		c := checks[0]
		d, err := r.gate.Decide(ctx, Request{Key: c.Key, Cost: c.Cost, MaxWait: maxWait})
		settle := func(ctx context.Context, _ int, actual int64) error { return r.Adjust(ctx, c.Key, actual-c.Cost) }
		return []limiter.Decision{limiter.Decision(d)}, settle, err
	}
	step, err := r.backend.DecideStep(ctx, convertAll(checks, checkOf), charge, maxWait)
	return convertAll(step.Decisions, engineDecision), step.Settle, err
}

func engineDecision(d Decision) limiter.Decision { return limiter.Decision(d) }

func (r *remoteGate) PeekRules(ctx context.Context, key string, cost int64) ([]limiter.Decision, error) {
	if r.backend == nil {
		return nil, r.unsupported("peeked at")
	}
	decisions, err := r.backend.PeekRules(ctx, key, cost)
	return convertAll(decisions, engineDecision), err
}

func (r *remoteGate) Peek(ctx context.Context, key string) (limiter.Decision, error) {
	if r.backend == nil {
		return limiter.Decision{}, r.unsupported("peeked at")
	}
	d, err := r.backend.Peek(ctx, key)
	return limiter.Decision(d), err
}

func (r *remoteGate) Reset(ctx context.Context, key string) error {
	if r.backend == nil {
		return r.unsupported("reset")
	}
	return r.backend.Reset(ctx, key)
}

func (r *remoteGate) Adjust(ctx context.Context, key string, n int64) error {
	switch {
	case r.adjustable == nil:
		return r.unsupported("charged or refunded")
	case n < 0:
		return r.adjustable.Refund(ctx, key, -n)
	}
	return r.adjustable.Charge(ctx, key, n)
}

// askingOf is gate.Ops.Adapt for a gate that is one limit for each key.
func askingOf(bare any) line.Asking {
	g := bare.(Gate)
	a := line.Asking{Ask: func(ctx context.Context, key string, cost int64, maxWait time.Duration) (line.Decision, error) {
		d, err := g.Decide(ctx, Request{Key: key, Cost: cost, MaxWait: maxWait})
		return line.Decision(d), err
	}}
	a.AskForReceipt = func(ctx context.Context, key string, cost int64, maxWait time.Duration) (line.Decision, error) {
		return layers.AskForReceipt(ctx, new(opsOf(g)), key, cost, maxWait)
	}
	if source, ok := bare.(policySource); ok {
		a.Policy = func() line.Policy { return source.Policy().rules }
	}
	return a
}
