package executor

import (
	"math"
	"time"

	"github.com/pawl/pawl/internal/line"
	"github.com/pawl/pawl/internal/tick"
	"github.com/pawl/pawl/internal/wheel"
)

// lane is a flow as the line of its limit sees it: a line.Lane. If keys make no difference to the gate, one lane stands for all of a queue's flows, in their turns.
// The line gives it permits as they fall due, for as many tasks as can start at once.
//
// The line's lock comes before the executor's. So a holder of the executor's never calls the line: it notes the lane
// in Executor.changed, and unlock passes that on.
type lane struct {
	queue *Queue
	// flow is nil for the lane of a whole queue.
	flow *flow
	// waiter is written once, by the first worker that visits the line.
	waiter *line.Waiter

	// inLine is set while the line, and not a worker, gets the lane its permits. isStalled is set if the line waits to hear that a worker is free.
	inLine, isStalled bool
	// isVisited is set while a worker is at the line for it, isLocked while the line has the executor's lock for it, and hasChanged while it is in Executor.changed.
	isVisited, isLocked, hasChanged bool
	// offered is the task that Next has described, until Unlock. shown is the preview of the task that was next in turn then.
	offered *task
	shown   preview
	// since is when the lane began to wait for its next permit.
	since time.Duration
	// bookedAhead is set if the latest permit was booked ahead of its time.
	bookedAhead bool
	starvation

	// claimed holds the tasks whose permits are on the way. claims counts those permits, which all have the cost claimCost.
	claimed   taskList
	claims    int
	claimCost int64
	// abandoned is the line.Asker.Left of the lane's questions, or nil. It holds a value for each claim whose task has left, at most.
	abandoned chan struct{}

	// holdUntil is the time before which the lane wants no permit. timer is set for it.
	holdUntil time.Duration
	timer     wheel.Index
	outage
}

// starvation notices a lane that loses its permits to other waiters because no worker is free at the moment when they fall due.
// Such a lane may take one permit without a worker, and keep it until one comes.
type starvation struct {
	// lacksWorker is set if none was free when the line last looked, and lackedWorker if that was so for the latest claim or permit.
	lacksWorker, lackedWorker bool
	// misses counts the workers that have come for a permit since one last got it.
	misses int
}

// isStarved allows for a first worker that has come before the permit was due.
func (s *starvation) isStarved() bool { return s.misses >= 2 }

// preview is the cost and the priority of a lane's next task. It is zero if the lane wants no permit.
type preview struct {
	cost     int64
	priority int32
}

// laneInUse returns the flow's own lane, or the queue's, or nil.
func (f *flow) laneInUse() *lane {
	if f.lane != nil {
		return f.lane
	}
	return f.queue.lane
}

// needsWorker reports whether the lane's next task gets no further until a worker comes. It is true for a nil lane, as is isUnused.
func (l *lane) needsWorker() bool {
	return l == nil || !l.isVisited && l.timer == 0 && (!l.inLine || l.isStalled)
}

func (l *lane) isUnused() bool { return l == nil || !l.isVisited && l.timer == 0 && !l.inLine }

// refresh follows every change to the lane.
func (l *lane) refresh() {
	if l.flow != nil {
		l.flow.refresh()
	} else {
		l.queue.refresh()
	}
}

func (l *lane) beginVisit() {
	if !l.inLine {
		l.since = l.queue.e.now
	} else if l.lacksWorker {
		l.misses++
	}
	l.inLine, l.isStalled, l.isVisited = true, false, true
	l.refresh()
}

// nextFlow returns the one whose task is to have the next permit, or nil.
func (l *lane) nextFlow() *flow {
	switch f := l.flow; {
	case f == nil:
		return l.queue.ready.first()
	case f.state >= inLine:
		return f
	}
	return nil
}

// nextTask returns the one that is to have the next permit, or nil. It drops those before it that have expired.
func (l *lane) nextTask() *task {
	for f := l.nextFlow(); f != nil; f = l.nextFlow() {
		if t := f.nextTask(); t != nil {
			return t
		}
	}
	return nil
}

func (l *lane) preview(t *task) preview {
	// A task must not overtake a claimed one. That is certain only if their permits are interchangeable.
	if t == nil || l.timer != 0 || l.claims > 0 && (t.spec.cost != l.claimCost || l.queue.gate.Remote == nil) {
		return preview{}
	}
	return preview{t.spec.cost, t.spec.priority}
}

// noteChange has the line look again, if it would now see another request.
func (l *lane) noteChange() {
	if !l.inLine || l.isLocked || l.isVisited || l.hasChanged {
		return
	}
	var next *task
	if f := l.nextFlow(); f != nil {
		next = f.waiting.first()
	}
	if l.preview(next) != l.shown {
		l.hasChanged = true
		l.queue.e.changed = append(l.queue.e.changed, l)
	}
}

// takeChanged returns the waiters whose lines must look at them again.
func (e *Executor) takeChanged() (waiters []*line.Waiter) {
	for _, l := range e.changed {
		l.hasChanged = false
		waiters = append(waiters, l.waiter)
	}
	e.changed = nil
	return waiters
}

func refreshAll(waiters []*line.Waiter) {
	for _, w := range waiters {
		w.Refresh()
	}
}

func (l *lane) Lock() {
	l.queue.lock()
	l.isLocked = true
}

func (l *lane) Unlock() {
	e := l.queue.e
	l.isLocked, l.offered = false, nil
	l.limitAbandoned(l.claims)
	l.refresh()
	e.passOnRoom()
	if len(e.changed) > 0 {
		go refreshAll(e.takeChanged()) // This goroutine has the line's lock.
	}
	e.unlock()
}

func (l *lane) Next(time.Duration) line.Want {
	q, e := l.queue, l.queue.e
	if !l.inLine {
		return line.Want{}
	}
	t, ahead := l.nextTask(), l.mayBookAhead()
	slots, workers := q.freeSlots()+ahead, e.freeWorkers()+ahead
	l.lacksWorker = workers <= 0 && slots > 0
	if l.isStarved() && q.concurrency.taken == int(q.counts.running()) {
		workers = max(workers, 1)
	}
	room := min(slots, workers)
	l.shown = l.preview(t)
	if q.loans.awaited > 0 && (t == nil || room <= 0) {
		t, room, l.lacksWorker = l.taskForLoan(), 1, false // It never says Busy, which would hold up the awaited tasks of the queue's other lanes.
	}
	l.offered, l.isStalled = t, false
	if l.preview(t) == (preview{}) {
		l.inLine = l.claims > 0
		return line.Want{}
	}
	want := line.Want{
		State: line.Ready, Cost: t.spec.cost, Priority: int(t.spec.priority), KeepsTurn: t.spec.flow.keepsTurn(),
		Deadline: tick.Never, Describe: q.gate.Observe != nil || l.lacksWorker,
	}
	if room <= 0 {
		want.State, l.isStalled = line.Busy, true
	}
	if e.clock.Tick >= line.Batch {
		want.AtOnce = min(int64(max(room, 1)), q.counts.pending())
	}
	if q.gate.Remote != nil {
		want.Since, want.BookUntil = e.epoch+l.since, l.bookUntil(t, slots)
	}
	return want
}

// Claim sets the offered task aside. A claim at a remote gate takes a slot, so that no more permits are on the way than can be used.
func (l *lane) Claim(int64) {
	q, t := l.queue, l.offered
	t.spec.flow.take(t)
	l.claimed.push(t)
	q.e.setPlace(t, claimed)
	l.claims++
	l.claimCost, l.lackedWorker = t.spec.cost, l.lacksWorker
	if q.gate.Remote != nil {
		q.concurrency.taken++
	}
	t.spec.flow.refresh()
}

func (l *lane) endClaim() {
	l.claims--
	if l.claims == 0 {
		l.abandoned = nil
	}
	if q := l.queue; q.gate.Remote != nil {
		q.concurrency.taken--
	}
}

func (l *lane) Ask() line.Asker {
	e := l.queue.e
	e.questions++
	if l.abandoned == nil {
		l.abandoned = make(chan struct{}, math.MaxInt32) // Its values take no memory.
	}
	return line.Asker{Scope: e.asking.ctx, Request: e.asking.ctx, Left: l.abandoned, Done: e.answered}
}

// abandonClaim is for a claimed task that leaves. It lets the line cancel one of the lane's questions, once that is overdue.
func (l *lane) abandonClaim(t *task) {
	l.claimed.remove(t)
	if l.abandoned != nil {
		l.abandoned <- struct{}{}
	}
}

// limitAbandoned undoes calls of abandonClaim, until the line may cancel at most so many of the lane's questions.
func (l *lane) limitAbandoned(most int) {
	for len(l.abandoned) > max(most, 0) {
		select {
		case <-l.abandoned:
		default: // A question has just taken it.
		}
	}
}

func (e *Executor) answered() {
	e.mu.Lock()
	e.questions--
	e.unlock()
}

func (l *lane) Grant(_ time.Duration, given line.Permit) bool {
	q, t := l.queue, l.offered
	if given.Claimed {
		l.endClaim()
		t = l.recipient(given.Cost)
	} else {
		l.lackedWorker = l.lacksWorker
	}
	if t == nil {
		return false
	}
	given.At -= q.e.epoch
	l.permit(t, given)
	l.limitAbandoned(l.claims - l.claimed.len) // Only a question that has no task may still be cancelled.
	if !l.lackedWorker {
		l.misses = 0
	}
	l.bookedAhead, l.outage = given.Delay > 0, outage{}
	given.Delay, l.since = max(given.At-l.since, 0), given.At
	q.observeLater(t, given.Decision, nil)
	return true
}

// Unclaim follows an answer of the gate, so any outage is over.
func (l *lane) Unclaim(time.Duration, int64) {
	l.outage = outage{}
	l.unclaim()
}

func (l *lane) unclaim() {
	l.endClaim()
	if t := l.claimed.tail; l.claimed.len > l.claims {
		l.claimed.remove(t)
		t.spec.flow.putBack(t)
	}
}

// holdBack makes the lane want no permit before the given time. The caller refreshes it.
func (l *lane) holdBack(until time.Duration) {
	e := l.queue.e
	l.holdUntil = min(until, tick.Never-1)
	switch {
	case e.phase >= closing:
	case l.timer == 0:
		l.timer = e.timers.Schedule(e.now, l.holdUntil, l)
	default:
		e.timers.Reschedule(l.timer, e.now, l.holdUntil)
	}
}

func (l *lane) fire(e *Executor) {
	e.catchUpWithWheel()
	l.abandon(e)
}

func (l *lane) abandon(*Executor) {
	l.timer = 0
	l.refresh()
}
