package batcher

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/redis/go-redis/v9"
)

// This file tells an outage from overload.
//
// A server's silence is how long it has answered nothing while it has owed an answer that it has had the time for.
// A call that runs out of time has met an outage if the silence covers half of its wait. A handshake takes several round trips,
// and is no silence. But once either has lasted a whole timeout, or two batches in a row are lost, the server is down: calls fail at once until a probe is answered.

const (
	probeGap = 100 * time.Millisecond
	// A lane that nobody has asked for this long stops probing, and lets the next call find out.
	probeLife = 10 * time.Second
	// A server that says that it is not ready is asked again for retryTime, after pauses from firstRetry to lastRetry.
	firstRetry, lastRetry, retryTime = 2 * time.Millisecond, 50 * time.Millisecond, 250 * time.Millisecond
)

var (
	probeScript = NewScript("return {struct.pack('<d', 1)}", 0, nil)
	errNoProbe  = errors.New("a probe got no reply")
)

// health is what a lane knows of the state of its server. The lane's lock guards it.
type health struct {
	// heardAt is when the server last replied, or 0. unreadyAt is since when it has replied only with errors, or 0.
	heardAt, unreadyAt time.Duration
	// hasLostBatch is set if the last one got no reply.
	hasLostBatch bool
	// down is what calls fail with while the server is. refusedAt is when the last one did.
	down      error
	refusedAt time.Duration
	// isMeasuring is set while the probe of measure is out.
	isMeasuring bool
}

// silence counts from when the oldest batch was sent. With handshakes, it counts from when that set out to get a connection.
func (l *lane) silence(now time.Duration, withHandshakes bool) time.Duration {
	for _, b := range l.underWay {
		askedAt := b.trip.firstSent()
		if askedAt == 0 && withHandshakes {
			askedAt = b.leftAt
		}
		if askedAt != 0 && now >= l.gauge.excusedUntil(b) {
			return now - max(askedAt, l.heardAt)
		} else if askedAt != 0 {
			break
		}
	}
	return 0
}

// isSilent reports whether a caller who has waited so long in vain has met an outage. Until the round trip is known, only the timeout can tell.
func (l *lane) isSilent(now, waited time.Duration) bool {
	return l.down != nil || l.gauge.roundTrip > 0 && l.silence(now, false) >= max(l.gauge.patience(), waited/2)
}

// isDownFor reports whether the server is down by the given timeout, which may be shorter than that of the batches.
func (l *lane) isDownFor(now, timeout time.Duration) bool {
	return l.silence(now, true) >= max(timeout, l.gauge.patience())
}

// explain returns the error for a caller whose context has ended, and who has waited since the given time.
func (l *lane) explain(ctx context.Context, since time.Duration) error {
	for yielded := false; errors.Is(ctx.Err(), context.DeadlineExceeded); yielded = true {
		l.mu.Lock()
		now := l.batcher.now()
		isSilent := l.isSilent(now, now-since)
		l.mu.Unlock()
		if !isSilent {
			return &lateError{ctx.Err()}
		}
		if yielded {
			break
		}
		runtime.Gosched() // In a process that is short of CPU, a reply may have come and its sender not yet have run.
	}
	return ctx.Err()
}

// timeLeft returns how much longer a call has by its own timeout, which each step of its batch has whole, or else its error.
func (l *lane) timeLeft(b *batch, since, timeout time.Duration) (time.Duration, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := l.batcher.now()
	if left := max(b.trip.stepBegan(), since) + timeout - now; left > 0 {
		return left, nil
	}
	return 0, l.overdueError(now, timeout)
}

// overdueError is that of a call which has had no reply within the timeout. If others get through, or it was too much to ask, that is overload.
func (l *lane) overdueError(now, timeout time.Duration) error {
	if l.isDownFor(now, timeout/2) {
		return errOverdue(timeout)
	}
	return &lateError{errOverdue(timeout)}
}

// pauseAfter returns the pause before another try at a call that has failed after so long, or else the call's error.
// A slot that migrates is no outage, so its calls try for the whole timeout. Otherwise they do not once retries have not helped.
func (l *lane) pauseAfter(err error, waited, timeout time.Duration) (time.Duration, error) {
	if !isNotNow(err) {
		return 0, err
	}
	l.mu.Lock()
	isHopeless := l.unreadyAt != 0 && l.batcher.now()-l.unreadyAt >= min(retryTime, timeout/4)
	l.mu.Unlock()
	switch migrates := redis.IsTryAgainError(err); {
	case migrates && waited >= timeout:
		return 0, &lateError{err}
	case !migrates && (isHopeless || waited >= min(retryTime, timeout/4)):
		return 0, err
	}
	return min(max(waited/2, firstRetry), lastRetry), nil
}

// noteOutcome needs the lock. One lost connection is no outage, but a second in a row is.
func (l *lane) noteOutcome(key string, o *outcome) {
	now := l.batcher.now()
	switch {
	case o.silence != nil && l.hasLostBatch:
		l.markDown(key, o.silence)
	case o.served:
		l.heardAt, l.unreadyAt = now, 0
		l.batcher.routes.refreshIfUnknown()
	case o.silence == nil:
		l.heardAt = now
		if l.unreadyAt == 0 {
			l.unreadyAt = now
		}
	}
	l.hasLostBatch = o.silence != nil
}

// markDown needs the lock. key is one of the server's.
func (l *lane) markDown(key string, err error) {
	if l.down != nil {
		return
	}
	l.down, l.refusedAt = fmt.Errorf("%w: %w", errDown, err), l.batcher.now()
	for _, t := range []*track{&l.main, &l.bypass} {
		if t.pending != nil {
			l.end(t.pending, l.down)
			go t.pending.fail(l.down)
			t.pending = nil
		}
	}
	go func() {
		for !l.reopen(l.probe(key)) {
			l.batcher.routes.refresh() // A replica may have taken over.
			time.Sleep(probeGap)
		}
	}()
}

func (l *lane) reopen(alive bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !alive && l.batcher.now()-l.refusedAt < probeLife && l.batcher.users.Load() > 0 {
		return false
	}
	l.down, l.hasLostBatch = nil, !alive
	return true
}

// measure sends a probe, whose reply corrects the gauge. If neither it nor any other call is answered, the server is down. It needs the lock.
func (l *lane) measure(key string) {
	if l.isMeasuring {
		return
	}
	l.isMeasuring = true
	go func() {
		askedAt := l.batcher.now()
		alive := l.probe(key)
		l.mu.Lock()
		defer l.mu.Unlock()
		l.isMeasuring = false
		if !alive && l.heardAt < askedAt {
			l.markDown(key, errNoProbe)
		}
	}()
}

// probe reports whether the server of a key replies to a script that does nothing. It loads the given scripts on the way.
// It is also true if the key has gone to another lane. This one's next call then finds out.
func (l *lane) probe(key string, load ...*Script) bool {
	current, server := l.batcher.routes.laneOf(key)
	if current != l {
		return true
	}
	alive := make(chan bool, 1)
	go func() {
		b := new(batch)
		b.addKey(nil, &Target{Script: probeScript, Key: firstOf(key), Header: "probe"}, "").join()
		for _, script := range load {
			b.addKey(nil, &Target{Script: script, Key: firstOf(key)}, "").join()
		}
		t := &trip{batcher: l.batcher, isProbe: true, overdue: func() { alive <- false }}
		o := t.travel(context.Background(), server, b.pack())
		if o.served {
			l.mu.Lock()
			l.heardAt = l.batcher.now()
			l.gauge.observe(b, l.heardAt, o.roundTrip)
			l.mu.Unlock()
		}
		if o.inTime {
			alive <- o.silence == nil
		}
	}()
	return <-alive
}
