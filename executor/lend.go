package executor

import (
	"context"
	"errors"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/collection"
	"github.com/pawl/pawl/internal/limiter"
)

// How a task lends its worker
//
// A task that waits on a Handle with its own context makes an offer. Nothing comes of it while the executor has workers to spare.
// Once it has none, and the awaited task needs only a worker or a permit, the offer becomes a loan: Workers counts as one more, and that
// one is a borrower, which runs the awaited task and ends. The task goes ahead of the others in its backlog, key or lane, as they
// have no worker. So its borrower waits for its permit, as any goroutine would, and not its lane.
//
// An offer that cannot be taken up is set aside until its obstacle goes, so the work of lending does not grow with the number who wait.

// offer is one call of Handle.Wait by a running task.
type offer struct {
	node collection.Node[*offer]
	// in is the list that has node: Executor.offers if the offer is worth a look, or else that of its obstacle. It is nil during a loan.
	in *offerList
	// lender runs the waiting task for as long as its run is this one.
	lender *worker
	run    *runContext
	task   *task
	slot   slot
	// queue is the task's, or nil, and request what it asks of the gate.
	queue   *Queue
	request limiter.Request
	// borrower is set while the loan counts toward Workers. withdrawn is set once Wait has returned.
	borrower  *worker
	withdrawn bool
}

type offerList = collection.List[*offer]

// lending is a worker's part in loans.
type lending struct {
	// lent is the offer of the present run whose borrower has yet to end, or nil. deferred holds the offers that wait for that.
	lent     *offer
	deferred offerList
	// borrowed is the offer that the worker was started for, or nil.
	borrowed *offer
	// permitWait is the context in which a borrower waits for its task's permit, and backoff its rest before that, as after an error of the gate.
	permitWait scope
	backoff    time.Duration
}

// moveTo takes the offer out of its list, and puts it in another unless that is nil.
func (o *offer) moveTo(list *offerList) {
	if o.in != nil {
		o.in.Remove(&o.node)
	}
	o.in = list
	if list != nil {
		list.PushBack(&o.node)
	}
}

// makeOffer returns nil unless the run is under way.
func (e *Executor) makeOffer(run *runContext, t *task, s slot) *offer {
	if run == nil || !run.isUnderWay() {
		return nil
	}
	o := &offer{lender: run.worker(), run: run, task: t, slot: s, queue: t.spec.queue, request: limiter.Request{Key: t.spec.key, Cost: t.spec.cost}}
	o.node.Value = o
	o.moveTo(&e.offers)
	return o
}

// withdrawOffer is for a Wait that returns.
func (e *Executor) withdrawOffer(o *offer) {
	e.mu.Lock()
	defer e.unlock()
	o.withdrawn = true
	o.moveTo(nil)
	e.endLoan(o)
	o.callNext()
}

// callNext follows when an offer has been looked at or withdrawn. Offers that wait for a lender, a slot or a key are woken
// one at a time, so each must wake the next, in case it has left the place unused.
func (o *offer) callNext() {
	o.lender.callDeferred()
	if o.queue == nil {
		return
	}
	o.queue.seekWorker()
	if k := o.queue.keys.Get(o.request.Key); k != nil {
		k.callOffer()
	}
}

// endLoan may be repeated. A task that has started on the loan goes on, and no other starts until Workers holds again.
func (e *Executor) endLoan(o *offer) {
	if o.borrower == nil {
		return
	}
	if stopWaiting := o.borrower.permitWait.end; stopWaiting != nil {
		stopWaiting()
	}
	o.borrower = nil
	e.maxWorkers--
	e.loans--
}

func (e *Executor) reviewAll(offers *offerList) {
	for offers.Len() > 0 {
		offers.Front().Value.moveTo(&e.offers)
	}
}

// reviewOffers is for a task that has come nearer to its start.
func (e *Executor) reviewOffers(t *task) {
	if t.watched {
		e.reviewAll(&e.watchers.Get(t).offers)
	}
}

// mustLend reports whether an offer is worth a look, and no worker is to be had otherwise.
func (e *Executor) mustLend() bool {
	return e.offers.Len() > 0 && e.workers >= e.maxWorkers && !e.starting
}

// takeUpOffer turns the first offer into a loan, or sets it aside.
func (e *Executor) takeUpOffer() {
	o := e.offers.Front().Value
	t, q := o.task, o.queue
	e.now = max(e.now, e.recently()) // While all workers were busy, nobody may have read the clock.
	switch {
	case t.place == ended || !o.run.isUnderWay():
		o.moveTo(nil)
	case o.lender.lent != nil:
		o.moveTo(&o.lender.deferred)
	case !t.mayGoAhead():
		o.moveTo(&e.watchers.Get(t).offers)
	case t.place == inKey && !t.key().hasPlaceForLoan():
		o.moveTo(&t.key().offers)
	case q != nil && !q.hasSlotForLoan():
		o.moveTo(&q.offers)
	case q != nil && q.hasExpired(t):
		q.drop(t, ErrExpired)
	case t.place == inKey:
		t.key().letOutForLoan(t) // The offer stays first.
		return
	default:
		e.lend(o)
	}
	o.callNext()
}

// mayGoAhead reports whether a task needs no more than a worker, a permit and its places under Concurrency and PerKey.
func (t *task) mayGoAhead() bool {
	switch t.place {
	case inBacklog, inDue, inExpress:
		return true
	case inKey:
		return !t.spec.queue.ordered
	case inLane, inPermitted:
		return t.spec.queue.laneOf(t).visitedFor != t
	default:
		return false
	}
}

// mayYieldToLoan reports whether a task that is out has no worker, so that its place under PerKey is of no use to it.
func (t *task) mayYieldToLoan() bool { return t.place != running && t.place != inLoan }

func (k *keyState) hasPlaceForLoan() bool {
	return !k.paused && (!k.isAtCap() || k.lastToStart((*task).mayYieldToLoan) != nil)
}

// callOffer has the key's first offer looked at, if there is a place for it.
func (k *keyState) callOffer() {
	if k.offers.Len() > 0 && k.hasPlaceForLoan() {
		k.offers.Front().Value.moveTo(&k.queue.e.offers)
	}
}

// letOutForLoan puts a held task at the front of its key's own lane, in the place of another if need be.
func (k *keyState) letOutForLoan(t *task) {
	var displaced *task
	if k.isAtCap() {
		displaced = k.lastToStart((*task).mayYieldToLoan)
	}
	k.held.remove(t, k.rankOf(t))
	k.out.PushBack(t.spec.member)
	l := k.queue.laneOf(t)
	l.pushFront(t)
	l.refresh()
	if displaced != nil {
		k.takeBack(displaced)
	}
}

// hasSlotForLoan reports whether a loan may begin. Loans that wait for a permit count here, so that no more permits are taken than
// can be used, but they do not hold up ordinary tasks. Permits are renewed one at a time, so a loan also waits for that.
func (q *Queue) hasSlotForLoan() bool {
	return !q.renewing && q.concurrency.hasPlaceBeside(q.busy+q.awaited.len)
}

// lend takes the offer's task from its place, and starts a borrower on it.
func (e *Executor) lend(o *offer) {
	t, w := o.task, &worker{e: e}
	o.moveTo(nil)
	o.borrower, o.lender.lent, w.borrowed = w, o, o
	e.maxWorkers++
	e.loans++
	e.workers++
	w.enlist()
	if q := t.spec.queue; q == nil {
		e.takeFromPlace(o.slot, t)
	} else {
		w.next = q.takeForLoan(w, t)
	}
	if w.next == nil {
		w.prepare(t)
		w.next = (*worker).execute
	}
	go w.run(nil)
}

// takeForLoan returns nil if the task may start, or else the step with which the borrower gets or renews its permit.
func (q *Queue) takeForLoan(w *worker, t *task) step {
	if t.place == inExpress {
		q.giveLanes()
	} else if q.laneOf(t) == q.lanes.common {
		q.leaveCommon(t)
	}
	l := q.laneOf(t)
	switch {
	case !q.gated:
		q.release(l, t)
		return nil
	case t.place == inPermitted:
		q.permitted.remove(t)
		q.permitted.pushFront(t)
		if q.releaseOrRenew(&w.visit, t) != nil {
			return nil
		}
		return (*worker).runVisit
	}
	w.backoff = max(l.holdUntil-q.e.now, 0)
	l.remove(t)
	l.refresh()
	t.place = inLoan
	q.awaited.push(t)
	q.e.permitted++
	w.task = t
	w.permitWait.ctx, w.permitWait.end = context.WithCancel(q.e.asking.ctx)
	q.e.watchers.Get(t).borrower = w
	return (*worker).awaitPermit
}

// leaveLoan takes a task from the borrower that waits for its permit.
func (q *Queue) leaveLoan(t *task) {
	watch := q.e.watchers.Get(t)
	watch.borrower.permitWait.end()
	watch.borrower = nil
	q.awaited.remove(t)
	q.seekWorker()
}

func (w *worker) awaitPermit(error) error {
	if w.backoff > 0 {
		rest, cancel := context.WithTimeout(w.permitWait.ctx, w.backoff)
		<-rest.Done()
		cancel()
	}
	w.next = (*worker).awaitedPermit
	return w.borrowed.queue.source.WaitForTask(w.permitWait.ctx, w.borrowed.request)
}

func (w *worker) awaitedPermit(err error) error {
	e, q, t := w.e, w.borrowed.queue, w.task
	never, full := errors.Is(err, pawl.ErrNever), errors.Is(err, pawl.ErrFull)
	w.lock(e.clock.Now())
	stillOurs := t.place == inLoan && e.watchers.Get(t).borrower == w
	if stillOurs && err != nil && !never && w.permitWait.ctx.Err() == nil {
		if !full {
			e.reportGateError(t, err)
		}
		w.backoff, w.next = nextBackoff(w.backoff), (*worker).awaitPermit
		e.unlock()
		return nil
	}
	e.permitted--
	switch {
	case !stillOurs:
	case never:
		q.drop(t, err)
	case err == nil && w.borrowed.borrower == w && q.concurrency.hasPlaceBeside(q.busy):
		q.leaveLoan(t)
		q.removeAge(t)
		t.at, t.hasTime = e.now, true
		return w.start(t)
	default:
		q.leaveLoan(t)
		l := q.laneOf(t)
		l.pushFront(t)
		if err == nil {
			l.permit(t, e.now)
		}
		l.refresh()
		if k := t.key(); k != nil {
			k.out.Remove(t.spec.member)
			k.out.PushFront(t.spec.member) // As in its lane.
			k.overtake(k.held.first())
			k.callOffer()
		}
	}
	return w.seek()
}

// forgetLoan lets a worker lend again, once the borrower or the run that lent has ended.
func (w *worker) forgetLoan() {
	w.e.endLoan(w.lent)
	w.lent = nil
	w.callDeferred()
}

// callDeferred has the first deferred offer looked at, if the worker may lend.
func (w *worker) callDeferred() {
	if w.lent == nil && w.deferred.Len() > 0 {
		w.deferred.Front().Value.moveTo(&w.e.offers)
	}
}

// repay is for a borrower that ends.
func (w *worker) repay() {
	e, o := w.e, w.borrowed
	e.endLoan(o)
	if o.lender.lent == o {
		o.lender.forgetLoan()
	}
	if !o.withdrawn {
		o.moveTo(&e.offers) // The task may have another attempt or run to come.
	}
}
