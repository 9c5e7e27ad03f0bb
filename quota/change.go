package quota

import "context"

// SetTiers replaces the tiers under traffic. They must include the default one. On an error the old ones stay in force.
//
// Each account keeps its credit, and moves to its new allowance at its next request, as in [Quota.Move]. One whose tier is gone
// is served as the default, and is in its own again if that comes back.
func (q *Quota) SetTiers(tiers ...Tier) error {
	store := q.store()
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
	if store := q.store(); n > 0 {
		return store.Charge(ctx, account, n)
	}
	return nil
}

// Refund gives n tokens back on the caller's word, to an account and to the shared capacity. It does nothing if n is not positive.
//
// The account first gets credit, up to what it has spent in the last day and not had back. The rest repays its debt,
// and refills its allowance until that is full.
func (q *Quota) Refund(ctx context.Context, account string, n int64) error {
	if store := q.store(); n > 0 {
		return store.Refund(ctx, account, n)
	}
	return nil
}

// Reset gives an account its whole allowance in every tier, and forgives its debt. It keeps its tier and its credit.
func (q *Quota) Reset(ctx context.Context, account string) error {
	return q.store().Reset(ctx, account)
}
