package executor

import (
	"cmp"
	"context"
	"slices"
	"time"
)

// Unfinished describes a task that [Executor.Stop] hands back.
type Unfinished struct {
	// Queue is nil for a task of the executor itself.
	Queue *Queue
	// Key, ID and Tag are the values of the task's options.
	Key string
	ID  string
	Tag any
	// Attempts counts the runs that have begun.
	Attempts int
	// Due is when the task was to run, if it was waiting for a time or a retry, and otherwise the zero Time.
	Due time.Time
	// Running is set if the task had not returned when Stop's context ended. Its work may have been done, in whole or in part.
	Running bool

	// joinsAt is 0 unless the task has yet to join its key.
	joinsAt time.Duration
	arrival uint64
}

// Stop is Shutdown for a deploy. It refuses new tasks, starts no more, and waits for those that are running. It returns every one-shot task
// that has not run or has attempts left, so that they can be saved. They count as dropped and their Handles give [ErrClosed], but OnError does not hear of them.
// They are in the order in which they were accepted, except that a task without options, which has nothing to save, may come early.
// One of [Queue.At] counts as accepted at its time, so a key's order holds even if the restart comes after that.
//
// If ctx ends first, it cancels the contexts of the running tasks, and returns those too, with ctx's error.
// No task is handed back twice, or after a Cancel.
func (e *Executor) Stop(ctx context.Context) ([]Unfinished, error) {
	e.mustBeMade()
	e.lock(e.clock.Now())
	e.stopping++
	e.close()
	e.unlock()
	var left []Unfinished
	err := e.awaitEnd(ctx, func() {
		for w := range e.runningWorkers() {
			if w.task.spec.series == nil && !w.isCancelled() && !w.handedBack {
				w.handedBack = true
				e.handBack(w.task, true)
			}
		}
		left, e.handedBack = e.handedBack, nil
		e.stopping--
	})
	slices.SortStableFunc(left, func(a, b Unfinished) int {
		return cmp.Or(cmp.Compare(a.joinsAt, b.joinsAt), cmp.Compare(a.arrival, b.arrival))
	})
	return left, err
}

// handBack is given a task that is running, or has just been taken from its place.
func (e *Executor) handBack(t *task, isRunning bool) {
	s := t.spec
	u := Unfinished{Queue: s.queue, Key: s.key, ID: s.id, Tag: s.tag, Running: isRunning, arrival: t.arrival()}
	if s.retry != nil {
		u.Attempts = s.retry.attempts
	} else if u.Running {
		u.Attempts = 1
	}
	if t.place == inWheel {
		u.Due = e.wallTime(t.at)
	}
	if s.queue != nil && t.isDelayed() {
		u.joinsAt = t.at
	}
	e.handedBack = append(e.handedBack, u)
}

// wallTime converts a time of the executor's clock.
func (e *Executor) wallTime(at time.Duration) time.Time { return e.wallEpoch().Add(at) }
