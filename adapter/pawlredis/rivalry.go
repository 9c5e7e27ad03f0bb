package pawlredis

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl"
)

// deployTime is how long nodes may differ in their policies before that looks like a mistake.
const deployTime = 10 * time.Minute

var errRival = errors.New("nodes with different policies have taken turns at this name's keys for longer than a deploy takes")

// rivalry notices two limits that share a name by mistake.
type rivalry struct {
	// expected is set if keys are meant to change between policies.
	expected atomic.Bool

	mu sync.Mutex
	// Keys have been contested from first to last, with no gap of deployTime. Both are unset unless seen is.
	first, last time.Duration
	seen, told  bool
}

// watch is given every answer for a key that this node judges by the policy own, and tells onError of a lasting rival.
func (n *node) watch(answer, redisKey string, own pawl.Policy) {
	if numberAt(answer, contestedAt) == 1 && !n.rivalry.expected.Load() && n.rivalry.note(n.now()) {
		const advice = "if the other is another limit, give it another name"
		err := fmt.Errorf("%w, so each is charged for the other. This node has %q: %s", errRival, own, advice)
		n.config.onError(keyError(redisKey, err))
	}
}

// note is for an answer that is contested. It reports true once, when that has gone on for deployTime.
func (r *rivalry) note(now time.Duration) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.seen || now-r.last > deployTime {
		r.first = now
	}
	r.last, r.seen = now, true
	tell := !r.told && now-r.first > deployTime
	r.told = r.told || tell
	return tell
}

// forget is for a node that has changed its policy.
func (r *rivalry) forget() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.seen, r.told = false, false
}
