package pawlredis

import (
	"context"
	"sync"

	"github.com/pawl/pawl"
)

// fallBacks chooses the gate that decides in place of Redis under each policy of a limiter.
type fallBacks struct {
	// given is the gate of the FallBack option, or nil.
	given pawl.Gate
	// first is the limiter's policy at New, and givenPolicy the gate's at that time. It is Unlimited if the gate has none.
	first, givenPolicy pawl.Policy
}

func newFallBacks(given pawl.Gate, first pawl.Policy) fallBacks {
	givenPolicy, ok := pawl.PolicyOf(given)
	if !ok || givenPolicy.Validate() != nil {
		givenPolicy = pawl.Unlimited()
	}
	return fallBacks{given, first, givenPolicy}
}

// lazily returns a function that gives the gate for a policy. It works that out once, in the first outage.
func (f *fallBacks) lazily(p pawl.Policy) func() pawl.Gate {
	if f.given == nil {
		return func() pawl.Gate { return nil }
	}
	return sync.OnceValue(func() pawl.Gate { return f.under(p) })
}

// under returns a gate that admits this node's share of a policy. It returns the given gate if no share is known,
// or that cannot be had.
func (f *fallBacks) under(p pawl.Policy) pawl.Gate {
	if p == f.first || f.first == pawl.Unlimited() || f.givenPolicy == pawl.Unlimited() {
		return f.given
	}
	scaled := shareOf(f.givenPolicy, f.first).of(p)
	if planned, err := pawl.WithPolicy(f.given, scaled); err == nil {
		return planned
	}
	// A plain limiter has one policy, so another stands in for it. A gate that Peek cannot reach is the user's own:
	// it may have keys or rules of its own, and must not be bypassed.
	_, unreachable := pawl.Peek(context.Background(), f.given, "")
	if plain, err := pawl.New(scaled); err == nil && unreachable == nil {
		return plain
	}
	return f.given
}
