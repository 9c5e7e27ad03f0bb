package executor

import (
	"errors"
	"fmt"
	"time"

	"github.com/pawl/pawl/internal/limiter"
	"github.com/pawl/pawl/internal/line"
)

// This file is for a gate that fails, or that can never admit a task.

const (
	firstBackoff = 10 * time.Millisecond
	lastBackoff  = time.Second
	// Shutdown gives up on a gate's tasks once it has failed for gatePatience, and at least leastFailures times.
	gatePatience    = 10 * time.Second
	leastFailures   = 3
	mostGateReports = 256
)

// outage is the failures of a lane's gate since its last answer.
type outage struct {
	failures              int
	backoff, failingSince time.Duration
}

// Fail is as in line.Lane.
func (l *lane) Fail(_ int64, d line.Decision, err error) {
	q, t := l.queue, l.claimed.tail
	l.unclaim()
	if t == nil {
		return
	}
	q.observeLater(t, d, err)
	if err != nil {
		l.gateFailed(t, err)
	} else if t.place == inFlow {
		q.drop(t, fmt.Errorf("%w (the task's cost is %d, and the gate's limit %d)", limiter.WhyNever(d, t.spec.cost), t.spec.cost, d.Limit))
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
	if l.failures == 0 {
		l.failingSince = e.now
	}
	if l.timer == 0 { // The questions that were out together count as one failure.
		l.failures++
		l.backoff = min(max(2*l.backoff, firstBackoff), lastBackoff)
		l.holdBack(e.now + l.backoff)
	}
	e.reportGateError(t, err)
	switch {
	case e.phase != draining || l.failures < leastFailures || e.now-l.failingSince < gatePatience:
	case l.flow != nil:
		l.flow.dropWaiting()
	default:
		for f := range l.queue.flows.all() {
			f.dropWaiting()
		}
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

// observeLater has the gate's observers told of the outcome for a task.
func (q *Queue) observeLater(t *task, d line.Decision, err error) {
	if observe := q.gate.Observe; observe != nil {
		ctx, key, cost := q.e.alive.ctx, t.spec.key, t.spec.cost
		q.e.notify(func() { observe(ctx, key, cost, d, err) })
	}
}
