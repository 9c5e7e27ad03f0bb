package pawlhttp_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl/adapter/pawlhttp"
	"github.com/pawl/pawl/internal/testkit/check"
)

// pipes is a listener in memory, so that a real server fits in a bubble.
type pipes chan net.Conn

func (p pipes) Accept() (net.Conn, error) {
	if conn, ok := <-p; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (p pipes) Close() error   { close(p); return nil }
func (p pipes) Addr() net.Addr { return &net.UnixAddr{} }

// post sends a request in two pieces, with a pause between them.
func (p pipes) post(body string, pause time.Duration) net.Conn {
	client, server := net.Pipe()
	p <- server
	go func() { // The connection may close first.
		_, _ = fmt.Fprintf(client, "POST / HTTP/1.1\r\nHost: a.test\r\nContent-Length: %d\r\n\r\n%s", len(body), body[:1])
		time.Sleep(pause)
		_, _ = io.WriteString(client, body[1:])
	}()
	synctest.Wait()
	return client
}

func TestClientThatLeavesDuringTheWaitIsNotServed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		served := make(chan string, 5)
		listener, start := make(pipes), time.Now()
		server := &http.Server{Handler: pawlhttp.Middleware(keyed("1/s"), pawlhttp.MaxWait(time.Minute))(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			at := time.Since(start)
			body := check.Must(io.ReadAll(r.Body))
			served <- fmt.Sprintf("%.6s %d at %v", body, len(body), at)
		}))}
		go func() { check.Is(t, server.Serve(listener), http.ErrServerClosed) }()
		first, leaver := listener.post("first", 0), listener.post("leaver", 0)
		conns := []net.Conn{first, listener.post("slow", 1500*ms), listener.post(strings.Repeat("full", 16<<10), 0), listener.post(strings.Repeat("large", 1e5), 0)}
		time.Sleep(500 * ms)
		check.Is(t, leaver.Close(), nil)
		for _, conn := range conns {
			response, err := http.ReadResponse(bufio.NewReader(conn), nil)
			check.Must(0, err)
			check.Is(t, response.Body.Close(), nil)
			check.Equal(t, "status", response.StatusCode, http.StatusOK)
		}
		check.Is(t, server.Close(), nil)
		check.Equal(t, "requests served", len(served), 4)
		check.Same(t, "served", []string{<-served, <-served, <-served, <-served}, "first 5 at 0s", "slow 4 at 1.5s", "fullfu 65536 at 2s", "largel 500000 at 3s")
	})
}
