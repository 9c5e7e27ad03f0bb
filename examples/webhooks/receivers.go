package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
)

var names = []string{"healthy", "flaky", "hung", "paused"}

// receivers serves the endpoints on loopback until the program ends, and notes what each has taken.
type receivers struct {
	server *httptest.Server
	mu     sync.Mutex
	calls  map[string]int
	taken  map[string][]string
}

func startReceivers() *receivers {
	r := &receivers{calls: map[string]int{}, taken: map[string][]string{}}
	r.server = httptest.NewServer(r)
	return r
}

func (r *receivers) url(name string) string { return r.server.URL + "/" + name }

func (r *receivers) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	name := request.URL.Path[1:]
	body, err := io.ReadAll(request.Body)
	r.mu.Lock()
	r.calls[name]++
	hangs, fails := name == "hung" && r.calls[name] == 1, err != nil || name == "flaky" && r.calls[name]%3 != 0
	if !hangs && !fails {
		r.taken[name] = append(r.taken[name], string(body))
	}
	r.mu.Unlock()
	switch {
	case hangs:
		<-request.Context().Done()
	case fails:
		http.Error(w, "try again", http.StatusInternalServerError)
	}
}

func (r *receivers) String() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	var text strings.Builder
	for _, name := range names {
		fmt.Fprintf(&text, "  %-8s has %v\n", name, r.taken[name])
	}
	return text.String()
}
