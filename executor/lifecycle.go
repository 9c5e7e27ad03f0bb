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
func (e *Executor) markRunning(t *task) (lateness time.Duration, attempt int) {
	t.place = running
	e.move(t.spec.queue, stagePending, stageRunning, 1)
	if t.spec.series != nil {
		e.room-- // It keeps its room for the next run.
	}
	if q := t.spec.queue; q != nil {
		q.busy++
	}
	if t.hasTime {
		lateness = max(e.now-t.at, 0)
		e.countLateness(t, lateness)
	}
	if r := t.spec.retry; r != nil {
		r.attempts++
		return lateness, r.attempts
	}
	return lateness, 1
}

// settle accounts for a run that is over. If it reports true, the caller reports the failure and then calls countFinished.
func (e *Executor) settle(t *task, run *Run) (failed bool) {
	q := t.spec.queue
	e.countRunTime(t, run.Duration)
	if q != nil {
		q.freeSlot()
	}
	switch {
	case run.Err == nil:
		e.move(q, stageRunning, stageSucceeded, 1)
	case e.willRetry(t):
		e.retry(t)
		return false
	default:
		e.move(q, stageRunning, stageFailed, 1)
	}
	if t.spec.series != nil {
		e.repeat(t, run.Duration)
		return run.Err != nil
	}
	e.end(t, run.Err)
	if run.Err == nil {
		e.countFinished(t)
	}
	return run.Err != nil
}

// takeFromPlace takes the pending task of a handle from its place.
func (e *Executor) takeFromPlace(h Handle, t *task) {
	switch t.place {
	case inBacklog:
		e.removeFromBacklog(h.slot)
	case inWheel:
		e.timers.Remove(t.timer)
	case inDue:
		e.due.remove(t)
	default:
		t.spec.queue.remove(t)
	}
}

// cancel ends a pending task that has been taken from its place.
func (e *Executor) cancel(t *task) {
	e.move(t.spec.queue, stagePending, stageCancelled, 1)
	e.end(t, ErrCancelled)
	e.countFinished(t)
}

// drop ends a pending task that has been taken from its place, and has it reported.
func (e *Executor) drop(t *task, cause error) {
	if r := t.spec.retry; r != nil && r.failure != nil {
		cause = errors.Join(cause, r.failure)
	}
	e.move(t.spec.queue, stagePending, stageDropped, 1)
	e.end(t, cause)
	e.drops.push(t)
}

// end records a task's result, and releases its function.
func (e *Executor) end(t *task, err error) {
	t.place, t.run = ended, nil
	if err != nil {
		t.run = replay(err)
	}
	if t.watched {
		close(e.watchers.Get(t))
		e.watchers.Delete(t)
	}
}
