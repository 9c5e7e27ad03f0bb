package executor

import (
	"iter"
	"slices"
	"time"

	"github.com/pawl/pawl/internal/collection"
	"github.com/pawl/pawl/internal/wheel"
)

// flowSet is the flows of one queue.
//
// A key that has run its last task often gets another soon, and to make and find room for a flow costs more than a brief task does.
// So flows that have nothing to remember stay while the queue is busy, up to a bound.
type flowSet struct {
	// keyless is the flow of the empty key, which is never forgotten.
	keyless flow
	byKey   collection.Map[string, *flow]
	// unused has every flow that is, and some that are in use again, in the order in which they first were not.
	unused collection.FIFO[*flow]
	// timer is set while too many may be left in a queue that has been empty since emptyAt.
	timer   wheel.Index
	emptyAt time.Duration
}

const (
	mostUnusedWhileBusy, mostUnusedAtRest = 1 << 14, 64
	// restAfter is how long a queue must have been empty to be at rest.
	restAfter = time.Millisecond
)

// find returns nil if the key has no flow.
func (s *flowSet) find(key string) *flow {
	if key == "" {
		return &s.keyless
	}
	return s.byKey.Get(key)
}

// flowOf makes the flow if need be. The caller must refresh it.
func (q *Queue) flowOf(key string) *flow {
	s := &q.flows
	f := s.find(key)
	if f == nil {
		f = &flow{queue: q, key: key}
		s.byKey.Put(key, f)
	}
	return f
}

// noteUnused makes a flow as good as new.
func (s *flowSet) noteUnused(f *flow) {
	f.turn, f.used = 0, 0
	if f.lane != nil {
		f.lane = nil
	}
	if !f.isListed && f.key != "" {
		f.isListed = true
		s.unused.Push(f)
		s.forgetDownTo(mostUnusedWhileBusy)
	}
	if q := f.queue; s.unused.Len() > mostUnusedAtRest && q.counts.pending() <= 1 { // The last task may not have been counted out yet.
		s.emptyAt = q.e.now
		s.awaitRest(q.e)
	}
}

func (s *flowSet) forgetDownTo(most int) {
	for s.unused.Len() > most {
		f := s.unused.Pop()
		f.isListed = f.isUnused()
		if f.isListed {
			s.byKey.Delete(f.key)
		}
	}
}

func (s *flowSet) awaitRest(e *Executor) {
	if s.timer == 0 && e.phase < closing {
		s.timer = e.timers.Schedule(e.now, s.emptyAt+restAfter, s)
	}
}

func (s *flowSet) fire(e *Executor) {
	s.timer = 0
	e.catchUpWithWheel()
	switch {
	case s.keyless.queue.counts.pending() > 1:
	case e.now < s.emptyAt+restAfter:
		s.awaitRest(e)
	default:
		s.forgetDownTo(mostUnusedAtRest)
	}
}

func (s *flowSet) abandon(*Executor) { s.timer = 0 }

// all yields the flows that there are now. The caller may change any.
func (s *flowSet) all() iter.Seq[*flow] {
	flows := []*flow{&s.keyless}
	for _, f := range s.byKey.All() {
		flows = append(flows, f)
	}
	return slices.Values(flows)
}
