package pawl

import (
	"slices"
	"sync"

	"github.com/pawl/pawl/internal/line"
	"github.com/pawl/pawl/internal/tick"
)

// This file answers those who ask without waiting, at a limit that has a line.

// aheadOfParts is, for each limit of a request, the tokens that others are to get first.
type aheadOfParts = [maxParts]int64

// askBehind runs a take, a reservation or a peek on limits of which some have a line. Those that have none are nil.
// run applies an op to the limits as if the lines were not there.
func askBehind(o op, lines []*line.Line, run func(op, aheadOfParts) op) op {
	forecast := func() (answer op, linesEnded bool) {
		var ahead aheadOfParts
		for i, l := range lines {
			ahead[i] = l.Backlog()
		}
		peek := o
		peek.verb = verbPeek
		return run(peek, ahead), ahead == aheadOfParts{}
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
	default:
		for _, l := range lines {
			l.BookFront()
		}
	}
	return run(o, aheadOfParts{})
}

func anyWaits(lines []*line.Line) bool {
	return slices.ContainsFunc(lines, func(l *line.Line) bool { return l.Backlog() > 0 })
}

// futureCell is a copy of a state, as it will be once its line has been served.
type futureCell struct {
	cell
	// buffer is nil unless the words are a copy.
	buffer *[]uint64
}

var wordBuffers = sync.Pool{New: func() any { return new([]uint64) }}

// afterLine returns c with the tokens that are ahead charged to it. Call recycle when done with it.
func (o *op) afterLine(c *cell) futureCell {
	future := futureCell{cell: *c}
	if o.ahead == 0 {
		return future
	}
	if c.words != nil {
		future.buffer = wordBuffers.Get().(*[]uint64)
		*future.buffer = append((*future.buffer)[:0], c.words...)
		future.words = *future.buffer
	}
	// A pause may end beyond the time that a meter can count, where a debt would never be repaid.
	future.charge(max(o.now, min(o.pausedUntil, tick.Lifetime/2)), o.ahead)
	return future
}

func (f *futureCell) recycle() {
	if f.buffer != nil {
		wordBuffers.Put(f.buffer)
	}
}
