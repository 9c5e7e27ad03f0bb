package executor

import "time"

// This file is the only one that counts tasks. A count changes only when tasks move from one stage to another,
// so the sum that Stats promises holds by construction.

// stage is where a task is in its life.
type stage uint8

const (
	// stageNew is that of a task not yet accepted. Its count starts at 0, and so is minus the tasks accepted.
	stageNew stage = iota
	stagePending
	stageRunning
	stageSucceeded
	stageFailed
	stageCancelled
	stageDropped
	stageCount
)

// counts is the source of the Stats of an executor or a queue. The executor's lock guards it.
type counts struct {
	tasks                       [stageCount]int64
	rejected, retries, overruns int64
	lateness, runTime           Histogram
}

func (c *counts) pending() int64 { return c.tasks[stagePending] }

func (c *counts) running() int64 { return c.tasks[stageRunning] }

func (c *counts) move(from, to stage, tasks int) {
	c.tasks[from] -= int64(tasks)
	c.tasks[to] += int64(tasks)
}

func (c *counts) stats() Stats {
	return Stats{
		Accepted: -c.tasks[stageNew], Pending: c.pending(), Running: c.running(),
		Succeeded: c.tasks[stageSucceeded], Failed: c.tasks[stageFailed], Cancelled: c.tasks[stageCancelled], Dropped: c.tasks[stageDropped],
		Rejected: c.rejected, Retries: c.retries, Overruns: c.overruns, Lateness: c.lateness, RunTime: c.runTime,
	}
}

// move counts tasks into their next stage, for the executor and for their queue, which may be nil. Pending tasks take up room.
func (e *Executor) move(q *Queue, from, to stage, tasks int) {
	morePending := 0
	if to == stagePending {
		morePending = tasks
	} else if from == stagePending {
		morePending = -tasks
	}
	e.counts.move(from, to, tasks)
	e.room -= morePending
	if q != nil {
		q.counts.move(from, to, tasks)
		if morePending != 0 {
			q.pendingChanged()
		}
	}
}

// countAccepted makes new one-shot tasks pending, and has Wait wait for them.
func (e *Executor) countAccepted(q *Queue, tasks int) {
	e.move(q, stageNew, stagePending, tasks)
	e.unfinished.left += tasks
	if q != nil {
		q.unfinished.left += tasks
	}
}

// countFinished stops Wait from waiting for a task that has ended and been reported.
func (e *Executor) countFinished(t *task) {
	if t.spec.series == nil {
		e.unfinished.left--
	}
	if q := t.spec.queue; q != nil {
		q.unfinished.left--
		if q.unfinished.isDue() {
			q.closeInbox()
			q.unfinished.signal()
		}
	}
}

// countdown is a number of unfinished tasks, and the means to wait until there are none.
type countdown struct {
	left int
	// zero is nil unless somebody waits.
	zero chan struct{}
}

// whenZero returns a channel that signal closes.
func (c *countdown) whenZero() <-chan struct{} {
	if c.zero == nil {
		c.zero = make(chan struct{})
	}
	defer c.signal()
	return c.zero
}

// isDue reports whether signal would end a wait. Tasks in an inbox are not counted, so the caller collects them first.
func (c *countdown) isDue() bool { return c.left == 0 && c.zero != nil }

func (c *countdown) signal() {
	if c.isDue() {
		close(c.zero)
		c.zero = nil
	}
}

// countPlainRun is the net effect of one plain task succeeding and the next starting. It is small enough to be inlined.
func (e *Executor) countPlainRun() {
	e.counts.move(stagePending, stageSucceeded, 1)
	e.room++
	e.unfinished.left--
}

// countQueuedRun is countPlainRun for a queue that has more tasks, and whose next has just got its permit.
func (e *Executor) countQueuedRun(q *Queue, runTime time.Duration) {
	e.countPlainRun()
	q.counts.move(stagePending, stageSucceeded, 1)
	q.unfinished.left--
	q.offerRoom()
	e.counts.runTime.record(runTime)
	q.counts.runTime.record(runTime)
	if q.config.Gate != nil {
		e.counts.lateness.record(0)
		q.counts.lateness.record(0)
	}
}

// record applies a change that moves no task to the executor's counts, and to those of the task's queue.
func (e *Executor) record(t *task, change func(*counts)) {
	change(&e.counts)
	if q := t.spec.queue; q != nil {
		change(&q.counts)
	}
}

func (e *Executor) countRejected(t *task) { e.record(t, func(c *counts) { c.rejected++ }) }

func (e *Executor) countRetry(t *task) { e.record(t, func(c *counts) { c.retries++ }) }

func (e *Executor) countOverruns(missed int64) { e.counts.overruns += missed }

func (e *Executor) countLateness(t *task, d time.Duration) {
	e.record(t, func(c *counts) { c.lateness.record(d) })
}

func (e *Executor) countRunTime(t *task, d time.Duration) {
	e.record(t, func(c *counts) { c.runTime.record(d) })
}
