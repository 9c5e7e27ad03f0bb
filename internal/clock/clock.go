// Package clock tells the time since an epoch: exactly, or within a narrow interval at a third of the cost.
//
// The system clock is most of the cost of a decision, as it waits for the processor's pipeline to drain.
// A clock that is read often therefore anchors the processor's cycle counter to it, and derives from the counter
// an early and a late bound that draw apart as the anchor ages. When they are Slack apart, it reads the system clock again.
package clock

import (
	"math/bits"
	"sync/atomic"
	"time"
)

// Slack is the greatest distance between the two bounds.
const Slack = 400 * time.Nanosecond

const (
	// driftBits lets the counter and the system clock differ in speed by a part in 1024, twice the kernel's limit on
	// frequency correction. A faster slew is caught when the anchor retires.
	driftBits = 10
	// One in anchorOdds readings of the system clock sets an anchor, so a clock that is seldom read seldom pays for one.
	anchorOdds = 16
	// Bounds up to this far apart come from an anchor so young that no suspension of the machine can lie between.
	checkable = 20 * time.Microsecond
)

// Clock is safe for concurrent use. It must not be copied after Start.
type Clock struct {
	epoch time.Time
	// simulated is set inside a testing/synctest bubble, whose time the counter does not follow.
	simulated bool
	// early and late are added to the counter's time to give the bounds. late is 0 if there is no anchor.
	// Each holds by itself, so a reader may get them from different anchors.
	early, late atomic.Int64
}

// Start makes now the epoch.
func (c *Clock) Start() {
	c.epoch = time.Now()
	// Only a real time has a monotonic reading to strip.
	c.simulated = c.epoch == c.epoch.Round(0) //nolint:staticcheck // Equal would overlook that reading.
}

// Epoch returns the time of Start.
func (c *Clock) Epoch() time.Time { return c.epoch }

// Now reads the system clock.
func (c *Clock) Now() time.Duration { return time.Since(c.epoch) }

// Bounds returns two times, at most Slack apart, between which the present lies. They are equal if they are exact.
// Unlike an exact reading, they may be taken a little ahead of the instructions before them.
func (c *Clock) Bounds() (early, late time.Duration) {
	if offset := c.late.Load(); offset != 0 {
		slow, fast := counterTimes(cycles())
		early, late = slow+time.Duration(c.early.Load()), fast+time.Duration(offset)
		if uint64(late-early-1) < uint64(Slack) && slow != 0 {
			return early, late
		}
		c.retire(offset)
	}
	now := c.Now()
	if !c.simulated && uint64(now)*0x9E3779B97F4A7C15 < 1<<64/anchorOdds {
		c.anchor()
	}
	return now, now
}

// counterTimes converts cycles at the least and the greatest speed that the system clock may have.
func counterTimes(cycles uint64) (slow, fast time.Duration) {
	nanos, _ := bits.Mul64(cycles, nanosPerCycle.Load())
	return time.Duration(nanos - nanos>>driftBits), time.Duration(nanos + nanos>>driftBits)
}

// offsets returns what would make bounds of the counter's times, by a reading of the system clock between two of the counter.
func (c *Clock) offsets() (early, late time.Duration) {
	_, before := counterTimes(cycles())
	now := c.Now()
	after, _ := counterTimes(orderedCycles())
	return now - after, now - before
}

func (c *Clock) anchor() {
	if calibrated() {
		early, late := c.offsets()
		c.early.Store(int64(early))
		c.late.Store(int64(late))
	}
}

// retire drops an anchor, and gives up on the counter for good if the system clock has left the anchor's bounds.
func (c *Clock) retire(lateOffset int64) {
	earlyOffset := c.early.Load()
	if !c.late.CompareAndSwap(lateOffset, 0) {
		return
	}
	slow, _ := counterTimes(cycles())
	now := c.Now()
	_, fast := counterTimes(orderedCycles())
	early, late := slow+time.Duration(earlyOffset), fast+time.Duration(lateOffset)
	if uint64(late-early) < uint64(checkable) && (now < early || now > late) {
		distrust()
	}
}
