package executor

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/collection"
	"github.com/pawl/pawl/internal/gate"
	"github.com/pawl/pawl/internal/limiter"
	"github.com/pawl/pawl/internal/line"
	"github.com/pawl/pawl/internal/misuse"
)

// Overflow says what a full queue does with a new task.
type Overflow int

const (
	// RefuseNew gives the submitter [ErrFull]. It is the default.
	RefuseNew Overflow = iota
	// DropOldest accepts the task, and drops the one that has waited longest, whatever its priority, with [ErrFull].
	// At KeyCapacity, that is the oldest of the same key.
	DropOldest
)

// QueueConfig configures a [Queue]. The zero QueueConfig is valid.
type QueueConfig struct {
	// Gate gives each task a permit before it starts. nil means no rate limit. It may block.
	// A Decision with Never set drops the task with [pawl.ErrNever]; after any other refusal the task waits its turn.
	// An error is reported as [ErrGate] and asked again, after 10 ms at first and 1 s at most.
	Gate pawl.Gate
	// Capacity is the most waiting tasks. 0 means the executor's MaxPending.
	Capacity int
	// KeyCapacity is the most waiting tasks of one [Key], so that one key cannot fill the queue. 0 means no limit.
	// A delayed task counts once it is due, and is then not refused.
	KeyCapacity int
	// Concurrency is the most tasks running at once. 0 means the executor's Workers.
	Concurrency int
	// MaxAge drops a task that has waited longer, with [ErrExpired]. It counts from when the task is due, and afresh for each retry. 0 means no limit.
	MaxAge time.Duration
	// Overflow says what happens at Capacity or KeyCapacity.
	Overflow Overflow
	// Adaptive has the queue find its concurrency, up to Concurrency, from how long its tasks take, as package inflight does.
	// A task reports an overload by failing with context.DeadlineExceeded, or with an error that names a wait, as in [RetryAfter].
	Adaptive bool
	// PerKey is the most tasks of one [Key] running at once, so that a key whose tasks hang cannot take every worker.
	// 0 means no limit, but under the default Workers a key takes no more workers than it leaves free.
	PerKey int
	// Ordered runs the tasks of a key one at a time, in the order in which they came. A task that waits for a retry keeps its place,
	// and the next starts once it has succeeded or is given up. Priorities then order only the keys, each by its next task.
	Ordered bool
	// Weight gives how many tasks a key starts in each of its turns, so that keys share permits and workers in proportion. nil means 1 for all.
	// The submitter of each task calls it, and the key has the weight of its latest task. Below 1, the task is refused with [pawl.ErrInvalid].
	Weight func(key string) int
}

// Queue holds tasks until its Gate and a worker are ready for them. Its keys take turns, and so does the queue with all others who wait for the same limit.
// It takes a permit only when that is due and a task can start, so tasks that leave cost nothing, and a stall is not followed by a flood.
//
// A waiting task costs 48 bytes, or 144 to 176 with options other than Key. Its key costs about 400 bytes, and 1 kB more if it has had to wait for a limit of its own.
// Make one with [Executor.NewQueue]. It needs no closing.
type Queue struct {
	e *Executor
	// config is as it was given, but that Capacity is not 0, and PerKey is 1 under Ordered.
	config QueueConfig
	gate   line.Gate
	// local is the gate again if a worker can take its permits without a line, and otherwise nil.
	local limiter.Gate
	inbox queueInbox

	// The executor's lock guards the rest. Take it with Queue.lock.
	flows       flowSet
	ready       readyFlows
	concurrency concurrency
	permits     permits
	// lane stands for all flows if keys make no difference to the gate, and is otherwise nil. lines belongs to the gate's lines.
	lane  *lane
	lines line.Queue
	// booked counts the tasks that have just started on permits that were booked ahead.
	booked recentCount
	// delayed holds the tasks of At that have no flow yet.
	delayed taskList
	ids     idIndex
	ages    ages
	// producers holds the callers of SubmitWait that need only room in the queue.
	producers producerList
	loans     queueLoans
	// These are the queue's places in the executor's lists of the same names.
	active, turns, admitting, openInboxes collection.Node[*Queue]
	counts                                counts
	unfinished                            countdown
}

// NewQueue returns an empty queue on e's workers. Its error is [ErrClosed], or wraps [pawl.ErrInvalid].
func (e *Executor) NewQueue(c QueueConfig) (*Queue, error) {
	const owner = "QueueConfig"
	e.mustBeMade()
	switch err := cmp.Or(
		notNegative(owner, "Capacity", c.Capacity), notNegative(owner, "KeyCapacity", c.KeyCapacity), notNegative(owner, "Concurrency", c.Concurrency),
		notNegative(owner, "MaxAge", c.MaxAge), notNegative(owner, "PerKey", c.PerKey),
	); {
	case err != nil:
		return nil, err
	case c.Overflow != RefuseNew && c.Overflow != DropOldest:
		return nil, fmt.Errorf("%w %s: Overflow is %d, want RefuseNew or DropOldest", pawl.ErrInvalid, owner, c.Overflow)
	case c.Gate != nil && misuse.IsNil(c.Gate):
		return nil, fmt.Errorf("%w %s: Gate is a nil %T", pawl.ErrInvalid, owner, c.Gate)
	case e.open.ctx.Err() != nil:
		return nil, ErrClosed
	}
	c.Capacity = min(cmp.Or(c.Capacity, e.maxPending), e.maxPending)
	if c.Ordered {
		c.PerKey = 1
	}
	q := &Queue{e: e, config: c, concurrency: newConcurrency(c)}
	for _, listed := range []*collection.Node[*Queue]{&q.active, &q.turns, &q.admitting, &q.openInboxes, &q.permits.listed, &q.loans.listed} {
		listed.Value = q
	}
	q.flows.keyless.init(q, "")
	if c.Gate != nil {
		ops := gate.Of(pawl.Wrap(c.Gate, pawl.Hooks{}))
		q.gate, q.local = ops.ForQueue(), ops.ForTaker()
	}
	if q.gate.Keyless {
		q.lane = &lane{queue: q}
	}
	return q, nil
}

func (q *Queue) mustBeMade() {
	if q.e == nil {
		panic("executor: the zero Queue is not usable: make one with Executor.NewQueue")
	}
}

// lock takes the executor's lock, and closes the inbox. The holder then sees every task that the queue has accepted.
func (q *Queue) lock() {
	q.mustBeMade()
	q.e.lock(q.e.recently())
	q.closeInbox()
}

// Wait is [Executor.Wait] for the tasks of this queue.
func (q *Queue) Wait(ctx context.Context) error {
	q.mustBeMade()
	run := q.e.runOf(ctx)
	q.lock()
	if t := run.task(); t != nil && t.spec.queue == q {
		q.e.unlock()
		return errWaitsForItself
	}
	finished := q.unfinished.whenZero()
	q.e.unlock()
	return awaitSignal(ctx, finished)
}

// refresh puts the queue in the lists where workers look for it. It follows every change to a flow, a lane or the queue's slots.
func (q *Queue) refresh() {
	e := q.e
	if q.lane != nil && q.lane.inLine {
		q.lane.noteChange()
	}
	if q.permits.Len() > 0 || q.permits.usable > 0 {
		q.countUsablePermits()
	}
	// A queue stays in these lists until a worker finds that it has nothing to do there.
	if !e.turns.Has(&q.turns) && q.hasSlot() && (q.hasReadyFlow() || q.isInboxOpen()) {
		e.turns.PushBack(&q.turns)
	}
	if q.loans.flows.Len() > 0 {
		e.loans.queues.Include(&q.loans.listed, true)
	}
	if q.ages.Len() > 0 {
		q.trimAges()
	}
}

// hasReadyFlow reports whether a worker would find something to do here, given a slot.
func (q *Queue) hasReadyFlow() bool { return q.ready.len > 0 && q.lane.needsWorker() }

// pendingChanged follows a change to the number of pending tasks.
func (q *Queue) pendingChanged() {
	hasTasks := q.counts.pending() > 0
	q.e.active.Include(&q.active, hasTasks)
	q.inbox.sawPriority = q.inbox.sawPriority && hasTasks
	q.offerRoom()
}
