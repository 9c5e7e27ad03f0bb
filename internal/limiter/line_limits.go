package limiter

import (
	"math"
	"time"

	"github.com/pawl/pawl/internal/clock"
	"github.com/pawl/pawl/internal/line"
	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/table"
	"github.com/pawl/pawl/internal/tick"
)

// This file is what a line sees of local limiters.

// localLimit is a Limiter, or one key of a Keyed.
type localLimit interface {
	line.Limit
	// holdAt is hold of a Joinable.
	holdAt(at time.Duration) heldState
	timeBase() *clock.Clock
	// planName is empty unless the limit is a key under a Plan.
	planName() policy.Rules
}

// limits is the local limits of one request, as a line.Limits.
type limits struct {
	// parts are in order of rank, and bound has the same limits.
	parts []line.Part
	bound []boundLimit
	name  string
	// states is scratch space, which the hub's lock guards.
	states []heldState
	// metered is as in Joint.
	metered bool
}

// boundLimit has its epoch at hand.
type boundLimit struct {
	localLimit
	epoch time.Duration
}

func oneLimit(l localLimit) *limits {
	one := &struct { // One allocation holds them all.
		limits
		part  [1]line.Part
		bound [1]boundLimit
		state [1]heldState
	}{part: [1]line.Part{{Limit: l}}, bound: [1]boundLimit{{l, epochOf(l.timeBase())}}}
	one.limits = limits{parts: one.part[:], bound: one.bound[:], states: one.state[:], metered: true}
	return &one.limits
}

func (ls *limits) Parts() []line.Part { return ls.parts }

func (ls *limits) Name() string { return ls.name }

func (ls *limits) Plan() string { return string(ls.bound[0].planName()) }

// Take keeps its states in ls and not on the stack, which every goroutine that waits would then have to grow.
func (ls *limits) Take(a line.Attempt) (got line.Outcome) {
	states := ls.states
	defer clear(states)
	at := present
	if a.Until == 0 {
		at = outOfTurn
	}
	for i := range states {
		states[i] = ls.bound[i].holdAt(at)
	}
	got.Cost, got.At = a.Cost, a.From
	if s := &states[0]; a.Partial && a.Skip&1 == 0 {
		got.Cost = s.state.Portion(max(a.From-ls.bound[0].epoch, s.pausedUntil), a.Cost)
	}
	noRoom := false
	for i := range states {
		if a.Skip>>i&1 != 0 {
			continue
		}
		s, epoch := &states[i], ls.bound[i].epoch
		o := op{now: a.From - epoch, n: partCost(ls.parts[i].Cost, got.Cost), pausedUntil: s.pausedUntil}
		got.Ready[i] = o.earliest(&s.state)
		if got.Ready[i] != tick.Never {
			got.Ready[i] = min(tick.Add(got.Ready[i], epoch), tick.Never-1) // Even the longest pause can be lifted.
		}
		if s.full && !s.admitWhenFull {
			got.Ready[i], noRoom = max(got.Ready[i], a.From+table.FullRetry), true
		}
		got.At = max(got.At, got.Ready[i])
	}
	whole := Decision{Never: got.At == tick.Never, Limit: math.MaxInt64, Remaining: math.MaxInt64}
	whole.Allowed = !whole.Never && !noRoom && got.At <= a.Until
	for i := range states {
		s := &states[i]
		o := op{now: min(got.At, max(a.From, a.Until)) - ls.bound[i].epoch, pausedUntil: s.pausedUntil}
		charged := whole.Allowed && a.Skip>>i&1 == 0
		if charged {
			// Book from a nanosecond earlier, as for a reservation. A plain take would round each interval up, and lose some of the rate.
			s.state.Book(o.now-1, o.now, partCost(ls.parts[i].Cost, got.Cost))
		}
		o.Limit = s.state.Policy.Limit
		if a.Describe {
			o.describe(&s.state)
		}
		s.release(charged)
		merge(&whole, &o.Decision, ls.parts[i].Cost, ls.metered)
		whole.Full = whole.Full || s.full && whole.Allowed
	}
	if noRoom && !whole.Never {
		whole.Full, whole.RetryAfter = true, table.FullRetry
	}
	got.Decision = whole
	return got
}

func (ls *limits) Forecast(c *line.Call, maxWait time.Duration, ahead tokensAhead) (line.Decision, error) {
	held := make([]heldPart, 1)
	if len(ls.parts) > 1 {
		held = make([]heldPart, len(ls.parts)) // On the heap, for the same reason.
	}
	for i := range held {
		held[i] = heldPart{heldState: ls.bound[i].holdAt(outOfTurn), partTerms: partTerms{cost: ls.parts[i].Cost, epoch: ls.bound[i].epoch}}
		if held[i].copied { // Those ahead go at another rate. Too low a count only makes a hopeless waiter fail later.
			ahead[i] = 0
		}
	}
	o := op{verb: verbPeek, n: c.Cost, maxWait: maxWait}
	if s := &held[0]; c.Partial {
		o.n = s.state.Portion(line.Now()-s.epoch, c.Cost)
	}
	decideTogether(&o, held, ahead, ls.metered)
	switch {
	case o.Allowed || o.Never || o.Full:
	case o.reason == tooLate:
		return o.Decision, line.ErrLate
	case o.reason == queueFull:
		return o.Decision, line.ErrQueueFull
	default: // It is too far ahead to book, which a line does not do.
		o.Allowed = true
	}
	return o.Decision, nil
}

// respent is as in line.Limit.
func respent(l localLimit, since time.Duration) (tokens, limit int64) {
	held, epoch := l.holdAt(outOfTurn), epochOf(l.timeBase())
	defer held.release(false)
	return held.state.Respent(max(since-epoch, 0), line.Now()-epoch), held.state.Policy.Limit
}
