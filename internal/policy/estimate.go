package policy

import (
	"math"
	"time"

	"github.com/pawl/pawl/internal/tick"
)

// This file estimates waits from the rules alone, for lines that cannot look at a state.

// RefillTime returns about how long the slowest rule, once spent, takes to have so many tokens.
func (rs Rules) RefillTime(tokens int64) (longest time.Duration) {
	for _, r := range rs.All {
		if r.Kind.Stepped && r.Count > 0 {
			longest = max(longest, tick.Add(r.span(tokens), r.Per))
		} else {
			longest = max(longest, r.span(tokens+1))
		}
	}
	return longest
}

// span returns the least time from a spent rule's next token until it has given so many, that one included.
// It is 0 for a rule that never refills, as the gate itself says Never for that.
func (r Rule) span(tokens int64) time.Duration {
	if tokens <= 1 || r.Count == 0 {
		return 0
	}
	later, count, per := uint64(tokens-1), uint64(r.Count), uint64(r.Per)
	if r.Kind.Dated {
		per -= per / 10 // No window is shorter than that, and a wait must not be thought longer than it is.
	}
	if r.Kind.Stepped {
		return tick.Duration(tick.Mul(later/count, per))
	}
	return tick.Duration(tick.MulDivUp(later, per, count))
}

// Soonest is as in line.Policy. At least one rule is spent, and the others are full at best.
func (rs Rules) Soonest(tokens int64) time.Duration {
	var ifFull, ifSpent time.Duration
	for i, r := range rs.All {
		if r.Kind.Stateless {
			return 0
		}
		ifFull = max(ifFull, r.span(tokens-r.Kind.Burst(r)))
		if spent := r.span(tokens); i == 0 || spent < ifSpent {
			ifSpent = spent
		}
	}
	return max(ifFull, ifSpent)
}

// Queue is as in line.Policy.
func (rs Rules) Queue() int64 {
	shortest := int64(-1)
	for _, r := range rs.All {
		if r.Kind.Queues && (shortest < 0 || r.Param < shortest) {
			shortest = r.Param
		}
	}
	return shortest
}

// Burst is as in line.Policy.
func (rs Rules) Burst() int64 {
	least := int64(math.MaxInt64)
	for _, r := range rs.All {
		if !r.Kind.Stateless {
			least = min(least, r.Kind.Burst(r))
		}
	}
	return least
}
