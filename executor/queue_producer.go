package executor

import "context"

// maxUnreported is the least backlog of unreported drops at which queues stop accepting tasks.
const maxUnreported = 1 << 16

// producer is a caller of SubmitWait that waits for room.
type producer struct {
	task *task
	// admitted is closed, under the lock, when the task has been accepted.
	admitted chan struct{}
}

// SubmitWait is Submit that waits for room instead of failing with [ErrFull] or dropping the oldest task.
// Callers get room in the order in which they came. If ctx ends first, the task is not accepted and the error is ctx's.
func (q *Queue) SubmitWait(ctx context.Context, t Task, opts ...Option) (Handle, error) {
	task, err := q.newTask(t, opts)
	if err != nil {
		return Handle{}, err
	}
	if err := ctx.Err(); err != nil {
		return Handle{}, err
	}
	e := q.e
	if q.offerToInbox(task) {
		return Handle{e: e, task: task}, nil
	}
	e.lock(e.clock.Now())
	defer e.unlock()
	q.recallInbox()
	switch {
	case q.admitExpress(task):
	case e.phase == open && (q.producers.Len() > 0 || q.isFull() || !e.canAdmit()):
		err = q.awaitRoom(ctx, task)
	default:
		err = q.admit(task)
	}
	if err != nil {
		return Handle{}, err
	}
	return Handle{e: e, task: task}, nil
}

// awaitRoom releases the lock while it waits. Whoever makes room accepts the task, so no newcomer can take that room.
func (q *Queue) awaitRoom(ctx context.Context, t *task) error {
	e, p := q.e, &producer{t, make(chan struct{})}
	place := q.producers.PushBack(p)
	q.offerRoom()
	e.unlock()
	err := ErrClosed
	select {
	case <-p.admitted:
	case <-e.open.ctx.Done():
	case <-ctx.Done():
		err = ctx.Err()
	}
	e.mu.Lock()
	select {
	case <-p.admitted:
		return nil
	default:
		q.producers.Remove(place)
		return e.reject(t, err)
	}
}

// offerRoom has the queue looked at before the lock is released, if it has both room and a producer.
func (q *Queue) offerRoom() {
	if q.producers.Len() > 0 && q.admission == nil && !q.isFull() {
		q.admission = q.e.admitting.PushBack(q)
	}
}

// admitProducers accepts the tasks of waiting producers while there is room, from each queue in turn.
func (e *Executor) admitProducers() {
	for e.admitting.Len() > 0 && e.phase == open && e.canAdmit() {
		q := e.admitting.Remove(e.admitting.Front()).(*Queue)
		q.admission = nil
		if q.producers.Len() > 0 && !q.isFull() {
			p := q.producers.Remove(q.producers.Front()).(*producer)
			e.now = max(e.now, e.clock.Now()) // A Cancel brings no reading, and the task's age starts here.
			_ = q.admit(p.task)               // Every cause of failure has just been ruled out.
			close(p.admitted)
		}
	}
}

func (e *Executor) canAdmit() bool { return e.hasRoom() && !e.reportsLag() }

// reportsLag reports whether OnError is so far behind that more drops would make memory grow without bound.
func (e *Executor) reportsLag() bool {
	return e.drops.len+len(e.notices) >= max(e.maxPending, maxUnreported)
}
