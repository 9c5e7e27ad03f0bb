package executor

import (
	"container/heap"
	"iter"
	"maps"
	"slices"
)

// laneSet is the lanes of one queue.
type laneSet struct {
	// sole is the only lane of a queue whose gate has no keys.
	sole  *lane
	byKey shrinkingMap[string, *lane]
	ready readyLanes
	turns uint64
	// contested counts the lanes that have lost a promised permit to someone else.
	contested int
}

// laneOf returns the lane of a task's key, which it makes if need be.
func (q *Queue) laneOf(t *task) *lane {
	s := &q.lanes
	if s.sole != nil {
		return s.sole
	}
	l := s.byKey.entries[t.spec.key]
	if l == nil {
		l = newLane(q, t.spec.key)
		s.byKey.put(l.key, l)
	}
	return l
}

func (s *laneSet) forget(l *lane) {
	if l.setContested(false); s.byKey.delete(l.key) {
		s.ready = append(readyLanes(nil), s.ready...)
	}
}

// all yields every lane. The caller may empty the one that it is given.
func (s *laneSet) all() iter.Seq[*lane] {
	if s.sole != nil {
		return slices.Values([]*lane{s.sole})
	}
	return maps.Values(s.byKey.entries)
}

func (s *laneSet) nextTurn() uint64 {
	s.turns++
	return s.turns
}

func (s *laneSet) markReady(l *lane, priority int) {
	switch l.priority = priority; {
	case l.position < 0:
		heap.Push(&s.ready, l)
	case len(s.ready) > 1:
		heap.Fix(&s.ready, l.position)
	}
}

func (s *laneSet) unmarkReady(l *lane) {
	if l.position >= 0 {
		heap.Remove(&s.ready, l.position)
	}
}

// readyLanes is a heap.Interface.
type readyLanes []*lane

func (h *readyLanes) Len() int { return len(*h) }

func (h *readyLanes) Less(i, j int) bool {
	a, b := (*h)[i], (*h)[j]
	return a.priority > b.priority || a.priority == b.priority && a.served < b.served
}

func (h *readyLanes) Swap(i, j int) {
	lanes := *h
	lanes[i], lanes[j] = lanes[j], lanes[i]
	lanes[i].position, lanes[j].position = i, j
}

func (h *readyLanes) Push(x any) {
	l := x.(*lane)
	l.position, *h = len(*h), append(*h, l)
}

func (h *readyLanes) Pop() any {
	last := len(*h) - 1
	l := (*h)[last]
	(*h)[last], *h, l.position = nil, (*h)[:last], -1
	return l
}
