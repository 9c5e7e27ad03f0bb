// Overload sends a server three times what its database can serve, first without a limit and then behind one that finds itself.
//
// With -listen it only serves, for a load generator such as wrk: the handlers at /limited and /unlimited burn CPU.
package main

import (
	"context"
	"crypto/sha256"
	"flag"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl/adapter/pawlhttp"
	"github.com/pawl/pawl/inflight"
)

const (
	connections, query = 8, 40 * time.Millisecond
	load, patience     = 3, 500 * time.Millisecond
)

func main() {
	span := flag.Duration("for", 5*time.Second, "how long each overload lasts")
	listen := flag.String("listen", "", "an address to serve on, such as 127.0.0.1:8080")
	megabytes := flag.Int("megabytes", 20, "how much each request hashes under -listen")
	wait := flag.Duration("wait", time.Second, "how long a request may wait for a place under -listen")
	flag.Parse()
	limit, err := inflight.New(inflight.Config{})
	if err != nil {
		log.Fatal(err)
	}
	if *listen != "" {
		data := make([]byte, *megabytes<<20)
		burn := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintf(w, "%x\n", sha256.Sum256(data)) })
		http.Handle("/unlimited", burn)
		http.Handle("/limited", pawlhttp.InFlight(limit, pawlhttp.MaxWait(*wait))(burn))
		log.Fatal(http.ListenAndServe(*listen, nil))
	}
	fmt.Printf("The database can serve %d requests a second, and clients wait for %v.\n", connections*time.Second/query, patience)
	fmt.Println("without a limit:", overload(newDatabase(), *span))
	fmt.Println("with one:       ", overload(pawlhttp.InFlight(limit)(newDatabase()), *span))
	fmt.Println("the limit that it found:", limit.Stats().Limit)
}

// newDatabase has a pool of connections. Like most, it cannot call off a query that it has begun.
func newDatabase() http.Handler {
	pool := make(chan struct{}, connections)
	return http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		select {
		case pool <- struct{}{}:
			time.Sleep(query)
			<-pool
		case <-r.Context().Done():
		}
	})
}

func overload(h http.Handler, span time.Duration) string {
	server := httptest.NewServer(h)
	defer server.Close()
	var served, latency atomic.Int64
	var clients sync.WaitGroup
	start := time.Now()
	for due := time.Duration(0); due < span; due += query / connections / load {
		time.Sleep(time.Until(start.Add(due)))
		clients.Go(func() {
			if began := time.Now(); get(server) == http.StatusOK {
				served.Add(1)
				latency.Add(int64(time.Since(began)))
			}
		})
	}
	clients.Wait()
	mean := time.Duration(latency.Load() / max(served.Load(), 1))
	return fmt.Sprintf("%4.0f served a second, in %v on average", float64(served.Load())/span.Seconds(), mean.Round(time.Millisecond))
}

// get returns the status, or 0 if there was none in time.
func get(server *httptest.Server) int {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, server.URL, nil)
	if err != nil {
		return 0
	}
	response, err := server.Client().Do(request)
	if err != nil {
		return 0
	}
	_ = response.Body.Close() // Only the status matters.
	return response.StatusCode
}
