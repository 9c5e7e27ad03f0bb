package line

import (
	"container/list"
	"context"
	"errors"
	"time"

	"github.com/pawl/pawl/internal/tick"
)

// Call is a goroutine's request.
type Call struct {
	Context context.Context
	Cost    int64
	// Partial and Describe are as in [Attempt].
	Partial, Describe bool
	// ForTask is as in [Want].
	ForTask bool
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
}

// HasDecision reports whether the wait ended with an answer, and not by its context or a failure of the gate.
func (r *Result) HasDecision() bool {
	return r.Err == nil || errors.Is(r.Err, ErrLate) || errors.Is(r.Err, ErrQueueFull)
}

// caller is a goroutine that waits.
type caller struct {
	Call
	cancelled <-chan struct{}
	// deadline is the sooner of the context's and that of MaxWait. timesOut is set if it is the latter.
	since, deadline time.Duration
	timesOut        bool
	// arrival is a turn, drawn when the caller came.
	arrival uint64
	// element is nil once the wait is over, when ended has been closed.
	element *list.Element
	// claimedCost is that of the permit that is on the way for it, which is less than a Partial caller may have asked for.
	claimed     bool
	claimedCost int64
	// question is the latest that was asked for the caller, or nil.
	question *question
	ended    chan struct{}
	result   Result
}

// newCaller calls methods of the context, which may be the user's code.
func newCaller(c Call) *caller {
	now := Now()
	me := &caller{Call: c, cancelled: c.Context.Done(), since: now, deadline: tick.Add(now, c.MaxWait)}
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

// callers is the [Lane] of goroutines that are served in the order in which they came.
type callers struct {
	waiter           *Waiter
	claimed, waiting list.List
	// cost is the weight of those who are waiting.
	cost int64
	// ownTurns is set if each caller's turn is its arrival. Otherwise the group takes turns as one.
	ownTurns bool
	// emptied, if set, is called when the last caller has left.
	emptied func()
	// questions ends when the last caller has left. It is nil for a local gate.
	questions *questionScope
}

func (*callers) Lock()   {} // The hub's lock guards them.
func (*callers) Unlock() {}

func (g *callers) len() int { return g.claimed.Len() + g.waiting.Len() }

// wait adds a caller, releases the hub's lock, and blocks until the wait is over.
func (g *callers) wait(h *Hub, me *caller) Result {
	me.arrival, me.ended = h.next(), make(chan struct{})
	me.element = g.waiting.PushBack(me)
	g.cost += weight(me.Cost)
	if g.waiting.Len() == 1 {
		h.refresh(g.waiter)
	} else {
		g.recount(h)
	}
	h.unlock()
	var timer *time.Timer
	var timeout <-chan time.Time
	if me.timesOut {
		timer = time.NewTimer(me.deadline - Now())
		defer timer.Stop()
		timeout = timer.C
	}
	for over := false; !over; {
		select {
		case <-me.ended:
			over = true
		case <-me.cancelled:
			over = g.leave(me, context.Canceled)
		case <-timeout:
			over = g.leave(me, ErrLate)
			timer.Reset(VagueRetry)
		}
	}
	if me.result.Err == context.Canceled && me.Context.Err() != nil { //nolint:errorlint // It is never wrapped.
		me.result.Err = me.Context.Err()
	}
	return me.result
}

// leave ends a wait, and reports whether it is over. A caller whose MaxWait has run out stays until its question is answered or overdue.
func (g *callers) leave(me *caller, cause error) bool {
	h := g.waiter.hub.lock()
	defer h.unlock()
	stays := cause == ErrLate && me.claimed && me.question != nil && me.question.state == awaited //nolint:errorlint // It is never wrapped.
	if me.element != nil && !stays {
		wasFront := me.element == g.waiting.Front()
		g.end(me, Result{Err: cause})
		if wasFront || g.waiting.Len() == 0 {
			h.refresh(g.waiter)
		} else {
			g.recount(h)
		}
	}
	return me.element == nil
}

// recount brings the lines' sums in step with a change behind the front, which calls for no look at the limits.
func (g *callers) recount(h *Hub) {
	w := g.waiter
	w.want.Behind, w.want.CostBehind = g.behind()
	for i := range w.places {
		h.reorder(&w.places[i])
	}
}

// behind returns the number and the weight of those who are waiting behind the front.
func (g *callers) behind() (count, cost int64) {
	return int64(g.waiting.Len() - 1), g.cost - weight(callerAt(g.waiting.Front()).Cost)
}

func (g *callers) end(c *caller, result Result) {
	g.unlist(c)
	c.element, c.result = nil, result
	close(c.ended)
	if g.len() == 0 && g.emptied != nil {
		g.emptied()
	}
}

func (g *callers) unlist(c *caller) {
	if c.claimed {
		g.claimed.Remove(c.element)
		return
	}
	g.waiting.Remove(c.element)
	g.cost -= weight(c.Cost)
}

func callerAt(e *list.Element) *caller {
	if e == nil {
		return nil
	}
	return e.Value.(*caller)
}

func (g *callers) Next(now time.Duration) Want {
	for c := callerAt(g.waiting.Front()); c != nil; c = callerAt(g.waiting.Front()) {
		if err := c.withdrawn(now); err != nil {
			g.end(c, Result{Err: err})
			continue
		}
		want := Want{State: Ready, Cost: c.Cost, Partial: c.Partial, Describe: c.Describe, ForTask: c.ForTask, Since: c.since, Deadline: c.deadline}
		want.Behind, want.CostBehind = g.behind()
		want.LastDeadline = callerAt(g.waiting.Back()).deadline
		if g.ownTurns {
			want.Turn = c.arrival
		}
		return want
	}
	return Want{}
}

func (g *callers) Claim(cost int64) {
	c := callerAt(g.waiting.Front())
	g.unlist(c)
	c.claimed, c.claimedCost, c.element = true, cost, g.claimed.PushBack(c)
}

func (g *callers) Ask() Asker {
	g.questions.awaited.Add(1)
	c := callerAt(g.claimed.Back())
	return Asker{Scope: g.questions.ctx, Request: c.Context, Left: c.ended, caller: c, questions: g.questions}
}

func (g *callers) Grant(now time.Duration, p Permit) bool {
	c := callerAt(g.waiting.Front())
	for p.Claimed {
		c = g.recipient(p)
		if c == nil {
			if g.questions != nil && g.len() == 0 && p.Delay == 0 {
				g.questions.leftOver.Store(new(p))
			}
			return false
		}
		err := c.withdrawn(now)
		if err == nil {
			break
		}
		g.end(c, Result{Err: err})
	}
	p.Delay = max(p.At-c.since, 0)
	g.end(c, Result{Decision: p.Decision, Cost: min(p.Cost, c.Cost)})
	return true
}

// recipientsToTry bounds the search for a caller who can use a permit that was meant for another.
const recipientsToTry = 64

// recipient returns the oldest claim that a permit is for. Failing that, it returns the caller near the front who wastes least of it.
func (g *callers) recipient(p Permit) (best *caller) {
	for e := g.claimed.Front(); e != nil; e = e.Next() {
		if c := callerAt(e); c.claimedCost == p.Cost {
			return c
		}
	}
	for e, tried := g.waiting.Front(), 0; e != nil && tried < recipientsToTry; e, tried = e.Next(), tried+1 {
		c := callerAt(e)
		if c.Cost == p.Cost {
			return c
		}
		if c.Cost < p.Cost && (best == nil || c.Cost > best.Cost) {
			best = c
		}
	}
	return best
}

// newestClaim returns nil if every caller that claimed the cost has left.
func (g *callers) newestClaim(cost int64) *caller {
	for e := g.claimed.Back(); e != nil; e = e.Prev() {
		if c := callerAt(e); c.claimedCost == cost {
			return c
		}
	}
	return nil
}

func (g *callers) Unclaim(now time.Duration, cost int64) {
	c := g.newestClaim(cost)
	switch {
	case c == nil:
		return
	case c.timesOut && c.deadline <= now:
		g.end(c, Result{Err: ErrLate})
		return
	}
	g.unlist(c)
	c.claimed, c.element = false, g.waiting.PushFront(c)
	g.cost += weight(c.Cost)
	for next := c.element.Next(); next != nil && callerAt(next).arrival < c.arrival; next = c.element.Next() {
		g.waiting.MoveAfter(c.element, next)
	}
}

func (g *callers) Fail(cost int64, d Decision, err error) {
	if c := g.newestClaim(cost); c != nil {
		g.end(c, Result{Decision: d, Err: err})
	}
}
