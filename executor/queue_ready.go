package executor

import "github.com/pawl/pawl/internal/collection"

// readyLanes holds the lanes that need a worker: to start a task, to ask the gate, or to tell their line that one is free.
// Most come after all that are there, and join a sorted list at no cost. The rest go into a heap.
type readyLanes struct {
	head, tail *lane
	heap       collection.Heap[*lane]
	len        int
}

// readiness is a lane's place among the ready ones, which priority and served order: highest first, then least recently served.
type readiness struct {
	collection.Position
	next, prev *lane
	isReady    bool
	priority   int
	served     uint64
}

func (l *lane) Before(other *lane) bool {
	return l.priority > other.priority || l.priority == other.priority && l.served < other.served
}

// first returns nil if no lane is ready.
func (r *readyLanes) first() *lane {
	if other := r.heap.First(); other != nil && (r.head == nil || other.Before(r.head)) {
		return other
	}
	return r.head
}

// place adds a lane, or moves one whose order may have changed.
func (r *readyLanes) place(l *lane) {
	if l.isReady && !l.InHeap() && (l.prev == nil || l.prev.Before(l)) && (l.next == nil || l.Before(l.next)) {
		return
	}
	r.remove(l)
	l.isReady = true
	r.len++
	switch {
	case r.tail == nil:
		r.head, r.tail = l, l
	case r.tail.Before(l):
		l.prev, r.tail.next, r.tail = r.tail, l, l
	default:
		r.heap.Place(l)
	}
}

// remove takes a lane out, if it is in.
func (r *readyLanes) remove(l *lane) {
	if !l.isReady {
		return
	}
	l.isReady = false
	r.len--
	if l.InHeap() {
		r.heap.Remove(l)
		return
	}
	if l.prev == nil {
		r.head = l.next
	} else {
		l.prev.next = l.next
	}
	if l.next == nil {
		r.tail = l.prev
	} else {
		l.next.prev = l.prev
	}
	l.next, l.prev = nil, nil
}
