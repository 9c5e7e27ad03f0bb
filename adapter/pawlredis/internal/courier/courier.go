// Package courier runs scripts on Redis for many goroutines at once.
//
// A call leaves at once if it can, and otherwise shares the next round trip with all that came meanwhile. It runs at most once.
// Its caller never waits on a socket, so a context holds whatever the client's options are.
package courier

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

// Courier has goroutines only while there are calls under way, or a server is down.
type Courier struct {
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

// New returns a courier that gives up on a round trip after the timeout.
func New(client redis.UniversalClient, timeout time.Duration) *Courier {
	c := &Courier{client: client, timeout: timeout, closed: make(chan struct{})}
	c.first.courier = c
	c.keyspace.client, _ = client.(*redis.Client)
	return c
}

// Do runs a script and returns its reply. It keeps body. If ctx ends before the call has left, it never does.
func (c *Courier) Do(ctx context.Context, target Target, body []byte) (string, error) {
	l, _ := c.laneOf(target.Key)
	f, place, err := l.board(call{Target: target, ctx: ctx, body: body})
	if err != nil {
		return "", err
	}
	select {
	case <-f.done:
	case <-ctx.Done():
		return "", ctx.Err()
	}
	if f.err != nil {
		return "", f.err
	}
	r := f.results[place]
	return r.reply, r.err
}

// laneOf does not block. The lane only groups calls: the client routes each, and follows a slot that has moved.
// own is the client of the lane's server alone.
func (c *Courier) laneOf(key string) (l *lane, own redis.UniversalClient) {
	var server *redis.Client
	switch client := c.client.(type) {
	case *redis.ClusterClient:
		if c.mapped.Load() {
			server, _ = client.MasterForKey(context.Background(), key) // The call itself will meet the error.
		}
	case *redis.Ring:
		server, _ = client.GetShardClientForKey(key)
	}
	if server == nil {
		return &c.first, c.client
	}
	address := server.Options().Addr
	known, ok := c.lanes.Load(address)
	if !ok {
		known, _ = c.lanes.LoadOrStore(address, &lane{courier: c})
	}
	return known.(*lane), server
}

// learnSlots may block until a cluster has said where its slots are.
func (c *Courier) learnSlots(ctx context.Context, key string) {
	if cluster, ok := c.client.(*redis.ClusterClient); ok && !c.mapped.Load() {
		if _, err := cluster.MasterForKey(ctx, key); err == nil {
			c.mapped.Store(true)
		}
	}
}

// roundTrip sends the calls. If that takes too long it calls overdue, on another goroutine, and later reports that it was not in time.
func (c *Courier) roundTrip(client redis.UniversalClient, calls []call, overdue func(error)) (results []result, inTime bool, err error) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	watchdog := time.AfterFunc(c.timeout, func() {
		cancel()
		overdue(fmt.Errorf("no reply within %v: %w", c.timeout, os.ErrDeadlineExceeded))
	})
	c.learnSlots(ctx, calls[0].Key)
	results, err = c.send(ctx, client, calls)
	return results, watchdog.Stop(), err
}

// start runs work on a goroutine, unless the courier is closed. Close waits until work has called finished.
func (c *Courier) start(work func(finished func())) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	select {
	case <-c.closed:
		return false
	default:
		c.goroutines.Add(1)
		go work(c.goroutines.Done)
		return true
	}
}

// Close waits for the calls under way. A round trip that was given up on ends when the client's own timeout does, or the client is closed.
// It must be called only once.
func (c *Courier) Close() {
	c.mu.Lock()
	close(c.closed)
	c.mu.Unlock()
	c.goroutines.Wait()
}
