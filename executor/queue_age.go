package executor

import (
	"time"

	"github.com/pawl/pawl/internal/collection"
	"github.com/pawl/pawl/internal/tick"
	"github.com/pawl/pawl/internal/wheel"
)

// ages lists the tasks that wait for their turn, oldest first. MaxAge and DropOldest both act on the oldest, so one list and one timer serve a whole queue.
// A task that leaves is not looked for: its entry goes when it reaches the front, or when most entries are like it.
type ages struct {
	collection.FIFO[age]
	// timer is set for when the oldest task expires, or earlier.
	timer wheel.Index
}

// age is a task, and when it began to wait.
type age struct {
	task  *task
	since time.Duration
}

func (a age) isOver() bool { return a.task.at != a.since || !a.task.place.waitsForTurn() }

func (q *Queue) keepsAges() bool { return q.config.MaxAge > 0 || q.config.Overflow == DropOldest }

// startAge is for a task that is about to enter its flow.
func (q *Queue) startAge(t *task) {
	if q.keepsAges() {
		t.at, t.place = q.e.now, inFlow // Or trimAges would take the entry for an old one.
		q.ages.Push(age{t, t.at})
	}
}

// trimAges makes the first entry that of the oldest task, and sets the timer for it.
func (q *Queue) trimAges() {
	e, a := q.e, &q.ages
	if int64(a.Len()) > 2*q.counts.pending()+64 {
		a.DeleteFunc(age.isOver)
	}
	for a.Len() > 0 && a.Values()[0].isOver() {
		a.Pop()
	}
	switch {
	case a.Len() == 0 && a.timer != 0:
		e.timers.Remove(a.timer)
		a.timer = 0
	case a.Len() > 0 && a.timer == 0 && q.config.MaxAge > 0 && e.phase < closing:
		a.timer = e.timers.Schedule(e.now, tick.Add(q.oldest().at+1, q.config.MaxAge), q)
	}
}

// oldest returns nil if no task has an age. Those that wait for a time or a retry have none.
func (q *Queue) oldest() *task {
	if q.ages.Len() == 0 {
		return nil
	}
	return q.ages.Values()[0].task
}

func (q *Queue) hasExpired(t *task) bool {
	return q.config.MaxAge > 0 && q.e.now-t.at > q.config.MaxAge
}

// fire drops one task at most, which keeps the driver's steps short.
func (q *Queue) fire(e *Executor) {
	q.ages.timer = 0
	e.catchUpWithWheel()
	if t := q.oldest(); q.hasExpired(t) {
		q.drop(t, ErrExpired)
	}
	q.trimAges()
}

func (q *Queue) abandon(*Executor) { q.ages.timer = 0 }
