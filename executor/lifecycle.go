package executor

import (
	"errors"
	"time"
)

// This file takes a task through its life: it is accepted, is pending, runs, and ends. Every function needs the lock.

// accept makes a new task pending. The caller gives it a place.
func (e *Executor) accept(t *task) error {
	switch {
	case e.phase != open:
		return e.reject(t, ErrClosed)
	case !e.hasRoom():
		return e.reject(t, ErrFull)
	}
	e.numberArrival(t)
	if t.spec.series == nil {
		e.countAccepted(t.spec.queue, 1)
	} else {
		e.move(nil, stageNew, stagePending, 1) // Wait does not wait for a periodic task.
	}
	return nil
}

func (e *Executor) reject(t *task, cause error) error {
	e.countRejected(t)
	return cause
}

// markRunning starts a task that has been taken from its place.
func (w *worker) markRunning(t *task) (lateness time.Duration, attempt int) {
	e, due, hasTime := w.e, t.at, t.hasTime
	e.setPlace(t, running)
	e.move(t.spec.queue, stagePending, stageRunning, 1)
	if t.spec.series != nil {
		e.room-- // It keeps its room for the next run.
	}
	if q := t.spec.queue; q != nil {
		due, hasTime = w.permitAt, q.config.Gate != nil
		q.beginRun(t)
	}
	if hasTime {
		lateness = max(e.now-due, 0)
		e.countLateness(t, lateness)
	}
	if r := t.spec.retry; r != nil {
		r.attempts++
		return lateness, r.attempts
	}
	return lateness, 1
}

// settle accounts for the run that a worker has just done. If it reports true, the caller reports the failure and then calls countFinished.
func (e *Executor) settle(w *worker) (failed bool) {
	t, run := w.task, &w.outcome
	q := t.spec.queue
	e.countRunTime(t, run.Duration)
	e.noteRun(run.Duration)
	if q != nil {
		q.concurrency.taken--
		q.noteRunTime(run.Duration)
	}
	switch {
	case run.Err == nil:
		e.move(q, stageRunning, stageSucceeded, 1)
	case w.handedBack:
		e.move(q, stageRunning, stageDropped, 1)
		run.Err = errors.Join(ErrClosed, run.Err)
	case w.putBack >= 0 && t.spec.series == nil && !t.stopped:
		e.putBack(t, w.putBack)
		return false
	case t.willRetry():
		e.retry(t)
		return false
	default:
		e.move(q, stageRunning, stageFailed, 1)
		failed = true
	}
	if t.spec.series != nil {
		e.repeat(t, run, w.found)
		return failed
	}
	e.end(t, run.Err)
	switch {
	case failed && t.isOrdered(): // It keeps its place until OnError has returned.
		q.refresh()
	case q != nil:
		q.endRun(t)
	}
	if !failed {
		e.countFinished(t)
	}
	return failed
}

// takeFromPlace takes a pending task from its place, which for one in the backlog is the given slot.
func (e *Executor) takeFromPlace(s slot, t *task) {
	switch t.place { //nolint:exhaustive // The rest are a queue's.
	case inBacklog:
		e.removeFromBacklog(s)
	case inWheel:
		e.timers.Remove(t.timer)
	case inDue:
		e.due.remove(t)
	}
	if q := t.spec.queue; q != nil {
		q.remove(t)
	}
}

// cancel ends a pending task that has been taken from its place.
func (e *Executor) cancel(t *task) {
	e.move(t.spec.queue, stagePending, stageCancelled, 1)
	e.end(t, ErrCancelled)
	e.countFinished(t)
}

// drop ends a pending task that has been taken from its place, and has it reported, or handed back by Stop.
func (e *Executor) drop(t *task, cause error) {
	switch {
	case cause != ErrClosed: //nolint:errorlint // Any other error may be the user's code.
		e.drops.push(t)
	case t.spec.series != nil: // It has no work that is left undone.
		e.move(nil, stagePending, stageCancelled, 1)
		e.end(t, cause)
		return
	case e.stopping > 0:
		e.handBack(t, false)
		e.countFinished(t)
	default:
		e.lost++
		e.drops.push(t)
	}
	if r := t.spec.retry; r != nil && r.failure != nil {
		cause = errors.Join(cause, r.failure)
	}
	e.move(t.spec.queue, stagePending, stageDropped, 1)
	e.end(t, cause)
}

// end records a task's result, and releases its function and its context's values.
func (e *Executor) end(t *task, err error) {
	t.place, t.run = ended, nil
	if err != nil {
		t.run = replay(err)
	}
	if t.spec.values != nil {
		t.spec.values = nil
	}
	if t.spec.series != nil {
		e.setSchedule(t, nil, time.Time{})
	}
	if t.watched {
		watch := e.watchers.Get(t)
		withdrawAll(&watch.waits)
		close(watch.ended)
		e.watchers.Delete(t)
		t.watched = false
	}
}
