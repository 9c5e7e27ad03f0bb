package executor

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/collection"
	"github.com/pawl/pawl/internal/tick"
)

// This file decides whether a queue accepts a task, and keeps the callers who wait for room.

// maxUnreported is the least backlog of unreported drops at which queues stop accepting tasks.
const maxUnreported = 1 << 16

// Submit queues t. It never blocks, and fails as [Executor.Submit] does.
// Tasks of one key and one priority start in the order in which they came.
func (q *Queue) Submit(t Task, opts ...Option) (Handle, error) {
	return q.submit(t, 0, opts, (*Queue).accept)
}

// At is Submit for a task that joins its key at the given time, as if it were submitted then. Until then it counts only toward Capacity.
// It does not follow later changes to the wall clock.
func (q *Queue) At(when time.Time, t Task, opts ...Option) (Handle, error) {
	return q.submit(t, max(time.Until(when), 0), opts, (*Queue).accept)
}

// SubmitWait is Submit that waits for room, in the queue and for its key, instead of failing with [ErrFull] or dropping the oldest task.
// Callers get room in the order in which they came, but one whose key is full delays no other key.
// If ctx ends first, the task is not accepted and the error is ctx's.
func (q *Queue) SubmitWait(ctx context.Context, t Task, opts ...Option) (Handle, error) {
	if err := ctx.Err(); err != nil {
		return Handle{}, err
	}
	return q.submit(t, 0, opts, func(q *Queue, t *task) error { return q.awaitRoom(ctx, t) })
}

// submit has accept, which runs under the lock, decide on a task that the inbox does not take.
func (q *Queue) submit(run Task, delay time.Duration, opts []Option, accept func(*Queue, *task) error) (Handle, error) {
	t, isAccepted, err := q.offer(run, delay, opts)
	if err == nil && !isAccepted {
		q.lock()
		defer q.e.unlock()
		err = accept(q, t)
		if f := t.spec.flow; err != nil && f != nil {
			f.refresh() // It may have been made for this task.
		}
		q.openInbox()
	}
	if err != nil {
		return Handle{}, err
	}
	return Handle{e: q.e, task: t}, nil
}

// offer makes a task, and offers it to the inbox unless it would change the order, or another task, at once.
func (q *Queue) offer(run Task, delay time.Duration, opts []Option) (t *task, isAccepted bool, err error) {
	q.mustBeMade()
	if key, ok := q.onlyKey(opts); ok && run != nil && delay == 0 {
		t = &task{run: run, spec: q.flows.specOf(key)}
		return t, q.offerToInbox(t, key, false), nil
	}
	t, err = q.newTask(run, delay, opts)
	if err != nil || t.isDelayed() || t.spec.priority != 0 || t.spec.id != "" {
		return t, false, err
	}
	return t, q.offerToInbox(t, t.spec.key, t.hasOwnSpec()), nil
}

// onlyKey returns the key of a task that can share the spec of its flow.
func (q *Queue) onlyKey(opts []Option) (key string, ok bool) {
	switch {
	case q.config.Weight != nil:
	case len(opts) == 0:
		return "", true
	case len(opts) == 1 && opts[0].kind == &keyOption:
		// With an age in its record, a task has no room there for its arrival, which Stop needs of any that has a key.
		return opts[0].text, !q.keepsAges()
	}
	return "", false
}

// newTask calls the user's code. A task that is to wait for a time has the place inWheel, though it is not there yet.
func (q *Queue) newTask(run Task, delay time.Duration, opts []Option) (*task, error) {
	t, err := newTask(run, &q.flows.keyless.spec, callQueue, opts)
	if err != nil {
		return nil, err
	}
	if weigh := q.config.Weight; weigh != nil {
		weight := weigh(t.spec.key)
		if weight < 1 {
			return nil, t.report(fmt.Errorf("%w QueueConfig: Weight gives %d, want at least 1", pawl.ErrInvalid, weight))
		}
		t.ownSpec().weight = int32(min(weight, math.MaxInt32))
	}
	if spread := jitterOf(opts); delay > 0 || spread > 0 {
		_, t.at = q.e.clock.After(randomBetween(max(delay-spread, 0), tick.Add(delay, spread)))
		t.place = inWheel
	} else if t.spec.flow == nil {
		t.spec.flow = q.flows.of(t.spec.key)
	}
	return t, nil
}

// accept makes a task pending, unless there is no room and no task may be dropped for it.
func (q *Queue) accept(t *task) error {
	e := q.e
	if e.phase != open {
		return e.reject(t, ErrClosed)
	}
	var oldest *task
	lacksRoom := true
	switch {
	case e.reportsLag():
	case q.lacksKeyRoom(t):
		oldest = q.flows.find(t.spec.key).waiting.oldest()
	case q.lacksRoom(t):
		oldest = q.oldest()
	default:
		lacksRoom = false
	}
	if lacksRoom && (oldest == nil || q.config.Overflow != DropOldest) {
		return e.reject(t, ErrFull)
	}
	if f := t.spec.flow; f != nil && f.producers.Len() > 0 {
		f.pending++ // The room of a task that this one drops or replaces must not go to a producer too.
		defer f.releaseRoom()
	}
	if lacksRoom {
		q.drop(oldest, ErrFull) // The task takes its room, even if retries have overdrawn the executor's.
	}
	q.admit(t)
	return nil
}

// lacksRoom is false for a task that replaces another, as it takes that one's room.
func (q *Queue) lacksRoom(t *task) bool {
	return (q.isFull() || !q.e.hasRoom()) && q.ids.replacedBy(t) == nil
}

func (q *Queue) isFull() bool { return q.counts.pending() >= int64(q.config.Capacity) }

func (q *Queue) lacksKeyRoom(t *task) bool {
	if q.config.KeyCapacity == 0 || t.isDelayed() {
		return false
	}
	f, old := q.flows.find(t.spec.key), q.ids.replacedBy(t)
	return f != nil && f.isFull() && (old == nil || old.spec.flow != f || old.isDelayed())
}

// admit makes a task pending whatever the room.
func (q *Queue) admit(t *task) {
	e := q.e
	e.numberArrival(t)
	e.countAccepted(q, 1)
	if t.spec.id != "" {
		q.replaceByID(t)
	}
	if t.isDelayed() {
		q.timedList(t).push(t)
		e.await(t, t.at)
	} else {
		q.join(t)
	}
}

// producer is a caller of SubmitWait that waits for room: first for its key, under KeyCapacity, and then in the queue.
type producer struct {
	task *task
	// flow is nil unless the task counts toward KeyCapacity. Once the producer has left that flow's list, it counts in its pending.
	flow *flow
	node collection.Node[*producer]
	// in is the list that has node, or nil once the task has been accepted. admitted is closed then.
	in       *producerList
	admitted chan struct{}
}

type producerList = collection.List[*producer]

// moveTo takes the producer out of its list, and puts it in another unless that is nil.
func (p *producer) moveTo(list *producerList) {
	if p.in != nil {
		p.in.Remove(&p.node)
	}
	p.in = list
	if list != nil {
		list.PushBack(&p.node)
	}
}

// awaitRoom is accept that releases the lock while it waits. Whoever makes room accepts the task, so no newcomer can take that room.
func (q *Queue) awaitRoom(ctx context.Context, t *task) error {
	e := q.e
	if e.phase != open || !e.reportsLag() && !q.lacksKeyRoom(t) && !q.lacksRoom(t) {
		return q.accept(t)
	}
	p := &producer{task: t, admitted: make(chan struct{})}
	p.node.Value = p
	if q.config.KeyCapacity > 0 && !t.isDelayed() {
		p.flow = q.flows.of(t.spec.key)
		p.moveTo(&p.flow.producers)
		p.flow.refresh()
	} else {
		p.moveTo(&q.producers)
		q.offerRoom()
	}
	e.unlock()
	err := ErrClosed
	select {
	case <-p.admitted:
	case <-e.open.ctx.Done():
	case <-ctx.Done():
		err = ctx.Err()
	}
	q.lock()
	if p.in == nil {
		return nil
	}
	q.dismiss(p)
	return e.reject(t, err)
}

// dismiss takes a producer out of its list, and frees any room that its key has kept for it.
func (q *Queue) dismiss(p *producer) {
	keptRoom := p.flow != nil && p.in == &q.producers
	p.moveTo(nil)
	if keptRoom {
		p.flow.releaseRoom()
	}
}

// releaseRoom frees the room that the key has kept for a task, which has now joined it or never will.
func (f *flow) releaseRoom() {
	f.pending--
	f.refresh()
}

// passProducers keeps the key's free room for its first producers, who go on to wait for room in the queue.
func (f *flow) passProducers() {
	for f.producers.Len() > 0 && !f.isFull() {
		f.pending++
		f.producers.Front().Value.moveTo(&f.queue.producers)
		f.queue.offerRoom()
	}
}

// offerRoom has the queue looked at before the lock is released, if it has both room and a producer.
func (q *Queue) offerRoom() {
	if q.producers.Len() > 0 && !q.isFull() {
		q.e.admitting.Include(&q.admitting, true)
	}
}

// admitProducers accepts the tasks of waiting producers while there is room, from each queue in turn.
func (e *Executor) admitProducers() {
	for e.admitting.Len() > 0 && e.phase == open && e.hasRoom() && !e.reportsLag() {
		q := e.admitting.Front().Value
		e.admitting.Remove(&q.admitting)
		if q.producers.Len() > 0 && !q.isFull() {
			p := q.producers.Front().Value
			e.now = max(e.now, e.recently()) // The task's age starts here.
			q.admit(p.task)
			q.dismiss(p)
			close(p.admitted)
		}
	}
}

// reportsLag reports whether OnError is so far behind that more drops would make memory grow without bound.
func (e *Executor) reportsLag() bool {
	return e.drops.len+e.notices.Len() >= max(e.maxPending, maxUnreported)
}
