package line

import (
	"math/rand/v2"
	"sync"
	"time"

	"github.com/pawl/pawl/internal/collection"
)

// A closure that is made for each call is a new gate each time, so its callers are scattered over lines of one each,
// though they probably wait for one limit. They must not race for it by booking early: the oldest would win just as
// they hang up, and no line would inherit their permits or learn from the loss. They keep out of each other's way instead.

// unshared counts the goroutines that wait on a Remote that was not shared when they came.
var unshared struct {
	sync.Mutex
	byKind collection.Map[gateKind, int]
}

func countUnshared(kind gateKind, delta int) {
	unshared.Lock()
	defer unshared.Unlock()
	if count := unshared.byKind.Get(kind) + delta; count > 0 {
		unshared.byKind.Put(kind, count)
	} else {
		unshared.byKind.Delete(kind)
	}
}

// isScattered reports whether the waiter is one of several goroutines that each have a gate of one type to themselves.
func (w *Waiter) isScattered() bool {
	if w.queue != nil || w.remote.shared.Load() {
		return false
	}
	unshared.Lock()
	defer unshared.Unlock()
	return unshared.byKind.Get(w.remote.kind) > 1
}

// stayAway returns how much longer than a refusal's wait the line is to sleep.
//
// Scattered goroutines would all ask for each permit. So one that has lost a permit stays away for a random part of
// the time that it has waited, which grows with the crowd. It is then on time for the next, so that somebody always is.
func (p *pacing) stayAway(q *question, wait time.Duration) time.Duration {
	p.stayedAway = !p.stayedAway && p.losses > 0 && q.line != nil && q.waiter.isScattered()
	if !p.stayedAway {
		return 0
	}
	waited := q.askedAt - q.asker.caller.since
	return rand.N(max(min(waited/8, recheck, q.deadline-q.askedAt-wait), 0) + 1)
}
