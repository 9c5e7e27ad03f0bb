package inflight

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/pawl/pawl/internal/tick"
)

// errRetired tells a table to look the key up again.
var errRetired = errors.New("inflight: the key has been dropped")

// await is the rest of Admit, for a caller who has found no place.
func (l *Limiter) await(ctx context.Context, r *Request) (Permit, error) {
	l.mustBeMade()
	if r.MaxWait <= 0 {
		if l.load()&retired != 0 {
			return Permit{}, errRetired
		}
		l.refuse()
		return Permit{}, ErrRefused
	}
	now, patience := l.clock.Now(), tick.Never
	if deadline, ok := ctx.Deadline(); ok {
		patience = time.Until(deadline)
	}
	w := &waiter{priority: min(max(r.Priority, -maxPriority), maxPriority), cancelled: ctx.Done(), ended: make(chan struct{})}
	w.deadline = tick.Add(now, max(patience, 0))
	if !l.join(w, now, patience, r.MaxWait) {
		return Permit{}, errRetired
	}
	var timeout <-chan time.Time
	cause := ErrRefused
	if wait := min(w.latestStart-now, r.MaxWait); wait < min(patience, tick.Never/2) {
		timer := time.NewTimer(wait)
		defer timer.Stop()
		timeout = timer.C
		if wait < r.MaxWait {
			cause = errTooLate
		}
	}
	select {
	case <-w.ended:
	case <-w.cancelled:
		l.leave(w, context.Canceled)
	case <-timeout:
		l.leave(w, cause)
	}
	if errors.Is(w.err, context.Canceled) {
		if !errors.Is(ctx.Err(), context.DeadlineExceeded) {
			return Permit{}, cmp.Or(ctx.Err(), w.err)
		}
		w.err = errTooLate
	}
	if w.err != nil {
		l.counts.refused.Add(1)
	}
	return w.permit, w.err
}

// join puts a waiter in line, where its wait may end at once. It reports false if the limiter is retired.
func (l *Limiter) join(w *waiter, now, patience, maxWait time.Duration) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.load()&retired != 0 {
		return false
	}
	// From here on, whoever frees a place serves the line. One that came free before is found just below.
	state := word(l.word.Or(uint64(hasLine)))
	slack, ahead, wait := max(patience, 0), l.line.ahead(w.priority), time.Duration(0)
	if work := &l.line.work; work.isKnown(now) {
		// The next place may come free at any moment, and the others after it at the pace of the limit.
		slack, wait = slack-work.needs(patience), work.wait(ahead)
	} else {
		l.toTime.Store(samplesToLearn)
	}
	w.latestStart = tick.Add(now, max(slack, 0))
	l.line.push(w)
	switch {
	case ahead == 0 && state.hasPlace():
		w.latestStart = tick.Never
	case wait > slack:
		l.toTime.Store(samplesToLearn) // If the work has become quicker, that must show soon.
		l.line.end(w, errTooLate)
	case wait > maxWait:
		l.toTime.Store(samplesToLearn)
		l.line.end(w, ErrRefused)
	}
	l.serveLine()
	if l.line.len() > l.config.MaxWaiting {
		l.line.end(l.line.last(), errLineFull)
	}
	l.watchForStall()
	return true
}

// leave ends a wait, unless it is over.
func (l *Limiter) leave(w *waiter, cause error) {
	l.mu.Lock()
	if w.isInLine() {
		l.line.end(w, cause)
		l.serveLine()
	}
	l.mu.Unlock()
	l.dropIfCrowded()
}

// serveLine gives the free places to those at the front who can still use them. It needs the lock.
func (l *Limiter) serveLine() {
	for !l.line.isEmpty() && l.load().hasPlace() {
		w := l.line.first()
		select {
		case <-w.cancelled:
			l.line.end(w, context.Canceled)
			continue
		default:
		}
		if l.now() > w.latestStart {
			l.line.end(w, errTooLate)
			continue
		}
		w.permit = l.timedPermit(word(l.word.Add(uint64(admission))), w.deadline)
		l.line.end(w, nil)
	}
	if l.line.isEmpty() && l.load()&hasLine != 0 {
		l.word.And(^uint64(hasLine))
	}
}
