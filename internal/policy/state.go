package policy

import (
	"math"
	"slices"
	"time"

	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/multiword"
	"github.com/pawl/pawl/internal/tick"
)

// State is the use of one limit, in the hands of one goroutine. Its methods work alike for every [Shape]. Amounts are positive.
type State struct {
	Policy *Compiled
	// Word is a private copy, which the goroutine stores back. For MultiWord it is the time of the latest booking.
	Word atomic.State
	// Extra is the limit's own memory, so the goroutine must hold the word.
	Extra []uint64
	// Until is 0 unless the state is one of several [States]. It then ends at that time, and is as good as fresh from there on.
	Until time.Duration
}

// Clone returns a copy that shares no memory.
func (s *State) Clone() State { return State{s.Policy, s.Word, slices.Clone(s.Extra), s.Until} }

// Rule returns the state of one rule, to be read. It shares the memory of s.
func (s *State) Rule(i int) State {
	if s.Policy.Shape != MultiWord {
		return *s
	}
	set, words := s.Policy.Set.Only(i, s.Extra)
	return State{&Compiled{Shape: MultiWord, Set: set, Limit: set.Limit()}, s.Word, words, s.Until}
}

// FreshAt returns the time from which the state's rules are full again, whether or not it lasts that long.
func (s *State) FreshAt() time.Duration { return s.Policy.FreshAt(s.Word, s.Extra) }

// byItsEnd returns a time, or the state's end if that is sooner.
func (s *State) byItsEnd(at time.Duration) time.Duration {
	if s.Until != 0 {
		return min(at, s.Until)
	}
	return at
}

// Equals reports whether two states are the same, under the same policy.
func (s *State) Equals(other *State) bool {
	return s.Policy == other.Policy && s.Word == other.Word && slices.Equal(s.Extra, other.Extra)
}

// Earliest returns the time from which n tokens are admitted, but no sooner than from. It may be tick.Never.
func (s *State) Earliest(from time.Duration, n int64) time.Duration {
	switch p := s.Policy; {
	case n > p.Limit:
		return tick.Never
	case p.Shape == MultiWord:
		return max(from, s.byItsEnd(p.Set.Earliest(s.Extra, n)))
	case p.Shape == OneWord:
		if _, ok := p.Meter.Take(s.Word, from, n); !ok {
			return max(from, s.byItsEnd(p.Meter.Earliest(s.Word, n)))
		}
	}
	return from
}

// QueueEnd returns the time of a leaky bucket's next permit, whatever other rules say.
func (s *State) QueueEnd(from time.Duration) time.Duration {
	if p := s.Policy; p.Shape == MultiWord {
		return p.Set.EarliestOf(int(p.queueRule), s.Extra, 1)
	}
	return s.Earliest(from, 1)
}

// Portion returns how many of n tokens to take first, from the given time on, so that no window or step ends with tokens unused.
func (s *State) Portion(from time.Duration, n int64) int64 {
	p := s.Policy
	n = min(n, p.Limit)
	at := s.Earliest(from, 1)
	for i, rule := range p.Rules.All {
		switch {
		case !rule.Kind.Stepped || at == tick.Never:
		case p.Shape == OneWord:
			n = min(n, p.Meter.Remaining(s.Word, at))
		default:
			n = min(n, p.Set.RemainingOf(i, s.Extra, at))
		}
	}
	return max(n, 1)
}

// Book takes n tokens, at now, for a permit that acts at the time act. That precedes neither now nor Earliest.
func (s *State) Book(now, act time.Duration, n int64) {
	if s.Until != 0 && act >= s.Until {
		s.Word = s.Policy.Fresh(s.Extra, s.Until)
	}
	switch p := s.Policy; p.Shape {
	case OneWord:
		s.Word = p.Meter.Book(s.Word, now, act, n)
	case MultiWord:
		p.Set.Book(s.Extra, now, act, n)
		if act > now {
			s.Word = max(s.Word, atomic.State(min(act, tick.Max)))
		}
	default:
	}
	s.lastUntilFresh()
}

// lastUntilFresh follows each take or charge of the state's own.
func (s *State) lastUntilFresh() {
	if s.Until != 0 {
		s.Until = max(s.Until, s.FreshAt())
	}
}

// Charge takes n tokens whatever the balance.
func (s *State) Charge(now time.Duration, n int64) {
	switch p := s.Policy; p.Shape {
	case OneWord:
		s.Word = p.Meter.Charge(s.Word, now, n)
	case MultiWord:
		p.Set.Charge(s.Extra, now, n)
	default:
	}
	s.lastUntilFresh()
}

// Drain takes n tokens from each rule, but no further than to empty.
func (s *State) Drain(now time.Duration, n int64) {
	if p := s.Policy; p.Shape == MultiWord {
		p.Set.Drain(s.Extra, now, n)
	} else {
		s.Word = atomic.State(p.Bucket().Drain(uint64(s.Word), now, n))
	}
}

// Refund gives n tokens back, up to a fresh state.
func (s *State) Refund(now time.Duration, n int64) {
	switch p := s.Policy; p.Shape {
	case OneWord:
		s.Word = p.Meter.Refund(s.Word, now, n)
	case MultiWord:
		p.Set.Refund(s.Extra, now, n)
		if time.Duration(s.Word) > now {
			s.Word = min(s.Word, atomic.State(p.Set.FreshAt(s.Extra))) // A fresh state remembers no booking.
		}
	default:
	}
}

// Mark fills in what GiveBack needs to know of the state that a take has left.
func (s *State) Mark(marks *multiword.Marks) {
	marks[0] = uint64(s.Word)
	if s.Policy.Shape == MultiWord {
		s.Policy.Set.Mark(s.Extra, marks)
	}
}

// GiveBack refunds up to n tokens of a take, as far as they have not been regained, and returns how many.
func (s *State) GiveBack(marks multiword.Marks, now time.Duration, t tick.Take, n int64) int64 {
	switch p := s.Policy; p.Shape {
	case OneWord:
		word, given := p.Bucket().GiveBack(uint64(s.Word), marks[0], now, t, n)
		s.Word = atomic.State(word)
		return given
	case MultiWord:
		return p.Set.GiveBack(s.Extra, marks, now, t, n)
	default:
		return 0
	}
}

// Balance returns the tokens that can be taken at now, and the time from which the state is fresh.
func (s *State) Balance(now time.Duration) (remaining int64, freshAt time.Duration) {
	switch p := s.Policy; p.Shape {
	case OneWord:
		return p.Meter.Remaining(s.Word, now), s.byItsEnd(p.Meter.FullAt(s.Word))
	case MultiWord:
		return p.Set.Remaining(s.Extra, now), s.byItsEnd(p.Set.FreshAt(s.Extra))
	default:
		return math.MaxInt64, 0
	}
}
