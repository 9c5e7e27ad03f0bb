package executor

import (
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/pawl/pawl/internal/cacheline"
	"github.com/pawl/pawl/internal/collection"
	"github.com/pawl/pawl/internal/table"
	"github.com/pawl/pawl/internal/wheel"
)

// flowSet is the flows of one queue.
//
// A key that has run its last task often gets another soon, and to make and find room for a flow costs more than a brief task does.
// So flows that have nothing to remember stay while the queue is busy, up to a bound.
type flowSet struct {
	// keyless is the flow of the empty key, which is never forgotten.
	keyless flow
	// mu guards byKey and nothing else, so that submitters find their flows without the executor's lock, which comes before it.
	_     cacheline.Pad
	mu    sync.Mutex
	byKey collection.Map[string, *flow]
	_     cacheline.Pad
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
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.byKey.Get(key)
}

// of makes the flow if need be, and the caller must then refresh it. Without the executor's lock, it may be forgotten at any time.
func (s *flowSet) of(key string) *flow { return s.specOf(key).flow }

// specOf returns the spec of the flow that of would return. It does not read a known flow, whose cache lines so stay with the worker.
func (s *flowSet) specOf(key string) *spec {
	if key == "" {
		return &s.keyless.spec
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if f := s.byKey.Get(key); f != nil {
		return &f.spec
	}
	f := new(flow)
	f.init(s.keyless.queue, key)
	s.byKey.Put(key, f)
	return &f.spec
}

func (f *flow) init(q *Queue, key string) {
	f.queue, f.spec = q, spec{queue: q, flow: f, key: key, cost: 1, weight: 1, extras: &noExtras}
	f.bookmark = table.BookmarkOf(key)
}

// noteUnused makes a flow as good as new.
func (s *flowSet) noteUnused(f *flow) {
	f.turn, f.used = 0, 0
	if f.lane != nil {
		f.lane = nil
	}
	if !f.isListed && !f.isForgotten && f != &s.keyless {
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
		f.isListed, f.isForgotten = false, f.isUnused()
		if f.isForgotten {
			s.mu.Lock()
			s.byKey.Delete(f.spec.key)
			s.mu.Unlock()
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
	s.mu.Lock()
	defer s.mu.Unlock()
	flows := []*flow{&s.keyless}
	for _, f := range s.byKey.All() {
		flows = append(flows, f)
	}
	return slices.Values(flows)
}
