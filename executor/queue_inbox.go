package executor

import (
	"sync"
	"time"

	"github.com/pawl/pawl/internal/cacheline"
)

// This file lets a queue's submitters do without the executor's lock, for which they would compete with its workers.
//
// An inbox is open only while a worker is sure to come to its queue, so no task lies there unnoticed. It has a share of the free room,
// so a task that it takes has been accepted. Queue.lock closes it, and nothing else in the package needs to know that it exists.

const (
	// inboxRoom is the most tasks that an inbox takes before they are collected.
	inboxRoom = 1024
	// mostUnseen is the most brief tasks that start while others lie in the inbox, whose keys might have had those turns.
	mostUnseen = 64
)

type queueInbox struct {
	_     cacheline.Pad
	mu    sync.Mutex
	tasks taskList
	// room is how many more tasks it may take. It is 0 while the inbox is closed.
	room int
	_    cacheline.Pad

	// The executor's lock guards these. unseen is how many more tasks may start before the next collection.
	unseen int
	// sawPriority keeps the inbox closed until the queue is empty, as a task in it might outrank those that start.
	sawPriority bool
}

// offerToInbox reports whether the task has been accepted. It needs no lock. The other arguments are the task's own, as in numberArrivalOf.
func (q *Queue) offerToInbox(t *task, key string, hasOwnSpec bool) (accepted bool) {
	in := &q.inbox
	in.mu.Lock()
	accepted = in.room > 0
	if accepted {
		in.room--
		q.e.numberArrivalOf(t, key, hasOwnSpec)
		in.tasks.push(t)
	}
	in.mu.Unlock()
	return accepted
}

func (q *Queue) isInboxOpen() bool { return q.e.openInboxes.Has(&q.openInboxes) }

// openInbox does nothing if a task in the inbox could be missed: by a worker, a priority, a bound or a producer that came before it.
func (q *Queue) openInbox() {
	c := &q.config
	if q.counts.pending() > shortBacklog && q.hasReadyFlow() && !q.inbox.sawPriority && c.MaxAge == 0 && c.KeyCapacity == 0 && q.producers.Len() == 0 {
		q.e.openInboxes.Include(&q.openInboxes, true)
		q.collect()
	}
}

func (q *Queue) closeInbox() {
	if q.isInboxOpen() {
		q.e.openInboxes.Remove(&q.openInboxes)
		q.collect()
	}
}

func (e *Executor) closeInboxes() {
	for e.openInboxes.Len() > 0 {
		e.openInboxes.Front().Value.closeInbox()
	}
}

// checkInbox is for a queue that has no ready flow. If the inbox gives it none, it is closed, as no worker will come.
func (q *Queue) checkInbox() {
	q.collect()
	if !q.hasReadyFlow() {
		q.closeInbox()
	}
}

// noteRunTime counts a long run as many brief ones, so that a task lies unseen for microseconds at most.
func (q *Queue) noteRunTime(took time.Duration) {
	q.inbox.unseen -= int(min(took/briefTask, mostUnseen))
}

// collectInTurn is for a worker that is about to start one of the queue's tasks.
func (q *Queue) collectInTurn() {
	q.inbox.unseen--
	if q.inbox.unseen < 0 && q.isInboxOpen() {
		q.collect()
	}
}

// collect gives the inbox's tasks to their flows, and renews its room.
func (q *Queue) collect() {
	e, in := q.e, &q.inbox
	mayTake := q.isInboxOpen() && e.phase == open && !e.reportsLag()
	in.mu.Lock()
	arrived := in.tasks
	in.tasks = taskList{}
	e.room += in.room
	in.room = 0
	if mayTake {
		in.room = max(min(inboxRoom, e.room/2, q.config.Capacity-int(q.counts.pending())-arrived.len), 0)
	}
	e.room += arrived.len - in.room
	in.mu.Unlock()
	in.unseen = mostUnseen
	if arrived.len > 0 {
		e.countAccepted(q, arrived.len)
	}
	for t := arrived.head; t != nil; {
		next := t.next
		t.next = nil
		q.join(t)
		t = next
	}
}
