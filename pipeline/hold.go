package pipeline

import (
	"context"
	"math"
	"sync"

	"github.com/pawl/pawl/inflight"
)

// highestPriority is that of package inflight.
const highestPriority = 100

// Hold has the places of a request while its handler runs. Unlike a [Verdict], it can lend them out, and is safe for concurrent use.
//
// A handler that waits for a slow client does no work. If it kept its place at a limit that all clients share,
// a few stalled uploads would shut everybody out. So an adapter calls Yield when its client keeps it waiting, and Resume afterwards.
// The places at a limit for each key stay taken, as a client that stalls holds up only itself there.
type Hold struct {
	mu     sync.Mutex
	places []place
	// yields counts the calls of Yield that have had no Resume.
	yields int
	ended  bool
}

type place struct {
	Claim
	permit inflight.Permit
}

// Hold returns the verdict's places, or nil if it has none. End the result, in place of the verdict or before it.
func (v *Verdict) Hold() (h *Hold) {
	if v.sideCount == 0 || !v.Allowed {
		return nil
	}
	entries := v.entries()
	for i := range entries {
		if e := &entries[i]; e.Limit.Places != nil && v.sides()[e.side].decision.Allowed {
			if h == nil {
				h = &Hold{places: make([]place, 0, v.sideCount)}
			}
			h.places = append(h.places, place{e.Claim, v.sides()[e.side].permit})
		}
	}
	return h
}

// CanYield reports whether Yield gives back any place.
func (h *Hold) CanYield() bool {
	for i := range h.places {
		if h.places[i].Limit.Shared {
			return true
		}
	}
	return false
}

// Yield gives back the places that all clients share, until a call of Resume.
func (h *Hold) Yield() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.yields++
	for i := range h.places {
		if p := &h.places[i]; p.Limit.Shared {
			p.permit.Release()
		}
	}
}

// Resume takes those places again, if no other Yield still lasts. It waits for them, ahead of requests that have not begun.
// Its error is as in [inflight.Gate], and the request's work should then end.
func (h *Hold) Resume(ctx context.Context) error {
	h.mu.Lock()
	h.yields--
	needed := h.yields == 0 && !h.ended
	h.mu.Unlock()
	for i := 0; needed && i < len(h.places); i++ {
		if c := &h.places[i].Claim; c.Limit.Shared && !c.Limit.Shadow {
			permit, err := c.Limit.Places.Admit(ctx, inflight.Request{Key: c.Key, Limit: int(c.Cost), MaxWait: math.MaxInt64, Priority: highestPriority})
			if err != nil {
				return err
			}
			h.replace(i, permit)
		}
	}
	return nil
}

func (h *Hold) replace(i int, permit inflight.Permit) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.places[i].permit.Release()
	h.places[i].permit = permit
	if h.ended || h.yields > 0 {
		permit.Release()
	}
}

// Done is as in [Verdict].
func (h *Hold) Done() { h.end(done) }

// Overloaded is as in [Verdict].
func (h *Hold) Overloaded() { h.end(overloaded) }

// Release is as in [Verdict].
func (h *Hold) Release() { h.end(released) }

func (h *Hold) end(how ending) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.ended = true
	for i := range h.places {
		how.apply(&h.places[i].permit)
	}
}
