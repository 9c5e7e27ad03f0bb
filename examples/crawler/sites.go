package main

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync/atomic"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlhttp"
)

const pages = 7

// startSites serves three sites on loopback until the program ends: a sound one, one that fails now and then, and a strict one.
func startSites() (roots []string) {
	strict, err := pawl.New(pawl.GCRA(pawl.PerSecond(1), 3))
	if err != nil {
		log.Fatal(err)
	}
	var requests atomic.Int64
	flaky := func(w http.ResponseWriter, r *http.Request) {
		if requests.Add(1)%3 == 0 {
			http.Error(w, "try again", http.StatusInternalServerError)
			return
		}
		page(w, r)
	}
	for _, site := range []http.Handler{http.HandlerFunc(page), http.HandlerFunc(flaky), pawlhttp.Middleware(strict)(http.HandlerFunc(page))} {
		roots = append(roots, httptest.NewServer(site).URL+"/1")
	}
	return roots
}

// page n lists its links: the first page, and its two children in a tree.
func page(w http.ResponseWriter, r *http.Request) {
	n, err := strconv.Atoi(r.URL.Path[1:])
	if err != nil {
		http.NotFound(w, r)
		return
	}
	for _, link := range []int{1, 2 * n, 2*n + 1} {
		if link <= pages {
			_, _ = fmt.Fprintf(w, "http://%s/%d\n", r.Host, link)
		}
	}
}
