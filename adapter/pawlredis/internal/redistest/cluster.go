//go:build unix

package redistest

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/pawl/pawl/internal/testkit/check"
)

const slots = 16384

// Cluster is three masters, each with a third of the slots.
type Cluster struct {
	Masters []*Server
	t       testing.TB
}

// StartCluster returns once every master serves.
func StartCluster(t testing.TB) *Cluster {
	c := &Cluster{t: t}
	for i := range 3 {
		master := c.join()
		master.AddSlots(i*slots/3, (i+1)*slots/3)
		c.Masters = append(c.Masters, master)
	}
	for _, master := range c.Masters {
		master.awaitText(fmt.Sprint("cluster_slots_ok:", slots), "cluster", "info")
		master.awaitText("cluster_state:ok", "cluster", "info")
	}
	return c
}

func (c *Cluster) join() *Server {
	s := Start(c.t, "--cluster-enabled", "yes", "--cluster-node-timeout", "1500", "--cluster-require-full-coverage", "no")
	if len(c.Masters) > 0 {
		s.Do("cluster", "meet", "127.0.0.1", c.Masters[0].port())
	}
	return s
}

// AddSlots gives a server the slots from first up to end.
func (s *Server) AddSlots(first, end int) {
	command := []any{"cluster", "addslots"}
	for slot := first; slot < end; slot++ {
		command = append(command, slot)
	}
	s.Do(command...)
}

// AddReplica returns a replica that has caught up with its master, and that all masters know as such.
func (c *Cluster) AddReplica(of *Server) *Server {
	replica := c.join()
	check.Eventually(c.t, func() error { return replica.Admin.ClusterReplicate(context.Background(), of.id()).Err() })
	replica.awaitText("master_link_status:up", "info", "replication")
	for _, master := range c.Masters {
		master.awaitText("slave "+of.id(), "cluster", "nodes")
	}
	return replica
}

// AwaitFailure returns once the other masters have marked one as failed.
func (c *Cluster) AwaitFailure(dead *Server) {
	for _, master := range c.Masters {
		if master != dead {
			master.awaitText("master,fail ", "cluster", "nodes")
		}
	}
}

// Addrs returns the addresses of the masters.
func (c *Cluster) Addrs() (addrs []string) {
	for _, master := range c.Masters {
		addrs = append(addrs, master.Addr)
	}
	return addrs
}

// Client returns a new client, which is closed with the test.
func (c *Cluster) Client() *redis.ClusterClient {
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: c.Addrs()})
	c.t.Cleanup(func() { _ = client.Close() })
	return client
}

// Owner returns the master that serves a key.
func (c *Cluster) Owner(key string) *Server {
	return c.Masters[slices.IndexFunc(c.Masters, func(s *Server) bool { return s.Admin.Exists(context.Background(), key).Err() == nil })]
}

// Reshard moves a key's slot to the next master, step by step as redis-cli does. It calls between after each step.
func (c *Cluster) Reshard(key string, between func()) {
	from := c.Owner(key)
	to := c.Masters[(slices.Index(c.Masters, from)+1)%len(c.Masters)]
	slot := from.Do("cluster", "keyslot", key).Val()
	to.Do("cluster", "setslot", slot, "importing", from.id())
	from.Do("cluster", "setslot", slot, "migrating", to.id())
	between()
	from.Do("migrate", "127.0.0.1", to.port(), key, 0, 5000)
	between()
	to.Do("cluster", "setslot", slot, "node", to.id())
	for _, master := range c.Masters {
		master.Do("cluster", "setslot", slot, "node", to.id())
	}
	between()
}

func (s *Server) id() string { return fmt.Sprint(s.Do("cluster", "myid").Val()) }

func (s *Server) port() string {
	_, port, _ := net.SplitHostPort(s.Addr) // Start made the address.
	return port
}

func (s *Server) awaitText(want string, command ...any) {
	check.Eventually(s.t, func() error {
		if got := fmt.Sprint(s.Do(command...).Val()); !strings.Contains(got, want) {
			return fmt.Errorf("%v lacks %q:\n%s", command, want, got)
		}
		return nil
	})
}
