package pawl

import (
	"math"
	"slices"
	"time"

	"github.com/pawl/pawl/internal/line"
	"github.com/pawl/pawl/internal/tick"
)

// This file decides one request on several limits that are held together.

// terms are how a limit takes part.
type terms struct {
	// cost is what every request costs here, or 0 for the request's own.
	cost int64
	// shared is set if the limit must not be booked far ahead.
	shared bool
	// epoch is the limiter's, on the scale of line.Now.
	epoch time.Duration
}

// partCost returns what a request costs at a part with the given fixed cost. A negative one is refused everywhere.
func partCost(fixed, cost int64) int64 {
	if fixed != 0 && cost > 0 {
		return fixed
	}
	return cost
}

// share is a part's state and verb during one decision.
type share struct {
	held
	terms
	op op
	// wait is how long the part alone would make the request wait.
	wait time.Duration
}

// decideTogether runs a take, a reservation or a peek on all the shares, and releases them. It returns the one that needs the longest.
func decideTogether(o *op, shares []share, ahead aheadOfParts, metered bool) (slowest int) {
	now := line.Now()
	for i := range shares {
		s := &shares[i]
		s.op = op{verb: o.verb, now: now - s.epoch, n: partCost(s.cost, o.n), maxWait: o.maxWait, pausedUntil: s.pausedUntil, ahead: ahead[i]}
		future := s.op.afterLine(&s.cell)
		s.wait = s.op.earliest(&future.cell)
		future.recycle()
		if s.wait != tick.Never {
			s.wait -= s.op.now
		}
		if s.wait > shares[slowest].wait {
			slowest = i
		}
	}
	wait := shares[slowest].wait
	o.Decision, o.hindrance = Decision{Allowed: true, Delay: wait, Limit: math.MaxInt64, Remaining: math.MaxInt64}, notHindered
	for i := range shares {
		s := &shares[i]
		s.judge(wait)
		if !s.op.Allowed {
			o.Allowed, o.Delay, o.Never = false, 0, o.Never || s.op.Never
			o.RetryAfter, o.hindrance = max(o.RetryAfter, s.op.RetryAfter), max(o.hindrance, s.op.hindrance)
		}
		o.Full = o.Full || s.op.Full
	}
	if !o.Allowed { // A full table that admits is not the reason.
		o.Full = slices.ContainsFunc(shares, func(s share) bool { return s.op.Full && !s.op.Allowed })
	}
	for i := range shares {
		s := &shares[i]
		charged := o.Allowed && o.verb != verbPeek
		if charged {
			s.op.book(&s.cell, s.op.now+wait)
		}
		s.op.describe(&s.cell)
		s.release(charged)
		o.merge(&s.op.Decision, s.cost, metered)
	}
	return slowest
}

// judge decides whether the part admits a permit that acts after the given wait.
func (s *share) judge(wait time.Duration) {
	reach := s.cell.kernel.queue
	if s.shared && s.cell.kernel.shape != shapeNone && wait-s.wait > sharedReach {
		reach = min(reach, sharedReach)
	}
	future := s.op.afterLine(&s.cell)
	s.op.judge(&future.cell, tick.Add(s.op.now, wait), reach)
	future.recycle()
	if s.full && !s.op.Never {
		s.op.meetFullTable(s.admitWhenFull)
	}
}

// merge folds the state of one part, which has the given fixed cost, into the decision of the whole.
func (d *Decision) merge(part *Decision, fixed int64, metered bool) {
	if fixed == 0 || !metered {
		d.Limit, d.Remaining = min(d.Limit, part.Limit), min(d.Remaining, part.Remaining)
	}
	if part.Remaining < fixed || part.Full && !part.Allowed {
		d.Remaining = 0
	}
	if d.Never {
		d.RetryAfter = 0
	}
	d.ResetAfter = max(d.ResetAfter, part.ResetAfter)
}
