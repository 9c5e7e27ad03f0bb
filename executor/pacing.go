package executor

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/tick"
)

const (
	// bookingTicks is how far ahead a queue books. It lets a rate pass the tick rate, and keeps rounding from slowing it.
	bookingTicks = 2

	firstBackoff = 10 * time.Millisecond
	lastBackoff  = time.Second

	// A sleeping lane asks again after recheck, in case the policy has changed, but all of a queue's lanes
	// together no more than once every recheckGap.
	recheck    = time.Second
	recheckGap = 100 * time.Microsecond
	// Lanes that turn out to share a limit spread their questions, by this much for each, instead of all waking for one permit.
	contestGap = 20 * time.Microsecond
)

// pacing is what a lane remembers of the gate's answers.
type pacing struct {
	// asking is set while a worker has a question out. One at a time keeps a key's tasks in order.
	asking bool
	// retryAt is when to ask again for refusedCost or more.
	retryAt     time.Duration
	refusedCost int64
	// promised is set if the gate said that a request at retryAt would pass.
	promised  bool
	contested bool
	// holdUntil is when to ask again for any cost.
	holdUntil time.Duration
	backoff   time.Duration
	// spacing is how long the lane waited for its latest permit, and since is when it began to wait for the next.
	spacing, since time.Duration
	// bulk is the most tokens that the next question may ask for several tasks.
	bulk int64
}

func (p *pacing) askAt(cost int64) time.Duration {
	if cost < p.refusedCost {
		return p.holdUntil
	}
	return max(p.retryAt, p.holdUntil)
}

func (l *lane) setContested(contested bool) {
	switch {
	case contested && !l.contested:
		l.queue.lanes.contested++
	case !contested && l.contested:
		l.queue.lanes.contested--
	}
	l.contested = contested
}

// question is one call of a gate, which a worker makes without the lock.
type question struct {
	// lane is nil if there is no question.
	lane *lane
	// task is the one that was asked for. It may leave the lane before the answer comes.
	task    *task
	request pawl.Request
	// renewal is set if the task has a permit that has gone stale.
	renewal bool
	// bulk is set if the request is for several tasks.
	bulk   bool
	answer pawl.Decision
}

// serve gives a worker a task that may start, or a question to ask, or neither if it found an expired task.
func (q *Queue) serve(ask *question) *task {
	e, l := q.e, q.lanes.ready[0]
	t, _ := l.next()
	horizon := bookingTicks * e.clock.Tick
	// A permit that waited for a worker says nothing about now: with the next one, it would start two tasks together.
	stale := t.place == inBookings && e.now-t.at > horizon && !l.asking && e.phase == open &&
		(e.workers == e.maxWorkers || q.busy+1 == q.concurrency)
	switch {
	case q.hasExpired(t):
		q.drop(t, ErrExpired)
		return nil
	case stale:
		horizon = 0
	case t.place == inBookings || q.gate == nil:
		q.remove(t)
		return t
	}
	*ask = question{lane: l, task: t, request: pawl.Request{Key: t.spec.key, Cost: t.spec.cost, MaxWait: horizon}, renewal: stale}
	if cost := l.bulkCost(t); !stale && cost > max(t.spec.cost, 0) {
		ask.bulk, ask.request.Cost = true, cost
	}
	l.asking, l.bulk = true, 0
	q.busy++
	l.refresh()
	return nil
}

// resolve acts on the gate's answer, which came at the given time. It returns a task that may start, or a report to make, or neither.
func (ask *question) resolve(at time.Duration, err error) (start *task, failure *TaskError) {
	l, q, d := ask.lane, ask.lane.queue, &ask.answer
	switch {
	case ask.renewal:
		start = ask.renewed(at, err)
	case q.e.phase != open: // The lane's tasks have been dropped.
	case err != nil:
		l.backoff = min(max(2*l.backoff, firstBackoff), lastBackoff)
		l.holdUntil = at + l.backoff
		failure = ask.task.report(err)
	case ask.bulk && d.Allowed:
		ask.admittedInBulk(at)
	case ask.bulk: // The next question is for one task.
	case d.Allowed:
		start = ask.admitted(at)
	case !d.Never:
		l.refused(at, d.RetryAfter, ask.request.Cost)
	case ask.task.place == inLane:
		q.drop(ask.task, fmt.Errorf("%w: its cost is %d, and the gate's limit %d", pawl.ErrNever, ask.request.Cost, d.Limit))
	}
	if start != nil && q.hasExpired(start) {
		q.drop(start, ErrExpired)
		start = nil
	}
	// Until here, asking has kept the lane from being forgotten.
	if l.asking = false; start != nil {
		q.remove(start)
		q.busy-- // The task takes the place over.
		return start, nil
	}
	l.refresh()
	q.vacate()
	return nil, failure
}

// admitted gives the permit to a task, chosen only now, and returns that task if it may start at once.
func (ask *question) admitted(at time.Duration) *task {
	l, q := ask.lane, ask.lane.queue
	permitAt := tick.Add(at, max(ask.answer.Delay, 0))
	l.setContested(false)
	l.pacing, l.served = pacing{asking: true, spacing: permitAt - l.since, since: permitAt, bulk: q.bulkAfter(at, &ask.answer)}, q.lanes.nextTurn()
	t := l.first()
	for ; t != nil && q.hasExpired(t); t = l.first() {
		q.drop(t, ErrExpired)
	}
	if t == nil || t.spec.cost > ask.request.Cost {
		if t = ask.task; t.place != inLane {
			return nil
		}
	}
	if l.booked.len == 0 && permitAt <= q.e.now {
		t.at, t.hasTime = permitAt, true
		return t
	}
	l.book(t, permitAt)
	return nil
}

func (l *lane) book(t *task, permitAt time.Duration) {
	t.at, t.hasTime = permitAt, true
	if l.booked.len > 0 {
		t.at = max(t.at, l.booked.tail.at)
	}
	l.remove(t)
	t.place = inBookings
	l.booked.push(t)
}

// renewed returns the task whose permit was stale. If there was no new one, it uses the old, and the next task
// keeps its distance from this start. An error is left for the next question to meet.
func (ask *question) renewed(at time.Duration, err error) *task {
	t := ask.task
	if t != ask.lane.booked.head {
		return nil
	}
	if err == nil && !ask.answer.Allowed {
		ask.lane.holdUntil = at + min(max(ask.answer.RetryAfter, 0), recheck) + min(at-t.at, ask.lane.spacing)
	}
	return t
}

func (l *lane) refused(at, wait time.Duration, cost int64) {
	lanes, step := &l.queue.lanes, l.queue.e.clock.Tick
	l.setContested(l.contested || l.promised && at >= l.retryAt)
	if wait <= 0 {
		wait = step
	}
	longest := max(recheck, time.Duration(len(lanes.byKey.entries))*recheckGap)
	l.promised, l.refusedCost, l.backoff = wait <= longest, cost, 0
	l.retryAt = at + min(wait, longest) + rand.N(time.Duration(lanes.contested)*contestGap+1).Truncate(step)
}
