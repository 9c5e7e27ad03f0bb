package executor

import (
	"cmp"
	"context"
	"errors"
	"math"

	"github.com/pawl/pawl/internal/adaptive"
	"github.com/pawl/pawl/internal/tick"
	"github.com/pawl/pawl/internal/wheel"
)

// This file is how many tasks may run at once. Lowering that stops no task: none starts until the others are within it.

// SetWorkers changes Config.Workers, where 0 means the default. Its error wraps [pawl.ErrInvalid].
func (e *Executor) SetWorkers(n int) error {
	e.mustBeMade()
	if err := notNegative("argument", "Workers", n); err != nil {
		return err
	}
	e.lock(e.recently())
	defer e.unlock()
	e.recallQueueInbox()
	e.maxWorkers = min(cmp.Or(n, defaultWorkers), mostWorkers) + e.loans
	for q := range e.active.All() {
		q.seekWorker()
	}
	return nil
}

// concurrency is how many of a queue's tasks may run.
type concurrency struct {
	// limit is 0 if only Workers bounds them. finder is nil unless it sets the limit.
	limit  int
	finder *adaptive.Finder
	// stallTimer is set for the finder's StallsAt, or earlier.
	stallTimer wheel.Index
}

func newConcurrency(c QueueConfig) (made concurrency) {
	if c.Adaptive {
		made.finder = adaptive.NewFinder(1, math.MaxInt32)
	}
	made.set(c.Concurrency)
	return made
}

func (c *concurrency) set(n int) {
	c.limit = n
	if c.finder != nil {
		c.finder.SetBounds(1, min(cmp.Or(n, math.MaxInt32), math.MaxInt32))
		c.limit = c.finder.Limit()
	}
}

// hasPlaceBeside reports whether one more task may run beside so many.
func (c *concurrency) hasPlaceBeside(taken int) bool { return c.limit == 0 || taken < c.limit }

// slots returns the queue's Concurrency.
func (q *Queue) slots() int {
	if q.concurrency.limit > 0 {
		return q.concurrency.limit
	}
	return q.e.maxWorkers
}

// SetConcurrency changes QueueConfig.Concurrency, where 0 means the executor's Workers. Its error wraps [pawl.ErrInvalid].
func (q *Queue) SetConcurrency(n int) error {
	q.mustBeMade()
	if err := notNegative("argument", "Concurrency", n); err != nil {
		return err
	}
	q.e.lock(q.e.recently())
	defer q.e.unlock()
	q.recallInbox()
	q.concurrency.set(n)
	q.seekWorker()
	return nil
}

// Concurrency returns how many of the queue's tasks may run now. Under QueueConfig.Adaptive, that is what it has found.
func (q *Queue) Concurrency() int {
	q.mustBeMade()
	q.e.mu.Lock()
	defer q.e.mu.Unlock()
	return min(q.slots(), q.e.maxWorkers-q.e.loans)
}

// level returns that of a task which has just started, or 0 if nobody needs it. The queue may be nil.
func (q *Queue) level() int {
	if q == nil || q.concurrency.finder == nil {
		return 0
	}
	return int(q.counts.running())
}

// learn comes before the task gives up its slot, which has the queue look for a worker. counts is unset if its time tells nothing.
func (q *Queue) learn(s adaptive.Sample, counts bool) {
	if finder := q.concurrency.finder; counts {
		finder.Record(s)
	} else {
		finder.Discard(s.Began)
	}
	q.followFinder()
}

func (q *Queue) followFinder() {
	c, e := &q.concurrency, q.e
	if c.finder.Limit() < c.limit {
		q.recallInbox()
	}
	c.limit = c.finder.Limit()
	if at := c.finder.StallsAt(); c.stallTimer == 0 && at > e.now && at != tick.Never && q.busy > 0 && e.phase < closing {
		c.stallTimer = e.timers.Schedule(e.now, at, (*stallWatch)(q))
	}
}

// stallWatch is an adaptive queue that waits in the wheel to see whether long tasks have taken all its slots.
type stallWatch Queue

func (s *stallWatch) fire(e *Executor) {
	q, c := (*Queue)(s), &s.concurrency
	c.stallTimer = 0
	e.catchUpWithWheel()
	if e.now >= c.finder.StallsAt() && q.busy >= c.limit {
		c.finder.SetAside(e.now, int(q.counts.running()))
	}
	q.followFinder()
	q.seekWorker()
}

func (s *stallWatch) abandon(*Executor) { s.concurrency.stallTimer = 0 }

// isOverload may call the user's code.
func isOverload(err error) bool {
	_, named := errors.AsType[namesWait](err)
	return named || errors.Is(err, context.DeadlineExceeded)
}
