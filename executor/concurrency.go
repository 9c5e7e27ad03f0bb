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
	e.setWorkers(n)
	for q := range e.active.All() {
		q.refresh()
	}
	return nil
}

func (e *Executor) setWorkers(n int) {
	e.maxWorkers, e.hasDefaultWorkers = min(cmp.Or(n, defaultWorkers), mostWorkers), n == 0
}

// concurrency is how many of a queue's tasks may run. A place for one is a slot.
type concurrency struct {
	// most is the user's bound, and limit the one in force. They are 0 if only Workers bounds the tasks. finder is nil unless it sets the limit.
	most, limit int
	finder      *adaptive.Finder
	// taken counts the slots of tasks that run or have a permit, and of questions to a remote gate. visits counts the workers that are at a line.
	taken, visits int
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
	c.most, c.limit = n, n
	if c.finder != nil {
		c.finder.SetBounds(1, min(cmp.Or(n, math.MaxInt32), math.MaxInt32))
		c.limit = c.finder.Limit()
	}
}

// hasSlotForLoan reports whether one is free besides those set apart. Workers is no bound here, as a loan exceeds it.
func (q *Queue) hasSlotForLoan(setApart int) bool {
	return q.concurrency.limit == 0 || q.concurrency.taken+setApart < q.limitWithLoans()
}

// limitWithLoans leaves lenders out of an adaptive limit. If they filled it, no task would end, and it would never rise.
// Awaited tasks can so exceed it by the number of lenders, but never the user's Concurrency.
func (q *Queue) limitWithLoans() int {
	c := &q.concurrency
	return c.limit + min(q.loans.lenders.Len(), cmp.Or(c.most, math.MaxInt32)-c.limit)
}

func (q *Queue) freeSlots() int { return q.slots() - q.concurrency.taken }

// hasSlot reports whether one is free for a worker that comes now. Each that is at a line may bring back a permit.
func (q *Queue) hasSlot() bool { return q.freeSlots() > q.concurrency.visits }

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
	q.lock()
	defer q.e.unlock()
	q.concurrency.set(n)
	q.refresh()
	return nil
}

// Concurrency returns how many of the queue's tasks may run now. Under QueueConfig.Adaptive, that is what it has found.
func (q *Queue) Concurrency() int {
	q.mustBeMade()
	q.e.mu.Lock()
	defer q.e.mu.Unlock()
	return min(q.slots(), q.e.maxWorkers)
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
	c.limit = c.finder.Limit()
	if at := c.finder.StallsAt(); c.stallTimer == 0 && at > e.now && at != tick.Never && c.taken > 0 && e.phase < closing {
		c.stallTimer = e.timers.Schedule(e.now, at, (*stallWatch)(q))
	}
}

// stallWatch is an adaptive queue that waits in the wheel to see whether long tasks have taken all its slots.
type stallWatch Queue

func (s *stallWatch) fire(e *Executor) {
	q, c := (*Queue)(s), &s.concurrency
	c.stallTimer = 0
	e.catchUpWithWheel()
	if e.now >= c.finder.StallsAt() && c.taken >= c.limit {
		c.finder.SetAside(e.now, int(q.counts.running()))
	}
	q.followFinder()
	q.refresh()
}

func (s *stallWatch) abandon(*Executor) { s.concurrency.stallTimer = 0 }

// isOverload may call the user's code.
func isOverload(err error) bool {
	_, named := errors.AsType[namesWait](err)
	return named || errors.Is(err, context.DeadlineExceeded)
}
