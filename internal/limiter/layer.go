package limiter

import (
	"math"
	"time"

	"github.com/pawl/pawl/internal/multiword"
	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/table"
	"github.com/pawl/pawl/internal/tick"
)

// MaxLayers is the most limits of one request. Up to FewLayers need no allocation.
const (
	MaxLayers = 64
	FewLayers = 8
)

// Layer is one local limit of a request, and its outcome. A ticket has FewLayers of them, so each byte counts.
type Layer struct {
	Store Store
	Key   table.ID
	Cost  int64

	// policy is the one that has judged the layer. It is nil until then.
	policy     *policy.Compiled
	remaining  int64
	resetAfter time.Duration
	// The receipt of a take is its time, its limit's Returns by then, and the state that it left: see settle.go.
	at       time.Duration
	marks    multiword.Marks
	returned uint64
	series   uint32

	// Check numbers the gate that the layer belongs to. It is the caller's own.
	Check   uint8
	Terms   Terms
	outcome outcome
}

// Terms say how a limit takes part in a request.
type Terms uint8

const (
	// Fixed marks a cost that is the same for every request, and so is no estimate.
	Fixed Terms = 1 << iota
	// Shared marks a limit that must not be booked far ahead.
	Shared
	// Overtakes marks a limit whose line stands still for the request.
	Overtakes
	// isAccount and isCapacity mark the two layers of a quota. Only the second may come twice in a request.
	isAccount
	isCapacity
)

type outcome uint8

const (
	isAllowed outcome = 1 << iota
	isNever
	isFull
)

// Marks that a layer does not need for its state have other uses.
const (
	// retryMark has the RetryAfter of a refusal.
	retryMark = iota
	// In the layers of a quota, whose states are one word, creditMark has the share of the cost that credit has paid, and spareMark op.spare.
	creditMark
	spareMark
)

// Question is what is asked of some layers.
type Question struct {
	Verb    Verb
	MaxWait time.Duration
	// Ticketed is set if the layers may be settled.
	Ticketed bool
	// At, unless it is nil, is the time. It is no earlier than the start of any store.
	At *time.Time
}

// Answer is what the layers say together.
type Answer struct {
	Allowed bool
	// Slowest is the index of the layer that needs the longest.
	Slowest int
	Delay   time.Duration
	// Booking is set for a Reserve that has a Delay.
	Booking *Booking
}

// Decide charges every layer or none, and fills in their outcomes. There are 1 to MaxLayers, of which no two are [Layer.SameLimit].
func Decide(layers []Layer, q *Question) Answer {
	if len(layers) <= FewLayers {
		if v, slowest := decideAtOnce(layers, q.Verb.takes(), q.Ticketed, q.At); v.settles(q.MaxWait) {
			return Answer{Allowed: v == admitted, Slowest: slowest}
		}
	}
	return decideInTurn(layers, q)
}

// Try is a take that is the first step of a wait. It reports false, and decides nothing, if a line is in the way.
func Try(layers []Layer, ticketed bool) (decided bool) {
	if len(layers) <= FewLayers {
		if v, _ := decideAtOnce(layers, true, ticketed, nil); v != undecided {
			return true
		}
	}
	for i := range layers {
		if l := &layers[i]; l.Cost > 0 && l.HasLine() {
			return false
		}
	}
	decideBehind(layers, &Question{Ticketed: ticketed}, nil)
	return true
}

// SameLimit reports whether two layers would charge one state twice.
func (l *Layer) SameLimit(other *Layer) bool {
	return l.Key == other.Key && l.Terms&isCapacity == 0 && SameStore(l.Store, other.Store)
}

// IsOfQuota reports whether the layer is an account or a shared capacity.
func (l *Layer) IsOfQuota() bool { return l.Terms&(isAccount|isCapacity) != 0 }

// spare is as in op.
func (l *Layer) spare() int64 {
	if !l.IsOfQuota() {
		return 0
	}
	return int64(l.marks[spareMark])
}

// FixedCost returns the cost if that is Fixed, and otherwise 0.
func (l *Layer) FixedCost() int64 {
	if l.Terms&Fixed == 0 {
		return 0
	}
	return l.Cost
}

// describe records what the layer's limit has left, without what is spare.
func (l *Layer) describe(remaining int64, resetAfter time.Duration) {
	l.remaining, l.resetAfter = remaining, resetAfter
	if l.IsOfQuota() {
		l.remaining = max(tick.Sum(remaining, l.spare()), 0)
	}
}

// setVerdict records the part of a decision that describe does not.
func (l *Layer) setVerdict(d *Decision) {
	switch {
	case d.Allowed:
		l.outcome = isAllowed
	case d.Never:
		l.outcome = isNever
	default:
		l.outcome, l.marks[retryMark] = 0, uint64(d.RetryAfter)
	}
	if d.Full {
		l.outcome |= isFull
	}
}

// IsDecided reports whether the layer has an outcome.
func (l *Layer) IsDecided() bool { return l.policy != nil }

// Undecide drops the layer's outcome.
func (l *Layer) Undecide() { l.policy = nil }

// Describe fills in d with the layer's own decision: whether it would admit the request, whatever the others say.
func (l *Layer) Describe(d *Decision) {
	*d = Decision{}
	d.Limit, d.Remaining = tick.Sum(l.policy.Limit, l.spare()), l.remaining
	d.Allowed, d.Never, d.Full = l.outcome&isAllowed != 0, l.outcome&isNever != 0, l.outcome&isFull != 0
	if !d.Allowed && !d.Never {
		d.RetryAfter = time.Duration(l.marks[retryMark])
	}
	if l.Terms&isCapacity == 0 { // A quota's ResetAfter is that of the account.
		d.ResetAfter = l.resetAfter
	}
}

// MergeInto is Merge for the layer's own decision.
func (l *Layer) MergeInto(d *Decision, metered bool) {
	var own Decision
	l.Describe(&own)
	Merge(d, &own, l.FixedCost(), metered)
}

// Unbounded is the decision of no limits, into which Merge folds those of others.
var Unbounded = Decision{Allowed: true, Limit: math.MaxInt64, Remaining: math.MaxInt64}

// Merge folds the decision of one limit into that of several. fixed is the limit's cost if that is Fixed, and otherwise 0.
// metered is set if any of the limits charges the request's own cost: only those then count in Limit and Remaining.
func Merge(d, part *Decision, fixed int64, metered bool) {
	if fixed == 0 || !metered {
		d.Limit, d.Remaining = min(d.Limit, part.Limit), min(d.Remaining, part.Remaining)
	}
	if part.Remaining < fixed {
		d.Remaining = 0
	}
	// Only those that agree with the whole say why: a full table that admits is not the reason for a refusal.
	if d.Allowed && !part.Allowed {
		d.Allowed, d.Full = false, false
	}
	d.Full = d.Full || part.Full && part.Allowed == d.Allowed
	d.Never, d.Degraded = d.Never || part.Never, d.Degraded || part.Degraded
	d.RetryAfter, d.ResetAfter = max(d.RetryAfter, part.RetryAfter), max(d.ResetAfter, part.ResetAfter)
	if d.Never {
		d.RetryAfter = 0
	}
}

// Fold fills in d with the decision of a gate that has the given layers.
func Fold(layers []Layer, d *Decision) {
	limit, remaining, resetAfter := Unbounded.Limit, Unbounded.Remaining, time.Duration(0)
	plain, metered := true, false
	for i := range layers {
		l := &layers[i]
		limit, remaining, resetAfter = min(limit, l.policy.Limit), min(remaining, l.remaining), max(resetAfter, l.resetAfter)
		if l.outcome != isAllowed || l.Terms&^Shared != 0 {
			plain = false
		}
		if l.Terms&Fixed == 0 {
			metered = true
		}
	}
	*d = Unbounded
	if plain { // The loop above has done what Merge would.
		d.Limit, d.Remaining, d.ResetAfter = limit, remaining, resetAfter
		return
	}
	for i := range layers {
		layers[i].MergeInto(d, metered)
	}
}
