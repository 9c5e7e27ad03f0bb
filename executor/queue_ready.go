package executor

import "github.com/pawl/pawl/internal/collection"

// readyFlows is the order in which a queue's keys take turns: by the priority of their next tasks, and then the oldest turn first.
// Most flows come after all that are there, and join a sorted list at no cost. The rest go into a heap.
type readyFlows struct {
	head, tail *flow
	heap       collection.Heap[*flow]
	len        int
	latestTurn uint64
}

// readiness is a flow's place in that order.
type readiness struct {
	collection.Position
	next, prev *flow
	// turn is drawn when the flow is ready and has none. It lasts for weight tasks, of which used have been taken. spentTurn is the one before.
	turn, spentTurn        uint64
	priority, weight, used int32
}

func (r *readiness) spendTurn() {
	r.used++
	if r.used >= r.weight {
		r.turn, r.spentTurn, r.used = 0, r.turn, 0
	}
}

// restoreTurn undoes spendTurn. Otherwise a key whose permit is refused each time would lose each of its turns.
func (r *readiness) restoreTurn() {
	if r.used == 0 {
		r.turn, r.used = r.spentTurn, r.weight
	}
	r.used--
}

// keepsTurn reports whether the turn lasts beyond the next task.
func (r *readiness) keepsTurn() bool { return r.used+1 < r.weight }

func (f *flow) Before(other *flow) bool {
	return f.priority > other.priority || f.priority == other.priority && f.turn < other.turn
}

// first returns nil if no flow is ready.
func (r *readyFlows) first() *flow {
	if other := r.heap.First(); other != nil && (r.head == nil || other.Before(r.head)) {
		return other
	}
	return r.head
}

// place adds a flow, or moves one that is in already and whose order may have changed.
func (r *readyFlows) place(f *flow, priority int32, isIn bool) {
	f.priority = priority
	if f.turn == 0 {
		r.latestTurn++
		f.turn = r.latestTurn
	}
	if isIn {
		if !f.InHeap() && (f.prev == nil || f.prev.Before(f)) && (f.next == nil || f.Before(f.next)) {
			return
		}
		r.remove(f)
	}
	r.len++
	switch {
	case r.tail == nil:
		r.head, r.tail = f, f
	case r.tail.Before(f):
		f.prev, r.tail.next, r.tail = r.tail, f, f
	default:
		r.heap.Place(f)
	}
}

// remove takes out a flow that is in.
func (r *readyFlows) remove(f *flow) {
	r.len--
	if f.InHeap() {
		r.heap.Remove(f)
		return
	}
	if f.prev == nil {
		r.head = f.next
	} else {
		f.prev.next = f.next
	}
	if f.next == nil {
		r.tail = f.prev
	} else {
		f.next.prev = f.prev
	}
	f.next, f.prev = nil, nil
}
