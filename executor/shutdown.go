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

// Shutdown refuses new tasks, runs those that wait only for a worker, and drops those that wait for a time or a permit,
// with [ErrClosed]. To drain them instead, call Wait first.
//
// It returns nil once all tasks, reports and goroutines have ended, and may be repeated. If ctx ends first, it cancels
// the contexts of the running tasks, drops the rest, and returns ctx's error.
func (e *Executor) Shutdown(ctx context.Context) error {
	e.mustBeMade()
	e.lock(e.clock.Now())
	if e.phase == open {
		e.close()
	}
	e.unlock()
	e.open.end()
	// The contexts end after the rest is dropped, or a worker that they free would start another task.
	defer e.alive.end()
	defer e.log.flush()
	if err := awaitSignal(ctx, e.done); err != nil {
		e.abort()
		return err
	}
	e.timers.Wait()
	return nil
}

func (e *Executor) close() {
	for now := e.clock.Now(); e.timers.Due(now); {
		e.timers.Turn(now)
	}
	e.phase = closing
	e.recall()
	e.recallExpress()
	e.timers.Drain(func(pending timed) { pending.abandon(e) })
	e.timers.Stop()
	for q := range e.active.All() {
		if q.gated {
			q.dropUnpermitted()
		}
	}
}

func (e *Executor) abort() {
	e.mu.Lock()
	defer e.unlock()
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
	}
}
