package pawlredis

import (
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl"
)

// This file answers a client who hammers a spent key without a round trip.
//
// Until a refusal's RetryAfter, the same question surely gets the same answer. After that the key has tokens again, but no more than
// its policy can have regained. So calls go to the server at twice that pace, which is enough to take them all, and the rest are
// refused here. The server refuses half of those that go, which keeps the record fresh however long the round trip.

const (
	// refusalLife is how long a refund or a reset on another node can go unnoticed, besides the round trips that bring the news.
	refusalLife  = 100 * time.Millisecond
	refusalSlots = 4096
)

var keySeed = maphash.MakeSeed()

// refusals remembers recent refusals. A key has one slot, and displaces whichever other key was there.
type refusals [refusalSlots]atomic.Pointer[refusal]

// question is what must be the same for a refusal to hold again.
type question struct {
	policy *compiled
	// key is that in Redis.
	key     string
	cost    int64
	maxWait time.Duration
}

// refusal is the latest for one question.
type refusal struct {
	question

	mu       sync.Mutex
	decision pawl.Decision
	// holds is cleared by an admission that the refusal had ruled out. byPause is set if the key may be full once RetryAfter is over.
	holds, byPause bool
	// The server decided between these times.
	asked, answered time.Duration
	// unanswered counts the calls that are on their way.
	unanswered int64
	// allowance is how many more calls may go, as of the time allowanceAt.
	allowance   float64
	allowanceAt time.Duration
}

// memory is what a key's slot held when a call began.
type memory struct {
	slot    *atomic.Pointer[refusal]
	known   *refusal
	matches bool
	// unpaced is set for a call that is refused only until RetryAfter, and does not count against the allowance.
	unpaced bool
}

func (rs *refusals) slot(key string) *atomic.Pointer[refusal] {
	return &rs[maphash.String(keySeed, key)%refusalSlots]
}

func (rs *refusals) find(q question) memory {
	slot := rs.slot(q.key)
	known := slot.Load()
	return memory{slot: slot, known: known, matches: known != nil && known.question == q}
}

// forget leaves a new mark in the key's slot, so that an answer which is already on its way is not remembered either.
func (rs *refusals) forget(key string) { rs.slot(key).Store(new(refusal)) }

// recall repeats the refusal, unless the call is to go to the server. Then note must follow.
func (m *memory) recall(now time.Duration) (pawl.Decision, bool) {
	d, holds := m.repeat(now)
	if !holds {
		m.send()
	}
	return d, holds
}

// send counts a call that goes to the server.
func (m *memory) send() {
	if m.matches {
		m.known.mu.Lock()
		defer m.known.mu.Unlock()
		m.known.unanswered++
		if !m.unpaced {
			m.known.allowance = max(m.known.allowance-1, 0)
		}
	}
}

// repeat returns the refusal, if it holds.
func (m *memory) repeat(now time.Duration) (pawl.Decision, bool) {
	if !m.matches {
		return pawl.Decision{}, false
	}
	r := m.known
	r.mu.Lock()
	defer r.mu.Unlock()
	r.accrue(now)
	if !r.stillHolds(now, m.unpaced) {
		return pawl.Decision{}, false
	}
	d, passed := r.decision, max(now-r.answered, 0)
	d.ResetAfter = max(d.ResetAfter-passed, 0)
	if d.RetryAfter > passed {
		d.RetryAfter -= passed
	} else if !d.Never {
		d.RetryAfter = min(d.RetryAfter, time.Microsecond+time.Duration(min(float64(r.cost)/r.policy.pace, float64(time.Hour))))
	}
	return d, true
}

func (r *refusal) accrue(now time.Duration) {
	if now > r.allowanceAt && r.cost > 0 {
		regained := float64(now-r.allowanceAt) * r.policy.pace
		r.allowance, r.allowanceAt = min(r.allowance+2*regained/float64(r.cost), 2*float64(r.policy.limit/r.cost)), now
	}
}

func (r *refusal) stillHolds(now time.Duration, unpaced bool) bool {
	switch age, roundTrip := now-r.asked, r.answered-r.asked; {
	case !r.holds || age >= refusalLife+2*roundTrip:
		return false
	case age >= r.decision.RetryAfter && !r.decision.Never:
		return !unpaced && !r.byPause && r.allowance < 1
	default:
		// One call goes to look for a refund, and the others need not wait for that.
		return age < refusalLife || r.unanswered > 0
	}
}

// note records how a call went that was made at the time asked.
func (m *memory) note(q question, v *verdict, err error, asked time.Duration, now func() time.Duration) {
	if !m.matches && (v.Allowed || err != nil) {
		// An admission under another policy or at another cost has spent tokens that the refusal's RetryAfter counts on.
		if known := m.slot.Load(); v.Allowed && known != nil && known.key == q.key && known.question != q {
			m.slot.CompareAndSwap(known, new(refusal))
		}
		return
	}
	r, answered := m.known, now()
	if !m.matches {
		r = &refusal{question: q, unanswered: 1, allowanceAt: asked, allowance: 2 + 2*float64(q.policy.step/max(q.cost, 1))}
		defer m.slot.CompareAndSwap(m.known, r)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.unanswered--
	switch {
	case err != nil || asked < r.asked:
	case v.Allowed:
		r.holds = r.holds && !r.decision.Never && answered-r.asked >= r.decision.RetryAfter
		r.allowance = max(r.allowance, float64(v.Remaining/r.cost-r.unanswered))
	default:
		r.decision, r.asked, r.answered = v.Decision, asked, answered
		r.holds, r.byPause = true, numberAt(v.answer.Text, verdictAt) == verdictPaused
		if r.unanswered == 0 { // The call that comes at RetryAfter must not be refused here.
			r.allowance = max(r.allowance, 1)
		}
	}
}
