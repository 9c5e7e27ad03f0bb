package limiter

import (
	"time"

	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/cacheline"
	"github.com/pawl/pawl/internal/clock"
	"github.com/pawl/pawl/internal/latch"
	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/tick"
)

// This file is the fast path of Allow, Take, Decide and Wait: a request for tokens now, at a limit that has no pause and no line.
//
// The fast clock gives an early and a late bound on the present. Tokens that are there at the early bound are surely there,
// so that time may admit, and it becomes the permit's date. Tokens that are missing well after the late bound are surely missing,
// if the bounds were read after the state: another goroutine may have moved it since an earlier reading. Such a refusal counts
// its RetryAfter from the early bound, so that is never short. Only an answer that lies between the two needs the system clock.
//
// Each function fills in d, which is zero, unless it is nil. Allow passes nil.

// verdict is the result of the fast path.
type verdict uint8

const (
	// undecided means that nothing has changed, and that the request needs another try or the general path.
	undecided verdict = iota
	admitted
	refused
)

// settles reports whether the verdict answers a request that can wait so long. One that is refused for now may yet be booked.
func (v verdict) settles(maxWait time.Duration) bool {
	return v == admitted || v == refused && maxWait <= 0
}

// likelyRefusal is how long after clock.Recent a token must be due for a request to be all but surely refused.
const likelyRefusal = 200 * time.Microsecond

// takeFromWord is for a one-word state. It is undecided only if the word is sealed.
func takeFromWord(p *policy.Compiled, word *atomic.Word, clk *clock.Clock, n int64, d *Decision) verdict {
	seen, bucket := word.Load(), p.Bucket() // Linearizes: refusal.
	var early, late time.Duration
	switch {
	case p.Smooth:
		early, late = clk.Bounds()
		ticks := bucket.Ticks(early)
		next, ok := bucket.Take(uint64(seen), ticks, n)
		if ok && word.CompareAndSwap(seen, atomic.State(next)) { // Linearizes: admission.
			if d != nil {
				d.Allowed, d.Limit, d.Remaining = true, p.Limit, bucket.Left(next, ticks)
				d.ResetAfter = bucket.UntilFull(next, early)
			}
			return admitted
		}
	case p.Limit == 1 && d != nil && bucket.Scale().When(uint64(seen)) > clk.Recent()+likelyRefusal:
		early, late = clk.Bounds()
	default:
		if p.NeedsExactTime || p.Limit == 1 && d != nil { // With a burst of 1, a Decision that admits needs the exact time.
			early = clk.Now()
			late = early
		} else {
			early, late = clk.Bounds()
		}
		if ticks, same := bucket.Scale().Between(early, late); same {
			next, ok := bucket.Take(uint64(seen), ticks, n)
			if ok && word.CompareAndSwap(seen, atomic.State(next)) { // Linearizes: admission.
				if d != nil {
					d.Allowed = true
					describeTaken(p, d, atomic.State(next), early)
				}
				return admitted
			}
		}
	}
	if refusesSurely(bucket, seen, early, late, n, d) {
		return refused
	}
	return takeFromWordSlow(p, word, clk, early, late, n, d)
}

// takeFromWordSlow is the rest of takeFromWord: the caller has lost a race, or the answer depends on where between the bounds the present is.
func takeFromWordSlow(p *policy.Compiled, word *atomic.Word, clk *clock.Clock, early, late time.Duration, n int64, d *Decision) verdict {
	backoff := cacheline.FirstBackoff
	for seen := word.Load(); ; {
		switch next, ok := takeWithin(p, seen, early, late, n); {
		case ok && word.CompareAndSwap(seen, next): // Linearizes: admission.
			if d != nil {
				d.Allowed = true
				describeTaken(p, d, next, early)
			}
			return admitted
		case ok:
			// Try again with the old time. Reading the clock would only widen the window in which others can win.
			backoff = backoff.Pause()
			seen = word.Load()
		case seen.Sealed():
			return undecided
		default:
			seen = word.Load()
			early = clk.Now()
			late = early
			if refusesSurely(p.Bucket(), seen, early, late, n, d) {
				return refused
			}
		}
	}
}

// refusesUntil returns the time that the present surely had not passed when a state was loaded, by bounds that were read after it.
// The margin is there because the processor may have read its counter before it loaded the state.
func refusesUntil(early, late time.Duration) time.Duration { return late + 2*(late-early) }

// takeWithin is Meter.Take at a time between two bounds. It refuses if the result would depend on which.
func takeWithin(p *policy.Compiled, s atomic.State, early, late time.Duration, n int64) (atomic.State, bool) {
	bucket := p.Bucket()
	next, ok := bucket.Take(uint64(s), bucket.Scale().At(early), n)
	if ok && p.DateMatters && early != late {
		atLate, _ := bucket.Take(uint64(s), bucket.Scale().At(late), n)
		ok = atLate == next
	}
	return atomic.State(next), ok
}

// tryTake makes one attempt to take n tokens from a word.
func tryTake(word *atomic.Word, bucket *tick.Bucket, ticks uint64, n int64) (next uint64, ok bool) {
	seen := word.Load()
	next, ok = bucket.Take(uint64(seen), ticks, n)
	return next, ok && word.CompareAndSwap(seen, atomic.State(next))
}

// takeFromMultiWord is for a state with extra words that stay where they are. It is undecided if the word cannot be held.
func takeFromMultiWord(p *policy.Compiled, word *atomic.Word, extra []uint64, clk *clock.Clock, n int64, d *Decision) verdict {
	var early, late time.Duration
	if !p.NeedsExactTime {
		early, late = clk.Bounds()
	}
	seen, ok := latch.Try(word)
	if !ok {
		return undecided
	}
	v := takeFromHeld(p, extra, clk, early, late, n, d)
	latch.Release(word, seen)
	return v
}

// takeFromHeld is for a caller who holds the word, and stores it afterwards as it was. The bounds are 0 if it has not read them.
func takeFromHeld(p *policy.Compiled, extra []uint64, clk *clock.Clock, early, late time.Duration, n int64, d *Decision) verdict {
	s, now := policy.State{Policy: p, Extra: extra}, early
	ok := late > 0 && !p.NeedsExactTime && p.Set.Admits(extra, early, late, n)
	if !ok {
		var at time.Duration
		now, at = earliestOfHeld(&s, clk, n)
		if at > now {
			if d != nil {
				d.Never, d.RetryAfter = at == tick.Never, timeUntil(at, now)
				describe(&s, d, now)
			}
			return refused
		}
	}
	p.Set.Book(extra, now, now, n)
	if d != nil {
		d.Allowed = true
		describe(&s, d, now)
	}
	return admitted
}

func takeStateless(p *policy.Compiled, d *Decision) verdict {
	if d != nil {
		d.Allowed, d.Limit, d.Remaining = true, p.Limit, p.Limit
	}
	return admitted
}

// describe fills in Limit, Remaining and ResetAfter.
func describe(s *policy.State, d *Decision, now time.Duration) {
	var freshAt time.Duration
	d.Limit = s.Policy.Limit
	d.Remaining, freshAt = s.Balance(now)
	d.ResetAfter = timeUntil(freshAt, now)
}

// describeTaken is describe for a word that a take has just given.
func describeTaken(p *policy.Compiled, d *Decision, word atomic.State, now time.Duration) {
	bucket := p.Bucket()
	d.Limit, d.Remaining = p.Limit, bucket.Left(uint64(word), bucket.Scale().At(now))
	d.ResetAfter = bucket.UntilFull(uint64(word), now)
}

// earliestOfHeld reads the clock for a state of several words that may lack n tokens. It returns that time, which is exact
// unless they are surely missing, and the time from which they are there.
func earliestOfHeld(s *policy.State, clk *clock.Clock, n int64) (now, at time.Duration) {
	at = s.Earliest(0, n)
	if at > clk.Recent()+likelyRefusal {
		if early, late := clk.Bounds(); at > refusesUntil(early, late) {
			return early, at
		}
	}
	now = clk.Now()
	return now, max(at, now)
}

// refusesSurely refuses n tokens that a one-word state surely lacks, by bounds that were read after it.
func refusesSurely(bucket *tick.Bucket, seen atomic.State, early, late time.Duration, n int64, d *Decision) bool {
	state := uint64(seen)
	switch {
	case seen.Sealed():
		return false
	case d == nil: // That needs no division.
		_, ok := bucket.Take(state, bucket.Scale().At(refusesUntil(early, late)), n)
		return !ok
	}
	at := bucket.Earliest(state, n)
	if at <= refusesUntil(early, late) {
		return false
	}
	d.Never, d.RetryAfter, d.Limit, d.ResetAfter = at == tick.Never, timeUntil(at, early), bucket.Burst(), timeUntil(bucket.Scale().When(state), early)
	if n > 1 { // Otherwise nothing remains.
		d.Remaining = bucket.Remaining(state, early)
	}
	return true
}
