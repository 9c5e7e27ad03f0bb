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
	if e.admitting.Len() > 0 || e.offers.Len() > 0 {
		e.serveCallers()
	}
	if e.idle != nil && e.isIdle() {
		close(e.idle)
		e.idle = nil
	}
	// One worker starts at a time, and starts the next if work is left: a burst of short tasks needs few.
	startWorker := !e.starting && e.workers < e.maxWorkers && (e.due.len > 0 || e.hasBacklog() || e.nextQueue() != nil)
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

// serveCallers acts for those who wait in SubmitWait or Handle.Wait. A loan can make room.
func (e *Executor) serveCallers() {
	for e.admitProducers(); e.mustLend(); e.admitProducers() {
		e.takeUpOffer()
	}
}

func (e *Executor) hasReports() bool { return e.drops.len > 0 || len(e.notices) > 0 }

// notify has the reporter call some code of the user's.
func (e *Executor) notify(call func()) {
	if e.phase != closed {
		e.notices = append(e.notices, call)
		e.unfinished++
	}
}

// freeWorkers returns how many more tasks could start now.
func (e *Executor) freeWorkers() int {
	return e.maxWorkers - int(e.counts.running()) - e.inOnError - e.permitted
}

// driverLock is the executor's lock as the wheel's driver uses it.
type driverLock Executor

func (l *driverLock) Lock() { (*Executor)(l).lock(l.clock.Now()) }

func (l *driverLock) Unlock() { (*Executor)(l).unlock() }

func (e *Executor) isIdle() bool {
	if e.unfinished == 0 {
		e.collect()
		e.recallQueueInbox()
	}
	return e.unfinished == 0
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
		q := e.turns.Front().Value.(*Queue)
		if q.hasGrant() {
			q.checkInbox()
		}
		if q.runnable() {
			return q
		}
		e.turns.Remove(q.turn)
		q.turn = nil
	}
	return nil
}

// fairness shares the workers: due timers go first, and the backlog and the queues take turns.
type fairness struct {
	// streak counts the due timers chosen since other work last was.
	streak     int
	queuesNext bool
}

// choose takes the next task to run, or returns the queue to serve, or neither.
func (w *worker) choose() (*task, *Queue) {
	e := w.e
	if e.timers.Due(e.now) {
		e.timers.Turn(e.clock.Now()) // The driver may be waiting for a core, and a due timer must not lose its turn to that.
	}
	f := &e.fairness
	if e.due.len == 0 || f.streak == dueStreak {
		f.streak = 0
		if q := e.nextQueue(); q != nil && (f.queuesNext || !e.hasBacklog()) {
			f.queuesNext = false
			e.turns.MoveToBack(q.turn)
			return nil, q
		}
		if e.hasBacklog() {
			f.queuesNext = true
			return w.borrowRecord(e.backlog.pop()), nil
		}
	}
	if e.due.len == 0 {
		return nil, nil
	}
	f.streak++
	return e.due.pop(), nil
}

// catchUpWithWheel makes now no earlier than the timer that is firing: the driver reads the clock for itself.
func (e *Executor) catchUpWithWheel() { e.now = max(e.now, e.timers.Reached()) }
