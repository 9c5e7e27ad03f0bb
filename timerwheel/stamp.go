package timerwheel

import "sync/atomic"

// An idle timeout is pushed back at every packet, and seldom fires. So that takes no lock, and does not move the timer.
// It stores the later deadline in a word of the timer's node. When the old deadline comes, the wheel finds it there, and files the timer again.
//
// A node is reused at once, so the word has the timer's serial too. Whoever fires or stops the timer first sets the word to 0.
// A compare-and-swap that succeeds has therefore reached the right timer while it was pending.

// stamp is such a word: from the top, a serial that is not 0, whether the deadline is near, and its low bits.
type stamp uint64

const (
	deadlineBits = 30
	deadlineMask = 1<<deadlineBits - 1
	isNear       = 1 << deadlineBits
	serialShift  = deadlineBits + 1
	// nearTicks is how far ahead a deadline may be for its low bits to tell it from any other that the timer can have.
	nearTicks = 1 << (deadlineBits - 2)
)

// nextSerial returns the stamp that follows one without a deadline.
func (s stamp) nextSerial() stamp { return max(s+1<<serialShift, 1<<serialShift) }

func (s stamp) serial() stamp { return s >> serialShift << serialShift }

// until returns the ticks from a deadline to the stamp's.
func (s stamp) until(deadline int64) int64 {
	const unused = 64 - deadlineBits
	return int64(s-stamp(deadline)) << unused >> unused
}

// pushBack reports whether it has given the timer a near deadline, which it can unless that is earlier, or the timer has ended.
func pushBack(word *atomic.Uint64, serial stamp, deadline int64) bool {
	for word != nil {
		seen := stamp(word.Load())
		if seen&^deadlineMask != serial|isNear || seen.until(deadline) > 0 {
			return false
		}
		if next := serial | isNear | stamp(deadline)&deadlineMask; next == seen || word.CompareAndSwap(uint64(seen), uint64(next)) {
			return true
		}
	}
	return false
}

// postponed is the wheel's Postponed. Unless the timer has been pushed back, it ends it.
func postponed(word *atomic.Uint64, deadline int64) int64 {
	for {
		seen := stamp(word.Load())
		if later := seen.until(deadline); seen&isNear != 0 && later > 0 {
			return deadline + later
		}
		if word.CompareAndSwap(uint64(seen), 0) {
			return deadline
		}
	}
}
