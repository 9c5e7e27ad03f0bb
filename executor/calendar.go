package executor

import (
	"context"
	"fmt"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/collection"
	"github.com/pawl/pawl/internal/misuse"
	"github.com/pawl/pawl/internal/tick"
	"github.com/pawl/pawl/internal/wheel"
)

// This file has the periodic tasks that go by the wall clock. The wheel goes by the monotonic clock, which does not follow a step
// of the other, and may stand still while the machine sleeps. So while there are such tasks, one timer compares the two clocks.

const (
	clockCheck = time.Second
	// leastStep is the least change between the clocks that is worth moving every timer for.
	leastStep = 10 * time.Millisecond
	// correction is a step back so large that the clock must have been wrong. As in classic cron, times that have had their run then get another.
	correction = 3 * time.Hour
)

// Schedule says when a task is due, as a cron.Schedule does.
type Schedule interface {
	// Next returns the first time after the given one, or the zero Time if there is none. It may be called concurrently, and more than once for a run.
	Next(after time.Time) time.Time
}

// On runs t at each time of a schedule, by the wall clock, until it is cancelled or the schedule has no more. It is otherwise like [Executor.Every].
//
// It notices within a second that the clock has been set or the machine has slept. If several times have passed, one run stands for
// them all, unless under [CatchUp]. When the clock is set back by less than three hours, no time gets a second run.
func (e *Executor) On(s Schedule, t Task, opts ...Option) (Handle, error) {
	e.mustBeMade()
	task, err := newTask(t, &spec{extras: &extras{series: new(series)}}, callOn, opts)
	if err != nil {
		return Handle{}, err
	}
	if task.spec.series.overrun == Delay {
		return Handle{}, fmt.Errorf("%w option: OnOverrun is Delay, want Skip or CatchUp for a schedule", pawl.ErrInvalid)
	}
	from := e.wall.now()
	first, err := firstTime(s, from)
	if err != nil {
		return Handle{}, err
	}
	e.lock(e.clock.Now())
	defer e.unlock()
	if err := e.accept(task); err != nil {
		return Handle{}, err
	}
	e.setSchedule(task, s, first)
	task.spec.series.from = from
	e.awaitNext(task)
	return Handle{e: e, task: task}, nil
}

// ScheduledTime returns the time of its schedule that a run of [Executor.On] stands for, which is the same on every machine.
// After [Handle.RunNow] it is the time of the start. For the context of any other task, it is the zero Time.
func ScheduledTime(ctx context.Context) time.Time {
	scheduled, _ := ctx.Value(scheduledKey{}).(time.Time)
	return scheduled
}

type scheduledKey struct{}

func firstTime(s Schedule, after time.Time) (time.Time, error) {
	if s == nil || misuse.IsNil(s) {
		return time.Time{}, fmt.Errorf("%w schedule: it is nil", pawl.ErrInvalid)
	}
	first, err := nextTime(s, after)
	if err == nil && first.IsZero() {
		err = fmt.Errorf("%w schedule: it is never due", pawl.ErrInvalid)
	}
	return first, err
}

// nextTime calls the user's code.
func nextTime(s Schedule, after time.Time) (time.Time, error) {
	next := s.Next(after).Round(0)
	if !next.IsZero() && !next.After(after) {
		return time.Time{}, fmt.Errorf("%w schedule: its Next after %v is %v, want a later time", pawl.ErrInvalid, after, next)
	}
	return next, nil
}

// calendar is the part of a series that concerns its Schedule.
type calendar struct {
	// schedule is nil for a task that has a period.
	schedule Schedule
	// due is the time of the next run, or zero if there is none.
	due time.Time
	progress
	// lacksNext is set during a run until its worker sets out to find the next time, and again if that may have changed since.
	lacksNext bool
	// listed is the task's place in wallClock.tasks.
	listed collection.Node[*task]
}

// progress is how far a task has come through its schedule.
type progress struct {
	// served is the time of the latest run that was due, or zero. from is the same, or else when the schedule was set, if that is later.
	served, from time.Time
}

// after returns the time after which the next run lies. That is from, unless the clock has since been set back.
func (p progress) after(now time.Time) time.Time {
	if !p.from.After(now) {
		return p.from
	}
	return p.unservedAfter(now)
}

// unservedAfter returns now, or the latest time that has had its run if that is later and the clock has not been corrected.
func (p progress) unservedAfter(now time.Time) time.Time {
	if ahead := p.served.Sub(now); ahead > 0 && ahead < correction {
		return p.served
	}
	return now
}

// plan is what a worker needs to find a task's next time without the lock, and what it finds.
type plan struct {
	schedule Schedule
	catchUp  bool
	progress

	next   time.Time
	missed int64
	err    error
}

// find calls the user's code.
func (p *plan) find(now time.Time) {
	p.next, p.err = nextTime(p.schedule, p.after(now))
	if !p.next.IsZero() && p.next.Before(now) {
		p.missed = 1
		if !p.catchUp {
			p.next, p.err = nextTime(p.schedule, now)
		}
	}
}

func (s *series) newPlan() plan {
	return plan{schedule: s.schedule, catchUp: s.overrun == CatchUp, progress: s.progress}
}

// beginScheduled is for a task with a schedule that starts. It returns the time that the run stands for.
func (s *series) beginScheduled(now time.Time) time.Time {
	s.lacksNext = true
	if s.runNow && (s.due.IsZero() || now.Before(s.due) || len(s.owed) > 0) {
		return now
	}
	s.served, s.from = s.due, s.due
	return s.due
}

// wallClock is the executor's view of the wall clock.
type wallClock struct {
	read func() time.Time
	// canStep is unset in a synctest bubble, where a check each second would only slow a long test down.
	canStep bool
	tasks   collection.List[*task]
	// epoch is what the wall clock says of the executor's epoch, as of the latest step. timer is set for the next check.
	epoch time.Time
	timer wheel.Index
}

func (c *wallClock) now() time.Time { return c.read().Round(0) }

// setSchedule gives a task a schedule, or with nil takes it away. The caller then places the task.
func (e *Executor) setSchedule(t *task, schedule Schedule, first time.Time) {
	s, c := t.spec.series, &e.wall
	switch {
	case s.schedule == nil && schedule != nil:
		s.listed.Value = t
		c.tasks.PushBack(&s.listed)
	case s.schedule != nil && schedule == nil:
		c.tasks.Remove(&s.listed)
	}
	s.schedule, s.due, s.lacksNext = schedule, first, schedule != nil && t.place == running
	switch {
	case c.tasks.Len() == 0 && c.timer != 0:
		e.timers.Remove(c.timer)
		c.timer = 0
	case c.tasks.Len() > 0 && c.timer == 0 && c.canStep && e.phase == open:
		c.epoch = e.wallEpoch()
		c.timer = e.timers.Schedule(e.now, e.now+clockCheck, c)
	}
}

func (e *Executor) wallEpoch() time.Time { return e.wall.now().Add(-e.clock.Now()) }

// monotonic converts a time of the wall clock. That is read first, so the result is not early.
func (e *Executor) monotonic(t time.Time) time.Duration {
	wait := t.Sub(e.wall.now())
	e.now = max(e.now, e.clock.Now())
	if wait < 0 {
		return max(e.now+wait, 0)
	}
	return tick.Add(e.now, wait)
}

// fire compares the clocks.
func (c *wallClock) fire(e *Executor) {
	e.catchUpWithWheel()
	c.timer = e.timers.Schedule(e.now, e.now+clockCheck, c)
	epoch := e.wallEpoch()
	step := epoch.Sub(c.epoch)
	if step.Abs() < leastStep {
		return
	}
	c.epoch = epoch
	for n := c.tasks.Front(); n != nil; n = n.Next() {
		if t := n.Value; t.place == inWheel {
			e.timers.Remove(t.timer)
			e.awaitNext(t)
			if step < 0 {
				e.lookForEarlierTime(t)
			}
		} else if t.place == running {
			t.spec.series.lacksNext = true
		}
	}
}

func (c *wallClock) abandon(*Executor) { c.timer = 0 }

// lookForEarlierTime is for a task whose time was chosen before the clock was set back.
func (e *Executor) lookForEarlierTime(t *task) {
	s := t.spec.series
	schedule, due, done := s.schedule, s.due, s.progress
	e.notify(func() {
		after := done.unservedAfter(e.wall.now())
		next, _ := nextTime(schedule, after) // After an error, the task keeps the time that it has.
		e.lock(e.clock.Now())
		defer e.unlock()
		if t.place == inWheel && s.schedule != nil && s.due.Equal(due) && !next.IsZero() && next.Before(due) {
			s.due, s.from = next, after
			e.timers.Remove(t.timer)
			e.awaitNext(t)
		}
	})
}

// isEarly reports whether a task's timer has fired before the wall clock reached its time.
func (e *Executor) isEarly(t *task) bool {
	s := t.spec.series
	return s != nil && s.schedule != nil && !s.runNow && e.wall.now().Before(s.due)
}

// findNext follows a run of a task with a schedule. It is called with the lock, and releases it.
func (w *worker) findNext(s *series) error {
	found := new(s.newPlan())
	s.lacksNext, w.found = false, found
	w.e.unlock()
	w.next = (*worker).foundNext
	found.find(w.e.wall.now())
	return nil
}

func (w *worker) foundNext(err error) error {
	if err != nil {
		w.found.next, w.found.err = time.Time{}, err
	}
	return w.settle(w.e.clock.Now())
}
