package line

import (
	"context"
	"errors"
	"time"
	"unsafe"
)

// Decision has the fields of pawl.Decision, and converts to it.
type Decision struct {
	Allowed, Never, Full, Degraded bool
	Delay, RetryAfter              time.Duration
	Limit, Remaining               int64
	ResetAfter                     time.Duration
}

// IsFinal reports whether waiting would not change the decision.
func (d *Decision) IsFinal() bool { return d.Allowed || d.Never || d.Full }

// These say why a wait ended without a permit, where its Decision does not.
var (
	// ErrLate means that the permit would come after the deadline.
	ErrLate = errors.New("the permit would come too late")
	// ErrQueueFull means that a leaky bucket's queue has no room.
	ErrQueueFull = errors.New("the leaky bucket's queue is full")
	// ErrPaused means that [Call.Paused] said so.
	ErrPaused = errors.New("the caller is paused")
)

// Gate is what a queue needs of a pawl.Gate, whatever its type and its wrappers.
type Gate struct {
	// Key, if set, turns a task's key into the one that NewWaiter takes. It is the user's code.
	Key func(key string) string
	// Observe, if set, is told the outcome for a task, by the task's own key. It is the user's code.
	Observe func(ctx context.Context, key string, cost int64, d Decision, err error)
	// Keyless is set if keys make no difference to the gate.
	Keyless bool

	// Limits is set for a local gate, and Remote for any other.
	Limits func(key string) Limits
	Remote *Remote
}

// AskFunc is the Decide of a gate.
type AskFunc func(ctx context.Context, key string, cost int64, maxWait time.Duration) (Decision, error)

// Limit is one local limit: a limiter, or one key of a table.
type Limit interface {
	// Hub returns the hub of the limiter or the table.
	Hub() *Hub
	// Line returns what SetLine was last given. Only the holder of the hub's lock sets it.
	Line() *Line
	SetLine(*Line)
	// Refill returns about how long a spent limit takes to have so many tokens again.
	Refill(tokens int64) time.Duration
	Paused() bool
	ID() LimitID
}

// LimitID is equal for the same limit only.
type LimitID struct {
	// Owner is a limiter or a table.
	Owner unsafe.Pointer
	// Key is the caller's own, as its table names it. It is nil for a limiter.
	Key any
}

// Part is a limit that a request must pass.
type Part struct {
	Limit
	// Cost is what every request costs here, or 0 for the request's own cost.
	Cost int64
	// Shared is set if the limit must not be booked far ahead of the time at which it could give the permit.
	Shared bool
}

// tokens returns what so many requests, of that cost in all, take from the part.
func (p *Part) tokens(requests, cost int64) int64 {
	if p.Cost != 0 {
		return requests * weight(p.Cost)
	}
	return cost
}

// weight caps a cost, so that the sum of a line cannot overflow. Too low a sum only makes a hopeless waiter fail later.
func weight(cost int64) int64 { return min(max(cost, 1), 1<<38) }

// Receipt is what a gate gives with a permit whose cost can be settled.
type Receipt interface {
	// GiveBack undoes the permit, as far as that is possible. It may take a round trip.
	GiveBack()
	// SettleCost corrects the permit's cost, as pawl.Ticket.Settle does. Call it once at most.
	SettleCost(ctx context.Context, actual int64) error
	// Recycle lets the receipt's memory be used again. Calling it is optional, and must be the last use.
	Recycle()
}

// Limits is all the local limits of one key's requests, of which there are up to 64.
type Limits interface {
	Parts() []Part
	// Name is the same for any two Limits that have the same parts. It is empty for a limit that is asked directly.
	Name() string
	// Plan tells apart the ways in which one limit is asked directly: under which policy, and whether for a receipt. The usual one's is empty.
	Plan() string
	// Take charges every part at the first instant that they all allow, if that is in time, or else none.
	Take(Attempt) Outcome
	// Forecast decides, and charges nothing, as if each part first had to give the tokens that are ahead there.
	// Its error is nil if the permit would come within maxWait.
	Forecast(c *Call, maxWait time.Duration, ahead []int64) (Decision, error)
}

// Attempt is a request to [Limits.Take]. Its times are those of [Now].
type Attempt struct {
	Cost int64
	// Partial accepts fewer tokens than Cost, if the rest of a window would otherwise go unused.
	Partial bool
	// The permit is to lie between From and Until.
	From, Until time.Duration
	// Books is set if From is the present, and Until may be later.
	Books bool
	// Skip has a bit for each part that is to be left out.
	Skip uint64
	// Describe asks for Remaining and ResetAfter.
	Describe bool
	// Ready gets the time from which each part allows the request.
	Ready []time.Duration
}

// Outcome is the result of [Limits.Take].
type Outcome struct {
	Decision
	// Cost is the tokens that were, or would be, taken.
	Cost int64
	// At is the latest of the times in [Attempt.Ready].
	At time.Duration
	// Receipt is set for a permit, if the limits give those.
	Receipt Receipt
}
