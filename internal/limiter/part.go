package limiter

import (
	"context"
	stdatomic "sync/atomic"
	"time"

	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/clock"
	"github.com/pawl/pawl/internal/line"
	"github.com/pawl/pawl/internal/policy"
)

// Gate is a [Limiter], a [KeyedGate] or a [Joint], as those who wait see it.
type Gate interface {
	// Try is the first step of a wait: a take that tells no observer. If a line or a pause is in the way, it returns the zero Decision.
	Try(key string, cost int64) Decision
	// Taker returns Try without a Decision, or nil if that would run code of the user's.
	Taker() (takeNow func(key string, cost int64) bool)
	// Limits returns what a request for the key must wait for.
	Limits(key string) line.Limits
	// Adjust charges a positive n and refunds a negative one.
	Adjust(key string, n int64)
}

// Joinable is a [Limiter] or a [KeyedGate], as a [Joint] sees it. A Limiter ignores the keys.
type Joinable interface {
	Gate
	order() rank
	timeBase() *clock.Clock
	// hold stops every change to the key's state until the result is released.
	hold(key string) heldState
	// find returns where the key's state lies, for the fast path. The policy is nil if the key is new, is paused or has a line.
	// The word is nil if the policy is stateless.
	find(key string) (p *policy.Compiled, word *atomic.Word, extra []uint64)
	cancel(key string, r *receipt)
	limit(key string) localLimit
	lineOf(key string) *line.Line
}

// rank numbers the limiters. Whoever waits to hold several takes them in that order, and so cannot deadlock.
type rank uint64

var lastRank stdatomic.Uint64

func nextRank() rank { return rank(lastRank.Add(1)) }

// epochOf returns the start of a limiter's clock on the scale of line.Now.
func epochOf(clk *clock.Clock) time.Duration { return line.TimeOf(clk.Epoch()) }

// heldState is a state that its holder alone can change.
type heldState struct {
	state       policy.State
	pausedUntil time.Duration
	// word is where the state goes back to. It is nil if the state is not kept: under Unlimited, or for a key that found no room.
	word *atomic.Word
	// newKey is set for a key that was added for the holder, who has the lock of its shard meanwhile.
	newKey interface {
		Forget()
		Unlock()
	}
	// full is set if the key found no room.
	full, admitWhenFull bool
}

// release stores the state back. It forgets a new key that has not been charged, so that refusals do not fill the table.
func (h *heldState) release(charged bool) {
	switch {
	case h.newKey != nil && !charged:
		h.newKey.Forget()
	case h.word != nil:
		h.word.Store(h.state.Word)
	}
	if h.newKey != nil {
		h.newKey.Unlock()
	}
}

// limitName tells one local limit from all others. The key is empty for a Limiter.
type limitName struct {
	limiter Joinable
	key     string
}

// tellCause names the limit that has refused, if the request comes from a line that can see only the Decide of a wrapper.
func tellCause(ctx context.Context, limit limitName, retryAfter time.Duration) {
	if listener := line.ListenerOf(ctx); listener != nil {
		listener.Tell(line.Cause{Limit: limit, RetryAfter: retryAfter, HasLine: limit.limiter.lineOf(limit.key).Backlog() > 0})
	}
}
