package executor

import (
	"time"

	"github.com/pawl/pawl/internal/line"
)

// dueStreak is how many due timers may go ahead before other work gets a turn.
const dueStreak = 16

// recently returns the fast clock's early bound on the present.
func (e *Executor) recently() time.Duration {
	early, _ := e.clock.Bounds()
	return early
}

// lock takes the lock, and brings a clock reading.
func (e *Executor) lock(now time.Duration) {
	e.mu.Lock()
	e.now = max(e.now, now)
}

// unlock starts or wakes whoever the holder's changes call for, and releases the lock.
// As every holder leaves this way, no path can forget a wake-up.
func (e *Executor) unlock() {
	if e.admitting.Len() > 0 || e.crowded.Len() > 0 {
		e.passOnRoom()
	}
	if e.unfinished.isDue() {
		e.emptyInboxes()
		e.unfinished.signal()
	}
	// One worker starts at a time, and starts the next if work is left: a burst of short tasks needs few.
	startWorker := !e.starting && e.needsWorker()
	if startWorker {
		e.starting = true
		e.workers++
	}
	report := e.hasReports() && !e.reporting
	e.reporting = e.reporting || report
	if e.phase == closing && e.workers == 0 && e.questions == 0 && !e.reporting {
		e.phase = closed
		close(e.done)
	}
	var changed []*line.Waiter
	if len(e.changed) > 0 {
		changed = e.takeChanged()
	}
	e.mu.Unlock()
	if startWorker {
		go (&worker{e: e, next: (*worker).begin}).run(nil)
	}
	if report {
		go (&worker{e: e, next: (*worker).reportNext}).run(nil)
	}
	refreshAll(changed)
}

// passOnRoom gives the room and the workers that have come free to those who wait for them. It may change lanes.
func (e *Executor) passOnRoom() {
	e.admitProducers()
	e.wakeCrowded()
}

// needsWorker reports whether another is allowed, and would find work.
func (e *Executor) needsWorker() bool {
	return e.workers < e.maxWorkers && (e.due.len > 0 || e.hasBacklog() || e.nextQueue() != nil) ||
		e.workers < e.maxWorkers+e.loans.lenders.Len() && (e.usablePermits > 0 || e.hasLoanWork())
}

func (e *Executor) hasReports() bool { return e.drops.len > 0 || e.notices.Len() > 0 }

// notify has the reporter call some code of the user's.
func (e *Executor) notify(call func()) {
	if e.phase != closed {
		e.notices.Push(call)
		e.unfinished.left++
	}
}

// freeWorkers returns how many more tasks could start now.
func (e *Executor) freeWorkers() int {
	return e.maxWorkers - int(e.counts.running()) - e.inOnError - e.usablePermits
}

// driverLock is the executor's lock as the wheel's driver uses it.
type driverLock Executor

func (l *driverLock) Lock() { (*Executor)(l).lock(l.clock.Now()) }

func (l *driverLock) Unlock() { (*Executor)(l).unlock() }

// emptyInboxes has every accepted task counted.
func (e *Executor) emptyInboxes() {
	e.collect()
	e.closeInboxes()
}

// hasOtherWork reports whether anything but the queues' turns needs a worker, or one must end.
func (e *Executor) hasOtherWork(now time.Duration) bool {
	return e.usablePermits > 0 || e.due.len > 0 || e.lent || e.backlog.len > 0 || e.workers > e.maxWorkers || e.timers.Due(now)
}

func (e *Executor) hasBacklog() bool {
	if e.backlog.len == 0 {
		e.collect()
	}
	return e.backlog.len > 0
}

// nextQueue returns the queue whose turn it is, if any has work for a worker.
func (e *Executor) nextQueue() *Queue {
	for e.turns.Len() > 0 {
		q := e.turns.Front().Value
		if q.hasSlot() && (q.hasReadyFlow() || q.isInboxOpen()) {
			return q
		}
		e.turns.Remove(&q.turns)
	}
	return nil
}

// fairness shares the workers: due timers go first, and the backlog and the queues take turns.
type fairness struct {
	// streak counts the due timers chosen since other work last was.
	streak     int
	queuesNext bool
}

// choose finds the worker's next task, and takes it from its place unless that is a flow.
// If it has found only something to tidy, such as a task that had expired, the task is nil.
func (w *worker) choose() (t *task, found bool) {
	e := w.e
	switch {
	case e.workers > e.maxWorkers+e.loans.lenders.Len():
		return nil, false
	case e.usablePermits > 0:
		return w.usePermit(), true
	case e.workers > e.maxWorkers:
		return w.chooseLoan()
	case e.timers.Due(e.now):
		e.timers.Turn(e.clock.Now()) // The driver may be waiting for a core, and a due timer must not lose its turn to that.
	}
	f := &e.fairness
	if e.due.len == 0 || f.streak == dueStreak {
		f.streak = 0
		if q := e.nextQueue(); q != nil && (f.queuesNext || !e.hasBacklog()) {
			f.queuesNext = false
			e.turns.MoveToBack(&q.turns)
			return w.serve(q), true
		}
		if e.hasBacklog() {
			f.queuesNext = true
			return w.borrowRecord(e.backlog.pop()), true
		}
	}
	if e.due.len == 0 {
		return w.chooseLoan()
	}
	f.streak++
	return e.due.pop(), true
}

// catchUpWithWheel makes now no earlier than the timer that is firing: the driver reads the clock for itself.
func (e *Executor) catchUpWithWheel() { e.now = max(e.now, e.timers.Reached()) }
