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
	task, err := newTask(t, &spec{series: new(series)}, callOn, opts)
	if err != nil {
		return Handle{}, err
	}
	if task.spec.series.overrun == Delay {
		return Handle{}, fmt.Errorf("%w option: OnOverrun is Delay, want Skip or CatchUp for a schedule", pawl.ErrInvalid)
	}
	first, err := e.firstTime(s)
	if err != nil {
		return Handle{}, err
	}
	e.lock(e.clock.Now())
	defer e.unlock()
	if err := e.accept(task); err != nil {
		return Handle{}, err
	}
	e.setSchedule(task, s, first)
	e.awaitNext(task)
	return Handle{e: e, task: task}, nil
}

// SetSchedule has a periodic task go by s from now on, as [Executor.On] does. A run that is under way goes on.
// The error wraps [pawl.ErrInvalid], and leaves the task as it was.
func (h Handle) SetSchedule(s Schedule) error {
	if err := h.mustBePeriodic(); err != nil {
		return err
	}
	first, err := h.e.firstTime(s)
	if err != nil {
		return err
	}
	return h.retime(func(t *task) {
		h.e.setSchedule(t, s, first)
		t.spec.series.changed = true
	})
}

// ScheduledTime returns the time of its schedule that a run of [Executor.On] stands for, which is the same on every machine.
// After [Handle.RunNow] it is the time of the start. For the context of any other task, it is the zero Time.
func ScheduledTime(ctx context.Context) time.Time {
	scheduled, _ := ctx.Value(scheduledKey{}).(time.Time)
	return scheduled
}

type scheduledKey struct{}

func (e *Executor) firstTime(s Schedule) (time.Time, error) {
	if s == nil || misuse.IsNil(s) {
		return time.Time{}, fmt.Errorf("%w schedule: it is nil", pawl.ErrInvalid)
	}
	first, err := nextTime(s, e.wall.now())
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
	// due is the time of the next run, and served that of the latest one, or zero.
	due, served time.Time
	// listed is the task's place in wallClock.tasks.
	listed collection.Node[*task]
}

// plan is what a worker needs to find a task's next time without the lock, and what it finds.
type plan struct {
	schedule Schedule
	catchUp  bool
	// scheduled is what the run stands for. served is the same, unless the run is an extra one: next is then known from the start.
	scheduled, served time.Time

	next   time.Time
	missed int64
	err    error
}

// find calls the user's code.
func (p *plan) find(now time.Time) {
	if p.next.IsZero() {
		p.next, p.err = nextTime(p.schedule, notBefore(p.served, now))
	}
	if !p.next.IsZero() && p.next.Before(now) {
		p.missed = 1
		if !p.catchUp {
			p.next, p.err = nextTime(p.schedule, now)
		}
	}
}

// notBefore returns the time after which the next run must lie: that of the latest one, unless the clock has since been corrected.
func notBefore(served, now time.Time) time.Time {
	if served.Sub(now) >= correction {
		return now
	}
	return served
}

// newPlan is for a task with a schedule that is running.
func (s *series) newPlan() plan {
	p := plan{schedule: s.schedule, catchUp: s.overrun == CatchUp, served: s.served}
	if s.isExtra {
		p.next = s.due
	}
	return p
}

// planRun is for a task with a schedule that starts.
func (e *Executor) planRun(s *series) plan {
	scheduled := e.wall.now()
	s.isExtra = s.runNow && scheduled.Before(s.due)
	if !s.isExtra {
		scheduled, s.served = s.due, s.due
	}
	p := s.newPlan()
	p.scheduled = scheduled
	return p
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
	s.schedule, s.due = schedule, first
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
		}
	}
}

func (c *wallClock) abandon(*Executor) { c.timer = 0 }

// lookForEarlierTime is for a task whose time was chosen before the clock was set back.
func (e *Executor) lookForEarlierTime(t *task) {
	s := t.spec.series
	schedule, due, served := s.schedule, s.due, s.served
	e.notify(func() {
		after := e.wall.now()
		if last := notBefore(served, after); last.After(after) {
			after = last
		}
		next, _ := nextTime(schedule, after) // After an error, the task keeps the time that it has.
		e.lock(e.clock.Now())
		defer e.unlock()
		if t.place == inWheel && s.schedule != nil && s.due.Equal(due) && !next.IsZero() && next.Before(due) {
			s.due = next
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

// findNext is the step after a run of a task with a schedule.
func (w *worker) findNext() error {
	w.next = (*worker).foundNext
	w.plan.find(w.e.wall.now())
	return nil
}

func (w *worker) foundNext(err error) error {
	if err != nil {
		w.plan.next, w.plan.err = time.Time{}, err
	}
	return w.settle(w.e.clock.Now())
}
