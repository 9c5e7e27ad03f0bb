package executor

import (
	"cmp"
	"container/list"
	"fmt"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/collection"
	"github.com/pawl/pawl/internal/gate"
	"github.com/pawl/pawl/internal/line"
	"github.com/pawl/pawl/internal/misuse"
	"github.com/pawl/pawl/internal/wheel"
)

// Overflow says what a full queue does with a new task.
type Overflow int

const (
	// RefuseNew gives the submitter [ErrFull]. It is the default.
	RefuseNew Overflow = iota
	// DropOldest accepts the task, and drops the one that has waited longest, whatever its priority, with [ErrFull].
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
	// Concurrency is the most tasks running at once. 0 means the executor's Workers.
	Concurrency int
	// MaxAge drops a task that has waited longer, with [ErrExpired]. Each retry waits afresh. 0 means no limit.
	MaxAge time.Duration
	// Overflow says what happens at Capacity.
	Overflow Overflow
	// Adaptive has the queue find its concurrency, up to Concurrency, from how long its tasks take, as package inflight does.
	// A task reports an overload by failing with context.DeadlineExceeded, or with an error that names a wait, as in [RetryAfter].
	Adaptive bool
	// PerKey is the most tasks of one [Key] running at once, so that a key whose tasks hang cannot take every worker. 0 means no limit.
	PerKey int
	// Ordered runs the tasks of a key one at a time, in the order in which they came. A task that waits for a retry keeps its place,
	// and the next starts once it has succeeded or is given up. Priorities then order only the keys, each by its next task.
	Ordered bool
}

// Queue holds tasks until its Gate and a worker are ready for them. It takes turns with all others who wait for the same limit.
// It takes a permit only when that is due and a task can start, so tasks that leave cost nothing, and a stall is not followed by a flood.
//
// A waiting task costs 48 bytes, 160 with options, or 192 under PerKey or Ordered. A key that waits for a permit costs about 1.5 kB.
// Make one with [Executor.NewQueue]. It needs no closing.
type Queue struct {
	e     *Executor
	gated bool
	// source is the Gate for a goroutine that waits, and gate for a lane.
	source gate.Ops
	gate   line.Gate
	// waiters belongs to the gate's lines.
	waiters  line.Queue
	capacity int64
	maxAge   time.Duration
	overflow Overflow
	perKey   int
	ordered  bool
	// plain is the spec of a task without options.
	plain spec

	// The executor's lock guards the rest.
	concurrency concurrency
	lanes       laneSet
	keys        collection.Map[string, *keyState]
	spareKeys   []*keyState
	// retrying holds the tasks that wait in the wheel, unless their keys do. awaited holds those for which a borrower seeks a permit.
	retrying, awaited taskList
	// offers has those that wait for a place of the queue's Concurrency.
	offers offerList
	// permitted holds the tasks that have a permit, and need only a worker. renewing is set while the first must not start.
	permitted taskList
	renewing  bool
	// staleBefore is the date before which permits have waited for a worker.
	staleBefore time.Duration
	// revokedAt has when such permits were last given up at each limit. It belongs to the worker that has set renewing.
	revokedAt map[line.LimitID]time.Duration
	// express holds the tasks that come before those, and have no lane. streak counts the latest that did not have to wait for a permit.
	express taskList
	streak  int
	// unseenStarts is how many more tasks may start before the inbox is looked at. hasPriorities keeps it shut until the queue is empty.
	unseenStarts  int
	hasPriorities bool
	// busy counts the workers that run a task or an errand, and claims the permits that are on the way from a remote gate or set aside for express tasks.
	busy, claims int
	// mayKeepPermit is set once the queue has lost a permit to others while it waited for a worker. It may then keep one until a worker comes.
	mayKeepPermit bool
	// starts counts the tasks that have just started on booked permits.
	starts recentCount
	// ages lists the tasks in keys and lanes, oldest first, if MaxAge or DropOldest needs that.
	ages   collection.List[age]
	expiry wheel.Index
	// producers lists the callers of SubmitWait that wait for room.
	producers list.List
	// turn and admission are the queue's places in Executor.turns and Executor.admitting, or nil.
	turn, admission *list.Element
	counts          counts
}

// NewQueue returns an empty queue on e's workers. Its error is [ErrClosed], or wraps [pawl.ErrInvalid].
func (e *Executor) NewQueue(c QueueConfig) (*Queue, error) {
	const owner = "QueueConfig"
	e.mustBeMade()
	switch err := cmp.Or(
		notNegative(owner, "Capacity", c.Capacity), notNegative(owner, "Concurrency", c.Concurrency), notNegative(owner, "MaxAge", c.MaxAge),
		notNegative(owner, "PerKey", c.PerKey),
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
	q := &Queue{
		e:           e,
		gated:       c.Gate != nil,
		capacity:    int64(min(cmp.Or(c.Capacity, e.maxPending), e.maxPending)),
		concurrency: newConcurrency(c),
		maxAge:      c.MaxAge,
		overflow:    c.Overflow,
		perKey:      c.PerKey,
		ordered:     c.Ordered,
	}
	if q.ordered {
		q.perKey = 1
	}
	q.plain = spec{queue: q, cost: 1}
	if q.gated {
		q.source = *gate.Of(pawl.Wrap(c.Gate, pawl.Hooks{}))
		q.gate = q.source.ForQueue()
	}
	if q.gate.Keyless || !q.gated {
		q.lanes.sole = newLane(q, "") // Keys make no difference, so one lane serves them all, in order.
	} else if q.perKey > 0 && q.gate.TakeNow != nil && q.gate.Key == nil {
		q.lanes.common = newLane(q, "")
	}
	return q, nil
}

func (q *Queue) mustBeMade() {
	if q.e == nil {
		panic("executor: the zero Queue is not usable: make one with Executor.NewQueue")
	}
}

// Submit queues t. It never blocks, and fails as [Executor.Submit] does.
// Tasks of one key and one priority start in the order in which they came.
func (q *Queue) Submit(t Task, opts ...Option) (Handle, error) {
	task, err := q.newTask(t, opts)
	if err != nil {
		return Handle{}, err
	}
	e := q.e
	if q.offerToInbox(task) {
		return Handle{e: e, task: task}, nil
	}
	e.lock(e.recently())
	defer e.unlock()
	q.recallInbox()
	switch {
	case q.admitExpress(task):
	case e.phase != open || !e.reportsLag() && !q.isFull() && e.hasRoom():
		err = q.admit(task)
	case e.reportsLag() || !q.dropOldest():
		err = e.reject(task, ErrFull)
	default:
		e.numberArrival(task)
		e.countAccepted(q, 1) // It takes the dropped task's room, even if retries have overdrawn the executor's.
		q.enqueue(task)
	}
	if err != nil {
		return Handle{}, err
	}
	return Handle{e: e, task: task}, nil
}

func (q *Queue) newTask(run Task, opts []Option) (*task, error) {
	q.mustBeMade()
	switch {
	case run != nil && q.perKey > 0:
		all := &struct {
			task
			own    spec
			member collection.Node[member]
		}{own: q.plain}
		all.run, all.spec, all.own.member = run, &all.own, &all.member
		return &all.task, all.own.configure(callQueue, opts)
	case run != nil && len(opts) == 0 && q.keepsAges():
		return newTaskWithSpec(run, &q.plain), nil
	}
	return newTask(run, &q.plain, callQueue, opts)
}

func (q *Queue) isFull() bool { return q.counts.pending() >= q.capacity }

func (q *Queue) admit(t *task) error {
	err := q.e.accept(t)
	if err == nil {
		q.enqueue(t)
		if q.perKey > 0 {
			q.openInbox()
		}
	}
	return err
}

// enqueue takes a pending task that is new.
func (q *Queue) enqueue(t *task) {
	q.recallInbox()
	q.place(t)
}

// place gives a task that is new, or due for a retry, to its key or its lane.
func (q *Queue) place(t *task) {
	t.hasTime = false
	q.hasPriorities = q.hasPriorities || t.spec.priority != 0
	if q.keepsAges() {
		q.addAge(t)
	}
	switch k := t.key(); {
	case k != nil:
		k.add(t, true)
	case q.tracksKeys():
		q.track(t).add(t, false)
	default:
		q.enterLane(t)
	}
}

func (q *Queue) enterLane(t *task) {
	if s := &q.lanes; s.common != nil && s.byKey.Get(t.spec.key) == nil {
		k := t.key()
		k.inCommon, k.turn = t, s.nextTurn()
	}
	l := q.laneOf(t)
	l.push(t)
	if l.first() == t || l.inLine { // A task behind the first matters only to a line.
		l.refresh()
	}
}

// remove takes a task that is to end out of its key or its lane. If it has a permit, the next task of the lane gets that.
func (q *Queue) remove(t *task) {
	q.removeAge(t)
	if t.place == inKey {
		k := t.key()
		k.held.remove(t, k.rankOf(t))
		t.untrack(false)
		return
	}
	l, permit := q.withdraw(t)
	t.untrack(true) // That may bring the next task into the lane.
	l.passOn(permit)
}

// withdraw takes a task out of its lane. The caller must then call passOn.
func (q *Queue) withdraw(t *task) (l *lane, permit sparePermit) {
	if t.place == inExpress {
		q.giveLanes()
	}
	l = q.laneOf(t)
	switch t.place {
	case inPermitted:
		permit = sparePermit{t.spec.cost, t.at}
	case inClaims:
		l.abandonQuestion()
	}
	l.remove(t)
	return l, permit
}

func (q *Queue) drop(t *task, cause error) {
	q.remove(t)
	q.e.drop(t, cause)
}

// dropUnpermitted drops every task that has no permit, for Shutdown.
func (q *Queue) dropUnpermitted() {
	for q.awaited.len > 0 {
		q.drop(q.awaited.head, ErrClosed)
	}
	for l := range q.lanes.all() {
		for l.claimed.len > 0 {
			q.drop(l.claimed.head, ErrClosed)
		}
		for l.first() != nil {
			q.drop(l.first(), ErrClosed)
		}
	}
}

// pendingChanged is told by how much the number of pending tasks has just changed.
func (q *Queue) pendingChanged(delta int) {
	switch {
	case q.counts.pending() == 0:
		q.e.active.Delete(q)
		q.mayKeepPermit, q.hasPriorities = false, false
	case q.counts.pending() == int64(delta):
		q.e.active.Put(q, struct{}{})
	}
	q.offerRoom()
}

// runnable reports whether a worker would find something to do here.
func (q *Queue) runnable() bool {
	return q.mayStart() && q.busy < q.slots() || q.lanes.ready.len > 0 && q.freeSlots() > 0
}

// freeSlots returns the places of the queue's Concurrency that no worker, permit or question has.
func (q *Queue) freeSlots() int {
	return q.slots() - q.busy - q.express.len - q.permitted.len - q.claims
}

// seekWorker lines the queue up for a worker if it can use one, and its first offer if it has a place for that.
func (q *Queue) seekWorker() {
	if q.offers.Len() > 0 && q.hasSlotForLoan() {
		q.offers.Front().Value.moveTo(&q.e.offers)
	}
	if q.turn == nil && q.runnable() {
		q.turn = q.e.turns.PushBack(q)
	}
}

// freeSlot gives back a place of the queue's Concurrency.
func (q *Queue) freeSlot() {
	q.busy--
	q.seekWorker()
}
