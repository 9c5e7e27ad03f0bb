package pawl

import (
	"time"

	"github.com/pawl/pawl/internal/tick"
)

// This file estimates waits from a policy alone.

// refillTime returns about how long the slowest of a policy's rules, once spent, takes to have so many tokens.
func refillTime(p Policy, tokens int64) (longest time.Duration) {
	for _, r := range p.all {
		if kinds[r.Kind].steps && r.Rate.Count > 0 {
			longest = max(longest, tick.Add(r.span(tokens), r.Rate.Per))
		} else {
			longest = max(longest, r.span(tokens+1))
		}
	}
	return longest
}

// span returns the least time from a spent rule's next token until it has given so many, that one included.
// It is 0 for a rule that never refills, as the gate itself says Never for that.
func (r Rule) span(tokens int64) time.Duration {
	if tokens <= 1 || r.Rate.Count == 0 {
		return 0
	}
	later, count, per := uint64(tokens-1), uint64(r.Rate.Count), uint64(r.Rate.Per)
	if kinds[r.Kind].steps {
		return tick.Duration(tick.Mul(later/count, per))
	}
	return tick.Duration(tick.MulDivUp(later, per, count))
}

// burst returns the most tokens that a rule saves.
func (r Rule) burst() int64 {
	switch r.Kind {
	case KindFixedWindow, KindSlidingWindow:
		return r.Rate.Count
	case KindLeakyBucket, KindWarmUp:
		return 1
	}
	return r.Param
}

// remotePolicy is a line.Policy.
type remotePolicy []Rule

func (rules remotePolicy) Soonest(tokens int64) time.Duration {
	// At least one rule is spent, and the others are full at best.
	var ifFull, ifSpent time.Duration
	for i, r := range rules {
		ifFull = max(ifFull, r.span(tokens-r.burst()))
		if spent := r.span(tokens); i == 0 || spent < ifSpent {
			ifSpent = spent
		}
	}
	return max(ifFull, ifSpent)
}

func (rules remotePolicy) Queue() int64 {
	shortest := int64(-1)
	for _, r := range rules {
		if r.Kind == KindLeakyBucket && (shortest < 0 || r.Param < shortest) {
			shortest = r.Param
		}
	}
	return shortest
}
