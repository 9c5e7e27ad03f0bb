package limiter

import (
	"context"
	stdatomic "sync/atomic"
	"time"

	"github.com/pawl/pawl/internal/clock"
	"github.com/pawl/pawl/internal/line"
	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/table"
	"github.com/pawl/pawl/internal/tick"
)

// Gate is a local limit, or a joint of them, as those who wait see it.
type Gate interface {
	// Try is the first step of a wait: a take that tells no observer. If a line or a pause is in the way, it returns the zero Decision.
	Try(key string, cost int64) Decision
	// Layers returns those of a request, in storage if they fit. It runs the Key hooks of a joint's parts.
	Layers(storage []Layer, key string, cost int64) []Layer
	// Limits returns what a request for the key must wait for.
	Limits(key string) line.Limits
}

// Store is where the state of a [Layer] lies: a [Limiter], a [KeyedGate] or a [Book]. A Limiter has one state, whose key is the zero ID.
//
// Its methods take and return values. A pointer that is given to an interface escapes, and would cost each request an allocation.
type Store interface {
	// Policy returns the policy that a request names.
	Policy() *policy.Compiled
	// Adjust charges a positive n and refunds a negative one.
	Adjust(key table.ID, n int64) error
	// Reset starts a key afresh.
	Reset(key table.ID)

	order() rank
	timeBase() *clock.Clock

	// find is for the fast path. With ticketed, it also does what returnsOf does. Only an account has credit.
	find(key table.ID, ticketed bool) (_ spot, _ Returns, credit int64)
	// hold stops every change to a state until the result is released. The caller must hold no other.
	// at is the time of the request, or present.
	hold(key table.ID, a access, at time.Duration) held
	// tryHold is hold that waits for nothing, and takes no lock. It fails for a key that has no slot, or needs another.
	tryHold(key table.ID, a access) (held, bool)
	// forgetIfUnused forgets a key that hold has added, unless it has been charged since.
	forgetIfUnused(key table.ID)
	cancel(key table.ID, r *receipt)

	// These serve tickets: see settle.go.
	returnsOf(key table.ID) Returns
	voidTickets(key table.ID, until time.Duration)
	noteBooking(key table.ID, due time.Duration)
	giveBack(l Layer, n int64) error

	// These serve lines, as the methods of line.Limit do.
	hub() *line.Hub
	lineOf(key table.ID) *line.Line
	setLine(key table.ID, l *line.Line)
	paused(key table.ID) bool
	limitID(key table.ID) line.LimitID
	// planName is empty unless the store is a table under a plan.
	planName() policy.Rules
}

// present stands for the time that the clock shows.
const present time.Duration = -1

// rank numbers the limiters and tables. A transaction holds them in that order.
type rank uint64

var lastRank stdatomic.Uint64

func nextRank() rank { return rank(lastRank.Add(1)) }

// SameStore reports whether two are one limiter or one table, under whichever policies.
func SameStore(a, b Store) bool { return a.order() == b.order() }

// Start returns the time before which a store knows nothing.
func Start(s Store) time.Time { return s.timeBase().Epoch() }

// epochOf returns Start on the scale of line.Now.
func epochOf(s Store) time.Duration { return line.TimeOf(Start(s)) }

// limitName tells one local limit from all others.
type limitName struct {
	store rank
	key   table.ID
}

// HubOf returns the hub of a store's lines.
func HubOf(s Store) *line.Hub { return s.hub() }

// Cause names the layer's limit, as a line that is asking wants to know it.
func (l *Layer) Cause() line.Cause {
	return line.Cause{Limit: limitName{l.Store.order(), l.Key}, Headroom: -l.spareAsked(), HasLine: l.HasLine()}
}

// Part returns the layer's limit as its own line knows it.
func (l *Layer) Part() line.Part {
	return line.Part{Limit: &limit{store: l.Store, key: l.Key}, Cost: l.Cost}
}

// PeekRules returns what each rule of the layer's policy alone would answer.
func (l *Layer) PeekRules() []Decision {
	h := l.Store.hold(l.Key, 0, present)
	defer h.release()
	now := l.Store.timeBase().Now()
	h.enter(now)
	decisions := make([]Decision, h.Policy.Rules.Len())
	for i := range decisions {
		rule, d := h.Rule(i), &decisions[i]
		at := tick.Never
		if l.Cost > 0 {
			at = rule.Earliest(max(now, h.pausedUntil), l.Cost)
		}
		d.Allowed, d.Never, d.RetryAfter = at == now, at == tick.Never, timeUntil(at, now)
		describe(&rule, d, now)
		if h.pausedUntil > now {
			d.Remaining = 0
		}
	}
	return decisions
}

// HasLine reports whether somebody waits for the layer's limit directly.
func (l *Layer) HasLine() bool { return l.lineAhead().Backlog() > 0 }

// lineAhead returns the line that the layer must not overtake, or nil. Under Unlimited it takes nothing that others wait for.
func (l *Layer) lineAhead() *line.Line {
	if waiting := l.Store.lineOf(l.Key); waiting != nil && l.Terms&Overtakes == 0 && l.Store.Policy().Shape != policy.Stateless {
		return waiting
	}
	return nil
}

// Blame names the layer's limit as the one that has refused, if the request comes from a line that can see only a Decide.
func (l *Layer) Blame(ctx context.Context, retryAfter time.Duration) {
	if listener := line.ListenerOf(ctx); listener != nil {
		cause := l.Cause()
		cause.RetryAfter = retryAfter
		listener.Tell(cause)
	}
}

// blame is Layer.Blame for a request of one limit.
func blame(ctx context.Context, s Store, key table.ID, retryAfter time.Duration) {
	if line.ListenerOf(ctx) != nil {
		(&Layer{Store: s, Key: key}).Blame(ctx, retryAfter)
	}
}
