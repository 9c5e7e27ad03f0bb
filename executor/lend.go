package executor

import (
	"github.com/pawl/pawl/internal/collection"
)

// How a task lends its worker
//
// A run that waits on a Handle with its own context is a lender. Each lender allows one worker beyond Workers, but such a worker starts only
// a task that a lender waits for, or that has its permit already. Otherwise each further task might wait too, and there would be no bound.
//
// An awaited task stays where it is, so nothing changes order while workers are to spare. It is listed for a loan besides: with the executor
// if it needs only a worker, or else with its flow. A flow that could start it is listed with its queue, and that with the executor.
// So a worker finds the next loan in a few steps, however many wait.

// watch is what a task has while anyone waits for it.
type watch struct {
	task *task
	// slot is the task's if it was submitted to the backlog.
	slot  slot
	ended chan struct{}
	// waits has the calls of Wait by lenders.
	waits collection.List[*wait]
	// in is the list of tasks for a loan that has node, or nil.
	node collection.Node[*watch]
	in   *watchList
}

type watchList = collection.List[*watch]

// wait is one call of Handle.Wait by a lender. It is in the lists of both until it is withdrawn.
type wait struct {
	lender            *worker
	watch             *watch
	ofLender, ofWatch collection.Node[*wait]
}

// loans is the executor's part in lending.
type loans struct {
	// lenders has their workers by their tasks.
	lenders collection.Map[*task, *worker]
	tasks   watchList
	// queues may also hold some that have no task for a loan any more.
	queues collection.List[*Queue]
}

// queueLoans is a queue's part.
type queueLoans struct {
	// awaited counts the queue's tasks that lenders wait for, and lenders has those of its runs that lend.
	awaited int
	lenders collection.List[*worker]
	flows   collection.List[*flow]
	listed  collection.Node[*Queue]
}

// flowLoans is a flow's part.
type flowLoans struct {
	tasks  watchList
	listed collection.Node[*flow]
}

// lending is a worker's part.
type lending struct {
	waits   collection.List[*wait]
	inQueue collection.Node[*worker]
}

// lend records that the worker's run waits for a task.
func (w *worker) lend(watch *watch) *wait {
	x := &wait{lender: w, watch: watch}
	x.ofLender.Value, x.ofWatch.Value = x, x
	x.include(true)
	return x
}

// withdraw may be repeated.
func (x *wait) withdraw() {
	if x.lender.waits.Has(&x.ofLender) {
		x.include(false)
	}
}

// include puts the wait in its lists or takes it out, and brings all that follows from them up to date.
func (x *wait) include(in bool) {
	w, watch, own := x.lender, x.watch, x.lender.record()
	awaitedBefore := min(watch.waits.Len(), 1)
	w.waits.Include(&x.ofLender, in)
	watch.waits.Include(&x.ofWatch, in)
	if w.waits.Len() > 0 {
		w.e.loans.lenders.Put(own, w)
	} else {
		w.e.loans.lenders.Delete(own)
	}
	if q := own.spec.queue; q != nil {
		w.inQueue.Value = w
		q.loans.lenders.Include(&w.inQueue, w.waits.Len() > 0)
		q.refresh() // Its limitWithLoans may have changed.
	}
	watch.list(w.e)
	if q := watch.task.spec.queue; q != nil {
		q.loans.awaited += min(watch.waits.Len(), 1) - awaitedBefore
	}
}

func withdrawAll(waits *collection.List[*wait]) {
	for waits.Len() > 0 {
		waits.Front().Value.withdraw()
	}
}

// setPlace is how a pending task moves, so that the lists for loans follow it.
func (e *Executor) setPlace(t *task, p place) {
	t.place = p
	if t.watched {
		e.watchers.Get(t).list(e)
	}
}

// list puts the task where a worker on loan would look for it, if it is awaited and could start.
func (watch *watch) list(e *Executor) {
	t, was := watch.task, watch.in
	f := t.spec.flow
	switch {
	case watch.waits.Len() == 0:
		watch.in = nil
	case t.place == inBacklog || t.place == inDue:
		watch.in = &e.loans.tasks
	case t.place == inFlow && (t.isOrdered() || !f.queue.ids.hasRunningTwin(t)):
		watch.in = &f.loans.tasks
	default:
		watch.in = nil
	}
	if was == watch.in {
		return
	}
	if was != nil {
		was.Remove(&watch.node)
	}
	if watch.in != nil {
		watch.in.PushBack(&watch.node)
	}
	if f == nil {
		return
	}
	if l := f.lane; l != nil && l.inLine && watch.in != nil {
		l.isStalled = true // Another lane of the queue may have told the line that there is no worker.
	}
	f.listForLoan()
}

// listForLoan lists the flow with its queue if it has an awaited task, and a worker could bring that nearer to its start.
func (f *flow) listForLoan() {
	q := f.queue
	f.loans.listed.Value = f
	q.loans.flows.Include(&f.loans.listed, f.mayBorrow() && f.lane.needsWorker())
	if q.loans.flows.Len() > 0 {
		q.e.loans.queues.Include(&q.loans.listed, true)
	}
}

// mayBorrow ignores the key's share of the workers, which its own lenders may have used up.
func (f *flow) mayBorrow() bool { return f.loans.tasks.Len() > 0 && f.state > capped }

// taskForLoan returns the flow's first awaited task, which it moves ahead of the others of its priority. Under Ordered, those must run first.
func (f *flow) taskForLoan() *task {
	if f.queue.config.Ordered {
		return f.waiting.first()
	}
	t := f.loans.tasks.Front().Value.task
	tasks := f.waiting.of(t.rank())
	tasks.remove(t)
	tasks.pushFront(t)
	return t
}

// taskForLoan is nextTask for when only a loan has a worker. It returns nil if there is none to be had.
func (l *lane) taskForLoan() (t *task) {
	q, e := l.queue, l.queue.e
	for t == nil && e.freeWorkers()+e.loans.lenders.Len() > 0 && q.hasSlotForLoan(0) {
		f := l.flow
		if f == nil && q.loans.flows.Len() > 0 {
			f = q.loans.flows.Front().Value
		}
		if f == nil || !f.mayBorrow() {
			break
		}
		t = q.unlessExpired(f.taskForLoan())
	}
	return t
}

// queueForLoan returns the first that has work for a worker on loan, or nil.
func (e *Executor) queueForLoan() *Queue {
	for queues := &e.loans.queues; queues.Len() > 0; {
		q := queues.Front().Value
		if q.loans.flows.Len() > 0 && q.lane.needsWorker() && q.hasSlotForLoan(q.concurrency.visits) {
			return q
		}
		queues.Remove(&q.loans.listed)
	}
	return nil
}

func (e *Executor) hasLoanWork() bool { return e.loans.tasks.Len() > 0 || e.queueForLoan() != nil }

// chooseLoan is choose for a worker that has no other work, or may take none.
func (w *worker) chooseLoan() (t *task, found bool) {
	e := w.e
	if e.loans.tasks.Len() > 0 {
		watch := e.loans.tasks.Front().Value
		e.takeFromPlace(watch.slot, watch.task)
		return watch.task, true
	}
	if q := e.queueForLoan(); q != nil {
		return q.unlessExpired(q.loans.flows.Front().Value.taskForLoan()), true
	}
	return nil, false
}
