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
// unless this one overruns them or they are under [Delay]. Calls that come before that run starts all share it, as does a run that is due by then.
// The result is false if the task has ended, or is not periodic.
func (h Handle) RunNow() bool {
	return h.mustBePeriodic() == nil && h.retime(func(s *series) { s.runNow = true }) == nil
}

// SetPeriod has a periodic task run one period from now, and after each further one, as [Executor.Every] does. A run that is due or under way goes on,
// as do those that [CatchUp] has yet to make up. The error wraps [pawl.ErrInvalid], and leaves the task as it was.
func (h Handle) SetPeriod(period time.Duration) error {
	if err := h.mustBePeriodic(); err != nil {
		return err
	}
	s := h.task.spec.series
	if err := s.checkPeriod(period); err != nil {
		return err
	}
	missed := h.missedTimes(h.e.wall.now())
	return h.retime(func(s *series) {
		h.e.keepDueRuns(h.task, missed)
		h.e.setSchedule(h.task, nil, time.Time{})
		s.period, s.point, s.isExtra = period, tick.Add(h.e.clock.Now(), jittered(period, s.jitter)), true
	})
}

// SetSchedule has a periodic task go by s from now on, as [Executor.On] does. No time gets a second run. It is otherwise like [Handle.SetPeriod].
func (h Handle) SetSchedule(s Schedule) error {
	err := h.mustBePeriodic()
	// The first time is found without the lock, and again if the task has had a run for it meanwhile.
	var known progress
	for isSet := false; !isSet && err == nil; {
		now := h.e.wall.now()
		from := known.unservedAfter(now)
		first, invalid := firstTime(s, from)
		if invalid != nil {
			return invalid
		}
		missed := h.missedTimes(now)
		err = h.retime(func(timing *series) {
			h.e.keepDueRuns(h.task, missed)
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

// owedRuns are those that were due when the timing changed, and have not started, the oldest first.
type owedRuns []owedRun

// owedRun is one time of a schedule, or else a number of points of a grid.
type owedRun struct {
	at     time.Time
	points int64
}

const mostOwedTimes = 1 << 20

// take removes the oldest run if there is one, and returns its time if it has one.
func (o *owedRuns) take() (at time.Time) {
	if len(*o) == 0 {
		return time.Time{}
	}
	oldest := &(*o)[0]
	oldest.points--
	if oldest.points <= 0 {
		*o = (*o)[1:]
	}
	return oldest.at
}

// missedTimes returns the times of a task's schedule that CatchUp has yet to run. It calls the user's code, and so is not for the lock's holder.
func (h Handle) missedTimes(now time.Time) (missed []time.Time) {
	h.e.mu.Lock()
	p := h.task.spec.series.newPlan()
	h.e.mu.Unlock()
	for at := p.after(now); p.catchUp && p.schedule != nil && len(missed) < mostOwedTimes; {
		at, _ = nextTime(p.schedule, at) // A schedule that fails has no more times.
		if at.IsZero() || at.After(now) {
			break
		}
		missed = append(missed, at)
	}
	return missed
}

// keepDueRuns is for a task whose timing is about to change. The runs whose time has come become owed ones. A second call adds none twice.
func (e *Executor) keepDueRuns(t *task, missed []time.Time) {
	s := t.spec.series
	switch {
	case s.overrun != CatchUp && (t.place == running || len(s.owed) > 0):
	case s.schedule == nil:
		s.owePoints(e.now, t.place == running && !s.isExtra)
	default:
		if t.place != running && !s.due.IsZero() && !e.wall.now().Before(s.due) && (len(s.owed) == 0 || s.due.After(s.served)) {
			s.oweTime(s.due)
		}
		for _, at := range missed {
			if at.After(s.from) && len(s.owed) < mostOwedTimes {
				s.oweTime(at)
			}
		}
	}
	s.runNow = s.runNow || len(s.owed) > 0
}

func (s *series) oweTime(at time.Time) {
	s.owed, s.served, s.from = append(s.owed, owedRun{at: at}), at, at
}

func (s *series) owePoints(now time.Duration, isPointRunning bool) {
	if isPointRunning {
		s.point, s.isExtra = tick.Add(s.point, s.period), true
	}
	if now < s.point {
		return
	}
	due := (now-s.point)/s.period + 1
	s.point = tick.Add(s.point+(due-1)*s.period, s.period)
	if s.overrun != CatchUp {
		due = 1
	}
	s.owed = append(s.owed, owedRun{points: int64(due)})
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
