package clock

import (
	"time"

	"github.com/pawl/pawl/internal/tick"
)

const (
	// A speed is nanoseconds for each cycle, with speedBits after the point.
	speedBits = 32
	// driftBits lets the system clock differ from the measured speed by a part in 1024, twice the kernel's limit on frequency correction.
	driftBits = 10
	// span is the least time over which a speed is measured. Two usable samples then give it to 50 parts in a million.
	span = 10 * time.Millisecond
	// widestSample leaves an anchor a life of about 80 µs. A wider sample was interrupted, or the counter is too coarse.
	widestSample = 240 * time.Nanosecond
	// retryGap spaces the samples that give no anchor.
	retryGap = 10 * time.Microsecond
)

// sample is a reading of the system clock between two of the counter.
type sample struct {
	before, after uint64
	time          time.Duration
}

// tracker follows the counter's speed, and decides whether to trust it. It reads no clock.
type tracker struct {
	// speed was measured over the span that ended with base. It is trusted if the span before gave the same,
	// and every sample since has agreed. So a span in which the machine slept, or a slew began, is never used.
	speed   uint64
	trusted bool
	// last is the latest sample that was narrow enough.
	base, last sample
}

// observe returns the anchor that a sample gives, which has no life if there is none, and when another is worth taking.
func (t *tracker) observe(s sample) (a anchor, renewAt time.Duration) {
	// A reading of the counter may be up to a cycle old.
	width := elapsed(s.after-s.before+2, t.speed)
	if t.trusted && width > widestSample {
		return anchor{}, s.time + retryGap
	}
	if t.trusted && !t.agrees(s) {
		t.trusted, t.base = false, s
	}
	t.last = s
	if passed := s.time - t.base.time; passed >= span {
		measured := tick.MulDivUp(uint64(passed), 1<<speedBits, s.after-t.base.after)
		t.trusted = max(measured, t.speed)-min(measured, t.speed) < t.speed>>(driftBits+2) && width <= widestSample
		t.speed, t.base = measured, s
	}
	if !t.trusted {
		return anchor{}, t.base.time + span
	}
	// The bounds draw apart by twice the drift, until they have used up the slack.
	lifetime := (Slack - width - 2) << (driftBits - 1)
	return anchor{
		cycles: s.after, time: s.time - elapsed(1, t.speed), speed: t.speed - t.speed>>driftBits,
		life: uint64(lifetime) << speedBits / t.speed,
	}, s.time + lifetime/2
}

// agrees reports whether the system clock has kept the counter's speed from the last sample to s.
func (t *tracker) agrees(s sample) bool {
	byCounter, byClock := elapsed(s.after-t.last.after, t.speed), s.time-t.last.time
	return (byCounter - byClock).Abs() <= widestSample+byClock>>driftBits
}

// elapsed returns the time that so many cycles take, rounded up, or tick.Never.
func elapsed(cycles, speed uint64) time.Duration {
	return tick.Duration(tick.MulDivUp(cycles, speed, 1<<speedBits))
}
