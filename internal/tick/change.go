package tick

import "time"

// This file is the arithmetic of a bucket whose key has, or gets, another policy.

// Surplus returns how much of the use of an old limit a new one does not take over. All four are in one unit.
// The new limit takes no more than it holds. With keepsDebt, it also takes what lies beyond the old limit.
func Surplus(used, oldLimit, newLimit uint64, keepsDebt bool) uint64 {
	if keepsDebt {
		used = min(used, oldLimit)
	}
	return used - min(used, newLimit)
}

// Trim returns a state without its [Surplus] for a new limit of so many tokens.
func (b *Bucket) Trim(state uint64, now time.Duration, limit int64, keepsDebt bool) uint64 {
	ticks := b.scale.At(now)
	return state - Surplus(max(state, ticks)-ticks, b.depth, Mul(uint64(limit), b.scale.Cost), keepsDebt)
}

// Drain returns the state after n tokens are taken, but no further than to empty.
func (b *Bucket) Drain(state uint64, now time.Duration, n int64) uint64 {
	ticks := b.scale.At(now)
	return max(state, min(max(state, ticks)+Mul(uint64(n), b.scale.Cost), ticks+b.depth))
}
