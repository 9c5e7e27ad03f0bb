package executor

import (
	"iter"

	"github.com/pawl/pawl/internal/collection"
)

// laneSet is the lanes of one queue.
type laneSet struct {
	// sole is the only lane of a queue whose gate has no keys.
	sole  *lane
	byKey collection.Map[string, *lane]
	// ready holds the lanes that need a worker: to start a task, to ask the gate, or to tell their line that one is free.
	ready collection.Heap[*lane]
	turns uint64
}

// laneOf returns the lane of a task's key, which it makes if need be.
func (q *Queue) laneOf(t *task) *lane {
	s := &q.lanes
	if s.sole != nil {
		return s.sole
	}
	l := s.byKey.Get(t.spec.key)
	if l == nil {
		l = newLane(q, t.spec.key)
		s.byKey.Put(l.key, l)
	}
	return l
}

// forget may be given a lane again, when its key already has another.
func (s *laneSet) forget(l *lane) {
	if s.byKey.Get(l.key) == l {
		s.byKey.Delete(l.key)
	}
}

// all yields every lane. The caller may empty the one that it is given.
func (s *laneSet) all() iter.Seq[*lane] {
	return func(yield func(*lane) bool) {
		if s.sole != nil {
			yield(s.sole)
		}
		for _, l := range s.byKey.All() {
			if !yield(l) {
				return
			}
		}
	}
}

func (s *laneSet) nextTurn() uint64 {
	s.turns++
	return s.turns
}
