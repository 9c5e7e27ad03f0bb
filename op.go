package pawl

import (
	"time"

	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/clock"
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

// op is one verb and its outcome. The verbs are written once, here: a limiter only finds the state to run them on.
// Times count from the limiter's epoch.
type op struct {
	verb verb
	// stamped is set if the caller gave now. Otherwise the kernel reads it, after the state.
	stamped bool
	now     time.Duration
	n       int64
	maxWait time.Duration
	// pausedUntil is the time before which no permit acts.
	pausedUntil time.Duration
	// ahead is the tokens that a line is to get first. It is for verbPeek only.
	ahead int64

	Decision
	hindrance hindrance
	// receipt is written by verbReserve and read by verbCancel.
	receipt *receipt
}

// hindrance is why a request that could pass in time was not booked. Of several, the greatest counts.
type hindrance uint8

const (
	notHindered hindrance = iota
	tooFarAhead           // It can be booked after RetryAfter.
	queueFull             // A leaky bucket has booked all that it may.
	tooLate               // It cannot pass within its maxWait.
)

// receipt is what it takes to undo a booking.
type receipt struct {
	act           time.Duration
	before, after cell
}

// run applies the verb to c. It may be run again, on a newer state.
func (o *op) run(c *cell) {
	switch o.verb {
	case verbTake, verbReserve:
		o.decide(c)
	case verbPeek:
		future := o.afterLine(c)
		o.decide(&future.cell)
		future.recycle()
	case verbRefund:
		c.refund(o.now, o.n)
	case verbCharge:
		c.charge(o.now, o.n)
		o.describe(c)
	case verbCancel:
		// Only the last booking can go: later ones were placed behind it, and a rollback would give their slots out again.
		if r := o.receipt; c.equals(&r.after) && o.now < r.act {
			c.word = r.before.word
			copy(c.words, r.before.words)
		}
	}
}

func (o *op) decide(c *cell) {
	o.Decision, o.hindrance = Decision{Allowed: true}, notHindered
	if o.n != 0 {
		act := o.earliest(c)
		if o.judge(c, act, c.kernel.queue); o.Allowed && o.verb != verbPeek {
			o.book(c, act)
		}
	}
	o.describe(c)
}

// earliest returns the first time at which the request can act, or tick.Never.
func (o *op) earliest(c *cell) time.Duration {
	if o.n < 0 {
		return tick.Never
	}
	return c.earliest(max(o.now, o.pausedUntil), o.n)
}

// judge decides on a permit that would act at the given time, and may be booked as far ahead as reach.
func (o *op) judge(c *cell, act, reach time.Duration) {
	wait := act - o.now
	overdue := wait - max(o.maxWait, 0)
	// A queue starts where a pause ends: a pause does not fill it.
	from := max(o.now, o.pausedUntil)
	switch {
	case act == tick.Never:
		o.Decision = Decision{Never: true}
	case act-from > reach:
		o.Decision, o.hindrance = Decision{RetryAfter: max(overdue, wait-reach)}, tooFarAhead
		if c.queueEnd(from)-from > c.kernel.queue {
			o.hindrance = queueFull
		}
	case overdue > 0:
		o.Decision = Decision{RetryAfter: overdue}
	default:
		o.Decision = Decision{Allowed: true, Delay: wait}
	}
	if overdue > 0 {
		o.hindrance = tooLate
	}
}

func (o *op) book(c *cell, act time.Duration) {
	if o.verb != verbReserve || act == o.now {
		c.book(o.now, act, o.n)
		return
	}
	before := c.clone()
	c.book(o.now, act, o.n)
	o.receipt = &receipt{act: act, before: before, after: c.clone()}
}

// describe fills in the fields that report the state.
func (o *op) describe(c *cell) {
	var freshAt time.Duration
	o.Limit = c.kernel.limit
	o.Remaining, freshAt = c.balance(o.now)
	if o.now < o.pausedUntil || o.ahead > 0 {
		o.Remaining = 0
	}
	o.ResetAfter = timeUntil(max(freshAt, o.pausedUntil), o.now)
}

func (o *op) readClock(clk *clock.Clock) {
	if !o.stamped {
		o.now = clk.Now()
	}
}

// runOnWord is the word kernel. It reports false, having changed nothing, if the word is sealed.
func (o *op) runOnWord(k *kernel, word *atomic.Word, clk *clock.Clock) bool {
	for {
		seen := word.Load() // Linearizes: a verb that changes nothing.
		if seen.Sealed() {
			return false
		}
		o.readClock(clk) // After the load: on an older reading, a newer state would be refused falsely.
		c := cell{kernel: k, word: seen}
		o.run(&c)
		if c.word == seen || word.CompareAndSwap(seen, c.word) { // Linearizes: a change.
			return true
		}
	}
}

// runOnHeld runs o on a state that nobody else can change, and returns its word.
func (o *op) runOnHeld(c cell, clk *clock.Clock) atomic.State {
	o.readClock(clk)
	o.run(&c)
	return c.word
}

// sinceEpoch converts a caller's time, keeping it apart from tick.Never.
func sinceEpoch(t, epoch time.Time) time.Duration { return min(max(t.Sub(epoch), 0), tick.Never-1) }
