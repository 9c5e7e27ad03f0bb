package executor

import (
	"cmp"
	"slices"
	"time"

	"github.com/pawl/pawl/internal/tick"
	"github.com/pawl/pawl/internal/wheel"
)

// lane is the tasks of one key in one queue. It is ready for a worker, asleep in the wheel, or waiting for the gate's answer.
type lane struct {
	queue *Queue
	key   string
	// ranks holds the tasks without a permit: one list for each priority in use, highest first.
	ranks []rank
	// booked holds the tasks that have a permit, in the order of its time.
	booked taskList
	pacing

	// position is the lane's place in the heap of ready lanes, or -1.
	position int
	// priority and served order that heap: highest first, then least recently served.
	priority int
	served   uint64
	timer    wheel.Index
	wakeAt   time.Duration
}

type rank struct {
	priority int
	tasks    taskList
}

func newLane(q *Queue, key string) *lane {
	return &lane{queue: q, key: key, position: -1, served: q.lanes.nextTurn()}
}

func (l *lane) findRank(priority int) (int, bool) {
	if len(l.ranks) > 0 && l.ranks[0].priority == priority {
		return 0, true
	}
	return slices.BinarySearchFunc(l.ranks, priority, func(r rank, p int) int { return cmp.Compare(p, r.priority) })
}

func (l *lane) push(t *task) {
	if len(l.ranks) == 0 {
		l.since = max(l.since, l.queue.e.now)
	}
	i, found := l.findRank(t.spec.priority)
	if !found {
		l.ranks = slices.Insert(l.ranks, i, rank{priority: t.spec.priority})
	}
	l.ranks[i].tasks.push(t)
}

func (l *lane) remove(t *task) {
	if t.place == inBookings {
		l.booked.remove(t)
		return
	}
	i, _ := l.findRank(t.spec.priority)
	if l.ranks[i].tasks.remove(t); l.ranks[i].tasks.len == 0 {
		l.ranks = slices.Delete(l.ranks, i, i+1)
	}
}

// first returns the task that is next for a permit, or nil.
func (l *lane) first() *task {
	if len(l.ranks) == 0 {
		return nil
	}
	return l.ranks[0].tasks.head
}

// next returns the task that a worker can next do something for, and from when.
func (l *lane) next() (*task, time.Duration) {
	booked, first := l.booked.head, l.first()
	askAt := tick.Never
	if first != nil && !l.asking {
		askAt = l.askAt(first.spec.cost)
	}
	if booked != nil && booked.at <= max(askAt, l.queue.e.now) {
		return booked, booked.at
	}
	return first, askAt
}

// refresh puts the lane where it now belongs. Call it after every change.
func (l *lane) refresh() {
	q, now := l.queue, l.queue.e.now
	t, at := l.next()
	if at <= now {
		// Any timer stays: a lane that is booking wants it again after each question.
		q.lanes.markReady(l, t.spec.priority)
		q.seekWorker()
		return
	}
	q.lanes.unmarkReady(l)
	if t == nil && !l.asking {
		if l.holdUntil > now && l != q.lanes.sole {
			at = l.holdUntil // Forgetting the lane would lift the hold.
		} else {
			q.lanes.forget(l)
		}
	}
	l.sleepUntil(at)
}

func (l *lane) sleepUntil(at time.Duration) {
	switch e := l.queue.e; {
	case e.phase != open:
	case at == tick.Never && l.timer != 0:
		e.timers.Remove(l.timer)
		l.timer = 0
	case at == tick.Never:
	case l.timer == 0:
		l.timer = e.timers.Schedule(e.now, at, l)
	case at != l.wakeAt:
		e.timers.Reschedule(l.timer, e.now, at)
	}
	l.wakeAt = at
}

func (l *lane) fire(e *Executor) {
	l.timer = 0
	e.catchUpWithWheel()
	l.refresh()
}

func (l *lane) abandon(*Executor) {
	l.timer = 0
	l.refresh() // Its permit may be due, though its tick is not.
}
