package batcher

import (
	"cmp"
	"context"
	"strconv"
	"sync"

	"github.com/redis/go-redis/v9"
)

const (
	// So many round trips are under way at once. For a near server, that is so that it has work while the client reads replies.
	// For a distant one, they leave at even gaps, and a call waits for one gap at most.
	nearSenders, distantSenders = 4, 8
	// bypassSenders are besides those. With them a lane has as many connections as go-redis keeps for pipelines by default.
	bypassSenders = 2
	// warmUpKeys find nearly every server of a cluster of a hundred.
	warmUpKeys = 512
)

// connections is how many of the client's connections a lane uses. To open one takes several round trips,
// so at a distance probes do that while batches keep to those that are open. The lane's lock guards it.
type connections struct {
	// most is for the main track and mostForBypass for the other, so that neither waits for the client's pool. open counts those of the first that are.
	most, mostForBypass, open int
	// isConnecting is set while the probes are out.
	isConnecting bool
}

// connectionsOf is given the client of one server, or nil if that is not known.
func connectionsOf(server redis.UniversalClient) connections {
	pool := distantSenders + bypassSenders
	if client, ok := server.(interface{ Options() *redis.Options }); ok {
		o := client.Options()
		pool = min(o.PoolSize, cmp.Or(o.MaxActiveConns, o.PoolSize)) + max(cmp.Or(o.PipelinePoolSize, redis.DefaultPipelinePoolSize), 0)
	}
	bypass := min(max(pool/4, 1), bypassSenders)
	return connections{most: min(max(pool-bypass, 1), distantSenders), mostForBypass: bypass, open: 1}
}

// connect has the client open the lane's other connections, by probes that are out together.
func (l *lane) connect(key string) {
	more := l.most + l.mostForBypass - l.open
	if l.isConnecting || l.open >= l.most {
		return
	}
	l.isConnecting = true
	go func() {
		var probes sync.WaitGroup
		for range more {
			probes.Go(func() { l.probe(key) })
		}
		probes.Wait()
		l.mu.Lock()
		defer l.mu.Unlock()
		l.open, l.isConnecting = l.most, false
	}()
}

// warmUp opens a connection to each server, measures its round trip and loads the scripts. A failure is left for the first call to meet.
func (b *Batcher) warmUp(scripts []*Script) {
	_ = b.routes.await(context.Background()) // Only its context can fail it.
	seen := map[*lane]bool{}
	for i := range warmUpKeys {
		key := "pawl:probe:" + strconv.Itoa(i)
		if l, _ := b.routes.laneOf(key); !seen[l] {
			seen[l] = true
			go l.probe(key, scripts...)
		}
	}
}
