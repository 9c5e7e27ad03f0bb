package batcher

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// unknownGap spaces the attempts to learn the servers of a client that answers calls, but has not told them.
const unknownGap = 10 * time.Second

// These are what the clients of a cluster and a ring have, and types that embed them.
type (
	clusterClient interface {
		MasterForKey(ctx context.Context, key string) (*redis.Client, error)
		ReloadState(ctx context.Context)
	}
	ringClient interface {
		GetShardClientForKey(key string) (*redis.Client, error)
	}
)

// routes finds the lane of a key's server. A lane only groups calls: the client routes each, and follows a slot that has moved.
// A client that shows no servers may be a wrapper around that of a cluster, so it is asked for the cluster's slots.
type routes struct {
	batcher *Batcher
	// rest is the lane of a single server, and of keys whose server is not known.
	rest *lane
	// lanes maps the address of a server to its *lane.
	lanes sync.Map
	// known is set once laneOf has all that it can get. slots is nil unless a wrapper has told them.
	known atomic.Bool
	slots atomic.Pointer[[slotCount]*lane]

	// tried is closed when the first attempt to learn the servers has ended or is overdue.
	tried     chan struct{}
	trying    sync.Once
	learning  atomic.Bool
	attemptAt atomic.Int64
}

func (r *routes) init(b *Batcher) {
	r.batcher, r.rest, r.tried = b, b.newLane(b.client), make(chan struct{})
	switch b.client.(type) {
	case *redis.Client, ringClient:
		r.known.Store(true)
	}
}

// await has the first calls wait until the servers are known. In one lane, a dead server would hold up the keys of all.
func (r *routes) await(ctx context.Context) error {
	if r.known.Load() {
		return nil
	}
	r.trying.Do(func() {
		tried := sync.OnceFunc(func() { close(r.tried) })
		overdue := time.AfterFunc(r.batcher.timeout(), tried)
		go func() {
			r.learn()
			overdue.Stop()
			tried()
		}()
	})
	select {
	case <-r.tried:
		return nil
	case <-ctx.Done():
		if errors.Is(ctx.Err(), context.DeadlineExceeded) { // This is part of the first handshake, which is no outage.
			return &lateError{ctx.Err()}
		}
		return ctx.Err()
	}
}

// laneOf does not block. own is the client of the lane's server alone, if there is one.
func (r *routes) laneOf(key string) (l *lane, own redis.UniversalClient) {
	var server *redis.Client
	key = firstOf(key)
	switch client := r.batcher.client.(type) {
	case clusterClient:
		if r.known.Load() {
			server, _ = client.MasterForKey(context.Background(), key) // The call itself will meet the error.
		}
	case ringClient:
		server, _ = client.GetShardClientForKey(key)
	default:
		if slots := r.slots.Load(); slots != nil && slots[slotOf(key)] != nil {
			return slots[slotOf(key)], client
		}
	}
	if server == nil {
		return r.rest, r.batcher.client
	}
	return r.laneAt(server.Options().Addr, server), server
}

func (r *routes) laneAt(address string, server redis.UniversalClient) *lane {
	l, ok := r.lanes.Load(address)
	if !ok {
		l, _ = r.lanes.LoadOrStore(address, r.batcher.newLane(server))
	}
	return l.(*lane)
}

// refresh learns the servers anew in the background, as one of them may have been replaced.
func (r *routes) refresh() {
	if cluster, ok := r.batcher.client.(clusterClient); ok && r.known.Load() {
		cluster.ReloadState(context.Background())
	} else if (!r.known.Load() || r.slots.Load() != nil) && r.learning.CompareAndSwap(false, true) {
		go func() {
			defer r.learning.Store(false)
			r.learn()
		}()
	}
}

func (r *routes) refreshIfUnknown() {
	if !r.known.Load() && r.batcher.now()-time.Duration(r.attemptAt.Load()) > unknownGap {
		r.refresh()
	}
}

// learn may block for as long as the client's own timeouts allow.
func (r *routes) learn() {
	r.attemptAt.Store(int64(r.batcher.now()))
	ctx := context.Background()
	if cluster, ok := r.batcher.client.(clusterClient); ok {
		if _, err := cluster.MasterForKey(ctx, ""); err == nil || errors.Is(err, redis.ErrClusterTopologyUnhealthy) {
			r.known.Store(true)
		}
		return
	}
	ranges, err := r.batcher.client.ClusterSlots(ctx).Result()
	if err == nil {
		slots := new([slotCount]*lane)
		for _, owned := range ranges {
			for slot := max(owned.Start, 0); slot <= min(owned.End, slotCount-1) && len(owned.Nodes) > 0; slot++ {
				slots[slot] = r.laneAt(owned.Nodes[0].Addr, nil)
			}
		}
		r.slots.Store(slots)
	}
	if err == nil || isReply(err) && !isNotNow(err) { // A single server says that it is no cluster.
		r.known.Store(true)
	}
}

const slotCount = 16384

// slotOf is the CRC-16/XMODEM by which a cluster places a key.
func slotOf(key string) int {
	var crc uint16
	key = hashTag(key)
	for i := range len(key) {
		x := crc>>8 ^ uint16(key[i])
		x ^= x >> 4
		crc = crc<<8 ^ x<<12 ^ x<<5 ^ x
	}
	return int(crc % slotCount)
}

// hashTag returns what a cluster or a ring places a key by.
func hashTag(key string) string {
	_, rest, _ := strings.Cut(key, "{")
	if tag, _, closed := strings.Cut(rest, "}"); closed && tag != "" {
		return tag
	}
	return key
}
