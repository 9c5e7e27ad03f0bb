package executor

import (
	"context"
	"errors"
	"iter"
	"runtime/debug"
	"time"

	"github.com/pawl/pawl/internal/adaptive"
	"github.com/pawl/pawl/internal/collection"
	"github.com/pawl/pawl/internal/limiter"
	"github.com/pawl/pawl/internal/line"
)

// How the workers work
//
// The executor keeps no idle goroutines. Whoever changes something under the executor's lock releases it through unlock, which starts
// a worker if there is work and Workers allows one more. Only one starts at a time, and it starts the next if work is still left.
// So a burst of short tasks is served by a few workers, and tasks that block get one each.
//
// A worker takes the lock, chooses its next piece of work, and releases the lock to run it. Work comes from four places, in dispatch.go:
// the permits that lines have given, timers that are due, the backlog of submitted tasks, and the queues (queue_serve.go).
// A worker that finds nothing ends.
//
// The user's code (a task, a gate, OnError, OnRun) never runs under the lock, and it may panic or call runtime.Goexit.
// After a Goexit, recover cannot keep the goroutine alive. So a worker is a chain of steps. Each step names
// the next, and calls the user's code last. If that call does not return, a deferred function starts a new goroutine on the next step,
// with the panic as its error.

// worker is one such goroutine.
type worker struct {
	e *Executor
	// next is nil while the executor's own code runs, so that a fault there is not taken for the user's.
	next step

	// task is being run or reported.
	task    *task
	started time.Duration
	// permitAt is the date of the permit of a queue's task.
	permitAt time.Duration
	outcome  Run
	// level is the task's as in adaptive.Sample, or 0 unless its queue is adaptive. overloaded is set if its error says so.
	level      int
	overloaded bool
	// cancel and values are nil unless the run has a Timeout, or Values.
	cancel context.CancelFunc
	values *withValues
	// putBack is the wait that the run has asked for with PutBack, or negative.
	putBack time.Duration
	// visited is the lane for which the worker is at a line, or nil.
	visited *lane
	// standIn is the record of a running task that has none of its own. slot is that task's, and otherwise zero.
	standIn task
	slot    slot
	// scheduled is the time that a run of a schedule stands for, or nil. found is what has been found of the next one.
	scheduled *time.Time
	found     *plan

	// The executor's lock guards the rest. listed is the worker's place in Executor.crew.
	listed collection.Node[*worker]
	runContexts
	// handedBack is set if Stop has given up on the run.
	handedBack bool
	// receipt is that of the run's permit until it is settled, or nil.
	receipt    line.Receipt
	hasSettled bool
	taker      limiter.Taker
	lending
	// These are Executor.starts as of its latest run, and when it last lingered.
	startNumber, lingeredAt uint64
}

func (w *worker) enlist() {
	w.init(w)
	w.listed.Value, w.taker.Clock = w, &w.e.clock.Clock
	w.e.crew.PushBack(&w.listed)
}

// retire ends a worker. It is called with the lock, and releases it.
func (w *worker) retire() error {
	e := w.e
	e.crew.Remove(&w.listed)
	e.workers--
	w.taker.Close()
	// A context that someone has kept must not keep a task alive.
	w.task, w.outcome, w.standIn.run, w.found = nil, Run{}, nil, nil
	e.unlock()
	return nil
}

// runningWorkers yields those that have a task under way. It needs the lock.
func (e *Executor) runningWorkers() iter.Seq[*worker] {
	return func(yield func(*worker) bool) {
		for n := e.crew.Front(); n != nil; n = n.Next() {
			if n.Value.isRunning && !yield(n.Value) {
				return
			}
		}
	}
}

// step is given the error of the user's code that the previous step called, and returns that of the code it calls.
type step func(w *worker, err error) error

func (w *worker) run(err error) {
	defer func() {
		if w.next != nil {
			go w.run(interruption(recover(), debug.Stack()))
		}
	}()
	for w.next != nil {
		step := w.next
		w.next = nil
		err = step(w, err)
	}
}

// lock takes the lock with a clock reading that does not count the wait for it.
func (w *worker) lock(now time.Duration) {
	e := w.e
	if !e.mu.TryLock() {
		e.mu.Lock()
		now = e.recently()
	}
	e.now = max(e.now, now)
}

func (w *worker) begin(error) error {
	w.lock(w.e.recently())
	w.e.starting = false
	w.enlist()
	return w.seekOrNap()
}

func (w *worker) seekOrNap() error {
	if w.isSpare() {
		return w.nap()
	}
	return w.seek()
}

// seek starts the next piece of work, or ends the worker. It is called with the lock, and releases it.
func (w *worker) seek() error {
	e := w.e
	for {
		switch t, found := w.choose(); {
		case !found:
			e.dismissSpare()
			return w.retire()
		case t == nil:
			e.unlock() // Any number of tasks may follow that start nothing.
			w.lock(e.recently())
		case t.place != inFlow || w.takePermit(t):
			return w.start(t)
		default:
			return w.visit(t)
		}
	}
}

// start runs a task that has been taken from its place. It is called with the lock, and releases it.
func (w *worker) start(t *task) error {
	e := w.e
	w.task, w.started, w.hasSettled = t, e.now, false
	w.outcome.Lateness, w.outcome.Attempt = w.markRunning(t)
	w.level, w.overloaded = t.spec.queue.level(), false
	w.beginRun()
	if s := t.spec.series; s != nil {
		w.scheduled = e.beginRepetition(s)
	}
	e.unlock()
	ctx := w.context()
	w.next = (*worker).ran
	switch q := t.spec.queue; {
	case e.onRun != nil:
	case t == &w.standIn:
		return w.runPlainTasks(t.run(ctx))
	case q != nil && t.spec.extras == &noExtras && w.level == 0:
		return w.runQueuedTasks(q, t.run(ctx))
	}
	return t.run(ctx)
}

func (w *worker) ran(err error) error {
	e := w.e
	now := e.recently()
	if w.cancel != nil {
		w.cancel()
		w.cancel = nil
	}
	if w.values != nil {
		w.values.hasEnded.Store(true)
		w.values = nil
	}
	w.outcome.Duration, w.outcome.Err = max(now-w.started, 0), err
	if e.onRun == nil {
		return w.judge(now)
	}
	w.outcome.Key, w.outcome.Tag = w.task.spec.key, w.task.spec.tag
	w.next = (*worker).observed
	e.onRun(w.outcome)
	return nil
}

func (w *worker) observed(err error) error {
	w.e.log.callbackFailed("OnRun", err)
	return w.judge(w.e.clock.Now())
}

// judge asks a failed run's error whether and when to retry, and whether it is an overload. The error's methods are the user's code too.
func (w *worker) judge(now time.Duration) error {
	w.putBack = -1
	if w.outcome.Err == nil {
		return w.settle(now)
	}
	retry := w.task.spec.retry
	if retry != nil {
		retry.wait = -1 // If a method of the error panics, there is no other attempt.
	}
	w.next = (*worker).judged
	if asked, ok := errors.AsType[putBackError](w.outcome.Err); ok {
		w.putBack = max(asked.wait, 0)
	} else if retry != nil {
		retry.consider(w.outcome.Err)
	}
	w.overloaded = w.level != 0 && isOverload(w.outcome.Err)
	return nil
}

func (w *worker) judged(err error) error {
	w.e.log.callbackFailed("a method of a task's error", err)
	return w.settle(w.e.clock.Now())
}

func (w *worker) settle(now time.Duration) error {
	w.lock(now)
	if s := w.task.spec.series; s != nil && s.lacksNext {
		return w.findNext(s)
	}
	w.isRunning = false
	withdrawAll(&w.waits) // A goroutine of the task may still be waiting.
	if w.receipt != nil && !w.taker.Owns(w.receipt) {
		w.receipt.Recycle()
	}
	w.receipt = nil
	if w.slot.block != nil {
		w.returnRecord()
	}
	if w.level != 0 {
		sample := adaptive.Sample{Began: w.started, Ended: w.started + w.outcome.Duration, Level: w.level, Overloaded: w.overloaded}
		w.task.spec.queue.learn(sample, w.outcome.Err == nil || w.overloaded)
	}
	if failed := w.e.settle(w); failed {
		w.e.inOnError++
		return w.report(w.task.report(w.outcome.Err), (*worker).reportedFailure)
	}
	return w.seekOrNap()
}

// report calls OnError. It is called with the lock, and releases it.
func (w *worker) report(report *TaskError, next step) error {
	w.e.unlock()
	w.next = next
	w.e.onError(report)
	return nil
}

// afterReport takes the lock back, and counts the reported task as finished if there is one.
func (w *worker) afterReport(err error) {
	w.e.log.callbackFailed("OnError", err)
	w.lock(w.e.recently())
	if w.task != nil {
		w.e.countFinished(w.task)
	}
}

func (w *worker) reportedFailure(err error) error {
	w.afterReport(err)
	w.e.inOnError--
	if w.task.isOrdered() {
		w.task.spec.queue.endRun(w.task) // Only now may the next of its key start, so that OnError can pause or cancel that.
	}
	return w.seek()
}

// reportNext is the first step of a goroutine that is not counted as a worker, so reports are made though all are busy.
// Drops and notices take turns.
func (w *worker) reportNext(err error) error {
	e := w.e
	w.afterReport(err)
	if e.notices.Len() == 0 {
		return w.reportDrop()
	}
	notice := e.notices.Pop()
	e.unlock()
	w.task, w.next = nil, (*worker).noticed
	notice()
	return nil
}

func (w *worker) noticed(err error) error {
	w.e.log.callbackFailed("OnError, or a gate's Observe or Refund", err)
	w.lock(w.e.recently())
	w.e.unfinished.left--
	return w.reportDrop()
}

// reportDrop reports the next drop, if there is one, or ends the reporter. It is called with the lock, and releases it.
func (w *worker) reportDrop() error {
	e := w.e
	if e.drops.len > 0 {
		w.task = e.drops.pop()
		return w.report(w.task.report(w.task.result()), (*worker).reportNext)
	}
	e.reporting = e.notices.Len() > 0
	if e.reporting {
		w.task, w.next = nil, (*worker).reportNext
	}
	e.unlock()
	return nil
}
