package executor

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl/internal/cacheline"
)

// This file is the path of a queue's tasks while none of them has to wait: the gate admits each at once, and workers are to spare.
// Priorities and turns then decide nothing, so such an express task needs no lane. Its submitter takes its permit,
// and leaves it in an inbox without the executor's lock.
//
// Like the backlog's inbox, this one takes a task only against a loan: of room, and of a place in the queue's Concurrency
// and the executor's Workers. One queue has the loan at a time, and only while it stands in Executor.turns, so a worker is sure to come.
// The loan is recalled before any task enters a lane, so express tasks are the oldest of their queue.

const (
	// expressStreak is how many tasks in a row a gate must have admitted at once, for the next to count as likely.
	expressStreak = 64
	// A smaller loan than leastLoan would not pay for itself.
	leastLoan, mostLoan = 16, 1024
	// loanTerm keeps permits from piling up for workers that were free at the time of the loan, and have been busy since.
	loanTerm = time.Millisecond
)

type expressInbox struct {
	_ cacheline.Pad
	// borrower has the loan, or is nil. Writing it needs the executor's lock and mu.
	borrower atomic.Pointer[Queue]
	_        cacheline.Pad

	mu    sync.Mutex
	tasks taskList
	// room is what is left of the loan, which can be used until the time until.
	room  int
	until time.Duration
	// arrivals is the latest of the numbers that came with the loan to have been used.
	arrivals uint64
	_        cacheline.Pad
}

func (q *Queue) hasLoan() bool { return q.e.express.borrower.Load() == q }

// offerExpress reports whether the task has been accepted, and has its permit. It needs no lock.
func (q *Queue) offerExpress(t *task) bool { return q.hasLoan() && q.spendLoan(t, q.e.recently()) }

func (q *Queue) spendLoan(t *task, now time.Duration) bool {
	in := &q.e.express
	in.mu.Lock()
	defer in.mu.Unlock()
	if !q.hasLoan() || in.room == 0 || now > in.until || !q.gate.TakeNow(t.spec.key, t.spec.cost) {
		return false
	}
	t.place, t.at, t.hasTime = inExpress, now, true
	in.room--
	in.arrivals++
	t.noteArrival(in.arrivals)
	in.tasks.push(t)
	return true
}

// admitExpress is offerExpress on a new loan. The caller has the lock, and has recalled the queue's last loan.
func (q *Queue) admitExpress(t *task) bool {
	in, loan := &q.e.express, q.affordableLoan()
	if loan < leastLoan || in.borrower.Load() != nil {
		return false
	}
	q.setAside(loan)
	in.mu.Lock()
	in.borrower.Store(q)
	in.room, in.until, in.arrivals = loan, q.e.now+loanTerm, q.e.arrivals
	q.e.arrivals += uint64(loan)
	in.mu.Unlock()
	accepted := q.spendLoan(t, q.e.now)
	if !accepted {
		q.streak = 0
	}
	q.collectExpress(!accepted)
	return accepted
}

// affordableLoan is half of what is free, so that a loan makes nobody else wait.
func (q *Queue) affordableLoan() int {
	e := q.e
	if q.streak < expressStreak || q.tracksKeys() || q.awaited.len > 0 || !q.lanes.isIdle() || q.producers.Len() > 0 || e.phase != open || e.reportsLag() {
		return 0
	}
	free := min(e.room, int(q.capacity-q.counts.pending()), q.freeSlots(), min(e.freeWorkers(), e.maxWorkers-e.workers)-e.backlog.len-e.due.len)
	return min(free/2, mostLoan)
}

// lengthenStreak leaves out the queues that have more to do for a task: to keep its age, or to have a wrapper change its key.
func (q *Queue) lengthenStreak() {
	if q.streak < expressStreak && !q.keepsAges() && q.gate.Key == nil {
		q.streak++
	}
}

func (q *Queue) setAside(places int) {
	q.e.room -= places
	q.e.permitted += places
	q.claims += places
}

// collectExpress makes the inbox's tasks pending, if this queue has the loan. It ends the loan on request, or if there are none.
func (q *Queue) collectExpress(recall bool) {
	if !q.hasLoan() {
		return
	}
	in, unused := &q.e.express, 0
	in.mu.Lock()
	arrived := in.tasks
	in.tasks = taskList{}
	if recall || arrived.len == 0 {
		unused, in.room = in.room, 0
		in.borrower.Store(nil)
	}
	in.mu.Unlock()
	q.setAside(-unused - arrived.len)
	if arrived.len > 0 {
		q.express.append(arrived)
		q.e.permitted += arrived.len
		q.e.countAccepted(q, arrived.len)
		q.seekWorker()
	}
}

func (q *Queue) recallExpress() { q.collectExpress(true) }

// recallExpress is that of whichever queue has the loan.
func (e *Executor) recallExpress() {
	if q := e.express.borrower.Load(); q != nil {
		q.recallExpress()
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

// giveLanes turns the express tasks into ordinary ones that have permits. Anything but a prompt start needs that.
func (q *Queue) giveLanes() {
	q.recallExpress()
	for t := q.express.head; t != nil; t = t.next {
		t.place = inPermitted
		q.laneOf(t).permitted++
	}
	q.express.append(q.permitted)
	q.express, q.permitted = taskList{}, q.express
}
