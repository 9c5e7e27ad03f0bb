package executor

import (
	"iter"
	"slices"

	"github.com/pawl/pawl/internal/collection"
)

// flow is the tasks of one key of a queue. It exists while it has a task, a pause or a producer, or its lane is in use.
type flow struct {
	queue *Queue
	state flowState
	// paused is set by Pause, and isForgotten once the flow has left its flowSet.
	paused, isForgotten bool
	// pending counts the tasks toward KeyCapacity. active counts those that have a place under PerKey:
	// from the request for a permit to the end of the run, and under Ordered through the retries too.
	pending, active int32
	// lane is nil unless the key has had to wait for a limit, and keys make a difference to the gate.
	lane *lane
	readiness
	// waiting holds the tasks that may start next. others has the running ones, and behind them those that wait for a time or a twin.
	waiting ranks
	others  taskList
	key     string
	// producers holds the callers of SubmitWait that wait for KeyCapacity.
	producers producerList
	loans     flowLoans
}

// flowState is what a flow's next task waits for.
type flowState uint8

const (
	// idle means that there is no such task.
	idle flowState = iota
	// capped means a Resume, or a place under PerKey.
	capped
	// crowded means other workers to come free, as the key has taken its share. The flow is in Executor.crowded.
	crowded
	// inLine means the flow's own lane, which is waiting for a permit.
	inLine
	// ready means a worker. The flow is in Queue.ready.
	ready
)

func (f *flow) findState() flowState {
	switch perKey := f.queue.config.PerKey; {
	case f.waiting.isEmpty():
		return idle
	case f.paused || perKey > 0 && int(f.active) >= perKey:
		return capped
	case !f.hasShare():
		return crowded
	case !f.lane.needsWorker():
		return inLine
	}
	return ready
}

// hasShare reports whether the key could start another task and still leave as many workers free as it has taken.
// That matters only where the user has set no bound of their own.
func (f *flow) hasShare() bool {
	q := f.queue
	return f.active == 0 || !q.e.hasDefaultWorkers || f.key == "" || q.config.PerKey > 0 || int(f.active)+2 <= q.e.freeWorkers()
}

func (f *flow) isFull() bool { return int(f.pending) >= f.queue.config.KeyCapacity }

// refresh puts the flow where it now belongs. It follows every change to the flow or its lane, and may forget the flow.
func (f *flow) refresh() {
	q := f.queue
	if q.ids.running.Len() > 0 {
		f.setTwinsAside()
	}
	was := f.state
	f.state = f.findState()
	switch {
	case was == f.state:
	case was == ready:
		q.ready.remove(f)
	case was == crowded:
		q.e.crowded.Remove((*crowdedFlow)(f))
	}
	switch f.state { //nolint:exhaustive // The other states have no list.
	case ready:
		q.ready.place(f, f.waiting.first().spec.priority, was == ready)
	case crowded:
		q.e.crowded.Place((*crowdedFlow)(f))
	}
	if f.lane != nil {
		f.lane.noteChange()
	}
	if q.loans.awaited > 0 {
		f.listForLoan()
	}
	if f.producers.Len() > 0 {
		f.passProducers()
	}
	if f.state == idle && f.pending == 0 && f.others.len == 0 && !f.paused && f.lane.isUnused() {
		q.flows.forget(f)
	}
	q.refresh()
}

// crowdedFlow is a flow as Executor.crowded orders it: the one with the fewest workers is the first to get another.
type crowdedFlow flow

func (f *crowdedFlow) Before(other *crowdedFlow) bool { return f.active < other.active }

// wakeCrowded lets the flows go on for which enough workers have come free.
func (e *Executor) wakeCrowded() {
	for e.crowded.Len() > 0 && (*flow)(e.crowded.First()).hasShare() {
		(*flow)(e.crowded.First()).refresh()
	}
}

// flowSet is the flows of one queue.
type flowSet struct {
	// keyless is the flow of the empty key, which is never forgotten.
	keyless flow
	byKey   collection.Map[string, *flow]
	// spare has some that have been forgotten, as most keys come and go with each task.
	spare []*flow
}

const mostSpareFlows = 64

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
	if f != nil {
		return f
	}
	if last := len(s.spare) - 1; last >= 0 {
		f, s.spare = s.spare[last], s.spare[:last]
	} else {
		f = &flow{queue: q}
	}
	f.key, f.isForgotten = key, false
	s.byKey.Put(key, f)
	return f
}

func (s *flowSet) forget(f *flow) {
	f.turn, f.used = 0, 0
	if f.key == "" || f.isForgotten {
		return
	}
	s.byKey.Delete(f.key)
	f.isForgotten = true
	if f.lane == nil && len(s.spare) < mostSpareFlows { // A line may still call a lane, which would refresh its flow.
		s.spare = append(s.spare, f)
	}
}

// all yields the flows that there are now. The caller may change any.
func (s *flowSet) all() iter.Seq[*flow] {
	flows := []*flow{&s.keyless}
	for _, f := range s.byKey.All() {
		flows = append(flows, f)
	}
	return slices.Values(flows)
}
