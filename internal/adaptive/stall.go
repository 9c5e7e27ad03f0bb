package adaptive

import (
	"time"

	"github.com/pawl/pawl/internal/tick"
)

// This file keeps work that lasts far longer than the rest, such as streams, from taking every place. No sample would then come,
// and so the limit could never change.

const stallLatencies, leastStall = 10, 100 * time.Millisecond

type stall struct {
	// usual is the mean latency of the last window, and lastEnd when work last ended.
	usual, lastEnd time.Duration
	// aside counts the work that was in flight at the time at, and still is. It comes on top of the limit.
	aside int
	at    time.Duration
	// mayRecur is unset from a stall until other work has ended, so a back end that hangs gets only one limit's worth more.
	mayRecur bool
}

// StallsAt returns the time at which to call SetAside if the limit is full and no work has ended meanwhile, or tick.Never.
func (f *Finder) StallsAt() time.Duration {
	if !f.stall.mayRecur || f.stall.usual == 0 {
		return tick.Never
	}
	return tick.Add(f.stall.lastEnd, f.stall.length())
}

// length is how long no work must have ended.
func (s *stall) length() time.Duration {
	return max(leastStall, tick.Duration(tick.Mul(stallLatencies, uint64(s.usual))))
}

// SetAside stops counting the work in flight, and learns afresh.
func (f *Finder) SetAside(now time.Duration, inFlight int) {
	f.stall.aside, f.stall.at, f.stall.mayRecur = inFlight, now, false
	f.limit, f.probe = f.bounded(min(f.limit, firstLimit)), probe{}
	f.forget(now)
}

// endsAHang takes work that has not been set aside. If the first after a stall has stalled too, the back end has hung, and the times
// of that spell say nothing of what follows. Or all work has become that slow, so the next stall must last longer.
func (f *Finder) endsAHang(s Sample) bool {
	hung := !f.stall.mayRecur && f.stall.usual > 0 && s.Ended-s.Began > f.stall.length()
	if hung {
		f.stall.usual = min(f.stall.length(), s.Ended-s.Began)
		f.forget(s.Ended)
	}
	f.stall.mayRecur = true
	return hung
}

// Discard must be told of work that has ended without a sample. It reports whether that had been set aside.
func (f *Finder) Discard(began time.Duration) bool {
	wasAside := f.stall.aside > 0 && began < f.stall.at
	if wasAside {
		f.stall.aside--
	}
	return wasAside
}
