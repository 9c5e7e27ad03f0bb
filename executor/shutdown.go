package executor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
)

type phase uint8

const (
	open phase = iota
	// While draining, no task is accepted, and those that have been go on.
	draining
	// While closing, no task starts.
	closing
	closed
)

// Wait returns when every one-shot task has ended and been reported: submitted, delayed or queued, by a task or by anyone.
// Its error is ctx's, or wraps [ErrDeadlock] if ctx is that of such a task.
func (e *Executor) Wait(ctx context.Context) error {
	run := e.runOf(ctx)
	e.mu.Lock()
	if t := run.task(); t != nil && t.spec.series == nil {
		e.unlock()
		return errWaitsForItself
	}
	return e.awaitFinished(ctx)
}

// awaitFinished is called with the lock, and releases it.
func (e *Executor) awaitFinished(ctx context.Context) error {
	e.emptyInboxes()
	finished := e.unfinished.whenZero()
	e.unlock()
	return awaitSignal(ctx, finished)
}

// Shutdown refuses new tasks, ends the periodic ones, and finishes the rest: those in queues at the pace of their gates, and retries too.
// It drops, with [ErrClosed], what waits for the time of its At or After, for a Resume, or for a gate that has failed for 10 s.
// To end at once and save what is left, use [Executor.Stop].
//
// It returns once all tasks, reports and goroutines have ended, and may be repeated. If ctx ends first, it cancels
// the contexts of the running tasks, and drops the rest. OnError may then not yet have heard of them.
// The error wraps ErrClosed if it has dropped a task, and ctx's if that has ended.
func (e *Executor) Shutdown(ctx context.Context) error {
	e.mustBeMade()
	e.lock(e.clock.Now())
	lost := -e.lost
	e.drain()
	e.open.end()
	cut := e.awaitFinished(ctx)
	e.lock(e.clock.Now())
	e.close()
	e.unlock()
	err := cmp.Or(cut, e.awaitEnd(ctx, func() { lost += e.lost }))
	if lost > 0 {
		return errors.Join(err, fmt.Errorf("%w, and dropped tasks that had not finished: %d", ErrClosed, lost))
	}
	return err
}

// awaitEnd waits for a closed executor to end, or for ctx. It then calls finish with the lock.
func (e *Executor) awaitEnd(ctx context.Context, finish func()) error {
	e.open.end()
	e.asking.end()
	// The contexts end after finish, which must still find their tasks running.
	defer e.alive.end()
	defer e.log.flush()
	err := awaitSignal(ctx, e.done)
	if err == nil {
		e.timers.Wait()
	}
	e.mu.Lock()
	defer e.unlock()
	finish()
	return err
}

// drain refuses new tasks, and drops those that could wait for any length of time.
func (e *Executor) drain() {
	if e.phase != open {
		return
	}
	for now := e.clock.Now(); e.timers.Due(now); {
		e.timers.Turn(now)
	}
	e.phase = draining
	e.recall()
	e.closeInboxes()
	for _, delayed := range e.timers.Select(func(pending timed) bool {
		t, isTask := pending.(*task)
		return isTask && t.isDelayed()
	}) {
		e.timers.Remove(delayed.(*task).timer)
		delayed.abandon(e)
	}
	for _, q := range slices.Collect(e.active.All()) {
		for f := range q.flows.all() {
			if f.paused {
				f.dropWaiting()
			}
		}
	}
}

// close drops every task that waits.
func (e *Executor) close() {
	e.drain()
	if e.phase != draining {
		return
	}
	e.phase = closing
	e.timers.Drain(func(pending timed) { pending.abandon(e) })
	e.timers.Stop()
	for e.due.len > 0 {
		e.drop(e.due.pop(), ErrClosed)
	}
	for e.backlog.len > 0 {
		e.drop(e.backlog.pop().task(), ErrClosed)
	}
	for _, q := range slices.Collect(e.active.All()) {
		q.dropAll()
	}
}
