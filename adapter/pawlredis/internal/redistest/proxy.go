//go:build unix

package redistest

import (
	"io"
	"net"
	"sync/atomic"
)

// Proxy passes connections on to a server, and can lose a reply.
type Proxy struct {
	Addr string
	// DropNext has the next reply discarded and its connection closed. The server has run the command by then.
	DropNext atomic.Bool
}

// Proxy starts a proxy that ends with the test.
func (s *Server) Proxy() *Proxy {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(func() { _ = listener.Close() })
	p := &Proxy{Addr: listener.Addr().String()}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go p.relay(client, s.Addr)
		}
	}()
	return p
}

// relay has no errors to report: each ends the connection, which the client then sees.
func (p *Proxy) relay(client net.Conn, addr string) {
	defer func() { _ = client.Close() }()
	server, err := net.Dial("tcp", addr)
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(server, client)
		_ = server.Close()
	}()
	reply := make([]byte, 1<<16)
	for n, err := server.Read(reply); err == nil && !p.DropNext.Swap(false); n, err = server.Read(reply) {
		_, _ = client.Write(reply[:n])
	}
}
