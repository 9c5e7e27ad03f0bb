package executor

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/pawl/pawl/internal/limiter"
	"github.com/pawl/pawl/internal/line"
	"github.com/pawl/pawl/internal/tick"
)

// This file makes a lane a line.Lane. The line gives it permits as they fall due, for as many tasks as can start at once.
//
// The line's lock comes before the executor's. So a holder of the executor's never calls the line: it notes the lane
// in Executor.changed, and unlock passes that on.

const (
	firstBackoff = 10 * time.Millisecond
	lastBackoff  = time.Second
	// gatePatience is how long a gate may have failed before Shutdown gives up on its tasks.
	gatePatience    = 10 * time.Second
	mostGateReports = 256
)

func nextBackoff(last time.Duration) time.Duration {
	return min(max(2*last, firstBackoff), lastBackoff)
}

// lineState is the part of a lane that concerns the line of its limit.
type lineState struct {
	// waiter is nil until the lane has had to wait. gateKey is set once hasGateKey is.
	waiter     *line.Waiter
	gateKey    string
	hasGateKey bool
	// inLine is set while the line, and not a worker, gets the lane its permits.
	inLine bool
	// stalled is set if the line waits to hear that a worker is free. lackedWorker is set if Concurrency was not the reason.
	stalled, lackedWorker bool
	// visitedFor is the task for which a worker has gone to the gate or the line, or nil. workerWaits is set until that worker has a permit to use.
	visitedFor  *task
	workerWaits bool
	// locked is set while the line has the executor's lock for the lane, and changed while the lane is in Executor.changed.
	locked, changed bool
	// bookedAhead is set if the latest permit was booked ahead of its time.
	bookedAhead bool
	// shown is what the line knows of the next task.
	shown preview

	// claimed holds the tasks whose permits are on the way. claims counts those permits, which all have the cost claimCost.
	claimed   taskList
	claims    int
	claimCost int64
	// abandoned is the line.Asker.Left of the lane's questions, or nil. It holds a value for each claim whose task has left, at most.
	abandoned chan struct{}
}

// preview is the cost and the priority of a lane's next task. It is zero if the lane wants no permit.
type preview struct {
	cost     int64
	priority int
}

func (l *lane) preview(first *task) preview {
	// A task must not overtake a claimed one. That is certain only if their permits are interchangeable.
	if first == nil || l.isHeld() || l.claims > 0 && (first.spec.cost != l.claimCost || l.queue.gate.Remote == nil) {
		return preview{}
	}
	return preview{first.spec.cost, first.spec.priority}
}

func (l *lane) tellLineOfChange(first *task) {
	if !l.locked && !l.changed && l.preview(first) != l.shown {
		l.changed = true
		l.queue.e.changed = append(l.queue.e.changed, l)
	}
}

// takeChanged returns the waiters whose lines must look at them again.
func (e *Executor) takeChanged() (waiters []*line.Waiter) {
	for _, l := range e.changed {
		l.changed = false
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
	e := l.queue.e
	e.lock(e.recently())
	l.locked = true
}

func (l *lane) Unlock() {
	e := l.queue.e
	l.locked = false
	l.limitAbandoned(l.claims)
	l.refresh()
	e.serveCallers()
	if len(e.changed) > 0 {
		go refreshAll(e.takeChanged()) // This goroutine has the line's lock.
	}
	e.unlock()
}

func (l *lane) Next(time.Duration) line.Want {
	q := l.queue
	if !l.inLine {
		return line.Want{}
	}
	l.shown, l.stalled = l.preview(l.firstUnexpired()), false
	if l.shown == (preview{}) {
		l.inLine = l.claims > 0
		return line.Want{}
	}
	want := line.Want{State: line.Ready, Cost: l.shown.cost, Priority: l.shown.priority, Deadline: tick.Never, Describe: q.gate.Observe != nil}
	ahead := l.mayBookAhead()
	slots, workers := q.freeSlots()+ahead, q.e.freeWorkers()+ahead
	if q.mayKeepPermit && q.permitted.len == 0 && q.claims == 0 {
		workers = max(workers, 1)
	}
	if min(slots, workers) <= 0 && !l.workerWaits {
		want.State, l.stalled, l.lackedWorker = line.Busy, true, slots > 0
	}
	if q.e.clock.Tick >= line.Batch {
		want.AtOnce = min(int64(max(min(slots, workers), 1)), q.counts.pending())
	}
	if q.gate.Remote != nil {
		want.Since, want.BookUntil = q.e.epoch+l.since, l.bookUntil(slots)
	}
	return want
}

// bookUntil is line.Want.BookUntil. A permit passes on within its lane, so it is of use until the last task in turn expires.
// A booking holds a place of the queue's Concurrency, so it does not take the last one while another lane could use that.
func (l *lane) bookUntil(freeSlots int) time.Duration {
	q := l.queue
	switch {
	case freeSlots <= 1 && l.othersAreReady():
		return 0
	case q.maxAge > 0:
		return tick.Add(q.e.epoch+l.ranks.lists[0].tasks.tail.spec.age.Value.since, q.maxAge)
	}
	return tick.Never
}

func (l *lane) othersAreReady() bool {
	ready := l.queue.lanes.ready.len
	return ready > 1 || ready == 1 && !l.isReady
}

// mayBookAhead returns how many permits of a remote gate the lane may have on the way without a worker for them:
// as many as its queue has just shown that it can use. A window that opens is thus not taken for a rate.
func (l *lane) mayBookAhead() int {
	q := l.queue
	if !l.bookedAhead || l.othersAreReady() {
		return 0
	}
	return max(q.starts.count(q.e.now)-1, 0)
}

func (l *lane) Claim(int64) {
	t := l.first()
	l.remove(t)
	t.place = inClaims
	l.claimed.push(t)
	l.claims++
	l.claimCost, l.workerWaits = t.spec.cost, false
	if l.queue.gate.Remote != nil {
		l.queue.claims++
	}
}

func (l *lane) endClaim() {
	l.claims--
	if q := l.queue; q.gate.Remote != nil {
		q.claims--
		q.seekWorker()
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

// abandonQuestion is for a claimed task that leaves the queue. It lets the line cancel one of the lane's questions, once that is overdue.
func (l *lane) abandonQuestion() {
	if l.abandoned != nil {
		l.abandoned <- struct{}{}
	}
}

// limitAbandoned undoes calls of abandonQuestion, until the line may cancel at most so many of the lane's questions.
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

func (l *lane) Grant(_ time.Duration, p line.Permit) bool {
	q := l.queue
	t := l.first()
	if p.Claimed {
		l.endClaim()
		t = l.recipient(p.Cost)
	}
	if t == nil {
		return false
	}
	l.workerWaits, l.bookedAhead = false, p.Delay > 0
	l.permit(t, p.At-q.e.epoch)
	l.limitAbandoned(l.claims - l.claimed.len) // Only a question that has no task may still be cancelled.
	p.Delay = l.spacing
	q.observeLater(t, p.Decision, nil)
	return true
}

// Unclaim follows an answer of the gate, so any outage is over.
func (l *lane) Unclaim(time.Duration, int64) {
	l.backoff = 0
	l.unclaim()
}

func (l *lane) unclaim() {
	l.endClaim()
	if l.claimed.len > l.claims {
		l.putBack(l.claimed.tail)
	}
}

func (l *lane) Fail(_ int64, d line.Decision, err error) {
	q, t := l.queue, l.claimed.tail
	l.unclaim()
	if t == nil {
		return
	}
	q.observeLater(t, d, err)
	if err != nil {
		l.gateFailed(t, err)
	} else if t.place == inLane {
		q.dropNever(t, d)
	}
}

// gateFailed reports an error of the gate, and has the lane ask again after a while.
func (l *lane) gateFailed(t *task, err error) {
	e := l.queue.e
	if e.phase >= closing {
		return
	}
	if interrupted, ok := errors.AsType[*line.Panic](err); ok {
		err = interruption(interrupted.Value, interrupted.Stack)
	}
	if l.backoff == 0 {
		l.failingSince = e.now
	}
	if !l.isHeld() {
		l.backoff = nextBackoff(l.backoff)
		l.holdBack(e.now + l.backoff)
	}
	e.reportGateError(t, err)
	for e.phase == draining && l.backoff == lastBackoff && e.now-l.failingSince >= gatePatience && l.first() != nil {
		l.queue.drop(l.first(), ErrClosed)
	}
}

// reportGateError leaves the error out if OnError is behind with others. No task has ended, and a gate that stays down gives another soon.
func (e *Executor) reportGateError(t *task, err error) {
	if e.gateReports.Load() < mostGateReports {
		failure := t.report(&gateError{err})
		e.gateReports.Add(1)
		e.notify(func() {
			e.gateReports.Add(-1)
			e.onError(failure)
		})
	}
}

func (q *Queue) dropNever(t *task, d line.Decision) {
	q.drop(t, fmt.Errorf("%w (the task's cost is %d, and the gate's limit %d)", limiter.WhyNever(d, t.spec.cost), t.spec.cost, d.Limit))
}

// observeLater has the gate's observers told of the outcome for a task.
func (q *Queue) observeLater(t *task, d line.Decision, err error) {
	if observe := q.gate.Observe; observe != nil {
		ctx, key, cost := q.e.alive.ctx, t.spec.key, t.spec.cost
		q.e.notify(func() { observe(ctx, key, cost, d, err) })
	}
}

// recentCount counts the events of the last period or two.
type recentCount struct {
	period            time.Duration
	current, previous int
}

const recentPeriod = time.Millisecond

func (r *recentCount) count(now time.Duration) int {
	switch period := now / recentPeriod; period {
	case r.period:
	case r.period + 1:
		*r = recentCount{period: period, previous: r.current}
	default:
		*r = recentCount{period: period}
	}
	return r.current + r.previous
}

func (r *recentCount) add(now time.Duration) {
	r.count(now)
	r.current++
}
