// Package interleave runs a few goroutines in every order that matters, so that a test of a race does not depend on luck.
//
// Only one goroutine runs at a time. At each point of package yield, it either goes on or is preempted by another.
// [Explore] tries every schedule that has at most a given number of preemptions. Most races need one or two.
package interleave

import (
	"iter"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/pawl/pawl/internal/yield"
)

// longestRun is the most points that one schedule may pass. More mean that the goroutines wait for one another.
const longestRun = 10_000

// Run is one schedule.
type Run struct {
	t *testing.T
	// forks are the choices of this schedule. Those from next on have been made in advance, by the schedule before.
	forks []fork
	next  int
	// preemptions is how many are left.
	preemptions int
}

// fork is a point at which several goroutines could run.
type fork struct{ taken, options int }

// Explore calls trial once for each schedule, in a synctest bubble, until it fails. A trial sets up its state,
// calls [Run.Go] once, and checks the result. It must do the same whenever it is given the same schedule.
//
// The scheduler is the process's, so the test must not be parallel. Without the race detector, it is skipped.
func Explore(t *testing.T, preemptions int, trial func(t *testing.T, run *Run)) {
	if !yield.Enabled {
		t.Skip("the points at which to switch exist only under -race")
	}
	synctest.Test(t, func(t *testing.T) {
		var forks []fork
		for schedules := 1; ; schedules++ {
			run := &Run{t: t, forks: forks, preemptions: preemptions}
			trial(t, run)
			forks = run.forks[:run.next]
			if t.Failed() {
				t.Fatalf("in schedule %d, whose choices are %v", schedules, forks)
			}
			forks = following(forks)
			if len(forks) == 0 {
				t.Logf("%d schedules", schedules)
				return
			}
		}
	})
}

// following returns the choices with which the next schedule begins, depth first, or none after the last.
func following(forks []fork) []fork {
	for i, f := range slices.Backward(forks) {
		if f.taken+1 < f.options {
			return append(forks[:i], fork{f.taken + 1, f.options})
		}
	}
	return nil
}

func (r *Run) choose(options int) int {
	if options == 1 {
		return 0
	}
	if r.next == len(r.forks) {
		r.forks = append(r.forks, fork{0, options})
	}
	f := &r.forks[r.next]
	r.next++
	if f.options != options {
		r.t.Fatalf("the trial is not repeatable: choice %d had %d options, and now has %d", r.next, f.options, options)
	}
	return f.taken
}

type goroutine struct {
	index int
	// resume runs it to its next point.
	resume func() (waiting, alive bool)
	// waiting is set if, at that point, it could not go on.
	waiting bool
}

// Go runs the functions to their ends, as goroutines. It reports for each whether it ever had to wait for another.
func (r *Run) Go(functions ...func()) (waited []bool) {
	var current *goroutine
	pauses := make([]func(bool) bool, len(functions))
	scheduler := yield.Scheduler(func(waiting bool) { pauses[current.index](waiting) })
	var alive []*goroutine
	for i, function := range functions {
		resume, _ := iter.Pull(func(pause func(bool) bool) {
			pauses[i] = pause
			function()
		})
		alive = append(alive, &goroutine{index: i, resume: resume})
	}
	yield.Install(&scheduler)
	defer yield.Install(nil)

	waited = make([]bool, len(functions))
	for points := 0; len(alive) > 0; points++ {
		if points == longestRun {
			r.t.Fatalf("the goroutines wait for one another, after the choices %v", r.forks[:r.next])
		}
		current = r.pick(alive, current)
		waiting, isAlive := current.resume()
		waited[current.index] = waited[current.index] || waiting
		current.waiting = waiting
		if !isAlive {
			alive = slices.DeleteFunc(alive, func(g *goroutine) bool { return g == current })
		}
	}
	return waited
}

// pick returns the goroutine that runs next. To leave one that could go on counts as a preemption.
func (r *Run) pick(alive []*goroutine, last *goroutine) *goroutine {
	others := slices.DeleteFunc(slices.Clone(alive), func(g *goroutine) bool { return g == last })
	switch {
	case len(others) == 0:
		return last
	case !slices.Contains(alive, last):
		return others[r.choose(len(others))]
	case last.waiting:
		// The next in a ring, so that two who wait cannot keep out the one that they wait for.
		return alive[(slices.Index(alive, last)+1)%len(alive)]
	case r.preemptions == 0:
		return last
	}
	choice := r.choose(len(alive))
	if choice == 0 {
		return last
	}
	r.preemptions--
	return others[choice-1]
}
