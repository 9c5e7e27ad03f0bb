package limiter

import (
	"time"

	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/clock"
	"github.com/pawl/pawl/internal/latch"
	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/table"
	"github.com/pawl/pawl/internal/tick"
)

// Verb is what is asked of a limit.
type Verb uint8

// These ask for tokens, and so can be refused.
const (
	Take Verb = iota
	// Reserve is a take that leaves a receipt if it books ahead.
	Reserve
	// Look answers as Take would, and takes nothing. It is part of a request, so a key moves to the policy that it names.
	Look
	// Peek is Look that changes nothing at all.
	Peek

	verbRefund
	verbCharge
	verbCancel
)

func (v Verb) takes() bool { return v == Take || v == Reserve }

// op is one verb, its arguments and its outcome.
type op struct {
	verb Verb
	// hasTime is set if the caller gave now. Otherwise the clock is read for it, after the state.
	hasTime bool
	now     time.Duration
	n       int64
	maxWait time.Duration
	// pausedUntil is the time before which no permit acts.
	pausedUntil time.Duration
	// ahead is the tokens that a line is to get first. It is for Look and Peek only.
	ahead int64
	// spare is tokens that the request has besides the limit's, as an account's credit, or if negative must leave there, as headroom.
	spare int64

	Decision
	reason reason
	// receipt is written by Reserve and read by verbCancel.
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
	case Take, Reserve:
		o.decide(s)
	case Look, Peek:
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
		if o.Allowed && o.verb.takes() {
			o.book(s, o.now, act)
		}
	}
	o.describe(s)
}

// earliest returns the first time at which the request can act, or tick.Never.
func (o *op) earliest(s *policy.State) time.Duration {
	if o.n < 0 {
		return tick.Never
	}
	from, needed := max(o.now, o.pausedUntil), tick.Sum(o.n, -o.spare)
	if needed <= 0 {
		return from
	}
	return s.Earliest(from, needed)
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

func (o *op) book(s *policy.State, now, act time.Duration) {
	if o.verb != Reserve || act == now {
		s.Book(now, act, o.n)
		return
	}
	before := s.Clone()
	s.Book(now, act, o.n)
	o.receipt = &receipt{act: act, before: before, after: s.Clone()}
}

// describe fills in Limit, Remaining and ResetAfter.
func (o *op) describe(s *policy.State) {
	var freshAt time.Duration
	o.Remaining, freshAt = s.Balance(o.now)
	o.Limit, o.Remaining = tick.Sum(s.Policy.Limit, o.spare), max(tick.Sum(o.Remaining, o.spare), 0)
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
// noteBooking is as in Store.
func (o *op) runOnWord(p *policy.Compiled, word *atomic.Word, clk *clock.Clock, noteBooking func(due time.Duration)) bool {
	for {
		seen := latch.Load(word) // Linearizes: a verb that changes nothing.
		if seen.Sealed() {
			return false
		}
		o.readClock(clk) // After the load: a time that is older than the state could refuse falsely.
		s := policy.State{Policy: p, Word: seen}
		o.run(&s)
		if o.hasBooked() {
			noteBooking(o.now + o.Delay)
		}
		if s.Word == seen || word.CompareAndSwap(seen, s.Word) { // Linearizes: a change.
			return true
		}
	}
}

func (o *op) hasBooked() bool { return o.verb.takes() && o.Allowed && o.Delay > 0 }

// access returns what the op needs of a key, under a policy that admits so many tokens at once. Only what can leave a key in use adds it.
func (o *op) access(limit int64) access {
	switch {
	case o.verb == Peek:
		return 0
	case o.verb == verbRefund || o.verb == verbCancel:
		return amends
	case o.verb == verbCharge || o.verb.takes() && o.n > 0 && o.n <= limit:
		return taking
	}
	return naming
}

// runOnHeld runs o on a state that has been entered.
func (o *op) runOnHeld(h *held) {
	o.pausedUntil = h.pausedUntil
	o.run(&h.State)
	o.heedFull(h)
	if o.verb == verbCharge || o.verb.takes() && o.Allowed && o.n > 0 {
		h.charged(o.now, o.n)
	}
}

// heedFull amends a decision that was made on a fresh state, if that is a new key's which found no room.
func (o *op) heedFull(h *held) {
	switch {
	case !h.full || o.Never || o.n <= 0:
	case h.admitWhenFull:
		o.Full = o.Allowed
	default:
		o.Decision = Decision{Full: true, RetryAfter: max(o.RetryAfter, table.FullRetry), Limit: o.Limit}
	}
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

// waitUntil returns how long it is until a time that has not passed, or tick.Never.
func waitUntil(at, now time.Duration) time.Duration {
	if at == tick.Never {
		return tick.Never
	}
	return at - now
}
