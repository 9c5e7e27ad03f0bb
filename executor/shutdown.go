package executor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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
// Its only error is ctx's. A task that calls it waits for itself.
func (e *Executor) Wait(ctx context.Context) error {
	e.mu.Lock()
	if e.idle == nil {
		e.idle = make(chan struct{})
	}
	idle := e.idle
	e.unlock()
	return awaitSignal(ctx, idle)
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
	e.unlock()
	e.open.end()
	cut := e.Wait(ctx)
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
	e.recallQueueInbox()
	for _, delayed := range e.timers.Select(func(pending timed) bool {
		t, isTask := pending.(*task)
		return isTask && t.spec.queue == nil && (t.spec.retry == nil || !t.spec.retry.hasRun)
	}) {
		e.timers.Remove(delayed.(*task).timer)
		delayed.abandon(e)
	}
	for q := range e.active.All() {
		q.dropHeld(false)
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
	for q := range e.active.All() {
		q.dropUnpermitted()
		q.giveLanes()
		for q.permitted.len > 0 {
			q.drop(q.permitted.head, ErrClosed)
		}
		q.dropHeld(true)
	}
}
