package executor

import "github.com/pawl/pawl/internal/line"

// This file is what a free worker does for a queue's next task. It takes the permit if that is there. Otherwise it visits the line
// of the limit, without the executor's lock, and has the task's lane stand there.

// serve returns the first task of the flow whose turn it is. It is nil if that has only changed the flow's state, dropped a task or looked at the inbox.
func (w *worker) serve(q *Queue) *task {
	switch {
	case q.hasReadyFlow():
		q.collectInTurn()
		return q.ready.first().nextTask()
	case q.e.briefRuns > 0 && w.lingeredAt != q.e.starts:
		w.linger()
	default:
		q.checkInbox()
	}
	return nil
}

// nextTask returns the flow's first task. Time and other keys may have ruled that out since the last refresh:
// it then returns nil, having dropped the task or moved the flow.
func (f *flow) nextTask() *task {
	if !f.hasShare() {
		f.refresh()
		return nil
	}
	return f.queue.unlessExpired(f.waiting.first())
}

// unlessExpired drops a task that has waited too long, and then returns nil.
func (q *Queue) unlessExpired(t *task) *task {
	if q.hasExpired(t) {
		q.drop(t, ErrExpired)
		return nil
	}
	return t
}

// takePermit takes a waiting task out of its flow to start it, if it needs no permit or can have one now.
func (w *worker) takePermit(t *task) bool {
	s := t.spec
	q, f := s.queue, s.flow
	if q.config.Gate != nil {
		if l := f.laneInUse(); q.local == nil || l != nil && l.inLine {
			return false
		}
		w.receipt = nil
		if q.gate.Observe == nil {
			w.receipt = w.taker.TakeSmooth(q.local, &f.bookmark, f.next.bookmarkOrNil(), s.cost, q.e.now)
		}
		if w.receipt == nil && !w.takeAnyPermit(t) {
			return false
		}
		w.permitAt = q.e.now
	}
	f.take(t)
	return true
}

// takeAnyPermit is for any local gate, and tells its observer.
func (w *worker) takeAnyPermit(t *task) bool {
	q := t.spec.queue
	var d line.Decision
	w.receipt = w.taker.Take(q.local, t.spec.key, t.spec.cost, &d)
	if w.receipt != nil && q.gate.Observe != nil {
		q.observeLater(t, d, nil)
	}
	return w.receipt != nil
}

// visit has a task's lane stand in line, or tells the line that a worker is free. It is called with the lock, and releases it.
// The worker counts as free meanwhile, so the line can give it the permit. The queue starts no other task in its slot.
func (w *worker) visit(t *task) error {
	q, f := t.spec.queue, t.spec.flow
	if f.laneInUse() == nil {
		f.lane = &lane{queue: q, flow: f}
	}
	l, key := f.laneInUse(), f.spec.key
	w.task, w.visited = t, l
	q.concurrency.visits++
	l.beginVisit()
	w.e.unlock()
	w.next = (*worker).endVisit
	if l.waiter == nil { // The gate's wrappers run here, and are the user's code.
		if q.gate.Key != nil {
			key = q.gate.Key(key)
		}
		l.waiter = q.gate.NewWaiter(&q.lines, l, key)
	}
	l.waiter.Refresh()
	return nil
}

func (w *worker) endVisit(err error) error {
	w.lock(w.e.recently())
	l := w.visited
	w.visited, l.isVisited = nil, false
	l.queue.concurrency.visits--
	if err != nil {
		l.inLine = false
		l.gateFailed(w.task, err)
	}
	l.refresh()
	return w.seek()
}
