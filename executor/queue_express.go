package executor

import "time"

// This file is the path of a queue's tasks while none of them has to wait: the gate admits each at once, and workers are to spare.
// Priorities and turns then decide nothing, so such an express task needs no lane. Its submitter takes its permit, and leaves it in the inbox.
//
// The grant for that includes a place in the queue's Concurrency and the executor's Workers. It is recalled before any task
// enters a lane, so express tasks are the oldest of their queue.

const (
	// expressStreak is how many tasks in a row a gate must have admitted at once, for the next to count as likely.
	expressStreak = 64
	// expressTerm keeps permits from piling up for workers that were free at the time of the grant, and have been busy since.
	expressTerm = time.Millisecond
)

// permitExpress reports whether a task has got its permit, under a grant that has the given end.
func (q *Queue) permitExpress(t *task, until time.Duration) bool {
	now := q.e.recently()
	if now > until || !q.gate.TakeNow(t.spec.key, t.spec.cost) {
		return false
	}
	t.place, t.at, t.hasTime = inExpress, now, true
	return true
}

// expressPlaces returns how many more express tasks could start at once.
func (q *Queue) expressPlaces() int {
	e := q.e
	if q.tracksKeys() || q.awaited.len > 0 || !q.lanes.isIdle() {
		return 0
	}
	return min(q.freeSlots(), min(e.freeWorkers(), e.maxWorkers-e.workers)-e.backlog.len-e.due.len)
}

// admitExpress reports whether a task has been accepted on a new grant. The caller has the lock, and has recalled the queue's last grant.
func (q *Queue) admitExpress(t *task) bool {
	if q.streak < expressStreak || q.e.maxWorkers < 2*leastGrant || !q.grant(true) {
		return false
	}
	accepted := q.offerToInbox(t)
	if !accepted {
		q.streak = 0
	}
	q.collectInbox(!accepted)
	return accepted
}

// lengthenStreak leaves out a queue whose gate has a wrapper that changes keys.
func (q *Queue) lengthenStreak() {
	if q.streak < expressStreak && q.gate.Key == nil {
		q.streak++
	}
}

// serveExpress is servePermitted for the first express task.
func (q *Queue) serveExpress(v *visit) *task {
	q.noteStall()
	if q.isStale(q.express.head) {
		q.giveLanes()
		return q.servePermitted(v)
	}
	q.e.permitted--
	return q.express.pop()
}

// runExpressTasks is runPlainTasks for a queue: while each task succeeds and an express one is next, it runs them with only the net effect
// of settle, seek and start. That keeps a worker ahead of a submitter, so that no backlog forms.
func (w *worker) runExpressTasks(q *Queue, err error) error {
	e := w.e
	for ; err == nil; err = w.task.run(w.current()) {
		now := e.recently()
		if !e.mu.TryLock() {
			break
		}
		last, next := w.task, q.express.head
		if q.express.len < 2 || last.watched || !last.isSimple() || !next.isSimple() || q.isStale(next) || w.lent != nil || w.borrowed != nil ||
			e.workers >= e.maxWorkers || q.busy >= q.slots() || e.hasOtherWork(now) || q.producers.Len() > 0 {
			e.mu.Unlock()
			break
		}
		e.now = max(e.now, now)
		e.countExpressRun(q, max(now-w.started, 0), max(e.now-next.at, 0))
		last.place, last.run = ended, nil
		q.express.remove(next)
		next.place, w.task, w.started = running, next, e.now
		w.beginRun()
		e.mu.Unlock() // There was work left before too, so unlock has no worker to start.
	}
	return err
}

// isSimple reports whether a task's run needs no context of its own, and its success changes nothing but the counts.
func (t *task) isSimple() bool {
	s := t.spec
	return s.timeout == 0 && s.retry == nil && s.values == nil && s.member == nil
}

// hasOtherWork reports whether anything but one queue may need a worker or room.
func (e *Executor) hasOtherWork(now time.Duration) bool {
	return e.turns.Len() > 1 || e.due.len > 0 || e.backlog.len > 0 || e.lent || e.admitting.Len() > 0 || e.timers.Due(now)
}

// giveLanes turns the express tasks into ordinary ones that have permits. Anything but a prompt start needs that.
func (q *Queue) giveLanes() {
	q.recallInbox()
	for t := q.express.head; t != nil; t = t.next {
		t.place = inPermitted
		q.laneOf(t).permitted++
	}
	q.express.append(q.permitted)
	q.express, q.permitted = taskList{}, q.express
}
