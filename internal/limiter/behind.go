package limiter

import (
	"slices"
	"sync"

	"github.com/pawl/pawl/internal/line"
	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/tick"
)

// This file answers those who ask without waiting, at a limit that has a line. The line has not been charged for what it waits for,
// so the state alone would show tokens that are spoken for. The answer is worked out on a copy to which they have been charged.

// inTurn answers a request at limits of which some have a line. Those that have none are nil.
//
// run answers it, and reports whether it is admitted: as a look that counts the lines if behind is set, and otherwise as if they were not there.
// kept is set if the last run has admitted the request as a look, and yet it must be refused.
func inTurn(lines []*line.Line, mayBook bool, run func(behind bool) bool) (kept bool) {
	if !run(true) {
		return false
	}
	for _, l := range lines {
		l.CatchUp() // There are tokens for all, so the line may only be waiting for its timer.
	}
	switch {
	case !anyWaits(lines):
	case !run(true):
		return false
	case !mayBook: // The front waits for another limit or under another plan, and keeps this one meanwhile.
		return true
	default: // Each front books first, or a stream of bookings would starve it.
		for _, l := range lines {
			l.BookFront()
		}
	}
	run(false)
	return false
}

// askInTurn runs a take, a reservation or a peek on one limit, by do, without overtaking its line.
func (o *op) askInTurn(waiting *line.Line, do func(op) op) {
	asked := *o
	kept := inTurn([]*line.Line{waiting}, o.maxWait > 0, func(behind bool) bool {
		next := asked
		if behind {
			next.verb, next.ahead = max(asked.verb, Look), waiting.Backlog()
		}
		*o = do(next)
		return o.Allowed
	})
	if kept {
		o.Allowed, o.RetryAfter = false, waiting.UntilNextLook()
	}
}

func anyWaits(lines []*line.Line) bool {
	return slices.ContainsFunc(lines, func(l *line.Line) bool { return l.Backlog() > 0 })
}

// futureState is a copy of a state, as it will be once its line has been served.
type futureState struct {
	policy.State
	// buffer is nil unless the extra words are a copy.
	buffer *[]uint64
}

var wordBuffers = sync.Pool{New: func() any { return new([]uint64) }}

// afterLine returns s with the tokens that are ahead charged to it. Call recycle when done with it.
func (o *op) afterLine(s *policy.State) futureState {
	future := futureState{State: *s}
	if o.ahead == 0 {
		return future
	}
	if s.Extra != nil {
		future.buffer = wordBuffers.Get().(*[]uint64)
		*future.buffer = append((*future.buffer)[:0], s.Extra...)
		future.Extra = *future.buffer
	}
	// A pause may end beyond the time that a meter can count, where a debt would never be repaid.
	if from := max(o.now, min(o.pausedUntil, tick.Lifetime/2)); s.Until == 0 {
		future.Charge(from, o.ahead)
	} else {
		future.Drain(from, o.ahead) // The key has several states, and those who wait may have named another.
	}
	return future
}

func (f *futureState) recycle() {
	if f.buffer != nil {
		wordBuffers.Put(f.buffer)
	}
}
