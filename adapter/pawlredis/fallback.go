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
	// standIn is nil unless the given gate is a plain limiter, which has one policy. It is then one key that can have plans.
	standIn pawl.Gate
}

func newFallBacks(given pawl.Gate, first pawl.Policy) fallBacks {
	givenPolicy, ok := pawl.PolicyOf(given)
	if !ok || givenPolicy.Validate() != nil {
		givenPolicy = pawl.Unlimited()
	}
	f := fallBacks{given: given, first: first, givenPolicy: givenPolicy}
	if _, err := pawl.WithPolicy(given, pawl.Policy{}); err == nil || givenPolicy == pawl.Unlimited() {
		return f
	}
	// A gate that Peek cannot reach is the user's own: it may have keys or rules of its own, and must not be bypassed.
	_, unreachable := pawl.Peek(context.Background(), given, "")
	if keys, err := pawl.NewKeyed[string](givenPolicy, pawl.MaxKeys(1)); err == nil && unreachable == nil {
		f.standIn = pawl.Wrap(pawl.KeyedGate(keys), pawl.Hooks{Key: func(string) string { return "" }})
	}
	return f
}

// under returns a function that gives the gate which admits this node's share of a policy. That is the given gate
// if no share is known, or it cannot be had. The share is worked out once, in the first outage.
func (f *fallBacks) under(p pawl.Policy) func() pawl.Gate {
	share := sync.OnceValue(func() pawl.Policy { return shareOf(f.givenPolicy, f.first).of(p) })
	return func() pawl.Gate {
		if f.given == nil || p == f.first || f.first == pawl.Unlimited() || f.givenPolicy == pawl.Unlimited() {
			return f.given
		}
		keys := f.given
		if f.standIn != nil {
			keys = f.standIn
			f.catchUp()
		}
		if planned, err := pawl.WithPolicy(keys, share()); err == nil {
			return planned
		}
		return f.given
	}
}

// catchUp charges the stand-in what the given limiter has in use beyond its own, so that another policy inherits that.
func (f *fallBacks) catchUp() {
	ctx := context.Background()
	given, _ := pawl.Peek(ctx, f.given, "") // Both are local, and so cannot fail.
	own, _ := pawl.Peek(ctx, f.standIn, "")
	if behind := own.Remaining - given.Remaining; behind > 0 {
		_, _ = f.standIn.Decide(ctx, pawl.Request{Cost: behind})
	}
}
