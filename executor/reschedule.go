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
	s, isKnown := t.spec.series, t.place != running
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

// RunNow has a periodic task run as soon as it can: now, or when the run that is under way has ended. Its other runs keep their times,
// unless this one overruns them. Calls that come before that run starts all share it. The result is false if the task has ended, or is not periodic.
func (h Handle) RunNow() bool {
	return h.mustBePeriodic() == nil && h.retime(func(s *series) { s.runNow = true }) == nil
}

// SetPeriod has a periodic task run one period from now, and after each further one, as [Executor.Every] does. A run that is due or under way goes on.
// The error wraps [pawl.ErrInvalid], and leaves the task as it was.
func (h Handle) SetPeriod(period time.Duration) error {
	if err := h.mustBePeriodic(); err != nil {
		return err
	}
	s := h.task.spec.series
	if err := s.checkPeriod(period); err != nil {
		return err
	}
	return h.retime(func(s *series) {
		h.e.keepDueRun(h.task)
		h.e.setSchedule(h.task, nil, time.Time{})
		s.period, s.point, s.isExtra = period, tick.Add(h.e.clock.Now(), jittered(period, s.jitter)), true
	})
}

// SetSchedule has a periodic task go by s from now on, as [Executor.On] does. A run that is due or under way goes on, and no time gets a second run.
// The error wraps [pawl.ErrInvalid], and leaves the task as it was.
func (h Handle) SetSchedule(s Schedule) error {
	err := h.mustBePeriodic()
	// The first time is found without the lock, and again if the task has had a run for it meanwhile.
	var known progress
	for isSet := false; !isSet && err == nil; {
		from := known.unservedAfter(h.e.wall.now())
		first, invalid := firstTime(s, from)
		if invalid != nil {
			return invalid
		}
		err = h.retime(func(timing *series) {
			h.e.keepDueRun(h.task)
			known = timing.progress
			isSet = first.After(known.unservedAfter(from))
			if isSet {
				h.e.setSchedule(h.task, s, first)
				timing.from = known.unservedAfter(from)
			}
		})
	}
	return err
}

// keepDueRun is for a task whose timing is about to change. A run whose time has come becomes an extra one.
func (e *Executor) keepDueRun(t *task) {
	switch s := t.spec.series; {
	case t.place == running || !s.owed.IsZero():
	case s.schedule == nil:
		s.runNow = s.runNow || e.now >= s.point
	case !s.due.IsZero() && !e.wall.now().Before(s.due):
		s.runNow, s.owed, s.served, s.from = true, s.due, s.due, s.due
	}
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
func (h Handle) retime(change func(*series)) error {
	e, t := h.e, h.task
	e.lock(e.clock.Now())
	defer e.unlock()
	if t.place == ended || t.stopped || e.phase != open {
		return fmt.Errorf("%w Handle: its task has no more runs", pawl.ErrInvalid)
	}
	change(t.spec.series)
	if t.place == inWheel || t.place == inDue && !t.spec.series.runNow {
		e.takeFromPlace(slot{}, t)
		e.awaitNext(t)
	}
	return nil
}
