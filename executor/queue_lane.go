package executor

import (
	"time"

	"github.com/pawl/pawl/internal/tick"
	"github.com/pawl/pawl/internal/wheel"
)

// lane is the tasks of one key in one queue. A queue has a lane for each key that has tasks waiting, so that one key cannot hold up another.
//
// A lane is in one of three states. It is ready, if a worker should ask the gate for its next task. If the gate refuses, it stands in
// the line of that limit, which then gives it permits as they fall due (queue_line.go). After an error of the gate, it is held back for a while.
// A task that has its permit moves to Queue.permitted, where it waits only for a worker.
type lane struct {
	queue *Queue
	key   string
	// keyed is set while the lane is in laneSet.byKey.
	keyed bool
	// ranks holds the tasks that are yet to be asked for.
	ranks ranks
	// permitted counts the lane's tasks in Queue.permitted.
	permitted int
	lineState

	readiness

	// holdUntil is the time before which the lane wants no permit. timer is set for it.
	holdUntil time.Duration
	timer     wheel.Index
	// backoff is 0 unless the gate has failed since its last permit or refusal, for the first time at failingSince.
	backoff, failingSince time.Duration
	// spacing is how long the lane waited for its latest permit, and since is when it began to wait for the next.
	spacing, since time.Duration
}

func newLane(q *Queue, key string) *lane {
	l := &lane{queue: q, key: key}
	l.served = q.lanes.nextTurn()
	l.gateKey, l.hasGateKey = key, q.gate.Key == nil || q.gate.Keyless
	return l
}

func (l *lane) push(t *task) {
	if l.ranks.isEmpty() {
		l.since = max(l.since, l.queue.e.now)
	}
	t.place = inLane
	l.ranks.of(t.spec.priority).push(t)
	l.queue.e.reviewOffers(t)
}

// pushFront makes a task the next of its priority.
func (l *lane) pushFront(t *task) {
	t.place, t.hasTime = inLane, false
	l.ranks.of(t.spec.priority).pushFront(t)
	l.queue.e.reviewOffers(t)
}

// putBack is pushFront for a task that has come further.
func (l *lane) putBack(t *task) {
	l.remove(t)
	l.pushFront(t)
}

// remove takes a task from whichever list it is in.
func (l *lane) remove(t *task) {
	switch t.place {
	case inClaims:
		l.claimed.remove(t)
	case inPermitted:
		l.queue.permitted.remove(t)
		l.permitted--
		l.queue.e.permitted--
	case inLoan:
		l.queue.leaveLoan(t)
	default:
		l.ranks.remove(t, t.spec.priority)
		if l == l.queue.lanes.common {
			t.key().inCommon = nil
		}
	}
}

// first returns the task that is next to be asked for, or nil.
func (l *lane) first() *task { return l.ranks.first() }

// firstUnexpired is first, once it has dropped the tasks there that have waited too long.
func (l *lane) firstUnexpired() *task {
	t := l.first()
	for ; t != nil && l.queue.hasExpired(t); t = l.first() {
		l.queue.drop(t, ErrExpired)
	}
	return t
}

// recipient returns the task that is to have a permit of the given cost, or nil.
func (l *lane) recipient(cost int64) *task {
	t := l.claimed.head
	if t == nil {
		t = l.firstUnexpired()
	}
	if t == nil || t.spec.cost > cost {
		return nil
	}
	return t
}

// permit lets a task start, on a permit of the given date.
func (l *lane) permit(t *task, at time.Duration) {
	q := l.queue
	l.remove(t)
	t.place = inPermitted
	q.permitted.push(t)
	l.permitted++
	q.e.permitted++
	l.notePermit(t, at)
	q.seekWorker()
	q.e.reviewOffers(t)
}

// sparePermit is one whose task has left. Its cost is 0 if there is none.
type sparePermit struct {
	cost int64
	at   time.Duration
}

// passOn follows Queue.withdraw. It gives a spare permit to the next task, if that can use it.
func (l *lane) passOn(p sparePermit) {
	if p.cost > 0 {
		if recipient := l.recipient(p.cost); recipient != nil {
			l.permit(recipient, p.at)
		}
	}
	l.refresh()
	l.queue.seekWorker()
}

func (l *lane) notePermit(t *task, at time.Duration) {
	t.at, t.hasTime = at, true
	l.served, l.backoff = l.queue.lanes.nextTurn(), 0
	l.spacing, l.since = max(at-l.since, 0), at
}

func (l *lane) isIdle() bool {
	return l.ranks.isEmpty() && l.visitedFor == nil && !l.inLine && l.permitted == 0 && !l.isHeld()
}

func (l *lane) isHeld() bool { return l.holdUntil > l.queue.e.now }

// holdBack makes the lane want no permit before the given time.
func (l *lane) holdBack(until time.Duration) {
	e := l.queue.e
	l.holdUntil = min(until, tick.Never-1)
	switch {
	case e.phase >= closing:
	case l.timer == 0:
		l.timer = e.timers.Schedule(e.now, l.holdUntil, l)
	default:
		e.timers.Reschedule(l.timer, e.now, l.holdUntil)
	}
}

// refresh puts the lane where it now belongs. Call it after every change.
func (l *lane) refresh() {
	q, t := l.queue, l.first()
	if l.inLine {
		l.tellLineOfChange(t)
	}
	if t != nil && l.visitedFor == nil && !l.isHeld() && (!l.inLine || l.stalled) {
		l.priority = t.spec.priority
		if l == q.lanes.common {
			l.served = t.key().turn
		}
		q.lanes.ready.place(l)
		q.seekWorker()
		return
	}
	q.lanes.ready.remove(l)
	if l.isIdle() {
		q.lanes.forget(l)
	}
}

func (l *lane) fire(e *Executor) {
	l.timer = 0
	e.catchUpWithWheel()
	l.refresh()
}

func (l *lane) abandon(*Executor) {
	l.timer, l.holdUntil = 0, 0
	l.refresh()
}
