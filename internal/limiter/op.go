package limiter

import (
	"time"

	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/clock"
	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/tick"
)

type verb uint8

const (
	verbTake    verb = iota
	verbReserve      // A take that leaves a receipt if it books ahead.
	verbPeek
	verbRefund
	verbCharge
	verbCancel
)

// isQuery reports whether the verb asks for tokens, and so can be refused.
func (v verb) isQuery() bool { return v == verbTake || v == verbReserve || v == verbPeek }

// op is one verb, its arguments and its outcome.
type op struct {
	verb verb
	// hasTime is set if the caller gave now. Otherwise the clock is read for it, after the state.
	hasTime bool
	now     time.Duration
	n       int64
	maxWait time.Duration
	// pausedUntil is the time before which no permit acts.
	pausedUntil time.Duration
	// plan is the policy that a key is asked under, if that is not its table's.
	plan *policy.Compiled
	// ahead is the tokens that a line is to get first. It is for verbPeek only.
	ahead int64

	Decision
	reason reason
	// receipt is written by verbReserve and read by verbCancel.
	receipt *receipt
}

// reason is why a request that could pass some day was not booked. Of several, the greatest counts.
type reason uint8

const (
	noReason    reason = iota
	tooFarAhead        // It can be booked after RetryAfter.
	queueFull          // A leaky bucket has booked all that it may.
	tooLate            // It cannot pass within its maxWait.
)

// run applies the verb to s. It may be run again, on a newer state.
func (o *op) run(s *policy.State) {
	switch o.verb {
	case verbTake, verbReserve:
		o.decide(s)
	case verbPeek:
		future := o.afterLine(s)
		o.decide(&future.State)
		future.recycle()
	case verbRefund:
		s.Refund(o.now, o.n)
	case verbCharge:
		s.Charge(o.now, o.n)
		o.describe(s)
	case verbCancel:
		// Only the last booking can be undone. Later ones were placed behind it, and a rollback would give their tokens out again.
		if r := o.receipt; s.Equals(&r.after) && o.now < r.act {
			s.Word = r.before.Word
			copy(s.Extra, r.before.Extra)
		}
	}
}

func (o *op) decide(s *policy.State) {
	o.Decision, o.reason = Decision{Allowed: true}, noReason
	if o.n != 0 {
		act := o.earliest(s)
		o.judge(s, act, s.Policy.QueueTime)
		if o.Allowed && o.verb != verbPeek {
			o.book(s, act)
		}
	}
	o.describe(s)
}

// earliest returns the first time at which the request can act, or tick.Never.
func (o *op) earliest(s *policy.State) time.Duration {
	if o.n < 0 {
		return tick.Never
	}
	return s.Earliest(max(o.now, o.pausedUntil), o.n)
}

// judge decides on a permit that would act at the given time, and may be booked as far ahead as reach.
func (o *op) judge(s *policy.State, act, reach time.Duration) {
	wait := act - o.now
	excess := wait - max(o.maxWait, 0)
	// Count a leaky bucket's queue from the end of a pause, so that the pause alone does not fill it.
	from := max(o.now, o.pausedUntil)
	switch {
	case act == tick.Never:
		o.Decision = Decision{Never: true}
	case act-from > reach:
		o.Decision, o.reason = Decision{RetryAfter: max(excess, wait-reach)}, tooFarAhead
		if s.QueueEnd(from)-from > s.Policy.QueueTime {
			o.reason = queueFull
		}
	case excess > 0:
		o.Decision = Decision{RetryAfter: excess}
	default:
		o.Decision = Decision{Allowed: true, Delay: wait}
	}
	if excess > 0 {
		o.reason = tooLate
	}
}

func (o *op) book(s *policy.State, act time.Duration) {
	if o.verb != verbReserve || act == o.now {
		s.Book(o.now, act, o.n)
		return
	}
	before := s.Clone()
	s.Book(o.now, act, o.n)
	o.receipt = &receipt{act: act, before: before, after: s.Clone()}
}

// describe fills in Limit, Remaining and ResetAfter.
func (o *op) describe(s *policy.State) {
	var freshAt time.Duration
	o.Limit = s.Policy.Limit
	o.Remaining, freshAt = s.Balance(o.now)
	if o.now < o.pausedUntil || o.ahead > 0 {
		o.Remaining = 0
	}
	o.ResetAfter = timeUntil(max(freshAt, o.pausedUntil), o.now)
}

// time returns the time that the caller gave, or present.
func (o *op) time() time.Duration {
	if o.hasTime {
		return o.now
	}
	return present
}

func (o *op) readClock(clk *clock.Clock) {
	if !o.hasTime {
		o.now = clk.Now()
	}
}

// runOnWord runs o on a one-word state, without a lock. It reports false, having changed nothing, if the word is sealed.
func (o *op) runOnWord(p *policy.Compiled, word *atomic.Word, clk *clock.Clock) bool {
	for {
		seen := word.Load() // Linearizes: a verb that changes nothing.
		if seen.Sealed() {
			return false
		}
		o.readClock(clk) // After the load: a time that is older than the state could refuse falsely.
		s := policy.State{Policy: p, Word: seen}
		o.run(&s)
		if s.Word == seen || word.CompareAndSwap(seen, s.Word) { // Linearizes: a change.
			return true
		}
	}
}

// runOnHeld runs o on a state that nobody else can change, and returns its word.
func (o *op) runOnHeld(s policy.State, clk *clock.Clock) atomic.State {
	o.readClock(clk)
	o.run(&s)
	return s.Word
}

// sinceEpoch converts a caller's time, keeping it apart from tick.Never.
func sinceEpoch(t, epoch time.Time) time.Duration { return min(max(t.Sub(epoch), 0), tick.Never-1) }

// timeUntil returns 0 for a time that has passed, or that never comes.
func timeUntil(at, now time.Duration) time.Duration {
	if at == tick.Never {
		return 0
	}
	return max(at, now) - now
}
