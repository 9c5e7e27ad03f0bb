package planned

import (
	"fmt"
	"math"
	"time"

	"github.com/pawl/pawl"
)

const (
	never = time.Duration(math.MaxInt64)
	day   = 24 * time.Hour
	// parts is how many parts a token has.
	parts = 64
)

// class is how a rule regains its tokens.
type class int

const (
	smooth class = iota
	stepped
	calendar // Days in UTC.
	sliding
	warmUp // It has no model, and is only audited.
)

// rule is the arithmetic of a pawl.Rule. Kinds that differ only in name or in how far they book have equal rules.
type rule struct {
	class                  class
	count, limit, segments int64
	per                    time.Duration
}

// plan is a policy as the model sees it. Unlimited and the zero Policy have no rules.
type plan struct {
	policy pawl.Policy
	rules  []rule
	// id is equal for plans that share a state.
	id string
	// limit is the greatest cost that can pass, and reach the furthest that it can be booked ahead.
	limit int64
	reach time.Duration
	// modelled is false for a plan with a warm-up.
	modelled bool
}

func newPlan(policy pawl.Policy) *plan {
	p := &plan{policy: policy, limit: policy.Limit(), reach: never, modelled: true}
	for _, given := range policy.Rules() {
		r := rule{count: given.Rate.Count, per: given.Rate.Per, limit: given.Rate.Count}
		switch given.Kind {
		case pawl.KindGCRA, pawl.KindTokenBucket:
			r.limit = given.Param
		case pawl.KindLeakyBucket:
			r.limit, p.reach = 1, min(p.reach, time.Duration(given.Param)*r.per/time.Duration(r.count))
		case pawl.KindIntervalBucket:
			r.class, r.limit = stepped, given.Param
		case pawl.KindFixedWindow:
			r.class = stepped
		case pawl.KindCalendarWindow:
			r.class = calendar
		case pawl.KindSlidingWindow:
			r.class, r.segments = sliding, given.Param
		case pawl.KindWarmUp:
			r.class, r.limit, p.modelled = warmUp, 1, false
		default:
			continue
		}
		p.rules = append(p.rules, r)
	}
	p.id = fmt.Sprint(p.rules)
	return p
}

func (p *plan) String() string { return fmt.Sprintf("%q", p.policy) }

func (p *plan) counts() bool { return len(p.rules) > 0 }

// memory returns about how long a spent rule takes to be fresh. It is infinite at a rate of 0.
func (r rule) memory() float64 {
	periods := float64(r.limit) / float64(r.count)
	if r.class != smooth {
		periods = math.Ceil(periods)
	}
	return periods * float64(r.per)
}

// distance is least for equal rules, then for the same class and period, and then grows with the ratio of the periods.
func (r rule) distance(other rule) float64 {
	switch {
	case r == other:
		return 0
	case r.class == other.class && r.per == other.per:
		return 0.5
	}
	return float64(max(r.per, other.per)) / float64(min(r.per, other.per))
}

func divideUp[N ~int64](a, b N) N { return (a + b - 1) / b }
