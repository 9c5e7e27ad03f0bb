package limiter

import (
	"math"
	"slices"
	"time"

	"github.com/pawl/pawl/internal/line"
	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/tick"
)

// This file decides one request on several limits that are held together.

// sharedReach is how long a booking may keep a shared part from its other users.
const sharedReach = 2 * time.Millisecond

// partTerms say how a limit takes part in a request.
type partTerms struct {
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

// heldPart is a part's state and verb during one decision.
type heldPart struct {
	heldState
	partTerms
	op op
	// wait is how long the part alone would make the request wait.
	wait time.Duration
}

// decideTogether runs a take, a reservation or a peek on all the parts, and releases them. It returns the one that needs the longest.
func decideTogether(o *op, parts []heldPart, ahead tokensAhead, metered bool) (slowest int) {
	now := line.Now()
	for i := range parts {
		p := &parts[i]
		p.op = op{verb: o.verb, now: now - p.epoch, n: partCost(p.cost, o.n), maxWait: o.maxWait, pausedUntil: p.pausedUntil, ahead: ahead[i]}
		future := p.op.afterLine(&p.state)
		p.wait = p.op.earliest(&future.State)
		future.recycle()
		if p.wait != tick.Never {
			p.wait -= p.op.now
		}
		if p.wait > parts[slowest].wait {
			slowest = i
		}
	}
	wait := parts[slowest].wait
	o.Decision, o.reason = Decision{Allowed: true, Delay: wait, Limit: math.MaxInt64, Remaining: math.MaxInt64}, noReason
	for i := range parts {
		p := &parts[i]
		p.judge(wait)
		if !p.op.Allowed {
			o.Allowed, o.Delay, o.Never = false, 0, o.Never || p.op.Never
			o.RetryAfter, o.reason = max(o.RetryAfter, p.op.RetryAfter), max(o.reason, p.op.reason)
		}
		o.Full = o.Full || p.op.Full
	}
	if !o.Allowed { // A full table that admits is not the reason.
		o.Full = slices.ContainsFunc(parts, func(p heldPart) bool { return p.op.Full && !p.op.Allowed })
	}
	for i := range parts {
		p := &parts[i]
		charged := o.Allowed && o.verb != verbPeek
		if charged {
			p.op.book(&p.state, p.op.now+wait)
		}
		p.op.describe(&p.state)
		p.release(charged)
		merge(&o.Decision, &p.op.Decision, p.cost, metered)
	}
	return slowest
}

// judge decides whether the part admits a permit that acts after the given wait.
func (p *heldPart) judge(wait time.Duration) {
	reach := p.state.Policy.QueueTime
	if p.shared && p.state.Policy.Shape != policy.Stateless && wait-p.wait > sharedReach {
		reach = min(reach, sharedReach)
	}
	future := p.op.afterLine(&p.state)
	p.op.judge(&future.State, tick.Add(p.op.now, wait), reach)
	future.recycle()
	if p.full && !p.op.Never {
		p.op.markFull(p.admitWhenFull)
	}
}

// merge folds the state of one part, which has the given fixed cost, into the decision of the whole.
func merge(d, part *Decision, fixed int64, metered bool) {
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
