package executor

import (
	"context"
	"fmt"
	"time"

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
	if q := h.task.spec.queue; q != nil {
		q.closeInbox()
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

var errZeroHandle = fmt.Errorf("%w Handle: it is the zero Handle, which names no task", pawl.ErrInvalid)

// Wait returns the task's result once it has ended: the error of its last run, [ErrCancelled], or the cause of its drop.
// A periodic task ends only by Cancel, Shutdown or Stop, or with its schedule. If ctx ends first, Wait returns ctx's error and the task is not affected.
//
// A task that waits with its own context, or one made from that, lends its worker to the awaited task. So tasks can wait for subtasks
// though all workers are busy. The waiting task keeps its place under Concurrency, PerKey, Ordered and its [ID].
// If the awaited task could never have one for that, or waits for this one in turn, the error wraps [ErrDeadlock].
// That comes at once, or within a second if a task that joins an Ordered key later makes it so.
func (h Handle) Wait(ctx context.Context) error {
	e := h.e
	if e == nil {
		return errZeroHandle
	}
	run := e.runOf(ctx)
	e.lock(e.recently())
	t := h.find()
	if t.place == ended {
		e.unlock()
		return t.result()
	}
	if !t.watched {
		watch := &watch{task: t, slot: h.slot, ended: make(chan struct{})}
		t.watched, watch.node.Value = true, watch
		e.watchers.Put(t, watch)
	}
	watch := e.watchers.Get(t)
	own := run.task()
	if own == nil {
		e.unlock()
		return watch.await(ctx)
	}
	wait := run.worker().lend(watch)
	defer e.unlock()
	defer wait.withdraw()
	var again <-chan time.Time
	if own.spec.id != "" && own.isOrdered() {
		again = time.Tick(searchAgainAfter)
	}
	for {
		if search := (deadlockSearch{e: e, asking: own}); run.task() == own && t.place != ended && search.isDeadlock(t) {
			return errNeedsOwnPlace
		}
		e.unlock()
		select {
		case <-again:
			e.mu.Lock()
			continue
		case <-watch.ended:
		case <-ctx.Done():
		}
		err := watch.await(ctx)
		e.mu.Lock()
		return err
	}
}

// await returns the task's result or, if it has not ended by then, ctx's error.
func (w *watch) await(ctx context.Context) error {
	if err := awaitSignal(ctx, w.ended); err != nil {
		return err
	}
	return w.task.result()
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
