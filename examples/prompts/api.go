package main

import (
	"encoding/json"
	"fmt"
	"log"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl"
)

// api stands in for a model's. It limits requests and tokens, tells of both in OpenAI's fields, and is overloaded now and then.
type api struct {
	url      string
	limits   map[string]*pawl.Limiter
	refusals atomic.Int64
}

func startAPI() *api {
	a := &api{limits: map[string]*pawl.Limiter{}}
	for unit, perSecond := range map[string]int64{"requests": 300, "tokens": 50_000} {
		limit, err := pawl.New(pawl.GCRA(pawl.PerSecond(perSecond), 2*perSecond))
		if err != nil {
			log.Fatal(err)
		}
		a.limits[unit] = limit
	}
	a.url = httptest.NewServer(a).URL + "/v1/completions"
	return a
}

func (a *api) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	tokens := r.ContentLength/4 + rand.Int64N(longestAnswer)
	ticket, err := pawl.DecideAll(r.Context(), pawl.Check{Gate: a.limits["requests"]}, pawl.Check{Gate: a.limits["tokens"], Cost: tokens})
	for unit, limit := range a.limits {
		left, _ := pawl.Peek(r.Context(), limit, "") // A local limiter cannot fail.
		w.Header().Set("X-Ratelimit-Limit-"+unit, fmt.Sprint(left.Limit))
		w.Header().Set("X-Ratelimit-Remaining-"+unit, fmt.Sprint(left.Remaining))
		w.Header().Set("X-Ratelimit-Reset-"+unit, left.ResetAfter.Round(time.Millisecond).String())
	}
	switch {
	case err != nil || rand.N(100) == 0:
		w.WriteHeader(http.StatusServiceUnavailable)
	case !ticket.Allowed:
		a.refusals.Add(1)
		w.Header().Set("Retry-After-Ms", fmt.Sprint(ticket.RetryAfter.Milliseconds()+1))
		w.WriteHeader(http.StatusTooManyRequests)
	default:
		time.Sleep(50*time.Millisecond + rand.N(100*time.Millisecond))
		_ = json.NewEncoder(w).Encode(completion{"Because.", tokens}) // The client will notice.
	}
}
