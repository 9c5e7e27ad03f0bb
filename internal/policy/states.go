package policy

import (
	"cmp"
	"slices"
	"time"
)

// MostStates is how many states a key keeps.
const MostStates = 8

// States is the use of a key that has been under several policies lately: one [State] for each.
//
// One state that passed from policy to policy would not do. A detour through a fast policy would wipe the use of a slow one,
// and a move to a small one would leave years of debt. So this rule holds, as it does in pawlredis's scripts:
//
//   - A request is judged by the state of the policy that it names. Its cost is charged to the others too, but no further than to empty.
//   - A state lasts until what it had in use at its own last admission has been regained. So no policy is exceeded by its own requests.
//   - A policy that is new to the key starts, rule by rule, with the most that a state has in use, but no further than empty.
//   - The state that a request names lasts as long as any other, even if the request is refused. Otherwise a key that has been
//     moved to a small policy would start from empty at each request, until the large one had refilled.
//
// Call Expire before any method that takes the time. No policy is Stateless.
type States struct {
	// all is in order of creation. Each has its Until.
	all []State
	// Floor is the latest time until which a state that has been dropped was in use. A caller with an older time must not spend that again.
	Floor time.Duration
}

// NewStates returns the states of a key that has had one so far.
func NewStates(sole State, floor time.Duration) *States {
	sole.Until = sole.FreshAt()
	return &States{all: append(make([]State, 0, 2), sole), Floor: floor}
}

// Under returns the state that a policy would have at a key whose only state is s. It changes nothing.
func (s *State) Under(p *Compiled, now time.Duration) State {
	all := [...]State{*s}
	all[0].Until = s.FreshAt()
	states := States{all: all[:]}
	states.Expire(now)
	under, _ := states.View(p, now)
	return under
}

// Expire drops the states that have ended. One that is left alone lasts until it is fresh, as that of any key does.
func (ss *States) Expire(now time.Duration) {
	ss.dropEnded(now)
	if len(ss.all) == 1 {
		ss.all[0].Until = ss.all[0].FreshAt()
		ss.dropEnded(now)
	}
}

func (ss *States) dropEnded(now time.Duration) {
	ss.all = slices.DeleteFunc(ss.all, func(s State) bool {
		if s.Until <= now {
			ss.Floor = max(ss.Floor, s.Until)
		}
		return s.Until <= now
	})
}

// Sole returns the only state, unless there are several or none.
func (ss *States) Sole() (s State, ok bool) {
	if len(ss.all) != 1 {
		return State{}, false
	}
	return State{Policy: ss.all[0].Policy, Word: ss.all[0].Word, Extra: ss.all[0].Extra}, true
}

// Until returns the time at which the last state ends.
func (ss *States) Until() time.Duration {
	until := ss.Floor
	for i := range ss.all {
		until = max(until, ss.all[i].Until)
	}
	return until
}

func (ss *States) index(p *Compiled) int {
	return slices.IndexFunc(ss.all, func(s State) bool { return s.Policy.Rules.SameArithmetic(p.Rules) })
}

// View returns the state that judges a request under p, and reports whether the key has it yet. It changes nothing.
func (ss *States) View(p *Compiled, now time.Duration) (s State, known bool) {
	others := len(ss.all)
	if i := ss.index(p); i >= 0 {
		s, known, others = State{Policy: p, Word: ss.all[i].Word, Extra: ss.all[i].Extra}, true, others-1
	} else {
		s = ss.inherit(p, now)
	}
	if others > 0 {
		s.Until = ss.Until()
	}
	return s, known
}

// inherit returns the first state of a policy that is new to the key.
func (ss *States) inherit(p *Compiled, now time.Duration) State {
	s := p.FreshState(ss.Floor)
	for i := range ss.all {
		from, extra := ss.all[i].Clone(), make([]uint64, p.Width())
		change := NewChange(from.Policy, p)
		word := change.carry(from.Word, from.Extra, extra, now, false)
		if p.Shape == OneWord {
			s.Word = max(s.Word, word)
		} else {
			p.Set.KeepMostUsed(s.Extra, extra, now)
		}
	}
	return s
}

// Enter is View for a request that names p, and stores the move. It reports whether a state that was in use has had to make room.
func (ss *States) Enter(p *Compiled, now time.Duration) (s State, displaced bool) {
	s, known := ss.View(p, now)
	if !known {
		displaced = len(ss.all) == MostStates
		if displaced {
			ss.dropNearestToFresh(now)
		}
		ss.all = append(ss.all, s)
	}
	own := &ss.all[ss.index(p)]
	own.Until = max(own.Until, s.Until)
	return s, displaced
}

// dropNearestToFresh drops the oldest of those that are equally near, as all that are fresh already are.
func (ss *States) dropNearestToFresh(now time.Duration) {
	freshAt := func(s State) time.Duration { return max(s.byItsEnd(s.FreshAt()), now) }
	i := ss.index(slices.MinFunc(ss.all, func(a, b State) int { return cmp.Compare(freshAt(a), freshAt(b)) }).Policy)
	ss.all = slices.Delete(ss.all, i, i+1)
}

// Amend stores a state that the key has, after a refund or any other change that takes no tokens.
func (ss *States) Amend(s *State) { ss.all[ss.index(s.Policy)].Word = s.Word }

// Charged stores a state that the key has, after it has been charged n tokens or none for a request, and charges the others.
func (ss *States) Charged(s *State, now time.Duration, n int64) {
	own := ss.index(s.Policy)
	ss.all[own].Word, ss.all[own].Until = s.Word, max(ss.all[own].Until, s.FreshAt())
	for i := range ss.all {
		if i != own && n > 0 {
			ss.all[i].Drain(now, n)
		}
	}
}

// Convert has the state of the policy c.From, if there is one, pass to c.To as [Change.Convert] says.
// If the key has a state of that one too, each rule keeps the more used.
func (ss *States) Convert(c *Change, now, pausedUntil time.Duration) {
	i := ss.index(c.From)
	if i < 0 {
		return
	}
	old, s := ss.all[i], State{Policy: c.To, Extra: make([]uint64, c.To.Width())}
	s.Word = c.Convert(old.Word, old.Extra, s.Extra, now, pausedUntil)
	s.Until = s.FreshAt()
	ss.all = slices.Delete(ss.all, i, i+1)
	j := ss.index(c.To)
	if j < 0 {
		ss.all = append(ss.all, s)
		return
	}
	twin := &ss.all[j]
	twin.Word, twin.Until = max(twin.Word, s.Word), max(twin.Until, s.Until)
	if c.To.Shape == MultiWord {
		c.To.Set.KeepMostUsed(twin.Extra, s.Extra, now)
	}
}
