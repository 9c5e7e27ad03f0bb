//go:build unix

package redisserver

import (
	"bytes"
	"context"
	"net"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl/internal/precise"
)

// Proxy passes connections on to a server. It can put the server at a distance, and lose a reply.
type Proxy struct {
	Addr string
	// DropNext has the next reply discarded and its connection closed. The server has run the command by then.
	DropNext  atomic.Bool
	roundTrip atomic.Int64
}

// Proxy starts a proxy that adds so much to each round trip, and ends with the test.
func (s *Server) Proxy(roundTrip time.Duration) *Proxy {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(func() { _ = listener.Close() })
	p := &Proxy{Addr: listener.Addr().String()}
	p.SetRoundTrip(roundTrip)
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			server, err := net.Dial("tcp", s.Addr)
			if err != nil {
				_ = client.Close() // That tells the client.
				continue
			}
			go p.relay(client, server, new(atomic.Bool))
			go p.relay(server, client, &p.DropNext)
		}
	}()
	return p
}

// SetRoundTrip applies to the bytes that come from now on.
func (p *Proxy) SetRoundTrip(d time.Duration) { p.roundTrip.Store(int64(d)) }

// relay delays each piece by half of the round trip, and reads on meanwhile, as a long wire does.
// It has no errors to report: each ends the connection, which the client then sees.
func (p *Proxy) relay(from, to net.Conn, drop *atomic.Bool) {
	type piece struct {
		data []byte
		due  time.Time
	}
	wire := make(chan piece, 1024)
	defer close(wire)
	go func() {
		for next := range wire {
			precise.Sleep(context.Background(), time.Until(next.due))
			_, _ = to.Write(next.data)
		}
		_ = to.Close()
	}()
	buffer := make([]byte, 1<<16)
	for n, err := from.Read(buffer); err == nil && !drop.Swap(false); n, err = from.Read(buffer) {
		wire <- piece{bytes.Clone(buffer[:n]), time.Now().Add(time.Duration(p.roundTrip.Load() / 2))}
	}
}
