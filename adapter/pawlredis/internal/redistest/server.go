//go:build unix

// Package redistest gives tests real servers and clusters, with clients.
package redistest

import (
	"cmp"
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/pawl/pawl/internal/testkit/redisserver"
)

// Server is a process with a client that has the default options.
type Server struct {
	*redisserver.Server
	Admin *redis.Client
	t     testing.TB
}

// Start is redisserver.Start.
func Start(t testing.TB, args ...string) *Server {
	t.Helper()
	return withClient(t, redisserver.Start(t, args...))
}

func withClient(t testing.TB, process *redisserver.Server) *Server {
	s := &Server{Server: process, t: t}
	s.Admin = s.Client(&redis.Options{})
	return s
}

// Client returns a new client, which is closed with the test.
func (s *Server) Client(options *redis.Options) *redis.Client {
	options.Addr = cmp.Or(options.Addr, s.Addr)
	client := redis.NewClient(options)
	s.t.Cleanup(func() { _ = client.Close() })
	return client
}

// Do runs a command that must succeed.
func (s *Server) Do(args ...any) *redis.Cmd {
	cmd := s.Admin.Do(context.Background(), args...)
	if cmd.Err() != nil {
		panic(fmt.Sprint(args, cmd.Err())) // A fuzz target may not use the TB that started the server.
	}
	return cmd
}

// Save writes the data to disk, for the next Run. The server refuses that while it is still writing a copy for a replica.
func (s *Server) Save() {
	s.awaitText("rdb_bgsave_in_progress:0", "info", "persistence")
	s.Do("save")
}

// Distant returns a new client whose round trips take so much longer, and the proxy that sees to that.
func (s *Server) Distant(roundTrip time.Duration) (*redis.Client, *redisserver.Proxy) {
	proxy := s.Proxy(roundTrip)
	return s.Client(&redis.Options{Addr: proxy.Addr}), proxy
}
