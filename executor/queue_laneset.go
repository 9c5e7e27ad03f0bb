package executor

import (
	"iter"

	"github.com/pawl/pawl/internal/collection"
)

// laneSet is the lanes of one queue.
type laneSet struct {
	// sole is the only lane of a queue whose gate has no keys.
	sole *lane
	// common spares most keys a lane, in a queue that has a cap for each. It holds the next task of each key that has no lane,
	// until that has had its turn. A key gets a lane of its own when the gate refuses it.
	common *lane
	byKey  collection.Map[string, *lane]
	ready  readyLanes
	turns  uint64
}

// laneOf returns the lane of a task's key, which it makes if need be.
func (q *Queue) laneOf(t *task) *lane {
	s := &q.lanes
	if s.sole != nil {
		return s.sole
	}
	if s.common != nil && t.key().inCommon == t {
		return s.common
	}
	l := s.byKey.Get(t.spec.key)
	if l == nil {
		l = newLane(q, t.spec.key)
		l.keyed = true
		s.byKey.Put(l.key, l)
	}
	return l
}

// leaveCommon moves a task from the common lane to one of its key, which keeps the turn.
func (q *Queue) leaveCommon(t *task) {
	k, common := t.key(), q.lanes.common
	common.remove(t)
	common.refresh()
	l := q.laneOf(t)
	l.served = k.turn
	l.push(t)
	l.refresh()
	k.advance()
}

// forget may be given a lane again, when its key already has another.
func (s *laneSet) forget(l *lane) {
	if l.keyed {
		l.keyed = false
		s.byKey.Delete(l.key)
	}
}

// all yields every lane. The caller may empty the one that it is given.
func (s *laneSet) all() iter.Seq[*lane] {
	return func(yield func(*lane) bool) {
		if s.sole != nil {
			yield(s.sole)
		}
		if s.common != nil && !yield(s.common) {
			return
		}
		for _, l := range s.byKey.All() {
			if !yield(l) {
				return
			}
		}
	}
}

// isIdle reports whether no lane has anything to remember.
func (s *laneSet) isIdle() bool {
	if s.sole != nil {
		return s.sole.isIdle()
	}
	return s.byKey.Len() == 0
}

func (s *laneSet) nextTurn() uint64 {
	s.turns++
	return s.turns
}
