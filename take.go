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
	bucket := k.bucket()
	next, ok := bucket.Take(uint64(s), bucket.Scale().At(early), n)
	if ok && k.dated && early != late {
		atLate, _ := bucket.Take(uint64(s), bucket.Scale().At(late), n)
		ok = atLate == next
	}
	return atomic.State(next), ok
}

// takeFromWord is for shapeWord. It is undecided only if the word is sealed.
func (k *kernel) takeFromWord(word *atomic.Word, clk *clock.Clock, n int64, d *Decision) verdict {
	seen := word.Load() // Linearizes: refusal.
	// A Decision's refusal needs the exact time, and so does its admission by a burst of 1.
	if !k.smooth && (k.fleeting || d != nil && k.limit == 1) {
		now := clk.Now()
		return k.settleWord(word, seen, clk, now, now, n, d)
	}
	early, late := clk.Bounds()
	if bucket := k.bucket(); k.smooth {
		ticks := bucket.Ticks(early)
		if next, ok := bucket.Take(uint64(seen), ticks, n); ok && word.CompareAndSwap(seen, atomic.State(next)) { // Linearizes: admission.
			if d != nil {
				d.Allowed, d.Limit, d.Remaining = true, k.limit, bucket.Left(next, ticks)
				d.ResetAfter = bucket.UntilFull(next, early)
			}
			return admitted
		}
	}
	return k.settleWord(word, seen, clk, early, late, n, d)
}

// describeTaken is cell.describe for a word that a take has just given.
func (k *kernel) describeTaken(d *Decision, word atomic.State, now time.Duration) {
	bucket := k.bucket()
	d.Limit, d.Remaining = k.limit, bucket.Left(uint64(word), bucket.Scale().At(now))
	d.ResetAfter = bucket.UntilFull(uint64(word), now)
}

// refuseWord is cell.refuse for a word.
func (k *kernel) refuseWord(d *Decision, word atomic.State, now time.Duration, n int64) {
	if d != nil {
		at := k.meter.Earliest(word, n)
		d.Never, d.RetryAfter, d.Limit, d.ResetAfter = at == tick.Never, timeUntil(at, now), k.limit, timeUntil(k.meter.FullAt(word), now)
		if n > 1 { // Otherwise nothing remains.
			d.Remaining = k.meter.Remaining(word, now)
		}
	}
}

// swapTaken makes one attempt to take n tokens from a word.
func swapTaken(word *atomic.Word, bucket *tick.Bucket, ticks uint64, n int64) (next uint64, ok bool) {
	seen := word.Load()
	next, ok = bucket.Take(uint64(seen), ticks, n)
	return next, ok && word.CompareAndSwap(seen, atomic.State(next))
}

func (k *kernel) bucket() *tick.Bucket { return (*tick.Bucket)(&k.meter) }

// settleWord is takeFromWord for all but the commonest case. The bounds were read after the state seen.
func (k *kernel) settleWord(word *atomic.Word, seen atomic.State, clk *clock.Clock, early, late time.Duration, n int64, d *Decision) verdict {
	if d == nil && early != late && !seen.Sealed() {
		// The margin is for bounds that were taken ahead of the load of the state.
		if _, ok := k.bucket().Take(uint64(seen), k.bucket().Scale().At(late+2*clock.Slack), n); !ok {
			return refused
		}
	}
	for fresh := true; ; {
		switch next, ok := k.takeWithin(seen, early, late, n); {
		case ok && word.CompareAndSwap(seen, next): // Linearizes: admission.
			if d != nil {
				d.Allowed = true
				k.describeTaken(d, next, early)
			}
			return admitted
		case ok:
			// Keeping the old reading keeps the clock out of the race for the word.
			seen, fresh = word.Load(), false
		case seen.Sealed():
			return undecided
		case fresh && early == late:
			k.refuseWord(d, seen, early, n)
			return refused
		default:
			seen, fresh = word.Load(), true
			early = clk.Now()
			late = early
		}
	}
}

// takeFromHeld is for shapeWide. The caller holds the word, and stores it afterwards as it was.
// It brings bounds that it has read before, or 0 for both.
func (k *kernel) takeFromHeld(words []uint64, clk *clock.Clock, now, late time.Duration, n int64, d *Decision) verdict {
	c, ok := cell{kernel: k, words: words}, late > 0 && !k.fleeting && k.set.Admits(words, now, late, n)
	if !ok {
		now = clk.Now()
		ok = k.set.Admits(words, now, now, n)
	}
	if !ok {
		c.refuse(d, now, n)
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
	var early, late time.Duration
	if !k.fleeting {
		early, late = clk.Bounds()
	}
	seen, ok := latch.Try(word)
	if !ok {
		return undecided
	}
	v := k.takeFromHeld(words, clk, early, late, n, d)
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
	if d != nil {
		at := c.earliest(now, n)
		d.Never, d.RetryAfter = at == tick.Never, timeUntil(at, now)
		c.describe(d, now)
	}
}

// settles reports whether the verdict answers a request that can wait so long. One that is refused for now may yet be booked.
func (v verdict) settles(maxWait time.Duration) bool {
	return v == admitted || v == refused && maxWait <= 0
}
