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

// Gate is a [Limiter], a [KeyedGate], a [Plan] or a [Joint], as those who wait see it.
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

// Joinable is a [Limiter], a [KeyedGate] or a [Plan], as a [Joint] and [DecideAll] see it. A Limiter ignores the keys.
type Joinable interface {
	Gate
	order() rank
	timeBase() *clock.Clock
	// hold stops every change to the key's state until the result is released.
	// A key that is under another policy passes to this one as of the time at, which may be present or outOfTurn.
	hold(key string, at time.Duration) heldState
	// tryHold is hold that waits for nothing. It fails for a key that is new, or under another policy.
	tryHold(key string) (heldState, bool)
	// find returns where the key's state lies, for the fast path. The policy is nil if the key is new, is paused or has a line.
	// The word is nil if only tryHold can tell, or there is none.
	find(key string) (p *policy.Compiled, word *atomic.Word, extra []uint64)
	// forgetIfUnused forgets a key whose state is still the one that it was added with.
	forgetIfUnused(key string, added policy.State)
	// beginTicket and giveBackTo serve tickets: see settle.go. The first returns the key's count, and timeBase.
	beginTicket(key string) (Returns, *clock.Clock)
	giveBackTo(key string, r Receipt, cost, n int64)
	cancel(key string, r *receipt)
	limit(key string) localLimit
	lineOf(key string) *line.Line
}

const (
	// present stands for the time that the clock shows.
	present time.Duration = -1
	// outOfTurn is present for a holder who will charge nothing, and whom a line may be ahead of. Only its front moves a key that
	// has a line, or that one would wait at a newcomer's rate. So such a key is copied, if it is under another policy.
	outOfTurn time.Duration = -2
)

// SameLimiter reports whether two are one limiter or one table, under whichever policies.
func SameLimiter(a, b Joinable) bool { return a.order() == b.order() }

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
	// copied is as in outOfTurn.
	copied bool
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
