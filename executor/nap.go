package executor

import (
	"runtime"
	"time"
)

// Tasks that are briefer than a handover of the lock go fastest on one worker, whose cache then holds all that they touch.
// So a worker that finds another beside it at such tasks steps aside. One stays as a spare, in case a task blocks.

const (
	briefTask = 500 * time.Nanosecond
	// shortBacklog is so few tasks that neither an inbox nor a nap pays.
	shortBacklog = 16
	// briefStreak is how many brief tasks in a row make a worker step aside.
	briefStreak = 8
	// The spare first yields its core so many times, which takes about 20 µs. While the others keep up, it then sleeps for napTime at a time.
	napYields    = 128
	napTime      = 100 * time.Microsecond
	lingerYields = 32
)

// pace is what the executor knows of how fast tasks go by.
type pace struct {
	// starts counts the runs that have begun, and briefRuns the latest that were brief.
	starts, briefRuns uint64
	// spare is the worker that naps, or nil.
	spare *worker
}

// noteRun lets an odd long run pass, as a run's time includes any collection from an inbox before it.
func (p *pace) noteRun(took time.Duration) {
	if took < briefTask {
		p.briefRuns = min(p.briefRuns+1, 4*briefStreak)
	} else {
		p.briefRuns -= min(p.briefRuns, briefStreak)
	}
}

// isSpare reports whether many tasks wait and are brief, and another worker has started one since this one last did. It needs the lock.
func (w *worker) isSpare() bool {
	e := w.e
	return e.briefRuns >= briefStreak && e.starts != w.startNumber && e.workers > 1 && e.counts.pending() > shortBacklog
}

// nap makes the worker the spare, or ends it if there is one. It is called with the lock, and releases it.
// The spare counts as the worker that is starting, so no other starts meanwhile.
func (w *worker) nap() error {
	e := w.e
	if e.starting {
		return w.retire()
	}
	e.starting, e.spare = true, w
	for keepsUp, isFirst := true, true; keepsUp && e.spare == w; isFirst = false {
		starts, since := e.starts, e.recently()
		e.unlock()
		if isFirst || !e.clock.IsReal() { // In a synctest bubble, a sleep would let time pass.
			for range napYields {
				runtime.Gosched()
			}
		} else {
			time.Sleep(napTime)
		}
		w.lock(e.recently())
		keepsUp = e.starts-starts > uint64(max((e.now-since)/(2*briefTask), briefStreak))
	}
	if e.spare == w {
		e.dismissSpare()
		e.briefRuns = 0
	}
	return w.seek()
}

// dismissSpare lets another worker start without waiting for a nap to end.
func (e *Executor) dismissSpare() {
	if e.spare != nil {
		e.starting, e.spare = false, nil
	}
}

// linger lets a batch form in an inbox. A worker that took each brief task as it came would slow the submitter down to the pace of their handovers.
// It releases the lock for a few microseconds.
func (w *worker) linger() {
	w.lingeredAt = w.e.starts
	w.e.unlock()
	for range lingerYields {
		runtime.Gosched()
	}
	w.lock(w.e.recently())
}
