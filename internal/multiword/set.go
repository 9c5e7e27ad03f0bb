// Package multiword holds the arithmetic of policies whose state is more than one word: SlidingWindow, WarmUp and All.
// It takes no lock and reads no clock: the caller does both.
package multiword

import (
	"cmp"
	"math"
	"time"

	"github.com/pawl/pawl/internal/tick"
)

// Member is the immutable arithmetic of one rule. Its state s is Size words.
// Times count from the caller's epoch and are not negative. Amounts are positive.
type Member interface {
	Size() int
	Limit() int64
	// Reset makes s, which is zero, a state that is fresh from the time floor on.
	Reset(s []uint64, floor time.Duration)
	// Admits reports whether Earliest has come by the time early, and it makes no difference if the present is as late as late.
	Admits(s []uint64, early, late time.Duration, n int64) bool
	// Earliest returns the time from which n tokens are admitted, or tick.Never.
	Earliest(s []uint64, n int64) time.Duration
	// Book charges n tokens that act at the time act, which precedes neither now nor Earliest.
	Book(s []uint64, now, act time.Duration, n int64)
	Charge(s []uint64, now time.Duration, n int64)
	// Drain is Charge, but no further than to empty.
	Drain(s []uint64, now time.Duration, n int64)
	Refund(s []uint64, now time.Duration, n int64)
	// GiveBack refunds up to n tokens of a take, as far as they have not been regained, and returns how many.
	// mark is the first word of the state that the take left, or 0.
	GiveBack(s []uint64, mark uint64, now time.Duration, t tick.Take, n int64) int64
	Remaining(s []uint64, now time.Duration) int64
	// InUse returns the tokens that count at now, debt included, rounded up.
	InUse(s []uint64, now time.Duration) int64
	// FreshAt returns the time from which s decides as a fresh state would, or tick.Never.
	FreshAt(s []uint64) time.Duration
	// Carry fills s, which is zero, with the use recorded in old, a state of from. Between different types, that is
	// the tokens in use. It leaves out their [tick.Surplus].
	Carry(s []uint64, now time.Duration, from Member, old []uint64, keepsDebt bool)
}

// Set is the conjunction of its members. Its state is theirs, end to end.
type Set struct {
	members []placed
	size    int
	limit   int64
}

type placed struct {
	Member
	start, end int
}

// NewSet returns the set of the members.
func NewSet(members []Member) *Set {
	set := &Set{limit: math.MaxInt64}
	for _, m := range members {
		set.members = append(set.members, placed{m, set.size, set.size + m.Size()})
		set.size += m.Size()
		set.limit = min(set.limit, m.Limit())
	}
	return set
}

// Only returns the set of one member, and that member's words of the state s.
func (set *Set) Only(member int, s []uint64) (*Set, []uint64) {
	m := set.members[member]
	return NewSet([]Member{m.Member}), s[m.start:m.end]
}

// Size returns the words of a state.
func (set *Set) Size() int { return set.size }

// Reset makes s a state that is fresh from the time floor on.
func (set *Set) Reset(s []uint64, floor time.Duration) {
	clear(s)
	for _, m := range set.members {
		m.Reset(s[m.start:m.end], floor)
	}
}

// Limit returns the most tokens that can be taken at once.
func (set *Set) Limit() int64 { return set.limit }

// Admits is as in [Member], for all of them.
func (set *Set) Admits(s []uint64, early, late time.Duration, n int64) bool {
	for _, m := range set.members {
		if !m.Admits(s[m.start:m.end], early, late, n) {
			return false
		}
	}
	return true
}

// Earliest returns the time from which every member admits n tokens.
func (set *Set) Earliest(s []uint64, n int64) (earliest time.Duration) {
	for _, m := range set.members {
		earliest = max(earliest, m.Earliest(s[m.start:m.end], n))
	}
	return earliest
}

// Book charges every member for n tokens that act at the time act.
func (set *Set) Book(s []uint64, now, act time.Duration, n int64) {
	for _, m := range set.members {
		m.Book(s[m.start:m.end], now, act, n)
	}
}

// Charge takes n tokens from every member, whatever its balance.
func (set *Set) Charge(s []uint64, now time.Duration, n int64) {
	for _, m := range set.members {
		m.Charge(s[m.start:m.end], now, n)
	}
}

// Drain takes n tokens from every member, each no further than to empty.
func (set *Set) Drain(s []uint64, now time.Duration, n int64) {
	for _, m := range set.members {
		m.Drain(s[m.start:m.end], now, n)
	}
}

// Refund gives n tokens back to every member.
func (set *Set) Refund(s []uint64, now time.Duration, n int64) {
	for _, m := range set.members {
		m.Refund(s[m.start:m.end], now, n)
	}
}

// Remaining returns the tokens that every member has at now.
func (set *Set) Remaining(s []uint64, now time.Duration) int64 {
	remaining := set.limit
	for _, m := range set.members {
		remaining = min(remaining, m.Remaining(s[m.start:m.end], now))
	}
	return remaining
}

// FreshAt returns the time from which every member is fresh.
func (set *Set) FreshAt(s []uint64) (at time.Duration) {
	for _, m := range set.members {
		at = max(at, m.FreshAt(s[m.start:m.end]))
	}
	return at
}

// EarliestOf is Earliest for one member.
func (set *Set) EarliestOf(member int, s []uint64, n int64) time.Duration {
	m := set.members[member]
	return m.Earliest(s[m.start:m.end], n)
}

// RemainingOf is Remaining for one member.
func (set *Set) RemainingOf(member int, s []uint64, now time.Duration) int64 {
	m := set.members[member]
	return m.Remaining(s[m.start:m.end], now)
}

// Marks is the first word of the first few members' states. A ticket has room for no more.
type Marks = [3]uint64

// Mark fills in the marks of a state.
func (set *Set) Mark(s []uint64, marks *Marks) {
	for i, m := range set.members[:min(len(set.members), len(marks))] {
		marks[i] = s[m.start]
	}
}

// GiveBack is as in [Member], for each. It returns the most that one has given.
func (set *Set) GiveBack(s []uint64, marks Marks, now time.Duration, t tick.Take, n int64) (most int64) {
	for i, m := range set.members {
		var mark uint64
		if i < len(marks) {
			mark = marks[i]
		}
		most = max(most, m.GiveBack(s[m.start:m.end], mark, now, t, n))
	}
	return most
}

// InUse is as in [Member], for one.
func (set *Set) InUse(member int, s []uint64, now time.Duration) int64 {
	m := set.members[member]
	return m.InUse(s[m.start:m.end], now)
}

// Carry fills s, which is zero, with the use recorded in old, a state of from, as it is at now. It may alter old.
// Member i follows the member predecessors[i] of from, or is fresh if that is negative.
func (set *Set) Carry(s []uint64, now time.Duration, from *Set, old []uint64, predecessors []int, keepsDebt bool) {
	for i, m := range set.members {
		if predecessors[i] < 0 {
			m.Reset(s[m.start:m.end], now)
			continue
		}
		was := from.members[predecessors[i]]
		m.Carry(s[m.start:m.end], now, was.Member, old[was.start:was.end], keepsDebt)
	}
}

// KeepMostUsed gives each member the more used of its states in s and in other.
func (set *Set) KeepMostUsed(s, other []uint64, now time.Duration) {
	for _, m := range set.members {
		own, rival := s[m.start:m.end], other[m.start:m.end]
		if cmp.Or(cmp.Compare(m.InUse(rival, now), m.InUse(own, now)), cmp.Compare(m.FreshAt(rival), m.FreshAt(own))) > 0 {
			copy(own, rival)
		}
	}
}

// carryTokens is Carry between members of different types.
func carryTokens(to Member, s []uint64, now time.Duration, from Member, old []uint64, keepsDebt bool) {
	to.Reset(s, now)
	if tokens := from.InUse(old, now) - int64(surplus(to, now, from, old, keepsDebt)); tokens > 0 {
		to.Charge(s, now, tokens)
	}
}

// surplus is [tick.Surplus] in whole tokens.
func surplus(to Member, now time.Duration, from Member, old []uint64, keepsDebt bool) uint64 {
	return tick.Surplus(uint64(from.InUse(old, now)), uint64(from.Limit()), uint64(to.Limit()), keepsDebt)
}

// drainWhole is Drain for a member that counts whole tokens.
func drainWhole(m Member, s []uint64, now time.Duration, n int64) {
	if left := m.Remaining(s, now); left > 0 {
		m.Charge(s, now, min(n, left))
	}
}
