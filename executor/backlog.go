package executor

import (
	"sync"

	"github.com/pawl/pawl/internal/cacheline"
)

// blockSlots makes a block fill 512 bytes.
const blockSlots = 60

// block is a run of the backlog. A submitted task without options is only its function here: as long as nobody asks
// about it and it succeeds, it needs no record, and the garbage collector has next to nothing to do.
type block struct {
	// runs holds each function until it has succeeded, or has a record.
	runs [blockSlots]Task
	// records is nil until a slot needs one.
	records    *[blockSlots]*task
	next, prev *block
	// taken counts the slots that have left the backlog from the front, and removed those that have left out of turn.
	taken, removed uint8
}

// slot names a submitted task for all its life.
type slot struct {
	block *block
	index uint8
}

// These stand for tasks that have ended, and are never written.
var (
	succeededTask = task{place: ended}
	cancelledTask = task{place: ended, run: replay(ErrCancelled)}
)

func (s slot) record() *task {
	if s.block.records == nil {
		return nil
	}
	return s.block.records[s.index]
}

func (s slot) setRecord(t *task) {
	if s.block.records == nil {
		s.block.records = new([blockSlots]*task)
	}
	s.block.records[s.index], s.block.runs[s.index] = t, nil
}

// task returns the slot's record, which it makes if need be.
func (s slot) task() *task {
	t, run := s.record(), s.block.runs[s.index]
	switch {
	case t != nil:
		return t
	case run == nil:
		return &succeededTask
	case s.index < s.block.taken:
		t = &task{run: run, spec: &plain, place: running}
	default:
		t = &task{run: run, spec: &plain, place: inBacklog}
	}
	s.setRecord(t)
	return t
}

// backlog is the submitted tasks, in order. The executor's lock guards its front, and the inbox has its back.
type backlog struct {
	front *block
	// len counts the tasks that have been collected from the inbox and not taken or removed.
	len int
}

// isAt reports whether the first slot is in the given block.
func (b *backlog) isAt(block *block) bool { return b.front == block && block.taken < blockSlots }

// pop takes the first task. It must exist.
func (b *backlog) pop() slot {
	for b.len--; ; {
		if passed := b.front; passed.taken == blockSlots {
			b.front, passed.next, passed.next.prev = passed.next, nil, nil // A Handle must not keep the whole chain alive.
		}
		s := slot{b.front, b.front.taken}
		b.front.taken++
		if t := s.record(); t == nil || t.place == inBacklog {
			return s
		}
	}
}

// inbox takes submitted tasks without the executor's lock, so that submitters and workers seldom meet.
//
// It takes one only against room that the executor has lent it. The executor lends only while it has a backlog, and takes
// the loan back before it concludes that it has none. So no task can lie here unnoticed, or arrive after Shutdown.
type inbox struct {
	_  cacheline.Pad
	mu sync.Mutex
	// free is the next slot to fill. A full block therefore always has a successor.
	free slot
	// added counts the tasks that the executor has yet to collect.
	added, room int
	_           cacheline.Pad
}

// offer returns the zero slot if the inbox has no room.
func (in *inbox) offer(run Task) (s slot) {
	in.mu.Lock()
	if in.room > 0 {
		in.room--
		in.added++
		s = in.fill(run)
	}
	in.mu.Unlock()
	return s
}

func (in *inbox) fill(run Task) slot {
	s := in.free
	s.block.runs[s.index] = run
	in.free.index++
	if in.free.index == blockSlots {
		s.block.next = &block{prev: s.block}
		in.free = slot{block: s.block.next}
	}
	return s
}

// submit puts an accepted task at the back of the backlog, and lends the inbox half the room.
func (e *Executor) submit(run Task) slot {
	in := &e.inbox
	in.mu.Lock()
	defer in.mu.Unlock()
	if e.backlog.front == nil {
		e.backlog.front = new(block)
		in.free = slot{block: e.backlog.front}
	}
	s, loan := in.fill(run), e.room/2
	e.room, in.room, e.lent = e.room-loan, in.room+loan, true
	e.backlog.len++
	e.acceptCollected(in.added) // Those came first, and pop must find all of them counted.
	in.added = 0
	return s
}

// removeFromBacklog takes a task out of its turn. The caller gives its record another place. A block that holds nothing else goes at once, though no worker comes.
func (e *Executor) removeFromBacklog(s slot) {
	e.collect()
	e.backlog.len--
	b := s.block
	b.removed++
	if b.removed == blockSlots && b != e.backlog.front {
		b.prev.next, b.next.prev = b.next, b.prev
		b.prev, b.next = nil, nil
	}
}

// collect counts the inbox's tasks into the backlog. If there are none, it takes the loan back.
func (e *Executor) collect() { e.emptyInbox(false) }

// recall counts the inbox's tasks into the backlog, and takes the loan back.
func (e *Executor) recall() { e.emptyInbox(true) }

func (e *Executor) emptyInbox(recall bool) {
	if !e.lent {
		return
	}
	in := &e.inbox
	in.mu.Lock()
	added := in.added
	in.added = 0
	if recall || added == 0 {
		e.room, e.lent, in.room = e.room+in.room, false, 0
	}
	in.mu.Unlock()
	e.acceptCollected(added)
}

// acceptCollected counts tasks from the inbox into the backlog. Their room was part of the loan.
func (e *Executor) acceptCollected(tasks int) {
	e.backlog.len += tasks
	e.room += tasks
	e.countAccepted(nil, tasks)
}

func (e *Executor) hasRoom() bool {
	if e.room <= 0 {
		e.recall()
		e.closeInboxes()
	}
	return e.room > 0
}
