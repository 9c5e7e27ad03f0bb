package tick

import "time"

// Take describes tokens that were taken, for a refund that comes later.
type Take struct {
	At   time.Duration
	Cost int64
	// Returned is the tokens that other takes have given back since.
	Returned uint64
	// BookedUntil is the time of the limit's latest booking, or 0.
	BookedUntil time.Duration
}

// GiveBack returns the state after up to n tokens of a take have come back, and how many that was, rounded up.
// mark is the state that the take left, or 0 if that is not known.
//
// Tokens that the bucket has regained meanwhile may be another's by now, and must stay. A bucket regains its oldest tokens first,
// so those of the take last until its mark, less what has been returned of older ones. If they came first, they would still last for their cost.
// A booking has counted on all that is regained until it is due, so that stays too.
func (b *Bucket) GiveBack(state, mark uint64, now time.Duration, t Take, n int64) (next uint64, given int64) {
	cost, ticks := b.scale.Cost, b.scale.At(max(now, t.BookedUntil))
	end := max(mark-min(mark, Mul(t.Returned, cost)), b.scale.At(t.At)+Mul(uint64(t.Cost), cost))
	back := min(Mul(uint64(n), cost), max(min(end, state), ticks)-ticks)
	return state - back, int64(MulDivUp(back, 1, cost))
}

// InUse returns the tokens that a state lacks, debt included, rounded up.
func (b *Bucket) InUse(state uint64, now time.Duration) int64 {
	ticks := b.scale.At(now)
	return int64(MulDivUp(max(state, ticks)-ticks, 1, b.scale.Cost))
}
