package executor

import "context"

type phase uint8

const (
	open phase = iota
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

// Shutdown refuses new tasks, runs those that wait only for a worker, and drops those that wait for a time, a permit or a Resume,
// with [ErrClosed]. Under Ordered, the tasks behind a dropped one are dropped too. To drain them instead, call Wait first. To save them, use [Executor.Stop].
//
// It returns nil once all tasks, reports and goroutines have ended, and may be repeated. If ctx ends first, it cancels
// the contexts of the running tasks, drops the rest, and returns ctx's error. OnError may then not yet have heard of them.
func (e *Executor) Shutdown(ctx context.Context) error {
	e.mustBeMade()
	e.lock(e.clock.Now())
	e.close()
	e.unlock()
	return e.awaitEnd(ctx, e.dropWaiting)
}

// awaitEnd waits for a closed executor to end, or for ctx. It then calls finish with the lock.
func (e *Executor) awaitEnd(ctx context.Context, finish func()) error {
	e.open.end()
	// The contexts end after finish, or a worker that they free would start another task.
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

// close refuses new tasks, and drops those that wait for more than a worker.
func (e *Executor) close() {
	if e.phase != open {
		return
	}
	for now := e.clock.Now(); e.timers.Due(now); {
		e.timers.Turn(now)
	}
	e.phase = closing
	e.recall()
	e.recallQueueInbox()
	e.timers.Drain(func(pending timed) { pending.abandon(e) })
	e.timers.Stop()
	for q := range e.active.All() {
		if q.gated {
			q.dropUnpermitted()
		}
		q.dropHeld(q.gated)
	}
}

// dropWaiting drops every task that is left waiting after close.
func (e *Executor) dropWaiting() {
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
