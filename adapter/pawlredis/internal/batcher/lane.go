package batcher

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// maxSenders round trips are under way at once, so that the server has work while the client reads replies.
	maxSenders = 4
	// maxCalls bounds the time for which one batch occupies the server.
	maxCalls = 128

	probeGap = 100 * time.Millisecond
	// A lane that nobody has asked for this long stops probing, and lets the next call find out.
	probeLife = 10 * time.Second
)

var probeScript = NewScript("return {'up'}", 2, false)

// lane carries the calls for one server, so that a dead one delays no other's.
type lane struct {
	batcher *Batcher

	mu sync.Mutex
	// queue has the batches that have not left. Only the last can have room.
	queue   []*batch
	senders int
	// lastSize is the number of calls in the batch that left last, and a guess at the next.
	lastSize int
	// failed is set if the last batch got no reply.
	failed bool
	// down is what calls fail with, at once, while the server is taken for dead. refusedAt is when the last one did.
	down      error
	refusedAt time.Time
}

// enqueue puts a call in the next batch, and returns its place there.
func (l *lane) enqueue(c call) (*batch, int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.down != nil {
		l.refusedAt = time.Now()
		return nil, 0, l.down
	}
	if len(l.queue) == 0 || len(l.queue[len(l.queue)-1].calls) == maxCalls {
		if l.senders < maxSenders {
			if !l.batcher.start(l.sendAll) {
				return nil, 0, ErrClosed
			}
			l.senders++
		}
		l.queue = append(l.queue, &batch{calls: make([]call, 0, l.lastSize), done: make(chan struct{})})
	}
	b := l.queue[len(l.queue)-1]
	b.calls = append(b.calls, c)
	return b, len(b.calls) - 1, nil
}

// sendAll is a sender. It calls finished when it has no more to do, or is given up on.
func (l *lane) sendAll(finished func()) {
	for b := l.next(); b != nil; b = l.next() {
		results, inTime, err := l.batcher.roundTrip(l.batcher.client, b.calls, func(err error) {
			l.complete(b, nil, err, true)
			finished()
		})
		if !inTime {
			return
		}
		l.complete(b, results, err, false)
	}
	finished()
}

func (l *lane) next() *batch {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lastSize > 1 || l.senders > 1 {
		// The callers that a batch has just woken may be about to ask again. Without this, the first would be sent alone.
		l.mu.Unlock()
		runtime.Gosched()
		l.mu.Lock()
	}
	if len(l.queue) == 0 {
		l.senders--
		return nil
	}
	b := l.queue[0]
	l.queue, l.lastSize = slices.Delete(l.queue, 0, 1), len(b.calls)
	return b
}

// complete ends a batch. One lost connection is no outage, but a second in a row is, and so is a batch that is overdue.
func (l *lane) complete(b *batch, results []result, err error, overdue bool) {
	defer close(b.done)
	b.results, b.err = results, err
	l.mu.Lock()
	defer l.mu.Unlock()
	outage := overdue || err != nil && l.failed
	l.failed = err != nil
	if overdue {
		l.senders--
	}
	if !outage || l.down != nil {
		return
	}
	l.down, l.refusedAt = fmt.Errorf("the server is taken for down until it answers again: %w", err), time.Now()
	for _, waiting := range l.queue {
		waiting.err = l.down
		close(waiting.done)
	}
	l.queue = nil
	key := b.calls[0].Key
	l.batcher.start(func(finished func()) {
		defer finished()
		l.probe(key)
	})
}

// probe asks for a sign of life in the background, by a key that was the server's, until the lane may be used again.
func (l *lane) probe(key string) {
	for !l.reopen(l.answers(key)) {
		if cluster, ok := l.batcher.client.(*redis.ClusterClient); ok {
			cluster.ReloadState(context.Background()) // A replica may have taken over.
		}
		select {
		case <-time.After(probeGap):
		case <-l.batcher.closed:
			return
		}
	}
}

// answers is also true if the key has gone to another lane. This one's next call then finds out.
func (l *lane) answers(key string) bool {
	current, server := l.batcher.laneOf(key)
	if current != l {
		return true
	}
	outcome := make(chan error, 1)
	go func() {
		calls := []call{{Target: Target{Script: probeScript, Key: key}, ctx: context.Background()}}
		if _, inTime, err := l.batcher.roundTrip(server, calls, func(err error) { outcome <- err }); inTime {
			outcome <- err
		}
	}()
	return <-outcome == nil
}

func (l *lane) reopen(alive bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !alive && time.Since(l.refusedAt) < probeLife {
		return false
	}
	l.down, l.failed = nil, !alive
	return true
}
