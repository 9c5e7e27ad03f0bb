package pawl

import (
	"time"

	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/clock"
	"github.com/pawl/pawl/internal/latch"
	"github.com/pawl/pawl/internal/tick"
)

// This file is the fast path of Allow, Take, Decide and Wait: a request for tokens that are there now, or not,
// at a limit that has no pause and no line. It gives the answers of op.go, at a third of the cost.
//
// It goes by the bounds of the fast clock. A stale time may admit, and becomes the permit's date. Refusing needs a fresh one,
// because another goroutine may have moved the state since. Each function fills in d, which is zero, unless it is nil.

// verdict is the result of the fast path.
type verdict uint8

const (
	// undecided means that nothing has changed, and that the request needs another look or the general path.
	undecided verdict = iota
	admitted
	refused
)

// takeWithin is Meter.Take at a time between two bounds. It refuses if the result would depend on which.
func (k *kernel) takeWithin(s atomic.State, early, late time.Duration, n int64) (atomic.State, bool) {
	next, ok := k.meter.Take(s, early, n)
	if ok && k.dated && early != late {
		atLate, _ := k.meter.Take(s, late, n)
		ok = atLate == next
	}
	return next, ok
}

// takeFromWord is for shapeWord. It is undecided only if the word is sealed.
func (k *kernel) takeFromWord(word *atomic.Word, clk *clock.Clock, n int64, d *Decision) verdict {
	var early, late time.Duration
	meter, seen := &k.meter, word.Load() // Linearizes: refusal.
	if k.fleeting {
		early = clk.Now()
		late = early
	} else {
		early, late = clk.Bounds()
	}
	for fresh := true; ; {
		next, ok := meter.Take(seen, early, n)
		if ok && k.dated {
			_, ok = k.takeWithin(seen, early, late, n)
		}
		switch {
		case ok && word.CompareAndSwap(seen, next): // Linearizes: admission.
			if d != nil {
				d.Allowed, d.Limit, d.Remaining, d.ResetAfter = true, k.limit, meter.Remaining(next, early), timeUntil(meter.FullAt(next), early)
			}
			return admitted
		case ok:
			// Keeping the old reading keeps the clock out of the race for the word.
			seen, fresh = word.Load(), false
		case seen.Sealed():
			return undecided
		case fresh && d == nil && (early == late || surelyRefuses(meter, seen, late, n)):
			return refused
		case fresh && early == late:
			(&cell{kernel: k, word: seen}).refuse(d, early, n)
			return refused
		default:
			seen, fresh = word.Load(), true
			early = clk.Now()
			late = early
		}
	}
}

// surelyRefuses leaves a margin, as the bounds may have been taken ahead of the load of the state.
func surelyRefuses(meter *atomic.Meter, seen atomic.State, late time.Duration, n int64) bool {
	_, ok := meter.Take(seen, late+2*clock.Slack, n)
	return !ok
}

// takeFromHeld is for shapeWide. The caller holds the word, and stores it afterwards as it was.
func (k *kernel) takeFromHeld(words []uint64, clk *clock.Clock, n int64, d *Decision) verdict {
	c, ok := cell{kernel: k, words: words}, false
	var now, late time.Duration
	if !k.fleeting {
		now, late = clk.Bounds()
		ok = k.set.Admits(words, now, late, n)
	}
	if !ok && (k.fleeting || now != late) {
		now = clk.Now()
		ok = k.set.Admits(words, now, now, n)
	}
	if !ok {
		if d != nil {
			c.refuse(d, now, n)
		}
		return refused
	}
	k.set.Book(words, now, now, n)
	if d != nil {
		d.Allowed = true
		c.describe(d, now)
	}
	return admitted
}

// takeFromWide is takeFromHeld on a state that stays where it is. It is undecided if the word cannot be held.
func (k *kernel) takeFromWide(word *atomic.Word, words []uint64, clk *clock.Clock, n int64, d *Decision) verdict {
	seen, ok := latch.Try(word)
	if !ok {
		return undecided
	}
	v := k.takeFromHeld(words, clk, n, d)
	word.Store(seen)
	return v
}

// takeUnlimited is for shapeNone.
func (k *kernel) takeUnlimited(d *Decision) verdict {
	if d != nil {
		d.Allowed, d.Limit, d.Remaining = true, k.limit, k.limit
	}
	return admitted
}

// refuse answers a request that cannot wait, for n tokens that are not there at now.
func (c *cell) refuse(d *Decision, now time.Duration, n int64) {
	at := c.earliest(now, n)
	d.Never, d.RetryAfter = at == tick.Never, timeUntil(at, now)
	c.describe(d, now)
}

// settles reports whether the verdict answers a request that can wait so long. One that is refused for now may yet be booked.
func (v verdict) settles(maxWait time.Duration) bool {
	return v == admitted || v == refused && maxWait <= 0
}
