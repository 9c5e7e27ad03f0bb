package executor

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/tick"
)

// Overrun says what a periodic task does about the starts that it has missed, by running long or starting late.
type Overrun int

const (
	// Skip forgets them, and goes on at the next point of the grid. It is the default.
	Skip Overrun = iota
	// CatchUp runs them back to back, and then keeps the grid.
	CatchUp
	// Delay has no grid: each run starts a period after the end of the last.
	Delay
)

// series is the timing of a periodic task: a period, or else a schedule.
type series struct {
	period, jitter time.Duration
	overrun        Overrun
	// point is the next one of the grid, or during its run that one.
	point time.Duration
	// first is the initial delay, or negative if none was given.
	first       time.Duration
	randomStart bool
	// runNow is set until a run starts that was asked for by RunNow, or is owed. isExtra is set if point is not the running one's, but the next.
	runNow, isExtra bool
	owed            owedRuns
	calendar
}

// OnOverrun chooses what a periodic task does about missed starts.
func OnOverrun(p Overrun) Option { return Option{&overrunOption, argument{number: int64(p)}} }

var overrunOption = optionKind{"OnOverrun", callEvery | callOn, func(s *spec, a argument) error {
	p := Overrun(a.number)
	if p < Skip || p > Delay {
		return fmt.Errorf("%w option: OnOverrun is %d, want Skip, CatchUp or Delay", pawl.ErrInvalid, p)
	}
	s.series.overrun = p
	return nil
}}

// InitialDelay puts the first run of Every after d, which may be 0, instead of after one period.
func InitialDelay(d time.Duration) Option { return Option{&initialDelayOption, argument{span: d}} }

var initialDelayOption = optionKind{"InitialDelay", callEvery, func(s *spec, a argument) error {
	s.series.first = a.span
	return notNegative("option", "InitialDelay", a.span)
}}

// RandomStart puts the first run of Every at a random point of the first period, which follows any [InitialDelay].
// Schedules that are made together then do not run in lockstep.
func RandomStart() Option { return Option{kind: &randomStartOption} }

var randomStartOption = optionKind{"RandomStart", callEvery, func(s *spec, _ argument) error {
	s.series.randomStart = true
	return nil
}}

// Every runs t after each period until it is cancelled, without drift. Its runs never overlap, and a failed one does not end it.
// Shutdown and Stop end it, and its Handle then gives [ErrClosed]. It fails as Submit does.
func (e *Executor) Every(period time.Duration, t Task, opts ...Option) (Handle, error) {
	s := &series{period: period, jitter: jitterOf(opts), first: -1}
	task, err := newTask(t, &spec{extras: &extras{series: s}}, callEvery, opts)
	if err != nil {
		return Handle{}, err
	}
	switch err := s.checkPeriod(period); {
	case err != nil:
		return Handle{}, err
	case s.randomStart:
		return e.schedule(task, tick.Add(max(s.first, 0), rand.N(period)))
	case s.first >= 0:
		return e.schedule(task, s.first)
	default:
		return e.schedule(task, jittered(period, s.jitter))
	}
}

func (s *series) checkPeriod(period time.Duration) error {
	switch {
	case period <= 0:
		return fmt.Errorf("%w period: it is %v, want more than 0", pawl.ErrInvalid, period)
	case s.jitter > period:
		return errJitter(s.jitter, "period", period)
	}
	return nil
}

// beginRepetition is for a periodic task that starts. It returns the time of a schedule that the run stands for, or nil.
func (e *Executor) beginRepetition(s *series) (scheduled *time.Time) {
	if s.schedule != nil {
		scheduled = new(s.beginScheduled(e.wall.now()))
	} else {
		s.isExtra = s.runNow && e.now < s.point || len(s.owed) > 0
	}
	if at := s.owed.take(); !at.IsZero() {
		scheduled = &at
	}
	s.runNow = len(s.owed) > 0
	return scheduled
}

// repeat schedules the next run of a periodic task, given the last one and what its worker has found since. Each run counts as a task.
func (e *Executor) repeat(t *task, last *Run, found *plan) {
	s := t.spec.series
	e.room++                          // The task kept this while it ran.
	e.now = max(e.now, e.clock.Now()) // A Delay counts from here, and must not end early.
	isOver := s.schedule != nil && found.next.IsZero() && (!s.runNow || found.err != nil)
	if isOver && found.err == nil && !t.stopped {
		e.end(t, last.Err)
		return
	}
	e.move(nil, stageNew, stagePending, 1)
	var missed int64
	switch {
	case t.stopped:
		e.cancel(t)
		return
	case e.phase != open:
		e.drop(t, ErrClosed)
		return
	case isOver:
		e.drop(t, found.err)
		return
	case s.schedule != nil:
		s.due, missed = found.next, found.missed
	default:
		s.point, missed = s.after(e.now, last.Duration, s.jitter)
	}
	e.countOverruns(missed)
	e.awaitNext(t)
}

// awaitNext makes a periodic task that is pending, and in no place, wait for its next run.
func (e *Executor) awaitNext(t *task) {
	switch s := t.spec.series; {
	case s.runNow:
		e.now = max(e.now, e.clock.Now())
		e.await(t, e.now)
	case s.schedule != nil:
		e.await(t, e.monotonic(s.due))
	default:
		e.await(t, s.point)
	}
}

// after returns the start that follows a run which has ended now, and the starts that it made late.
func (s *series) after(now, took, jitter time.Duration) (next time.Duration, missed int64) {
	gap := jittered(s.period, jitter)
	next = s.point
	if !s.isExtra {
		next = tick.Add(next, gap)
	}
	switch {
	case s.overrun == Delay && took > s.period:
		return max(tick.Add(now, gap), s.point), 1
	case s.overrun == Delay:
		return max(tick.Add(now, gap), s.point), 0
	case next >= now && (took > 0 || next > now):
		return next, 0
	case s.overrun == CatchUp:
		return next, 1
	}
	// A point at which the run ended is kept. One at which it also began has just been served.
	skipped := (now-next-min(took, 1))/s.period + 1
	return tick.Add(next, skipped*s.period), int64(skipped)
}

// jittered returns a random duration within spread of base, which is no less than spread.
func jittered(base, spread time.Duration) time.Duration {
	if spread == 0 {
		return base
	}
	return randomBetween(base-spread, tick.Add(base, spread))
}

// randomBetween may return either bound. Neither is negative.
func randomBetween(least, most time.Duration) time.Duration {
	return least + time.Duration(rand.Uint64N(uint64(most-least)+1))
}

func errJitter(spread time.Duration, name string, base time.Duration) error {
	return fmt.Errorf("%w option: Jitter is %v, want at most the %s of %v", pawl.ErrInvalid, spread, name, base)
}
