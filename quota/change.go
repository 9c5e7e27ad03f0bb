package quota

import (
	"context"
	"errors"
	"fmt"
)

// This file has the verbs that a Ledger need not have.

// SetTiers replaces the tiers under traffic. They must include the default one. On an error the old ones stay in force.
//
// Each account keeps its credit, and its use as in [Quota.Move]. One whose tier is gone is served as the default,
// and is in its own again if that comes back.
func (q *Quota) SetTiers(tiers ...Tier) error {
	store, ok := q.store().(interface{ SetTiers([]Tier) error })
	if !ok {
		return q.unsupported("SetTiers")
	}
	q.changing.Lock()
	defer q.changing.Unlock()
	c := *q.config.Load()
	c.Tiers = tiers
	c, err := c.clean()
	if err != nil {
		return err
	}
	if err := store.SetTiers(c.Tiers); err != nil {
		return err
	}
	q.config.Store(&c)
	return nil
}

// Charge takes n tokens from an account and from the shared capacity, whatever their balances. It does nothing if n is not positive.
//
// What the allowance and the credit cannot pay is a debt of the allowance, which time repays.
// In a tier without one, the credit becomes negative, and the next top-up repays that.
func (q *Quota) Charge(ctx context.Context, account string, n int64) error {
	store, ok := q.store().(interface {
		Charge(context.Context, string, int64) error
	})
	switch {
	case !ok:
		return q.unsupported("Charge")
	case n <= 0:
		return nil
	}
	return store.Charge(ctx, account, n)
}

// Refund gives n tokens back on the caller's word: to an account's debt, then to its allowance until that is full,
// and to the shared capacity. It does nothing if n is not positive.
// It makes no credit. To give that back, use [Quota.TopUp], or settle a [pawl.Ticket].
func (q *Quota) Refund(ctx context.Context, account string, n int64) error {
	store, ok := q.store().(interface {
		Refund(context.Context, string, int64) error
	})
	switch {
	case !ok:
		return q.unsupported("Refund")
	case n <= 0:
		return nil
	}
	return store.Refund(ctx, account, n)
}

// Reset gives an account its whole allowance, and forgives its debt. It keeps its tier and its credit.
func (q *Quota) Reset(ctx context.Context, account string) error {
	store, ok := q.store().(interface {
		Reset(context.Context, string) error
	})
	if !ok {
		return q.unsupported("Reset")
	}
	return store.Reset(ctx, account)
}

func (q *Quota) unsupported(method string) error {
	return fmt.Errorf("quota: the store, a %T, has no method %s: %w", q.ledger, method, errors.ErrUnsupported)
}
