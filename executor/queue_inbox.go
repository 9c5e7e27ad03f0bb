package executor

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl/internal/cacheline"
)

// This file lets a queue's submitters do without the executor's lock, for which they would fight with its workers.
//
// Like the backlog's inbox, this one takes a task only against a grant of room. One queue has the grant at a time, and only while it stands
// in Executor.turns, so a worker is sure to come and collect. Whoever must see all of a queue's tasks recalls the grant first.
// A grant is for tasks that go on to their keys and lanes, or for express tasks (queue_express.go), which get their permits here.

const (
	// A smaller grant than leastGrant would not pay for itself.
	leastGrant, mostGrant = 16, 1024
	// mostUnseen is the most brief tasks that start while others lie in the inbox, whose keys might have had those turns.
	mostUnseen = 64
)

type queueInbox struct {
	_ cacheline.Pad
	// grantee is nil if no queue has the grant. Writing it or isExpress needs the executor's lock and mu.
	grantee   atomic.Pointer[Queue]
	isExpress bool
	_         cacheline.Pad

	mu    sync.Mutex
	tasks taskList
	// room is what is left of the grant. One for express tasks ends at the time until.
	room  int
	until time.Duration
	// arrivals is the executor's latest spec.arrival, and needs no lock. It lies here as only submitters use it.
	arrivals atomic.Uint64
	_        cacheline.Pad
}

func (q *Queue) hasGrant() bool { return q.e.queueInbox.grantee.Load() == q }

// offerToInbox reports whether the task has been accepted. It needs no lock.
func (q *Queue) offerToInbox(t *task) bool {
	in := &q.e.queueInbox
	if !q.hasGrant() {
		return false
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	switch {
	case !q.hasGrant() || in.room == 0:
		return false
	case in.isExpress:
		if !q.permitExpress(t, in.until) {
			return false
		}
	case t.spec.priority != 0:
		return false
	default:
		t.place = inInbox
	}
	in.room--
	q.e.numberArrival(t)
	in.tasks.push(t)
	return true
}

// grantable returns how much more the queue could be granted: half of what is free, so that nobody else has to wait.
func (q *Queue) grantable(isExpress bool) int {
	e := q.e
	if q.keepsAges() || q.producers.Len() > 0 || e.phase != open || e.reportsLag() {
		return 0
	}
	free := min(e.room, int(q.capacity-q.counts.pending()))
	if isExpress {
		free = min(free, q.expressPlaces())
	}
	return max(free/2, 0)
}

// grant reports whether the queue has got the grant.
func (q *Queue) grant(isExpress bool) bool {
	in, room := &q.e.queueInbox, q.grantable(isExpress)
	if room < leastGrant || in.grantee.Load() != nil {
		return false
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	in.grantee.Store(q)
	in.isExpress = isExpress
	q.extendGrant(room)
	return true
}

// extendGrant needs both locks.
func (q *Queue) extendGrant(room int) {
	e, in := q.e, &q.e.queueInbox
	room = min(room, mostGrant-in.room)
	q.setAside(room)
	in.room, in.until = in.room+room, e.now+expressTerm
}

// openInbox is for a submitter that has just added a task under the lock, to a queue with a cap for each key.
// In any other, it would only let a backlog grow faster, and keep the queue from the express path.
func (q *Queue) openInbox() {
	if q.turn != nil && !q.hasPriorities && q.runnable() {
		q.grant(false)
	}
}

func (q *Queue) setAside(places int) {
	q.e.room -= places
	if q.e.queueInbox.isExpress {
		q.e.permitted += places
		q.claims += places
	}
}

// collectInbox makes the inbox's tasks pending. It ends the queue's grant on request, and otherwise renews it.
func (q *Queue) collectInbox(recall bool) {
	in, unused, more := &q.e.queueInbox, 0, 0
	if !recall {
		more = q.grantable(in.isExpress)
	}
	in.mu.Lock()
	arrived := in.tasks
	in.tasks = taskList{}
	if recall {
		unused, in.room = in.room, 0
		in.grantee.Store(nil)
	} else if more > 0 {
		q.extendGrant(more)
	}
	in.mu.Unlock()
	q.setAside(-unused - arrived.len)
	if arrived.len == 0 {
		return
	}
	q.e.countAccepted(q, arrived.len)
	if in.isExpress {
		q.express.append(arrived)
		q.e.permitted += arrived.len
		q.seekWorker()
		return
	}
	q.unseenStarts = min(arrived.len, mostUnseen)
	for arrived.len > 0 {
		q.place(arrived.pop())
	}
}

// checkInbox is for the queue that has the grant, when its turn has come. It ends the grant if there is no work, as the queue then loses its place.
func (q *Queue) checkInbox() {
	if q.express.len == 0 && q.unseenStarts == 0 || !q.runnable() {
		q.collectInbox(false)
		if !q.runnable() {
			q.collectInbox(true)
		}
	}
}

func (q *Queue) recallInbox() {
	if q.hasGrant() {
		q.collectInbox(true)
	}
}

// recallQueueInbox is recallInbox for whichever queue has the grant.
func (e *Executor) recallQueueInbox() {
	if q := e.queueInbox.grantee.Load(); q != nil {
		q.recallInbox()
	}
}
