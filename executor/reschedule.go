package executor

import (
	"fmt"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/tick"
)

// This file is what a Handle can tell and change about a periodic task.

// NextRun returns when a periodic task is next due. While it runs, that is as if it ended now, and without jitter.
// It is the zero Time if no run is to come, or the task is not periodic.
func (h Handle) NextRun() time.Time {
	if h.mustBePeriodic() != nil {
		return time.Time{}
	}
	next, toFind := h.e.nextRun(h.task)
	if toFind.schedule == nil {
		return next
	}
	toFind.find(h.e.wall.now())
	return toFind.next
}

// nextRun returns the time, or else a plan that finds it without the lock.
func (e *Executor) nextRun(t *task) (next time.Time, toFind plan) {
	e.lock(e.clock.Now())
	defer e.unlock()
	s, isKnown := t.spec.series, t.place != running || t.spec.series.changed
	switch {
	case t.place == ended || t.stopped || e.phase != open && t.place == running:
	case s.runNow:
		next = e.wall.now()
	case s.schedule != nil && isKnown:
		next = s.due
	case s.schedule != nil:
		toFind = s.newPlan()
	case isKnown:
		next = e.wallTime(s.point)
	default:
		at, _ := s.after(e.now, max(e.now-t.at, 0), 0)
		next = e.wallTime(at)
	}
	return next, toFind
}

// RunNow has a periodic task run as soon as it can: now, or when the run that is under way has ended. Its other runs keep their times.
// Calls that come before that run starts all share it. The result is false if the task has ended, or is not periodic.
func (h Handle) RunNow() bool {
	return h.mustBePeriodic() == nil && h.retime(func(t *task) { t.spec.series.runNow = true }) == nil
}

// SetPeriod has a periodic task run one period from now, and after each further one, as [Executor.Every] does. A run that is under way goes on.
// The error wraps [pawl.ErrInvalid], and leaves the task as it was.
func (h Handle) SetPeriod(period time.Duration) error {
	if err := h.mustBePeriodic(); err != nil {
		return err
	}
	s := h.task.spec.series
	if err := s.checkPeriod(period); err != nil {
		return err
	}
	return h.retime(func(t *task) {
		h.e.setSchedule(t, nil, time.Time{})
		s.period, s.point, s.changed = period, tick.Add(h.e.clock.Now(), jittered(period, s.jitter)), true
	})
}

func (h Handle) mustBePeriodic() error {
	switch {
	case h.e == nil:
		return errZeroHandle
	case !h.isPeriodic():
		return fmt.Errorf("%w Handle: its task is not periodic, want one of Every or On", pawl.ErrInvalid)
	}
	return nil
}

func (h Handle) isPeriodic() bool {
	h.e.mu.Lock() // A queue may give its task another spec.
	defer h.e.mu.Unlock()
	return h.task != nil && h.task.spec.series != nil
}

// retime makes a change to the timing of a periodic task, under the lock.
func (h Handle) retime(change func(*task)) error {
	e, t := h.e, h.task
	e.lock(e.clock.Now())
	defer e.unlock()
	if t.place == ended || t.stopped || e.phase != open {
		return fmt.Errorf("%w Handle: its task has no more runs", pawl.ErrInvalid)
	}
	change(t)
	if t.place == inWheel || t.place == inDue && !t.spec.series.runNow {
		e.takeFromPlace(slot{}, t)
		e.awaitNext(t)
	}
	return nil
}
