//go:build unix

package redisserver

import (
	"bytes"
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl/internal/precise"
)

// Proxy passes connections on to a server. It can put the server at a distance, cap its throughput, and lose a reply.
type Proxy struct {
	Addr string
	// DropNext has the reply to the next command for a key discarded, and its connection closed. The server has run the command by then.
	// That passes over the probes which a new client sends in the background.
	DropNext   atomic.Bool
	roundTrip  atomic.Int64
	takesTurns atomic.Bool

	// mu guards the rest. busyUntil is when the keys that have come so far, on any connection, have had their keyTime.
	mu        sync.Mutex
	keyTime   time.Duration
	busyUntil time.Time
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
			dropsReply := new(atomic.Bool)
			go p.relay(client, server, new(atomic.Bool), func(request []byte) time.Duration {
				if bytes.Count(request, []byte("pawl:")) > bytes.Count(request, []byte("pawl:probe:")) && p.DropNext.Swap(false) {
					dropsReply.Store(true)
				}
				return p.waitForTurn(request)
			})
			go p.relay(server, client, dropsReply, func([]byte) time.Duration { return 0 })
		}
	}()
	return p
}

// SetRoundTrip applies to the bytes that come from now on.
func (p *Proxy) SetRoundTrip(d time.Duration) { p.roundTrip.Store(int64(d)) }

// SetCapacity lets so many of pawl's keys reach the server in a second. One machine cannot offer ten times what a real server can do,
// and a server that was slowed by work would vary with the machine's speed.
func (p *Proxy) SetCapacity(keys int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.keyTime = time.Second / time.Duration(keys)
}

// TakeTurns has connections share the capacity as on a real server, which reads a little from each in turn. Otherwise all keys go in the order in which they came.
func (p *Proxy) TakeTurns() { p.takesTurns.Store(true) }

// waitForTurn returns how long the capacity holds up a piece of a request. When connections take turns, it waits for that itself.
func (p *Proxy) waitForTurn(data []byte) time.Duration {
	const keysInTurn = 16
	keys := bytes.Count(data, []byte("pawl:"))
	if !p.takesTurns.Load() {
		return p.book(keys)
	}
	for ; keys > 0; keys -= keysInTurn {
		precise.Sleep(context.Background(), p.book(min(keys, keysInTurn)))
	}
	return 0
}

// book returns how long it is until the server has had the time for so many more keys.
func (p *Proxy) book(keys int) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.keyTime == 0 {
		return 0
	}
	wait := max(time.Until(p.busyUntil), 0) + time.Duration(keys)*p.keyTime
	p.busyUntil = time.Now().Add(wait)
	return wait
}

// relay delays each piece by half of the round trip, and reads on meanwhile, as a long wire does.
// It has no errors to report: each ends the connection, which the client then sees.
func (p *Proxy) relay(from, to net.Conn, drop *atomic.Bool, delay func([]byte) time.Duration) {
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
		held := delay(buffer[:n])
		wire <- piece{bytes.Clone(buffer[:n]), time.Now().Add(time.Duration(p.roundTrip.Load()/2) + held)}
	}
}
