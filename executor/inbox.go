package executor

import (
	"sync"

	"github.com/pawl/pawl/internal/pad"
)

// inbox takes submitted tasks without the executor's lock, so that submitters and workers seldom meet.
//
// It takes one only against room that the executor has lent it. The executor lends only while it has a backlog, and takes
// the loan back before it concludes that it has none. So no task can lie here unnoticed, or arrive after Shutdown.
type inbox struct {
	_     pad.Line
	mu    sync.Mutex
	tasks taskList
	room  int
	_     pad.Line
}

func (in *inbox) offer(t *task) bool {
	in.mu.Lock()
	ok := in.room > 0
	if ok {
		in.room--
		in.tasks.push(t)
	}
	in.mu.Unlock()
	return ok
}

// lend gives the inbox half the room. The backlog must not be empty.
func (e *Executor) lend() {
	loan := e.room / 2
	e.room, e.lent = e.room-loan, true
	e.inbox.mu.Lock()
	e.inbox.room += loan
	e.inbox.mu.Unlock()
}

// collect moves the inbox's tasks to the backlog. If there are none, it takes the loan back.
func (e *Executor) collect() { e.emptyInbox(false) }

// recall moves the inbox's tasks to the backlog, and takes the loan back.
func (e *Executor) recall() { e.emptyInbox(true) }

func (e *Executor) emptyInbox(recall bool) {
	if !e.lent {
		return
	}
	in := &e.inbox
	in.mu.Lock()
	tasks := in.tasks
	if in.tasks = (taskList{}); recall || tasks.len == 0 {
		e.room, e.lent, in.room = e.room+in.room, false, 0
	}
	in.mu.Unlock()
	if tasks.len > 0 {
		e.backlog.join(tasks)
		e.unfinished += tasks.len
		e.stats.Accepted += int64(tasks.len)
		e.stats.Pending += int64(tasks.len)
	}
}

func (e *Executor) hasRoom() bool {
	if e.room <= 0 {
		e.recall()
	}
	return e.room > 0
}
