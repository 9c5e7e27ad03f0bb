package executor

import "time"

// runQueuedTasks is runPlainTasks for a queue that has the only work. For as long as each task succeeds and the next has its permit at once,
// it leaves out the steps of settle, seek and start that would find nothing to do. As soon as anything else happens, it returns the last one's error.
func (w *worker) runQueuedTasks(q *Queue, err error) error {
	e := w.e
	for ; err == nil; err = w.task.run(w.current()) {
		now := e.recently()
		if !e.mu.TryLock() {
			break
		}
		e.now = max(e.now, now)
		last, took := w.task, max(now-w.started, 0)
		next := w.follower(q, took)
		if next == nil || !w.takePermit(next) {
			e.unlock()
			break
		}
		e.countQueuedRun(q, took)
		e.noteRun(took)
		last.place, last.run, next.place = ended, nil, running
		q.concurrency.taken--
		q.beginRun(next)
		q.endRun(last)
		w.task, w.started, w.hasSettled = next, e.now, false
		w.beginRun()
		e.unlock()
	}
	return err
}

// isSimple reports whether a queue's task needs no context of its own, and its success changes nothing but the counts and its flow.
func (t *task) isSimple() bool { return t.spec.extras == &noExtras && !t.watched }

// follower returns the task that would start once the worker's own has ended, or nil if it takes the general path to tell.
func (w *worker) follower(q *Queue, took time.Duration) *task {
	e, last := w.e, w.task
	hasOwnTurn := e.turns.Len() == 0 || e.turns.Len() == 1 && e.turns.Has(&q.turns)
	if !hasOwnTurn || e.hasOtherWork(e.now) || e.starts != w.startNumber || !last.isSimple() || w.waits.Len() > 0 {
		return nil
	}
	// The end of the last task could make its key ready, and a priority, a weight or a twin could then put that first.
	if q.inbox.sawPriority || last.spec.flow.turn != 0 && last.spec.flow.state != ready || last.spec.id != "" {
		return nil
	}
	q.noteRunTime(took)
	q.collectInTurn()
	if q.counts.pending() < 2 || q.freeSlots() < q.concurrency.visits || !q.hasReadyFlow() {
		return nil
	}
	if t := q.ready.first().nextTask(); t != nil && t.isSimple() {
		return t
	}
	return nil
}
