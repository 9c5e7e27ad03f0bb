package executor

import (
	"time"

	"github.com/pawl/pawl/internal/collection"
	"github.com/pawl/pawl/internal/tick"
)

// MaxAge and DropOldest both act on the oldest task, so one list and one timer serve a whole queue.

// age is a task, and when it began to wait.
type age struct {
	task  *task
	since time.Duration
}

func (q *Queue) keepsAges() bool { return q.maxAge > 0 || q.overflow == DropOldest }

func (q *Queue) addAge(t *task) {
	t.spec.age = &collection.Node[age]{Value: age{t, q.e.now}}
	q.ages.PushBack(t.spec.age)
	q.watchOldest()
}

func (q *Queue) removeAge(t *task) {
	if t.spec.age == nil {
		return
	}
	q.ages.Remove(t.spec.age)
	t.spec.age = nil
	if q.ages.Len() == 0 && q.expiry != 0 {
		q.e.timers.Remove(q.expiry)
		q.expiry = 0
	}
}

func (q *Queue) oldest() *task {
	if q.ages.Len() == 0 {
		return nil
	}
	return q.ages.Front().Value.task
}

// dropOldest makes room for one task, if the queue is to. Tasks that wait to retry have no age, and stay.
func (q *Queue) dropOldest() bool {
	t := q.oldest()
	if t == nil || q.overflow != DropOldest {
		return false
	}
	q.drop(t, ErrFull)
	return true
}

func (q *Queue) hasExpired(t *task) bool {
	return q.maxAge > 0 && q.e.now-t.spec.age.Value.since > q.maxAge
}

// watchOldest sets the timer, if it is not set. It stays when the oldest task leaves, and then fires early for the next.
func (q *Queue) watchOldest() {
	if e, t := q.e, q.oldest(); q.maxAge > 0 && q.expiry == 0 && t != nil && e.phase < closing {
		q.expiry = e.timers.Schedule(e.now, tick.Add(t.spec.age.Value.since+1, q.maxAge), q)
	}
}

// fire drops one task at most, which keeps the driver's steps short.
func (q *Queue) fire(e *Executor) {
	q.expiry = 0
	e.catchUpWithWheel()
	if t := q.oldest(); q.hasExpired(t) {
		q.drop(t, ErrExpired)
	}
	q.watchOldest()
}

func (q *Queue) abandon(*Executor) { q.expiry = 0 }
