package tick

import (
	"math/bits"
	"time"
)

// Bucket is what an atomic.Meter is made of. Its state is the tick at which it is full again.
//
// Ticks, Take, Left and UntilFull are the steps of the commonest take, from a bucket that refills evenly. Each is small enough to be inlined.
type Bucket struct {
	scale Scale
	// depth is the burst in ticks.
	depth uint64
	burst int64
}

// NewBucket takes a burst that fits the scale.
func NewBucket(s Scale, burst int64) Bucket { return Bucket{s, uint64(burst) * s.Cost, burst} }

// Scale returns the map from time to ticks.
func (b *Bucket) Scale() *Scale { return &b.scale }

// Depth returns the burst in ticks.
func (b *Bucket) Depth() uint64 { return b.depth }

// Burst returns the most tokens that can be taken at once.
func (b *Bucket) Burst() int64 { return b.burst }

// StateFullAt returns the state of a bucket that is full from the given time on.
func (b *Bucket) StateFullAt(at time.Duration) uint64 { return b.scale.At(at) }

// Ticks is Scale.At for a scale that is not stepped, and a time that is not negative.
func (b *Bucket) Ticks(now time.Duration) uint64 {
	nanos := uint64(min(now, b.scale.Horizon))
	carry, _ := bits.Mul64(nanos, b.scale.frac)
	return nanos*b.scale.whole + carry
}

// Take returns the state after n tokens are taken at a tick, and whether they were there. It refuses a sealed state, and a negative n.
func (b *Bucket) Take(state, ticks uint64, n int64) (next uint64, ok bool) {
	next = max(state, ticks) + uint64(n)*b.scale.Cost
	// Neither sum wraps for an open state and an n within the burst.
	return next, next <= ticks+b.depth && int64(state) >= 0 && uint64(n) <= uint64(b.burst)
}

// Earliest returns the least time at which an open state has n tokens, or Never.
func (b *Bucket) Earliest(state uint64, n int64) time.Duration {
	if uint64(n) > uint64(b.burst) {
		return Never
	}
	return b.scale.When(max(state+uint64(n)*b.scale.Cost, b.depth) - b.depth)
}

// Remaining returns the whole tokens that a state has at a time.
func (b *Bucket) Remaining(state uint64, now time.Duration) int64 {
	ticks := b.scale.At(now)
	return b.Left(min(max(state, ticks), ticks+b.depth), ticks)
}

// Left returns the whole tokens at a tick, for a state that is neither full before then nor in debt.
func (b *Bucket) Left(state, ticks uint64) int64 {
	return int64((ticks + b.depth - state) / b.scale.Cost)
}

// UntilFull returns the time from now until such a state is full, or 0 if it never is.
func (b *Bucket) UntilFull(state uint64, now time.Duration) time.Duration {
	if b.scale.isNanoseconds {
		return time.Duration(state) - now
	}
	return b.untilFull(state, now)
}

// untilFull is apart from UntilFull so that that is inlined.
//
//go:noinline
func (b *Bucket) untilFull(state uint64, now time.Duration) time.Duration {
	if at := b.scale.When(state); at != Never {
		return max(at-now, 0)
	}
	return 0
}
