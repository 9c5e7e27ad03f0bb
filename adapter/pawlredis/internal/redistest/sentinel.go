//go:build unix

package redistest

import (
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/pawl/pawl/internal/testkit/redisserver"
)

const masterName = "main"

// Watched is a master and its replica, and a Sentinel that promotes the replica when the master has been silent for half a second.
type Watched struct {
	Master, Replica *Server
	sentinel        *Server
}

// StartWatched returns once the Sentinel knows the replica.
func StartWatched(t testing.TB) *Watched {
	w := &Watched{Master: Start(t)}
	w.Replica = Start(t, "--replicaof", "127.0.0.1", w.Master.port())
	w.Replica.awaitText("master_link_status:up", "info", "replication")
	w.sentinel = withClient(t, redisserver.StartSentinel(t,
		"sentinel monitor "+masterName+" 127.0.0.1 "+w.Master.port()+" 1",
		"sentinel down-after-milliseconds "+masterName+" 500",
		"sentinel failover-timeout "+masterName+" 3000"))
	w.sentinel.awaitText(w.Replica.Addr, "sentinel", "replicas", masterName)
	return w
}

// Client returns a new client that follows the Sentinel, and is closed with the test.
func (w *Watched) Client() *redis.Client {
	client := redis.NewFailoverClient(&redis.FailoverOptions{MasterName: masterName, SentinelAddrs: []string{w.sentinel.Addr}})
	w.Master.t.Cleanup(func() { _ = client.Close() })
	return client
}
