package pawlredis

import (
	"hash/maphash"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl"
)

const (
	// refusalLife is how long a refund or a reset on another node can go unnoticed.
	refusalLife  = 100 * time.Millisecond
	refusalSlots = 4096
)

var keySeed = maphash.MakeSeed()

// refusals remembers recent refusals, so that a client who hammers a spent limit costs no round trips.
// A key has one slot, and displaces whichever other key was there.
type refusals [refusalSlots]atomic.Pointer[refusal]

// question is what must be the same for a refusal to hold again.
type question struct {
	policy *compiled
	// key is that in Redis.
	key     string
	cost    int64
	maxWait time.Duration
}

type refusal struct {
	question
	decision pawl.Decision
	// The server decided between these times.
	asked, answered time.Duration
}

func (rs *refusals) slot(key string) *atomic.Pointer[refusal] {
	return &rs[maphash.String(keySeed, key)%refusalSlots]
}

// forget leaves a new mark in the key's slot, so that an answer which is already on its way is not remembered either.
func (rs *refusals) forget(key string) { rs.slot(key).Store(new(refusal)) }

// recall repeats the refusal for as long as the request surely cannot pass.
func (r *refusal) recall(q question, now time.Duration) (pawl.Decision, bool) {
	if r == nil || r.question != q {
		return pawl.Decision{}, false
	}
	d, age := r.decision, now-r.asked
	if age >= refusalLife || !d.Never && age >= d.RetryAfter {
		return pawl.Decision{}, false
	}
	passed := max(now-r.answered, 0)
	d.RetryAfter, d.ResetAfter = max(d.RetryAfter-passed, 0), max(d.ResetAfter-passed, 0)
	return d, true
}
