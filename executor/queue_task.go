package executor

// This file moves a queue's task through its flow. In the order of its life, a task is:
//
//	place       held by                          counts in the flow's
//	inWheel     Queue.delayed, or flow.others    nothing, until it is due
//	inInbox     Queue.inbox                      nothing
//	inFlow      flow.waiting                     pending
//	behindTwin  flow.others                      pending, and under Ordered active
//	claimed     lane.claimed                     pending and active
//	permitted   Queue.permits                    pending and active
//	running     flow.others                      active
//	inWheel     flow.others, for a retry         pending, and under Ordered active
//
// Every function needs the lock.

// isDelayed reports whether a task waits for the time of its first run.
func (t *task) isDelayed() bool {
	return t.place == inWheel && (t.spec.retry == nil || !t.spec.retry.hasRun)
}

// timedList returns the list that holds a task while it is in the wheel.
func (q *Queue) timedList(t *task) *taskList {
	if f := t.spec.flow; f != nil {
		return &f.others
	}
	return &q.delayed
}

// join puts a task that is new, or whose delay is over, at the back of its key.
func (q *Queue) join(t *task) {
	switch f := t.spec.flow; {
	case f != nil && !f.isForgotten:
	case t.hasOwnSpec():
		t.spec.flow = q.flows.of(t.spec.key)
	default:
		t.spec = q.flows.specOf(t.spec.key)
	}
	s := t.spec
	s.flow.pending++
	s.flow.weight = s.weight
	q.startAge(t)
	s.flow.enter(t, false)
}

// fallDue is for a task whose time has come.
func (q *Queue) fallDue(t *task) {
	q.closeInbox() // Those tasks came first.
	q.timedList(t).remove(t)
	if t.isDelayed() {
		q.e.numberArrival(t)
		q.join(t)
		return
	}
	q.startAge(t)
	t.spec.flow.comeBack(t, q.config.Ordered)
}

// setAside keeps a task that has left flow.waiting out of turn. Under Ordered, the others of its key wait for it.
func (f *flow) setAside(t *task) {
	f.others.push(t)
	if f.queue.config.Ordered {
		f.active++
	}
}

// comeBack ends setAside, for a task that has left flow.others.
func (f *flow) comeBack(t *task, first bool) {
	if f.queue.config.Ordered {
		f.active--
	}
	f.enter(t, first)
}

// enter has a task wait for its turn, as the last of its priority or as the first.
func (f *flow) enter(t *task, first bool) {
	q := f.queue
	if tasks := f.waiting.of(t.rank()); first {
		tasks.pushFront(t)
	} else {
		tasks.push(t)
	}
	q.inbox.sawPriority = q.inbox.sawPriority || t.spec.priority != 0
	q.e.setPlace(t, inFlow)
	if f.paused && q.e.phase != open {
		q.drop(t, ErrClosed) // Shutdown does not wait for a Resume.
		return
	}
	if first || f.waiting.first() == t || q.ages.Len() > 0 { // A task behind others changes nothing else.
		f.refresh()
	}
}

// rank returns the priority that a task has among those of its key.
func (t *task) rank() int32 {
	if t.spec.priority == 0 || t.spec.queue.config.Ordered {
		return 0
	}
	return t.spec.priority
}

// take gives a waiting task its place under PerKey, and counts it against the key's turn. The caller gives it a place, and refreshes the flow.
func (f *flow) take(t *task) {
	f.waiting.remove(t, t.rank())
	f.active++
	f.spendTurn()
}

// putBack undoes take.
func (f *flow) putBack(t *task) {
	f.active--
	f.restoreTurn()
	f.enter(t, true)
}

// beginRun is for a task that has been taken, and has just been marked as running.
func (q *Queue) beginRun(t *task) {
	f := t.spec.flow
	q.concurrency.taken++
	f.pending--
	f.others.pushFront(t)
	if id := t.spec.id; id != "" {
		q.ids.waiting.Delete(id)
		q.ids.running.Put(id, t)
	}
	f.refresh()
}

// endRun frees the place that a run has had in its key.
func (q *Queue) endRun(t *task) {
	f := t.spec.flow
	f.others.remove(t)
	f.active--
	if t.spec.id != "" {
		q.releaseTwin(t.spec.id)
	}
	if f.state == ready { // A free place makes it no readier.
		q.refresh()
	} else {
		f.refresh()
	}
}

// awaitRetry is endRun for a task that is about to enter the wheel.
func (q *Queue) awaitRetry(t *task) {
	f := t.spec.flow
	f.others.remove(t)
	f.active--
	f.pending++
	f.setAside(t)
	if id := t.spec.id; id != "" { // A later task of that ID would have stopped this one.
		q.ids.running.Delete(id)
		q.ids.waiting.Put(id, t)
	}
	f.refresh()
}

// remove takes a pending task that is to end out of the queue, but not out of the wheel.
func (q *Queue) remove(t *task) {
	f, spare := t.spec.flow, permit{}
	if t.spec.id != "" {
		q.ids.waiting.Delete(t.spec.id)
	}
	switch {
	case t.isDelayed():
		q.timedList(t).remove(t)
		if f != nil {
			f.refresh()
		}
		return
	case t.place == inFlow:
		f.waiting.remove(t, t.rank())
	case t.place == inWheel || t.place == behindTwin:
		f.others.remove(t)
		if q.config.Ordered {
			f.active--
		}
	default:
		spare = f.withdraw(t)
		f.active--
		f.restoreTurn()
	}
	if t.place != inWheel {
		q.e.setPlace(t, ended) // Nothing that follows may take it for one that waits.
	}
	f.pending--
	f.refresh()
	spare.passOn()
}

// withdraw takes a task from where it waits with a claim or a permit. The caller must pass the result on.
func (f *flow) withdraw(t *task) (spare permit) {
	if t.place == claimed {
		f.laneInUse().abandonClaim(t)
		return spare
	}
	return f.queue.removePermit(t)
}

func (q *Queue) drop(t *task, cause error) {
	q.remove(t)
	q.e.drop(t, cause)
}

// dropWaiting is for Shutdown. It drops the tasks in their order.
func (f *flow) dropWaiting() {
	for !f.waiting.isEmpty() {
		f.queue.drop(f.waiting.first(), ErrClosed)
	}
}

// dropAll drops every pending task that is not in the wheel.
func (q *Queue) dropAll() {
	flows := q.flows.all()
	for f := range flows { // These go first, so that no permit is passed on.
		f.dropWaiting()
	}
	for f := range flows {
		for _, t := range f.pendingTasks() {
			q.drop(t, ErrClosed)
		}
	}
}
