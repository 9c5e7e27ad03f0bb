package line

import (
	"context"
	"errors"
	"time"

	"github.com/pawl/pawl/internal/collection"
	"github.com/pawl/pawl/internal/tick"
)

// Call is a goroutine's request.
type Call struct {
	Context context.Context
	Cost    int64
	// Partial and Describe are as in [Attempt].
	Partial, Describe bool
	// MaxWait bounds the wait, as the context's deadline does. It is tick.Never if there is no bound.
	MaxWait time.Duration
	// Paused, if set, is asked before the request gets a permit. If it says so, the wait ends with [ErrPaused].
	Paused func() bool
}

// Result is how a wait ended. If it is Allowed, Delay is how long it took.
type Result struct {
	Decision
	// Cost is the tokens taken.
	Cost int64
	// Err is the context's, the gate's, or one of this package's.
	Err error
	// Receipt is that of the permit, or of the refusal of the caller's own question. It may be nil.
	Receipt Receipt
}

// HasDecision reports whether the wait ended with an answer, and not by its context or a failure of the gate.
func (r *Result) HasDecision() bool {
	return r.Err == nil || errors.Is(r.Err, ErrLate) || errors.Is(r.Err, ErrQueueFull)
}

// refuseAsLate turns the forecast for a request that has run out of time into its answer.
func (r *Result) refuseAsLate() {
	if !r.Never {
		r.RetryAfter = max(r.RetryAfter, r.Delay, VagueRetry)
	}
	r.Allowed, r.Delay, r.Err = false, 0, ErrLate
}

// caller is a goroutine that waits.
type caller struct {
	Call
	// node and Position hold it in its group's arrivals or claims.
	node collection.Node[*caller]
	collection.Position
	cancelled <-chan struct{}
	// deadline is the sooner of the context's and that of MaxWait.
	since, deadline time.Duration
	// arrival is a turn, drawn when the caller came.
	arrival uint64
	// claimedCost is that of the permit that is on the way for it, which is less than a Partial caller may have asked for.
	claimedCost int64
	// question is the latest that was asked for the caller, or nil.
	question *question
	// ended is closed once the result is set.
	ended  chan struct{}
	result Result
	// timesOut is set if the deadline is that of MaxWait, and over once ended is closed.
	timesOut, claimed, over bool
}

// newCaller calls methods of the context, which may be the user's code.
func newCaller(c *Call) *caller {
	me := &caller{Call: *c, cancelled: c.Context.Done(), since: Now()}
	me.node.Value, me.deadline = me, tick.Add(me.since, c.MaxWait)
	me.timesOut = me.deadline != tick.Never
	if deadline, ok := c.Context.Deadline(); ok && TimeOf(deadline) < me.deadline {
		me.deadline, me.timesOut = TimeOf(deadline), false
	}
	return me
}

// patienceAt returns how much longer the caller can wait, or tick.Never.
func (c *caller) patienceAt(now time.Duration) time.Duration {
	if c.deadline == tick.Never {
		return tick.Never
	}
	return c.deadline - now
}

// withdrawn returns why the caller must not get a permit, or nil. A context that has only met its deadline is no reason:
// a permit that was due by then is the caller's, however late the timer.
func (c *caller) withdrawn(now time.Duration) error {
	select {
	case <-c.cancelled:
		if now < c.deadline {
			return context.Canceled
		}
	default:
	}
	if c.Paused != nil && c.Paused() {
		return ErrPaused
	}
	return nil
}
