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

// series is the schedule of a periodic task. Its latest point is the task's at.
type series struct {
	period  time.Duration
	overrun Overrun
	// first is the initial delay, or negative if none was given.
	first       time.Duration
	randomStart bool
}

// OnOverrun chooses what Every does about missed starts.
func OnOverrun(p Overrun) Option { return Option{&overrunOption, argument{number: int64(p)}} }

var overrunOption = optionKind{"OnOverrun", callEvery, func(s *spec, a argument) error {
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
// Shutdown ends it with [ErrClosed]. It fails as Submit does.
func (e *Executor) Every(period time.Duration, t Task, opts ...Option) (Handle, error) {
	if period <= 0 {
		return Handle{}, fmt.Errorf("%w period: it is %v, want more than 0", pawl.ErrInvalid, period)
	}
	s := &series{period: period, first: -1}
	task, err := newTask(t, &spec{series: s}, callEvery, opts)
	if err != nil {
		return Handle{}, err
	}
	switch jitter := task.spec.jitter; {
	case jitter > period:
		return Handle{}, errJitter(jitter, "period", period)
	case s.randomStart:
		return e.schedule(task, tick.Add(max(s.first, 0), rand.N(period)))
	case s.first >= 0:
		return e.schedule(task, s.first)
	default:
		return e.schedule(task, jittered(period, jitter))
	}
}

// repeat schedules the next run of a periodic task whose last one took the given time. Each run counts as a task.
func (e *Executor) repeat(t *task, took time.Duration) {
	e.room++ // The task kept this while it ran.
	e.move(nil, stageNew, stagePending, 1)
	switch {
	case t.stopped:
		e.cancel(t)
	case e.phase != open:
		e.drop(t, ErrClosed)
	default:
		e.now = max(e.now, e.clock.Now()) // A Delay counts from here, and must not end early.
		at, missed := t.spec.series.after(t.at, e.now, took, t.spec.jitter)
		e.countOverruns(missed)
		e.await(t, at)
	}
}

// after returns the start that follows the one due at last, whose run has ended now, and the starts that it made late.
func (s *series) after(last, now, took, jitter time.Duration) (next time.Duration, missed int64) {
	gap := jittered(s.period, jitter)
	next = tick.Add(last, gap)
	switch {
	case s.overrun == Delay && took > s.period:
		return tick.Add(now, gap), 1
	case s.overrun == Delay:
		return tick.Add(now, gap), 0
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
	return tick.Duration(uint64(base-spread) + rand.Uint64N(2*uint64(spread)+1))
}

func errJitter(spread time.Duration, name string, base time.Duration) error {
	return fmt.Errorf("%w option: Jitter is %v, want at most the %s of %v", pawl.ErrInvalid, spread, name, base)
}
