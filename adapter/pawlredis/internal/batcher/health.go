package batcher

import (
	"context"
	"errors"
	"fmt"
	"sync"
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
)

// health is what a lane knows of the state of its server. The lane's lock guards it.
type health struct {
	// failed is set if the last batch got no reply, and unready if it got only errors.
	failed, unready bool
	// down is what calls fail with, at once, while the server is taken for dead. refusedAt is when the last one did.
	down      error
	refusedAt time.Duration
	// measuring is set while a probe is out for the round trip.
	measuring bool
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

// measure is for a lane that has refused a call, and needs the lock. If nothing is under way, nothing else would correct its gauge.
func (l *lane) measure(key string) {
	if l.senders > 0 || l.measuring {
		return
	}
	l.measuring = l.batcher.start(func(finished func()) {
		defer finished()
		alive := l.probe(key)
		l.mu.Lock()
		defer l.mu.Unlock()
		l.measuring = false
		if !alive {
			l.markDown(key, errNoProbe)
		}
	})
}

// connect has the client open n more connections, by probes that are out together. It needs the lock.
func (l *lane) connect(key string, n int) {
	if l.connecting {
		return
	}
	l.connecting = l.batcher.start(func(finished func()) {
		defer finished()
		var probes sync.WaitGroup
		for range n {
			probes.Go(func() { l.probe(key) })
		}
		probes.Wait()
		l.mu.Lock()
		defer l.mu.Unlock()
		l.connections, l.connecting = l.connections+n, false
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
		b.addKey(l, &Target{Script: probeScript, Key: key, Header: "probe"}, "").join()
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
