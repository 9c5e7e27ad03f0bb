package executor

import (
	"context"
	"time"
)

// worker is a goroutine of the executor. It runs a chain of steps, each of which ends by naming the next and calling
// the user's code without the lock. If that code panics or calls runtime.Goexit, a new goroutine takes the chain up.
type worker struct {
	e *Executor
	// next is nil while the executor's own code runs, so that a fault there is not taken for the user's.
	next step

	// task is being run or reported.
	task     *task
	started  time.Duration
	outcome  Run
	cancel   context.CancelFunc
	question question
	// standIn is the record of a running task that has none of its own. slot is that task's, and otherwise zero.
	standIn task
	slot    slot
}

// step is given the error of the user's code that the previous step called, and returns that of the code it calls.
type step func(w *worker, err error) error

func (w *worker) run(err error) {
	defer func() {
		if w.next != nil {
			go w.run(interruption(recover()))
		}
	}()
	for w.next != nil {
		step := w.next
		w.next = nil
		err = step(w, err)
	}
}

// lock takes the lock with a clock reading that does not count the wait for it.
func (w *worker) lock(now time.Duration) (contended bool) {
	e := w.e
	if contended = !e.mu.TryLock(); contended {
		e.mu.Lock()
		now = e.recently()
	}
	e.now = max(e.now, now)
	return contended
}

func (w *worker) begin(error) error {
	w.lock(w.e.recently())
	w.e.starting = false
	return w.seek()
}

// seek starts the next piece of work, or ends the worker. It is called with the lock, and releases it.
func (w *worker) seek() error {
	e := w.e
	for {
		t, q := w.choose()
		switch {
		case t != nil:
			return w.start(t)
		case q == nil:
			e.workers--
			e.unlock()
			return nil
		}
		if t := q.serve(&w.question); t != nil {
			return w.start(t)
		}
		if w.question.lane != nil {
			return w.ask()
		}
		e.unlock() // A task had expired, and any number may follow it.
		w.lock(e.recently())
	}
}

// start runs a task that has been taken from its place. It is called with the lock, and releases it.
func (w *worker) start(t *task) error {
	e := w.e
	w.task, w.started = t, e.now
	w.outcome.Lateness, w.outcome.Attempt = e.markRunning(t)
	e.unlock()
	ctx := e.alive.ctx
	if t.spec.timeout > 0 {
		ctx, w.cancel = context.WithTimeout(ctx, t.spec.timeout)
	}
	w.next = (*worker).ran
	if t == &w.standIn && e.onRun == nil {
		return w.sprint(t.run(ctx))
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

// judge asks a failed run's error whether and when to retry. The error's methods are the user's code too.
func (w *worker) judge(now time.Duration) error {
	retry := w.task.spec.retry
	if retry == nil || w.outcome.Err == nil {
		return w.settle(now)
	}
	w.next = (*worker).judged
	retry.consider(w.outcome.Err)
	return nil
}

func (w *worker) judged(err error) error {
	w.e.log.callbackFailed("a method of a task's error", err)
	return w.settle(w.e.clock.Now())
}

func (w *worker) settle(now time.Duration) error {
	contended := w.lock(now)
	if w.slot.block != nil {
		w.returnRecord()
	}
	if failed := w.e.settle(w.task, &w.outcome); failed {
		return w.report(w.task.report(w.outcome.Err), (*worker).reportedFailure)
	}
	if e := w.e; contended && w.outcome.Duration < briefTask && e.backlog.len > longBacklog && e.workers > 1 {
		return w.standBy()
	}
	return w.seek()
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
		w.e.finish(w.task)
	}
}

func (w *worker) reportedFailure(err error) error {
	w.afterReport(err)
	return w.seek()
}

// reportDrops is the only step of a goroutine that is not counted as a worker, so drops are reported though all are busy.
func (w *worker) reportDrops(err error) error {
	e := w.e
	if w.afterReport(err); e.drops.len == 0 {
		e.reporting = false
		e.unlock()
		return nil
	}
	w.task = e.drops.pop()
	return w.report(w.task.report(w.task.result()), (*worker).reportDrops)
}

// ask puts the worker's question to a gate. It is called with the lock, and releases it.
func (w *worker) ask() (err error) {
	w.e.unlock()
	w.next = (*worker).asked
	w.question.answer, err = w.question.lane.queue.gate.Decide(w.e.open.ctx, w.question.request)
	return err
}

func (w *worker) asked(err error) error {
	now := w.e.clock.Now()
	if err != nil {
		err = &gateError{err}
	}
	w.lock(now)
	t, failure := w.question.resolve(now, err)
	w.question = question{}
	switch {
	case t != nil:
		return w.start(t)
	case failure != nil:
		w.task = nil
		return w.report(failure, (*worker).reportedFailure)
	}
	return w.seek()
}
