package batcher

import (
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// regrowth is the time after a batch has had to wait for a connection until the lane tries one more.
const regrowth = 5 * time.Second

// connections is how many of the client's connections a lane to a distant server uses. To open one takes several round trips,
// so probes do that while batches keep to those that are open. Other limiters may share the client's pool, so a lane whose
// batch has had to wait for a connection makes do with fewer. The lane's lock guards it.
type connections struct {
	// server is nil if the lane's client is not known.
	server *redis.Client
	usable int
	// connecting is set while the probes are out.
	connecting bool
	// changedAt is when usable was last cut or has since grown, or 0.
	changedAt time.Duration
	// waits is the pool's count of waits for a connection, as last seen.
	waits uint32
}

// connect has the client open more connections, by probes that are out together.
func (l *lane) connect(key string) {
	more := distantSenders - l.usable
	if l.changedAt != 0 {
		more = min(more, int((l.batcher.Now()-l.changedAt)/regrowth))
	}
	if l.connecting || more <= 0 {
		return
	}
	l.connecting = l.batcher.start(func(finished func()) {
		defer finished()
		var probes sync.WaitGroup
		for range more {
			probes.Go(func() { l.probe(key) })
		}
		probes.Wait()
		l.mu.Lock()
		defer l.mu.Unlock()
		l.usable, l.connecting = l.usable+more, false
		if l.changedAt != 0 {
			l.changedAt = l.batcher.Now()
		}
	})
}

// noteConnecting takes the time for which a batch has waited for its connection.
func (l *lane) noteConnecting(b *batch, took time.Duration) {
	if l.gap() > 0 && l.usable > 1 && b.leftAt > l.changedAt && took > l.gauge.roundTrip/2+jitter && l.poolWasShort() {
		share := time.Duration(l.usable) * l.gauge.roundTrip / (l.gauge.roundTrip + took)
		l.usable, l.changedAt = max(min(l.usable/2, int(share)), 1), l.batcher.Now()
	}
}

// poolWasShort reports whether anyone may have waited for a connection since the last call. If not, a slow batch has only opened one.
func (c *connections) poolWasShort() bool {
	if c.server == nil {
		return true
	}
	stats, before := c.server.PoolStats(), c.waits
	c.waits = stats.WaitCount
	if stats.PipelineStats != nil {
		c.waits += stats.PipelineStats.WaitCount
	}
	return c.waits != before
}

// handedOut counts the times that the client has handed out an open connection. The count stands still while the server is silent,
// as no connection is then returned.
func (c *connections) handedOut() uint32 {
	if c.server == nil {
		return 0
	}
	stats := c.server.PoolStats()
	if stats.PipelineStats != nil {
		return stats.Hits + stats.PipelineStats.Hits
	}
	return stats.Hits
}
