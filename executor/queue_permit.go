package executor

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/collection"
	"github.com/pawl/pawl/internal/line"
	"github.com/pawl/pawl/internal/tick"
)

// promptStart is the most that timers and batches put between a permit's date and the start of its task.
const promptStart = line.Lookback + 2*line.Batch

// permit is one that a line has given to a task. Its At is on the executor's clock.
//
// Workers take these before all other work, and a line gives no more than there are free workers. So a permit is used at once, unless it was
// asked for ahead and its worker or slot has been taken meanwhile, or a starved lane has kept it.
type permit struct {
	line.Permit
	// lane is nil in the zero permit, which stands for none.
	lane *lane
	task *task
}

// recipient returns the task that is to have a permit of the given cost which was not meant for it, or nil.
func (l *lane) recipient(cost int64) *task {
	t := l.claimed.head
	if t == nil {
		t = l.nextTask()
	}
	if t == nil || t.spec.cost > cost {
		return nil
	}
	return t
}

// permit lets a task that is waiting or claimed start.
func (l *lane) permit(t *task, given line.Permit) {
	q, f := l.queue, t.spec.flow
	if t.place == claimed {
		l.claimed.remove(t)
	} else {
		f.take(t)
	}
	q.concurrency.taken++
	q.permits.Push(permit{given, l, t})
	q.e.setPlace(t, permitted)
	f.refresh()
}

// permits is a queue's, oldest first.
type permits struct {
	collection.FIFO[permit]
	// usable counts those for which the queue has a slot. While there are any, listed is in Executor.permitted.
	usable int
	listed collection.Node[*Queue]
}

// countUsablePermits follows every change to the queue's permits or slots.
func (q *Queue) countUsablePermits() {
	e, ps := q.e, &q.permits
	usable := ps.Len()
	if q.concurrency.limit > 0 {
		usable = min(usable, max(q.limitWithLoans()-int(q.counts.running()), 0))
	}
	e.usablePermits += usable - ps.usable
	ps.usable = usable
	e.permitted.Include(&ps.listed, usable > 0)
}

// removePermit takes a task's permit out of the list.
func (q *Queue) removePermit(t *task) permit {
	isOfTask := func(p permit) bool { return p.task == t }
	q.concurrency.taken--
	at := slices.IndexFunc(q.permits.Values(), isOfTask)
	if at == 0 {
		return q.permits.Pop()
	}
	p := q.permits.Values()[at]
	q.permits.DeleteFunc(isOfTask)
	return p
}

// passOn gives a permit whose task has left to the next task of its lane if that can use it, and otherwise back.
func (p *permit) passOn() {
	if p.lane == nil {
		return
	}
	if t := p.lane.recipient(p.Cost); t != nil {
		p.lane.permit(t, p.Permit)
	} else {
		p.giveBack()
	}
}

// giveBack has the reporter refund the permit. That takes a line's lock or a round trip, so it cannot run under the executor's lock.
func (p *permit) giveBack() {
	if p.Receipt != nil {
		p.lane.queue.e.notify(p.Receipt.GiveBack)
	}
}

// usePermit returns the task of the first usable permit, to start it. It is nil if that has expired, or its limit has been paused.
func (w *worker) usePermit() *task {
	e := w.e
	q := e.permitted.Front().Value
	e.permitted.MoveToBack(&q.permits.listed)
	first := &q.permits.Values()[0]
	t, l, isLate := first.task, first.lane, e.now-first.At > promptStart
	if q.unlessExpired(t) == nil {
		return nil
	}
	if isLate && l.waiter.Paused() {
		t.spec.flow.takeBack()
		return nil
	}
	p := q.removePermit(t)
	w.permitAt, w.receipt = p.At, p.Receipt
	if l.bookedAhead {
		q.booked.add(e.now)
	}
	if !isLate {
		return t
	}
	if hold := p.regainedBy(e.now); hold >= line.Batch {
		l.holdBack(tick.Add(max(l.holdUntil, e.now), hold))
	}
	return t
}

// regainedBy returns the time for which the limit has been regaining the permit's own tokens, though its task had yet to start.
// The next task must wait that much longer, or the two would start closer together than the limit allows.
func (p *permit) regainedBy(now time.Duration) time.Duration {
	inUse := p.Limit - p.Remaining
	if inUse <= 0 || p.ResetAfter <= 0 {
		return 0
	}
	own := tick.Duration(tick.MulDivUp(uint64(p.ResetAfter), uint64(min(p.Cost, inUse)), uint64(inUse)))
	return min(now-p.At-(p.ResetAfter-own), own)
}

// Settle tells a queue's gate the true cost of the task whose context this is, as [pawl.Ticket.Settle] does: the gate is charged the rest,
// or gets back what it still counts of the difference. Call it once at most, before the task returns. It also serves the function of a [Map].
//
// Without a gate there is nothing to settle, and the result is nil. The error is the gate's, or wraps [pawl.ErrInvalid],
// or errors.ErrUnsupported for a gate of your own that has no Charge and Refund.
func Settle(ctx context.Context, actual int64) error {
	if err := notNegative("settlement", "the actual cost", actual); err != nil {
		return err
	}
	nearest := ctx.Value(anyRunKey{})
	if nearest == (unpaced{}) {
		return nil
	}
	run, _ := nearest.(*runContext)
	receipt, err := run.takeReceipt()
	if receipt == nil {
		return err
	}
	defer receipt.Recycle()
	return receipt.SettleCost(ctx, actual)
}

// unpaced is the value of anyRunKey for a call of a Map that has no queue.
type unpaced struct{}

// takeReceipt returns nil for a run that has no permit to settle. The run may be nil.
func (c *runContext) takeReceipt() (receipt line.Receipt, _ error) {
	if c != nil {
		w := c.worker()
		w.e.mu.Lock()
		defer w.e.mu.Unlock()
	}
	switch t := c.task(); {
	case t == nil || t.spec.queue == nil:
		return nil, fmt.Errorf("%w settlement: its context is not that of a running task of a queue", pawl.ErrInvalid)
	case c.worker().hasSettled:
		return nil, fmt.Errorf("%w settlement: this run has been settled already", pawl.ErrInvalid)
	}
	w := c.worker()
	receipt, w.receipt, w.hasSettled = w.receipt, nil, true
	w.taker.Disown(receipt)
	return receipt, nil
}
