package executor

import (
	"errors"
	"time"
)

// A task is pending, running or ended. The methods here are the only moves between those, and keep every count.

// count applies a change to the executor's Stats and to those of the task's queue.
func (e *Executor) count(t *task, change func(*Stats)) {
	change(&e.stats)
	if q := t.spec.queue; q != nil {
		change(&q.stats)
	}
}

// accept makes a new task pending. The caller gives it a place.
func (e *Executor) accept(t *task) error {
	switch {
	case e.phase != open:
		return e.reject(t, ErrClosed)
	case !e.hasRoom():
		return e.reject(t, ErrFull)
	}
	e.enrol(t)
	return nil
}

// enrol is accept without its checks.
func (e *Executor) enrol(t *task) {
	e.count(t, func(s *Stats) { s.Accepted++ })
	e.addPending(t, 1)
	if t.spec.series == nil {
		e.unfinished++
	}
}

// enrolAll is enrol for so many tasks of a queue.
func (e *Executor) enrolAll(q *Queue, tasks int) {
	e.room -= tasks
	e.unfinished += tasks
	e.stats.Accepted += int64(tasks)
	e.stats.Pending += int64(tasks)
	q.stats.Accepted += int64(tasks)
	q.addPending(tasks)
}

func (e *Executor) reject(t *task, cause error) error {
	e.count(t, func(s *Stats) { s.Rejected++ })
	return cause
}

// addPending counts a task into or out of the pending ones.
func (e *Executor) addPending(t *task, delta int) {
	e.room -= delta
	e.stats.Pending += int64(delta)
	if q := t.spec.queue; q != nil {
		q.addPending(delta)
	}
}

// markRunning starts a task that has been taken from its place.
func (e *Executor) markRunning(t *task) (lateness time.Duration, attempt int) {
	t.place = running
	e.addPending(t, -1)
	e.count(t, func(s *Stats) { s.Running++ })
	if t.spec.series != nil {
		e.room-- // It keeps its room for the next run.
	}
	if q := t.spec.queue; q != nil {
		q.busy++
	}
	if t.hasTime {
		lateness = max(e.now-t.at, 0)
		e.count(t, func(s *Stats) { s.Lateness.record(lateness) })
	}
	if r := t.spec.retry; r != nil {
		r.attempts++
		return lateness, r.attempts
	}
	return lateness, 1
}

// settle accounts for a run that is over. If it reports true, the caller reports the failure and then calls finish.
func (e *Executor) settle(t *task, run *Run) (failed bool) {
	e.count(t, func(s *Stats) {
		s.Running--
		s.RunTime.record(run.Duration)
	})
	if q := t.spec.queue; q != nil {
		q.vacate()
	}
	switch {
	case run.Err == nil:
		e.count(t, func(s *Stats) { s.Succeeded++ })
	case e.retry(t):
		return false
	default:
		e.count(t, func(s *Stats) { s.Failed++ })
	}
	if t.spec.series != nil {
		e.repeat(t, run.Duration)
		return run.Err != nil
	}
	if e.end(t, run.Err); run.Err == nil {
		e.finish(t)
	}
	return run.Err != nil
}

// unplace takes the pending task of a handle from its place.
func (e *Executor) unplace(h Handle, t *task) {
	switch t.place {
	case inBacklog:
		e.strike(h.slot)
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
	e.addPending(t, -1)
	e.count(t, func(s *Stats) { s.Cancelled++ })
	e.end(t, ErrCancelled)
	e.finish(t)
}

// drop ends a pending task that has been taken from its place, and has it reported.
func (e *Executor) drop(t *task, cause error) {
	if r := t.spec.retry; r != nil && r.failure != nil {
		cause = errors.Join(cause, r.failure)
	}
	e.addPending(t, -1)
	e.count(t, func(s *Stats) { s.Dropped++ })
	e.end(t, cause)
	e.drops.push(t)
}

// end records a task's result, and releases its function.
func (e *Executor) end(t *task, err error) {
	if t.place, t.run = ended, nil; err != nil {
		t.run = replay(err)
	}
	if t.watched {
		close(e.watchers.Get(t))
		e.watchers.Delete(t)
	}
}

// finish stops Wait from waiting for a task.
func (e *Executor) finish(t *task) {
	if t.spec.series == nil {
		e.unfinished--
	}
}
