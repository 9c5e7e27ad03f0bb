package line

import (
	"context"
	"time"
)

// callers is the [Lane] of goroutines that are served in the order in which they came.
type callers struct {
	waiter  *Waiter
	waiting arrivals
	claims  claims
	// ownTurns is set if each caller's turn is its arrival. Otherwise the group takes turns as one.
	ownTurns bool
	// emptied, if set, is called when the last caller has left.
	emptied func()
	// questions ends when the last caller has left. It is nil for a local gate.
	questions *questionScope
}

func (*callers) Lock()   {} // The hub's lock guards them.
func (*callers) Unlock() {}

func (g *callers) len() int { return g.claims.len + g.waiting.len() }

// enter adds a caller. Its goroutine must then release the hub's lock, and call wait.
func (g *callers) enter(h *Hub, me *caller) {
	me.arrival, me.ended = h.next(), make(chan struct{})
	g.waiting.add(me)
	if g.waiting.len() == 1 {
		h.refresh(g.waiter)
	} else {
		g.recount(h)
	}
}

// wait blocks until the caller has its result.
func (g *callers) wait(me *caller) {
	var timeout <-chan time.Time
	if me.timesOut {
		timer := time.NewTimer(me.deadline - Now())
		defer timer.Stop()
		timeout = timer.C
	}
	var settled <-chan struct{}
	for over := false; !over; {
		select {
		case <-me.ended:
			over = true
		case <-me.cancelled:
			over = g.leave(me, context.Canceled) == nil
		case <-timeout:
			settled = g.leave(me, ErrLate)
		case <-settled:
			settled = g.leave(me, ErrLate)
		}
	}
	if me.result.Err == context.Canceled && me.Context.Err() != nil { //nolint:errorlint // It is never wrapped.
		me.result.Err = me.Context.Err()
	}
}

// leave ends a wait, and returns nil. But a caller whose MaxWait has run out stays until its question is answered or
// overdue. For that one, it returns a channel that is closed then.
func (g *callers) leave(me *caller, cause error) (settled <-chan struct{}) {
	h := g.waiter.hub.lock()
	defer h.unlock()
	if me.over {
		return nil
	}
	q := me.question
	if cause == ErrLate && me.claimed && q != nil && q.state == awaited { //nolint:errorlint // It is never wrapped.
		q.settled = make(chan struct{})
		return q.settled
	}
	wasFront := me == g.waiting.front()
	g.fail(me, cause)
	if wasFront || g.waiting.len() == 0 {
		h.refresh(g.waiter)
	} else {
		g.recount(h)
	}
	return nil
}

// recount brings the lines' sums in step with a change behind the front, which calls for no look at the limits.
func (g *callers) recount(h *Hub) {
	requests, cost := g.behind()
	h.setBehind(g.waiter, requests, cost)
}

// behind returns the number and the weight of those who are waiting behind the front.
func (g *callers) behind() (count, cost int64) {
	return int64(g.waiting.len() - 1), g.waiting.cost - weight(g.waiting.front().Cost)
}

// end wakes a caller whose result has been set.
func (g *callers) end(c *caller) {
	if c.claimed {
		g.claims.remove(c)
	} else {
		g.waiting.remove(c)
	}
	c.over = true
	close(c.ended)
	if g.len() == 0 && g.emptied != nil {
		g.emptied()
	}
}

func (g *callers) fail(c *caller, err error) {
	c.result.Err = err
	g.end(c)
}

func (g *callers) Next(now time.Duration) (want Want) {
	for c := g.waiting.front(); c != nil; c = g.waiting.front() {
		if err := c.withdrawn(now); err != nil {
			g.fail(c, err)
			continue
		}
		want.State, want.Cost, want.Partial, want.Describe = Ready, c.Cost, c.Partial, c.Describe
		want.Since, want.Deadline, want.LastDeadline = c.since, c.deadline, g.waiting.back().deadline
		want.Behind, want.CostBehind = g.behind()
		if g.ownTurns {
			want.Turn = c.arrival
		}
		break
	}
	return want
}

func (g *callers) Claim(cost int64) {
	c := g.waiting.front()
	g.waiting.remove(c)
	g.claims.add(c, cost)
}

func (g *callers) Ask() Asker {
	g.questions.awaited.Add(1)
	c := g.claims.newest(g.waiter.want.Cost)
	return Asker{Scope: g.questions.ctx, Request: c.Context, Left: c.ended, caller: c, questions: g.questions}
}

func (g *callers) Grant(now time.Duration, p Permit) bool {
	c := g.waiting.front()
	for p.Claimed {
		c = g.recipient(p.Cost)
		if c == nil {
			if g.questions != nil && g.len() == 0 && p.Delay == 0 && p.Receipt == nil {
				g.questions.leftOver.Store(new(p))
			}
			return false
		}
		err := c.withdrawn(now)
		if err == nil {
			break
		}
		g.fail(c, err)
	}
	p.Delay = max(p.At-c.since, 0)
	c.result.Decision, c.result.Cost, c.result.Receipt = p.Decision, min(p.Cost, c.Cost), p.Receipt
	g.end(c)
	return true
}

// recipientsToTry bounds the search for a caller who can use a permit that was meant for another.
const recipientsToTry = 64

// recipient returns the oldest claim of a cost. Failing that, it returns the caller near the front who wastes least of it.
func (g *callers) recipient(cost int64) (best *caller) {
	if c := g.claims.oldest(cost); c != nil {
		return c
	}
	for c := range g.waiting.nearFront(recipientsToTry) {
		if c.Cost == cost {
			return c
		}
		if c.Cost < cost && (best == nil || c.Cost > best.Cost) {
			best = c
		}
	}
	return best
}

func (g *callers) Unclaim(now time.Duration, cost int64) {
	switch c := g.claims.newest(cost); {
	case c == nil:
	case c.timesOut && c.deadline <= now:
		g.fail(c, ErrLate)
	default:
		g.claims.remove(c)
		c.claimed = false
		g.waiting.putBack(c)
	}
}

func (g *callers) Fail(cost int64, d Decision, err error) {
	if c := g.claims.newest(cost); c != nil {
		c.result.Decision = d
		g.fail(c, err)
	}
}
