package executor

import (
	"context"
	"fmt"

	"github.com/pawl/pawl"
)

// Handle names an accepted task. It is a small value, and the zero Handle is harmless.
type Handle struct {
	e *Executor
	// One of the two is set.
	task *task
	slot slot
}

// find returns the task's record. It needs the lock.
func (h Handle) find() *task {
	if h.task != nil {
		return h.task
	}
	return h.slot.task()
}

// Cancel reports whether this call prevented a start. A running task goes on, and is not retried or repeated.
// For a periodic task that is running, the result is true: the next start was prevented.
func (h Handle) Cancel() bool {
	e := h.e
	if e == nil {
		return false
	}
	e.mu.Lock()
	defer e.unlock()
	switch t := h.find(); t.place {
	case ended:
		return false
	case running:
		first := !t.stopped
		t.stopped = true
		return first && t.spec.series != nil
	default:
		e.takeFromPlace(h, t)
		e.cancel(t)
		return true
	}
}

// Wait returns the task's result once it has ended: the error of its last run, [ErrCancelled], or the cause of its drop.
// A periodic task ends only by Cancel or Shutdown. If ctx ends first, Wait returns ctx's error and the task is not affected.
func (h Handle) Wait(ctx context.Context) error {
	e := h.e
	if e == nil {
		return fmt.Errorf("%w Handle: it is the zero Handle, which names no task", pawl.ErrInvalid)
	}
	e.mu.Lock()
	t := h.find()
	if t.place != ended && !t.watched {
		t.watched = true
		e.watchers.Put(t, make(chan struct{}))
	}
	done := e.watchers.Get(t)
	e.unlock()
	if done != nil {
		if err := awaitSignal(ctx, done); err != nil {
			return err
		}
	}
	return t.result()
}

// awaitSignal waits for a channel to be closed, and prefers that to the end of ctx.
func awaitSignal(ctx context.Context, signal <-chan struct{}) error {
	select {
	case <-signal:
	case <-ctx.Done():
	}
	select {
	case <-signal:
		return nil
	default:
		return ctx.Err()
	}
}
