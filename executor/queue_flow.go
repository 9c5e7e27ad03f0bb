package executor

import "github.com/pawl/pawl/internal/table"

// flow is the tasks of one key of a queue. A task that has only a key is submitted without a look at it, so it stays in the worker's cache.
type flow struct {
	// spec is shared by the tasks that have no option but the key.
	spec  spec
	queue *Queue
	// producers holds the callers of SubmitWait that wait for KeyCapacity.
	producers producerList

	state flowState
	// paused is set by Pause. isListed is set while the flow is in flowSet.unused, and isForgotten once it has left the set.
	paused, isListed, isForgotten bool
	// pending counts the tasks toward KeyCapacity. active counts those that have a place under PerKey:
	// from the request for a permit to the end of the run, and under Ordered through the retries too.
	pending, active int32
	// lane is nil unless the key has had to wait for a limit, and keys make a difference to the gate.
	lane *lane
	readiness
	// waiting holds the tasks that may start next. others has the running ones, and behind them those that wait for a time or a twin.
	waiting ranks
	others  taskList
	loans   flowLoans
	// bookmark is the key as a local gate knows it.
	bookmark table.Bookmark
}

func (f *flow) bookmarkOrNil() *table.Bookmark {
	if f == nil {
		return nil
	}
	return &f.bookmark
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

// nextPriority is that of the first waiting task, which it does not touch if it need not: that would often be a miss to memory.
func (f *flow) nextPriority() int32 {
	if !f.queue.inbox.sawPriority {
		return 0
	}
	return f.waiting.first().spec.priority
}

// hasShare reports whether the key could start another task and still leave as many workers free as it has taken.
// That matters only where the user has set no bound of their own.
func (f *flow) hasShare() bool {
	q := f.queue
	return f.active == 0 || !q.e.hasDefaultWorkers || f.spec.key == "" || q.config.PerKey > 0 || int(f.active)+2 <= q.e.freeWorkers()
}

func (f *flow) isUnused() bool {
	return f.state == idle && f.pending == 0 && f.others.len == 0 && !f.paused && f.lane.isUnused()
}

func (f *flow) isFull() bool { return int(f.pending) >= f.queue.config.KeyCapacity }

// refresh puts the flow where it now belongs. It follows every change to the flow or its lane.
func (f *flow) refresh() {
	q := f.queue
	if q.ids.running.Len() > 0 {
		f.setTwinsAside()
	}
	was := f.state
	f.state = f.findState()
	switch was { //nolint:exhaustive // The other states have no list.
	case f.state:
	case ready:
		q.ready.remove(f)
	case crowded:
		q.e.crowded.Remove((*crowdedFlow)(f))
	}
	switch f.state { //nolint:exhaustive // The other states have no list.
	case ready:
		q.ready.place(f, f.nextPriority(), was == ready)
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
	if f.isUnused() {
		q.flows.noteUnused(f)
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
