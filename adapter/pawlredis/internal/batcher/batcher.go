// Package batcher runs scripts on Redis for many goroutines at once.
//
// A call leaves at once if it can, and otherwise shares the next round trip with all that came meanwhile. It runs at most once.
// Its caller never waits on a socket, so a context holds whatever the client's options are.
package batcher

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// ErrClosed is the error of a call after Close.
var ErrClosed = errors.New("pawlredis: the limiter is closed")

// Batcher has goroutines only while there are calls under way, or a server is down.
type Batcher struct {
	client   redis.UniversalClient
	timeout  time.Duration
	keyspace keyspace

	// first serves a single server, and a cluster until mapped says that the client has learned its slots.
	first  lane
	mapped atomic.Bool
	// lanes maps the address of a server to its *lane.
	lanes sync.Map

	// mu keeps a goroutine from starting while closed is being closed.
	mu         sync.Mutex
	closed     chan struct{}
	goroutines sync.WaitGroup
}

// New returns a batcher that gives up on a round trip after the timeout.
func New(client redis.UniversalClient, timeout time.Duration) *Batcher {
	b := &Batcher{client: client, timeout: timeout, closed: make(chan struct{})}
	b.first.batcher = b
	b.keyspace.client, _ = client.(*redis.Client)
	return b
}

// Do runs a script and returns its reply. It keeps body. If ctx ends before the call has left, it never does.
func (b *Batcher) Do(ctx context.Context, target Target, body []byte) (string, error) {
	l, _ := b.laneOf(target.Key)
	sent, place, err := l.enqueue(call{Target: target, ctx: ctx, body: body})
	if err != nil {
		return "", err
	}
	select {
	case <-sent.done:
	case <-ctx.Done():
		return "", ctx.Err()
	}
	if sent.err != nil {
		return "", sent.err
	}
	r := sent.results[place]
	return r.reply, r.err
}

// laneOf does not block. The lane only groups calls: the client routes each, and follows a slot that has moved.
// own is the client of the lane's server alone.
func (b *Batcher) laneOf(key string) (l *lane, own redis.UniversalClient) {
	var server *redis.Client
	switch client := b.client.(type) {
	case *redis.ClusterClient:
		if b.mapped.Load() {
			server, _ = client.MasterForKey(context.Background(), key) // The call itself will meet the error.
		}
	case *redis.Ring:
		server, _ = client.GetShardClientForKey(key)
	}
	if server == nil {
		return &b.first, b.client
	}
	address := server.Options().Addr
	known, ok := b.lanes.Load(address)
	if !ok {
		known, _ = b.lanes.LoadOrStore(address, &lane{batcher: b})
	}
	return known.(*lane), server
}

// learnSlots may block until a cluster has said where its slots are.
func (b *Batcher) learnSlots(ctx context.Context, key string) {
	if cluster, ok := b.client.(*redis.ClusterClient); ok && !b.mapped.Load() {
		if _, err := cluster.MasterForKey(ctx, key); err == nil {
			b.mapped.Store(true)
		}
	}
}

// roundTrip sends the calls. If that takes too long it calls overdue, on another goroutine, and later reports that it was not in time.
func (b *Batcher) roundTrip(client redis.UniversalClient, calls []call, overdue func(error)) (results []result, inTime bool, err error) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	watchdog := time.AfterFunc(b.timeout, func() {
		cancel()
		overdue(fmt.Errorf("no reply within %v: %w", b.timeout, os.ErrDeadlineExceeded))
	})
	b.learnSlots(ctx, calls[0].Key)
	results, err = b.send(ctx, client, calls)
	return results, watchdog.Stop(), err
}

// start runs work on a goroutine, unless the batcher is closed. Close waits until work has called finished.
func (b *Batcher) start(work func(finished func())) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	select {
	case <-b.closed:
		return false
	default:
		b.goroutines.Add(1)
		go work(b.goroutines.Done)
		return true
	}
}

// Close waits for the calls under way. A round trip that was given up on ends when the client's own timeout does, or the client is closed.
// It must be called only once.
func (b *Batcher) Close() {
	b.mu.Lock()
	close(b.closed)
	b.mu.Unlock()
	b.goroutines.Wait()
}
