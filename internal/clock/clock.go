// Package clock tells the time since an epoch: exactly, or within a narrow interval at a third of the cost.
//
// The system clock is most of the cost of a decision, as it waits for the processor's pipeline to drain. The processor's cycle
// counter is cheaper, but has a speed of its own. So the process keeps an anchor: one reading of both, and the counter's speed.
// For about 200 µs, the anchor turns a reading of the counter into an early and a late bound on the present.
// Whoever finds it expired reads the system clock, and sets the next. A limiter admits by the early bound, and refuses only after the late.
//
// Each new anchor also checks the speed. If that has changed, as when NTP speeds the system clock up to correct it, callers read
// the system clock until the speed has been steady for 20 ms. See tracker.go.
package clock

import "time"

const (
	// Slack is the distance between two bounds that are not exact.
	Slack = 400 * time.Nanosecond
	// SlewError is how far the present can lie outside the bounds just after the system clock has changed its speed.
	// Linux lets that vary by a tenth either way, and the error ends with the anchor that is in use.
	SlewError = 50 * time.Microsecond
)

// processEpoch is the time from which anchors count.
var processEpoch = time.Now()

// Clock is safe for concurrent use.
type Clock struct {
	// origin is the epoch as anchors count. It is negative if they are of no use, as in a testing/synctest bubble, whose time the counter does not follow.
	origin time.Duration
	epoch  time.Time
}

// Start makes now the epoch.
func (c *Clock) Start() { c.setEpoch(time.Now()) }

// StartAt makes a time the epoch, or now if that is earlier. A clock that starts before the process has only exact readings.
func (c *Clock) StartAt(t time.Time) {
	now := time.Now()
	c.setEpoch(now.Add(min(t.Sub(now), 0))) // That keeps the monotonic reading.
}

func (c *Clock) setEpoch(epoch time.Time) {
	c.epoch = epoch
	c.origin = c.epoch.Sub(processEpoch)
	if !c.IsReal() {
		c.origin = -1
	}
}

// IsReal is false in a synctest bubble, whose times have no monotonic reading to strip.
func (c *Clock) IsReal() bool {
	return c.epoch != c.epoch.Round(0) // Equal would overlook that reading.
}

// Epoch returns the time of Start.
func (c *Clock) Epoch() time.Time { return c.epoch }

// Since returns how long after another clock's epoch this one's lies.
func (c *Clock) Since(other *Clock) time.Duration {
	if c.origin >= 0 && other.origin >= 0 {
		return c.origin - other.origin
	}
	return c.epoch.Sub(other.epoch)
}

// Now reads the system clock.
func (c *Clock) Now() time.Duration { return time.Since(c.epoch) }

// Recent returns a time that has passed, without reading any clock. While Bounds is inexact, it is at most about 200 µs old.
func (c *Clock) Recent() time.Duration { return time.Duration(current.time.Load()) - c.origin }

// Bounds returns two times between which the present lies. They are equal if they are exact, and otherwise Slack apart.
// Unlike an exact reading, they may be taken a little ahead of the instructions before them.
func (c *Clock) Bounds() (early, late time.Duration) {
	if base := current.cycles.Load(); base != 0 && c.origin >= 0 {
		age := cycles() - base
		early = time.Duration(current.time.Load()+int64(age*current.speed.Load()>>speedBits)) - c.origin
		if age < current.life.Load() && current.cycles.Load() == base && early >= 0 {
			return early, early + Slack
		}
	}
	now := max(c.Now(), 0) // A synctest bubble's time is before that of a clock from outside.
	if c.origin >= 0 && now+c.origin >= time.Duration(current.renewAt.Load()) {
		renew()
	}
	return now, now
}
