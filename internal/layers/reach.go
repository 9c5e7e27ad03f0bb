package layers

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/pawl/pawl/internal/gate"
	"github.com/pawl/pawl/internal/limiter"
	"github.com/pawl/pawl/internal/table"
)

// This file has the verbs that reach a key at any gate, and are no request. Each finds the gate's layers as a request would.

// Peek is pawl.Peek.
func Peek(ctx context.Context, ops *gate.Ops, key string) (d limiter.Decision, err error) {
	var t Ticket
	if err := t.Add(ops, key, 1); err != nil {
		return d, err
	}
	decideLocal(t.layers(), limiter.Peek)
	remotes := t.remotes()
	for i := range remotes {
		r := &remotes[i]
		r.decision, err = r.backend.Peek(ctx, r.Key)
		if err != nil {
			return d, err
		}
		r.asked = true
	}
	t.Describe(0, &d)
	return d, nil
}

// PeekRules is pawl.PeekRules.
func PeekRules(ctx context.Context, ops *gate.Ops, key string, cost int64) ([]limiter.Decision, error) {
	if ops.Parts != nil || ops.Book != nil {
		return nil, fmt.Errorf("pawl: a %T has no one policy: %w", ops.Bare, errors.ErrUnsupported)
	}
	var t Ticket
	if err := t.Add(ops, key, cost); err != nil {
		return nil, err
	}
	if remotes := t.remotes(); remotes != nil {
		return remotes[0].backend.PeekRules(ctx, remotes[0].Key, cost)
	}
	return t.layers()[0].PeekRules(), nil
}

// Reset is pawl.Reset.
func Reset(ctx context.Context, ops *gate.Ops, key string) (err error) {
	var t Ticket
	if err := t.Add(ops, key, 1); err != nil {
		return err
	}
	for _, r := range t.remotes() {
		if !r.backend.CanReset() {
			return r.backend.Reset(ctx, r.Key) // It says why not, and nothing has changed.
		}
	}
	// What all keys share is not the key's to reset.
	isKeyed := func(l limiter.Layer) bool { return l.Key != table.ID{} }
	hasKeys := t.remotes() != nil || slices.ContainsFunc(t.layers(), isKeyed)
	for _, l := range t.layers() {
		if isKeyed(l) || !hasKeys {
			l.Store.Reset(l.Key)
		}
	}
	for _, r := range t.remotes() {
		err = join(err, r.backend.Reset(ctx, r.Key))
	}
	return err
}

// Adjust is pawl.Adjust.
func Adjust(ctx context.Context, ops *gate.Ops, key string, n int64) (err error) {
	var t Ticket
	if err := t.Add(ops, key, 1); err != nil {
		return err
	}
	for _, r := range t.remotes() {
		if r.fixed == 0 && !r.backend.CanAdjust() {
			return r.backend.Adjust(ctx, r.Key, n) // It says why not, and nothing has changed.
		}
	}
	for _, l := range t.layers() {
		if l.FixedCost() == 0 && n != 0 && err == nil { // If an account has found no room, its shared capacity is not charged either.
			err = l.Store.Adjust(l.Key, n)
		}
	}
	for _, r := range t.remotes() {
		if r.fixed == 0 {
			err = join(err, r.backend.Adjust(ctx, r.Key, n))
		}
	}
	return err
}
