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

// tokensAhead is, for each limit of a request, the tokens that others are to get first.
type tokensAhead = [MaxParts]int64

// askBehind runs a take, a reservation or a peek on limits of which some have a line. Those that have none are nil.
// run applies an op to the limits as if the lines were not there.
func askBehind(o op, lines []*line.Line, run func(op, tokensAhead) op) op {
	forecast := func() (answer op, linesEnded bool) {
		var ahead tokensAhead
		for i, l := range lines {
			ahead[i] = l.Backlog()
		}
		peek := o
		peek.verb = verbPeek
		return run(peek, ahead), ahead == tokensAhead{}
	}
	answer, _ := forecast()
	if !answer.Allowed {
		return answer
	}
	for _, l := range lines {
		l.CatchUp() // There are tokens for all, so the line may only be waiting for its timer.
	}
	answer, linesEnded := forecast()
	switch {
	case linesEnded:
	case !answer.Allowed:
		return answer
	case o.maxWait <= 0: // The front waits for another limit, and keeps this one meanwhile.
		answer.Allowed, answer.RetryAfter = false, line.VagueRetry
		return answer
	default: // The request may book. Each front books first, or a stream of such requests would starve it.
		for _, l := range lines {
			l.BookFront()
		}
	}
	return run(o, tokensAhead{})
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
	future.Charge(max(o.now, min(o.pausedUntil, tick.Lifetime/2)), o.ahead)
	return future
}

func (f *futureState) recycle() {
	if f.buffer != nil {
		wordBuffers.Put(f.buffer)
	}
}
