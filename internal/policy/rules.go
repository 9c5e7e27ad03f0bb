package policy

import (
	"encoding/binary"
	"slices"
	"strings"
	"time"

	"github.com/pawl/pawl/internal/calendar"
)

// Rule is Count tokens every Per, under one algorithm.
type Rule struct {
	Kind  *Kind
	Count int64
	Per   time.Duration
	Param int64
}

// Calendar returns nil unless the rule is a valid one of a Dated kind.
func (r Rule) Calendar() *calendar.Calendar {
	if !r.Kind.Dated {
		return nil
	}
	return calendar.ID(r.Param).Calendar()
}

// sameArithmetic reports whether two rules keep the same state, as a GCRA and a TokenBucket of one rate and burst do.
func (r Rule) sameArithmetic(other Rule) bool {
	a, b := r.Kind, other.Kind
	switch {
	case r.Count != other.Count || r.Per != other.Per:
		return false
	case a.IsBucket() && b.IsBucket() && !a.Dated && !b.Dated:
		return a.Stepped == b.Stepped && a.Burst(r) == b.Burst(other)
	}
	return a == b && r.Param == other.Param
}

// Rules is a list of rules, packed end to end. A string keeps pawl.Policy comparable and immutable.
type Rules string

// ruleSize is the bytes of a packed rule: its kind, and three numbers.
const ruleSize = 1 + 3*8

// One returns the list of one rule.
func One(r Rule) Rules {
	packed := append(make([]byte, 0, ruleSize), r.Kind.ID)
	for _, number := range [...]int64{r.Count, int64(r.Per), r.Param} {
		packed = binary.LittleEndian.AppendUint64(packed, uint64(number))
	}
	return Rules(packed)
}

// Join returns the rules of all the lists. It leaves out the stateless ones, unless there is no other.
// The result is empty, and so invalid, if any list is or there is none.
func Join(lists []Rules) Rules {
	if len(lists) == 0 || slices.Contains(lists, "") {
		return ""
	}
	var joined strings.Builder
	for _, list := range lists {
		if !list.At(0).Kind.Stateless {
			joined.WriteString(string(list))
		}
	}
	if joined.Len() == 0 {
		return lists[0]
	}
	return Rules(joined.String())
}

// Len returns the number of rules.
func (rs Rules) Len() int { return len(rs) / ruleSize }

// At returns one rule.
func (rs Rules) At(i int) Rule {
	packed := rs[i*ruleSize:][:ruleSize]
	number := func(at int) int64 { return int64(binary.LittleEndian.Uint64([]byte(packed[at : at+8]))) }
	return Rule{Kind: kinds[packed[0]], Count: number(1), Per: time.Duration(number(9)), Param: number(17)}
}

// SameArithmetic reports whether two lists keep the same state. A key has one state for both, as it has on Redis.
func (rs Rules) SameArithmetic(other Rules) bool {
	if rs == other || len(rs) != len(other) {
		return rs == other
	}
	for i, r := range rs.All {
		if !r.sameArithmetic(other.At(i)) {
			return false
		}
	}
	return true
}

// All yields the rules with their indexes.
func (rs Rules) All(yield func(int, Rule) bool) {
	for i := range rs.Len() {
		if !yield(i, rs.At(i)) {
			return
		}
	}
}
