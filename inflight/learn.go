package inflight

import (
	"sync/atomic"
	"time"

	"github.com/pawl/pawl/internal/adaptive"
	"github.com/pawl/pawl/internal/tick"
)

// This file is what a limiter makes of the times of its work.

// report takes timed work that has ended.
func (l *Limiter) report(t timing, how outcome) {
	if how == released {
		l.discard(t.began)
		return
	}
	isOverload := how == overloaded && !t.hurried
	l.learn(adaptive.Sample{Began: t.began, Ended: l.now(), Level: int(t.level), Overloaded: isOverload})
}

// learn takes work whose time counts. A fixed limit drops it sooner than wait for the lock.
func (l *Limiter) learn(s adaptive.Sample) {
	if l.finder != nil {
		l.mu.Lock()
	} else if !l.mu.TryLock() {
		return
	}
	defer l.mu.Unlock()
	if work, took := &l.line.work, s.Ended-s.Began; !s.Overloaded {
		work.add(s.Ended, took, max(s.Level, l.load().limit()))
		store(&l.unhurried, min(work.mean+work.ample(), tick.Never/2))
	}
	if l.finder != nil {
		l.finder.Record(s)
		l.followFinder()
	} else if l.toTime.Load() > 0 {
		l.toTime.Add(-1)
	}
}

// store skips a change of under an eighth, as each store costs as much as an admission.
func store(to *atomic.Int64, d time.Duration) {
	if old := time.Duration(to.Load()); (d - old).Abs() > old/8 {
		to.Store(int64(d))
	}
}

// discard takes work that has ended, and whose time does not count.
func (l *Limiter) discard(began time.Duration) {
	if l.finder != nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.finder.Discard(began)
		l.followFinder()
	}
}

// followFinder needs the lock. stallsAt may be early, and checkForStall then puts it right.
func (l *Limiter) followFinder() {
	l.setLimit(l.finder.Limit())
	if at := l.finder.StallsAt(); at < time.Duration(l.stallsAt.Load()) {
		l.stallsAt.Store(int64(at))
		l.watchForStall()
	}
}

// refuse counts a caller who has found no place, and does not wait.
func (l *Limiter) refuse() {
	l.counts.refused.Add(1)
	if l.finder != nil && l.now() >= time.Duration(l.stallsAt.Load()) {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.checkForStall()
	}
}

// checkForStall needs the lock.
func (l *Limiter) checkForStall() {
	if w, now := l.load(), l.clock.Now(); now >= l.finder.StallsAt() && !w.hasPlace() {
		l.finder.SetAside(now, w.inFlight())
		l.setLimit(l.finder.Limit())
	}
	l.stallsAt.Store(int64(l.finder.StallsAt()))
}

// watchForStall checks on behalf of those who wait. It needs the lock.
func (l *Limiter) watchForStall() {
	at := time.Duration(l.stallsAt.Load())
	if l.watchesForStall || l.line.isEmpty() || at == tick.Never {
		return
	}
	l.watchesForStall = true
	time.AfterFunc(at-l.now(), func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.watchesForStall = false
		l.checkForStall()
		l.watchForStall()
	})
}
