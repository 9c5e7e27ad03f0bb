package pawl

import (
	"context"
	"math"

	"github.com/pawl/pawl/internal/gate"
	"github.com/pawl/pawl/internal/layers"
	"github.com/pawl/pawl/internal/limiter"
)

// Peek answers as g would answer a request of cost 1 for a key, but changes nothing and tells no observer: Remaining is as it stands.
// It goes through any [Wrap], and judges the key by the plan that g names.
//
// It reaches all of pawl's gates. One of your own, also as a part of a [Joint], gives an error that wraps [errors.ErrUnsupported].
func Peek(ctx context.Context, g Gate, key string) (Decision, error) {
	var ops gate.Ops
	if !findOps(g, &ops) {
		return Decision{}, errNilGate
	}
	d, err := layers.Peek(ctx, &ops, key)
	return Decision(d), err
}

// PeekRules has a decision for each rule of g's policy, in the order of [Policy.Rules], as if that rule stood alone.
// It changes nothing, and ignores r's MaxWait. A gate without a policy of pawl's gives an error that wraps [errors.ErrUnsupported].
func PeekRules(ctx context.Context, g Gate, r Request) ([]Decision, error) {
	var ops gate.Ops
	if !findOps(g, &ops) {
		return nil, errNilGate
	}
	own, err := layers.PeekRules(ctx, &ops, r.Key, r.cost())
	return convertAll(own, func(d limiter.Decision) Decision { return Decision(d) }), err
}

func convertAll[From, To any](from []From, convert func(From) To) []To {
	to := make([]To, len(from))
	for i, f := range from {
		to[i] = convert(f)
	}
	return to
}

// Reset starts a key afresh under every policy: it forgets its use, its debt, its bookings and its pause, and ends the refunds of its tickets.
// It reaches the gates that [Peek] does.
//
// What all keys share stays as it is: a quota's shared capacity, and a [Limiter] in a [Joint] that has a part with keys.
// An account keeps its tier and its credit.
func Reset(ctx context.Context, g Gate, key string) error {
	var ops gate.Ops
	if !findOps(g, &ops) {
		return errNilGate
	}
	return layers.Reset(ctx, &ops, key)
}

// Adjust charges a key n tokens at a gate, into debt if need be, or refunds them if n is negative. It goes through any [Wrap].
// At a [Joint], it applies to the parts that charge a request's Cost. A table at its MaxKeys does not record a charge to a new key.
// A refund is on the caller's word: to correct an estimate, use [Ticket.Settle].
//
// A gate of your own needs the methods Charge and Refund, each of a context, a key and an amount, and with an error as its result.
// Otherwise the error wraps [errors.ErrUnsupported].
func Adjust(ctx context.Context, g Gate, key string, n int64) error {
	var ops gate.Ops
	if !findOps(g, &ops) {
		return errNilGate
	}
	return layers.Adjust(ctx, &ops, key, max(n, -math.MaxInt64))
}
