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
	if h.task == nil {
		return h.slot.task()
	}
	if h.task.place == inInbox {
		h.task.spec.queue.recallInbox()
	}
	return h.task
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
	return e.tryCancel(h.slot, h.find())
}

// tryCancel is Cancel under the lock.
func (e *Executor) tryCancel(s slot, t *task) bool {
	place := t.place
	switch place {
	case ended:
		return false
	case running:
		first := !t.stopped
		t.stopped = true
		return first && t.spec.series != nil
	}
	e.takeFromPlace(s, t)
	e.cancel(t)
	if place == inBacklog {
		s.setRecord(&cancelledTask) // Its block must not keep the record alive.
	}
	return true
}

// watch is what a task has while anyone waits for it.
type watch struct {
	ended chan struct{}
	// offers has those that wait for the task to come nearer to its start. borrower is set while its place is inLoan.
	offers   offerList
	borrower *worker
}

var errZeroHandle = fmt.Errorf("%w Handle: it is the zero Handle, which names no task", pawl.ErrInvalid)

// Wait returns the task's result once it has ended: the error of its last run, [ErrCancelled], or the cause of its drop.
// A periodic task ends only by Cancel, Shutdown or Stop, or with its schedule. If ctx ends first, Wait returns ctx's error and the task is not affected.
//
// A task that waits with its own context, or one made from that, lends its worker to the awaited task, and to no other. So tasks can wait for subtasks
// though all workers are busy. The waiting task keeps its place under Concurrency, PerKey and Ordered, so it must not wait for one that needs that place.
func (h Handle) Wait(ctx context.Context) error {
	e := h.e
	if e == nil {
		return errZeroHandle
	}
	run, _ := ctx.Value(runKey{e}).(*runContext)
	e.mu.Lock()
	t := h.find()
	if t.place == ended {
		e.mu.Unlock()
		return t.result()
	}
	if !t.watched {
		t.watched = true
		e.watchers.Put(t, &watch{ended: make(chan struct{})})
	}
	ended := e.watchers.Get(t).ended
	if o := e.makeOffer(run, t, h.slot); o != nil {
		defer e.withdrawOffer(o)
	}
	e.unlock()
	if err := awaitSignal(ctx, ended); err != nil {
		return err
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
