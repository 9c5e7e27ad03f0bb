package executor

import (
	"time"

	"github.com/pawl/pawl/internal/line"
)

// This file is what a worker does for a queue: it starts a task that has a permit, or gets a permit for one. If that could run
// the user's code or needs the line's lock, the worker must first release the executor's. Such a trip is a visit, and its purpose an errand.

// staleTicks is how long, besides line.Lookback, a permit can wait for a worker and still count as fresh.
const staleTicks = 2

// errand is why a worker leaves the lock for a lane.
type errand uint8

const (
	// findKey runs the key through the gate's wrappers.
	findKey errand = iota
	// tryGate asks a local gate for the next task, without standing in line.
	tryGate
	// joinLine has the lane stand in line, or tells the line that a worker is free.
	joinLine
	// renew asks for a permit in place of one that has gone stale.
	renew
)

// visit is one errand. The worker has a place of the queue's Concurrency meanwhile.
type visit struct {
	// lane is nil if there is no visit.
	lane   *lane
	errand errand
	// task is the one that the errand is for. It may leave the lane before the worker is back.
	task *task
	cost int64
	// date is that of the task's permit, if it has one.
	date time.Duration

	// These are what the worker brings back.
	gateKey string
	answer  line.Decision
	waiter  *line.Waiter
	paused  bool
	// excesses is set for a permit that was not renewed.
	excesses []excess
}

// serve gives a worker a task that may start, or an errand, or neither if it has only dropped or moved a task.
func (q *Queue) serve(v *visit) *task {
	l := q.lanes.ready.first()
	if q.mayStart() && (l == nil || q.express.len > 0 || q.freeSlots() <= 0 || q.e.freeWorkers() <= 0) {
		return q.servePermitted(v)
	}
	t := l.first()
	switch {
	case q.hasExpired(t):
		q.drop(t, ErrExpired)
	case !q.gated:
		return q.release(l, t)
	case l == q.lanes.common:
		return q.serveCommon(t)
	case !l.hasGateKey:
		q.send(v, l, findKey, t)
	case l.inLine:
		l.stalled, l.workerWaits = false, true
		q.send(v, l, joinLine, t)
	case q.gate.TakeNow != nil && q.permitted.len == 0 && q.gate.TakeNow(l.gateKey, t.spec.cost):
		l.notePermit(t, q.e.now)
		q.lengthenStreak()
		return q.release(l, t)
	default:
		q.streak = 0
		q.send(v, l, tryGate, t)
	}
	return nil
}

// serveCommon is serve for the first task of the common lane.
func (q *Queue) serveCommon(t *task) *task {
	if q.permitted.len > 0 || !q.gate.TakeNow(t.spec.key, t.spec.cost) {
		q.leaveCommon(t)
		return nil
	}
	t.at, t.hasTime = q.e.now, true
	q.release(q.lanes.common, t)
	t.key().advance()
	return t
}

func (q *Queue) mayStart() bool { return q.express.len > 0 || q.permitted.len > 0 && !q.renewing }

// servePermitted is serve for the first task that has a permit.
func (q *Queue) servePermitted(v *visit) *task {
	if q.express.len > 0 {
		return q.serveExpress(v)
	}
	t := q.permitted.head
	if q.hasExpired(t) {
		q.drop(t, ErrExpired)
		return nil
	}
	return q.releaseOrRenew(v, t)
}

// releaseOrRenew returns the first task that has a permit, or else sends the worker to renew that.
func (q *Queue) releaseOrRenew(v *visit, t *task) *task {
	l := q.laneOf(t)
	q.noteStall()
	if !q.isStale(t) || q.permitted.len == 1 {
		q.revokedAt = nil // The stall is over.
	}
	if q.isStale(t) && l.visitedFor == nil && l.mayRenew() {
		q.renewing = true
		q.send(v, l, renew, t)
		return nil
	}
	return q.release(l, t)
}

// noteStall is for a worker that has come for a permit. If it is the only one that could, older permits have waited for it.
func (q *Queue) noteStall() {
	if e := q.e; e.workers >= e.maxWorkers || q.busy+1 >= q.slots() {
		q.staleBefore = e.now - staleTicks*e.clock.Tick - line.Lookback
	}
}

// isStale reports whether a permit has waited for a worker. It then says nothing about now: with the next one, it would start two tasks together.
func (q *Queue) isStale(t *task) bool { return t.at < q.staleBefore }

// mayRenew is false for a permit that a remote gate did not book. That may be credit, which must not be spent twice.
func (l *lane) mayRenew() bool { return l.queue.gate.Remote == nil || l.bookedAhead }

// revokePermits puts the chosen tasks that have a permit back in their lanes, in order.
func (q *Queue) revokePermits(chosen func(*lane, *task) bool) {
	for t := q.permitted.tail; t != nil; {
		l, before := q.laneOf(t), t.prev
		if chosen(l, t) {
			l.putBack(t)
			l.refresh()
		}
		t = before
	}
}

// release takes a task that has a permit, or needs none, out of the queue, to start it.
func (q *Queue) release(l *lane, t *task) *task {
	q.removeAge(t)
	l.remove(t)
	l.refresh()
	if l.bookedAhead {
		q.starts.add(q.e.now)
	}
	return t
}

func (q *Queue) send(v *visit, l *lane, why errand, t *task) {
	*v = visit{lane: l, errand: why, task: t, cost: t.spec.cost, date: t.at, gateKey: l.gateKey, waiter: l.waiter}
	l.visitedFor = t
	q.busy++
	l.refresh()
}

// run does the errand, without the lock. It may call the user's code.
func (v *visit) run() (err error) {
	l := v.lane
	q := l.queue
	ctx := q.e.asking.ctx
	switch v.errand {
	case findKey:
		v.gateKey = q.gate.Key(l.key)
	case tryGate:
		if q.gate.Remote == nil {
			v.answer, _ = q.gate.Ask(ctx, v.gateKey, v.cost) // A local gate has no errors.
		}
		if !v.answer.Allowed && !v.answer.Never && v.waiter == nil {
			v.waiter = q.gate.NewWaiter(&q.waiters, l, v.gateKey)
		}
	case joinLine:
		v.waiter.RefreshAndAsk()
	case renew:
		v.answer, err = q.gate.Ask(ctx, v.gateKey, v.cost)
		v.paused = !v.answer.Allowed && q.gate.Paused(v.gateKey)
		if !v.answer.Allowed && q.gate.Remote == nil {
			v.findExcesses()
		}
	}
	return err
}

// end acts on what the worker has brought back at the time at. It returns a task that may start, if there is one.
func (v *visit) end(at time.Duration, err error) (start *task) {
	l, q := v.lane, v.lane.queue
	switch {
	case v.errand == renew:
		start = v.renewed(at, err)
	case v.errand == joinLine: // The line has dealt with any error.
		q.mayKeepPermit = q.mayKeepPermit || l.workerWaits && l.lackedWorker
		l.workerWaits, l.lackedWorker = false, false
	case err != nil:
		l.gateFailed(v.task, err)
	case v.errand == findKey:
		l.gateKey, l.hasGateKey = v.gateKey, true
	default:
		v.tried(at)
	}
	l.visitedFor = nil
	q.e.reviewOffers(v.task)
	q.busy--
	if start != nil {
		q.release(l, start)
	} else {
		l.refresh()
	}
	q.seekWorker() // Also after a renewal, during which other workers have found nothing to start.
	return start
}

func (v *visit) tried(at time.Duration) {
	l, q, t := v.lane, v.lane.queue, v.task
	switch {
	case v.answer.Allowed:
		if recipient := l.recipient(t.spec.cost); recipient != nil {
			t = recipient
		}
		if t.place == inLane {
			l.permit(t, at)
			q.observeLater(t, v.answer, nil)
		}
	case !v.answer.Never:
		l.waiter, l.inLine, l.stalled, l.shown = v.waiter, true, true, l.preview(l.first())
	case t.place == inLane:
		q.observeLater(t, v.answer, nil)
		q.dropNever(t, v.answer)
	}
}

// renewed returns the task whose permit was stale, unless its limit is paused. If there was no new permit, the task uses the old,
// and the next keeps its distance from this start. An error is left for the next question to meet.
func (v *visit) renewed(at time.Duration, err error) *task {
	l, q, t := v.lane, v.lane.queue, v.task
	q.renewing = false
	switch {
	case t != q.permitted.head:
		return nil
	case v.paused:
		q.revokePermits(func(other *lane, _ *task) bool { return other == l })
		return nil
	case v.answer.Allowed:
		q.mayKeepPermit = false
	case err == nil:
		l.holdBack(at + min(max(v.answer.RetryAfter, 0), lastBackoff) + min(at-t.at, l.spacing))
		v.revokeExcess(at)
	}
	return t
}
