package executor

import (
	"context"
	"time"
	"unsafe"
)

// runContext is the context of one run. It ends with Executor.alive. Its address tells Handle.Wait which run is waiting, even if
// a goroutine has kept it for longer than the run lasted. So none is used twice. A pointer in each would cost a brief task a third
// of its time, so it is only a byte in a block, and holds its distance from the block's start.
type runContext uint8

// contextBlock is the contexts of consecutive runs of one worker. It fills 64 bytes.
type contextBlock struct {
	worker *worker
	runs   [56]runContext
}

var blankBlock = func() (b contextBlock) {
	for i := range b.runs {
		b.runs[i] = runContext(unsafe.Offsetof(b.runs) + uintptr(i))
	}
	return b
}()

func (c *runContext) worker() *worker {
	return (*contextBlock)(unsafe.Add(unsafe.Pointer(c), -int(*c))).worker
}

// runOf returns the run of this executor that a context is made from, or nil. It calls the user's code.
func (e *Executor) runOf(ctx context.Context) *runContext {
	run, _ := ctx.Value(runKey{e}).(*runContext)
	return run
}

// task returns the record of the run's task, or nil if the run is nil or has ended. It needs the lock.
func (c *runContext) task() *task {
	if c == nil || !c.worker().isRunning || c.worker().current() != c {
		return nil
	}
	return c.worker().record()
}

// runKey is the key of a runContext in itself. It differs among executors, as a task of one may wait for a task of another.
// anyRunKey finds the nearest run, whichever executor's it is.
type (
	runKey    struct{ e *Executor }
	anyRunKey struct{}
)

func (c *runContext) Deadline() (time.Time, bool) { return time.Time{}, false }

func (c *runContext) Done() <-chan struct{} { return c.worker().e.alive.ctx.Done() }

func (c *runContext) Err() error { return c.worker().e.alive.ctx.Err() }

func (c *runContext) Value(key any) any {
	if key == (runKey{c.worker().e}) || key == (anyRunKey{}) {
		return c
	}
	return c.worker().e.alive.ctx.Value(key)
}

// runContexts is a worker's supply of them.
type runContexts struct {
	block *contextBlock
	// used counts the contexts of block that have been given out. isRunning is set while the run of the last one is under way.
	used       int
	isRunning  bool
	firstBlock contextBlock
}

func (r *runContexts) init(w *worker) {
	r.firstBlock = contextBlock{w, blankBlock.runs}
	r.block = &r.firstBlock
}

// beginRun needs the lock.
func (w *worker) beginRun() {
	w.e.starts++
	w.startNumber = w.e.starts
	r := &w.runContexts
	if r.used == len(r.block.runs) {
		r.block, r.used = &contextBlock{r.block.worker, blankBlock.runs}, 0
	}
	r.used++
	r.isRunning = true
}

func (r *runContexts) current() *runContext { return &r.block.runs[r.used-1] }

// context returns that of the task which the worker is about to run.
func (w *worker) context() context.Context {
	var ctx context.Context = w.current()
	s := w.task.spec
	if s.series != nil && w.scheduled != nil {
		ctx = context.WithValue(ctx, scheduledKey{}, *w.scheduled)
	}
	if s.timeout > 0 {
		ctx, w.cancel = context.WithTimeout(ctx, s.timeout)
	}
	if s.values != nil {
		w.values = &withValues{Context: ctx}
		w.values.behind.Store(s.values)
		ctx = w.values
	}
	return ctx
}
