package batcher

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"
)

const (
	probeGap = 100 * time.Millisecond
	// A lane that nobody has asked for this long stops probing, and lets the next call find out.
	probeLife = 10 * time.Second
)

var (
	probeScript = NewScript("return {struct.pack('<d', 1)}", 0, func(string, Answer, int) string { return "" })
	errNoProbe  = errors.New("a probe got no reply")
	errSilent   = fmt.Errorf("earlier calls have had no reply: %w", os.ErrDeadlineExceeded)
)

// health is what a lane knows of the state of its server. The lane's lock guards it.
type health struct {
	// failed is set if the last batch got no reply, and unready if it got only errors.
	failed, unready bool
	// down is what calls fail with, at once, while the server is taken for dead. refusedAt is when the last one did.
	down      error
	refusedAt time.Duration
	// measuring is set while the probe of measure is out.
	measuring bool
}

// isServing reports whether the server is at work, for a caller who has waited in vain since the given time. It needs the lock.
// refused is set for a call that is not sent at all. It counts as an outage only if an earlier call has had no reply since that time.
func (l *lane) isServing(now, since time.Duration, refused bool) bool {
	g := &l.gauge
	switch {
	case g.servedAt == 0:
		// The first connection may still be on its way. A crowd must not be told of an outage that the timeout has yet to show.
		return g.calls >= light || refused
	case len(l.underWay) == 0 || g.servedAt > since+min(g.roundTrip+jitter, (now-since)/2):
		return true // Nothing has been asked, or something answered since the call could have reached the server.
	}
	oldest := l.underWay[0]
	askedAt := oldest.trip.firstSent()
	if askedAt == 0 {
		// It waits for a connection. That is no silence while others keep being done with theirs.
		if g.roundTrip > near {
			if count := l.handedOut(); count != oldest.handedOut {
				oldest.handedOut, oldest.poolMovedAt = count, now
			}
		}
		askedAt = max(oldest.leftAt, oldest.poolMovedAt)
	}
	if refused && askedAt > since {
		return true
	}
	return now < g.excusedUntil(oldest) || now-max(askedAt, g.servedAt) < max(g.patience(), (now-since)/2)
}

// isReady is false while retries have not helped, as when the server is loading a large file. Calls then fail without them.
func (l *lane) isReady() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return !l.unready
}

// noteOutcome needs the lock. One lost connection is no outage, but a second in a row is.
func (l *lane) noteOutcome(key string, o *outcome) {
	if o.silence != nil && l.failed {
		l.markDown(key, o.silence)
	}
	l.failed, l.unready = o.silence != nil, o.silence == nil && !o.served
	if o.served {
		l.batcher.routes.refreshIfUnknown()
	}
}

// markDown needs the lock. key is one of the server's.
func (l *lane) markDown(key string, err error) {
	if l.down != nil {
		return
	}
	l.down, l.refusedAt = fmt.Errorf("the server is taken for down until it answers again: %w", err), l.batcher.Now()
	l.failPending(l.down)
	l.batcher.start(func(finished func()) {
		defer finished()
		l.awaitLife(key)
	})
}

// awaitLife probes in the background until the lane may be used again.
func (l *lane) awaitLife(key string) {
	for !l.reopen(l.probe(key)) {
		l.batcher.routes.refresh() // A replica may have taken over.
		select {
		case <-time.After(probeGap):
		case <-l.batcher.closed:
			return
		}
	}
}

func (l *lane) reopen(alive bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !alive && l.batcher.Now()-l.refusedAt < probeLife {
		return false
	}
	l.down, l.failed = nil, !alive
	return true
}

// measure sends a probe, whose reply corrects the gauge. If neither it nor any other call is answered, the server is taken for down.
// It needs the lock.
func (l *lane) measure(key string) {
	if l.measuring {
		return
	}
	l.measuring = l.batcher.start(func(finished func()) {
		defer finished()
		askedAt := l.batcher.Now()
		alive := l.probe(key)
		l.mu.Lock()
		defer l.mu.Unlock()
		l.measuring = false
		if !alive && l.gauge.servedAt < askedAt {
			l.markDown(key, errNoProbe)
		}
	})
}

// probe reports whether the server of a key replies to a script that does nothing.
// It is also true if the key has gone to another lane. This one's next call then finds out.
func (l *lane) probe(key string) bool {
	current, server := l.batcher.routes.laneOf(key)
	if current != l {
		return true
	}
	alive := make(chan bool, 1)
	go func() {
		b := new(batch)
		b.addKey(l, &Target{Script: probeScript, Key: firstOf(key), Header: "probe"}, "").join()
		t := &trip{batcher: l.batcher, overdue: func(error) { alive <- false }}
		o := t.travel(context.Background(), server, b.pack(), false)
		if o.served {
			l.mu.Lock()
			l.gauge.observe(b, l.batcher.Now(), o.roundTrip)
			l.mu.Unlock()
		}
		if o.inTime {
			alive <- o.silence == nil
		}
	}()
	return <-alive
}
