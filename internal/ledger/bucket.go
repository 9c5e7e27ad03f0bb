package ledger

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/policy"
)

// bucket is the arithmetic of an allowance or of the shared capacity. Without a meter, it always has limit tokens: all or none.
type bucket struct {
	meter *atomic.Meter
	limit int64
}

// CheckPolicy returns an error unless a policy can be an allowance or the shared capacity.
func CheckPolicy(p pawl.Policy) error {
	if err := p.Validate(); err != nil {
		return err
	}
	if rules := p.Rules(); len(rules) == 1 && isSupported(policy.KindOf(uint8(rules[0].Kind))) {
		return nil
	}
	var supported []string
	for kind := range policy.Kinds {
		if isSupported(kind) {
			supported = append(supported, kind.Name)
		}
	}
	return fmt.Errorf("the policy is %q, want one rule of the kinds %v: %w", p, supported, errors.ErrUnsupported)
}

// isSupported leaves out the kinds that do not fit into an account's one word, and those that are about booking, which a quota never does.
func isSupported(k *policy.Kind) bool { return k.Stateless || k.IsBucket() && !k.Queues }

// newBucket takes the zero Policy, or one that CheckPolicy accepts.
func newBucket(p pawl.Policy, epoch time.Time) (bucket, error) {
	if p == (pawl.Policy{}) {
		return bucket{}, nil
	}
	r := p.Rules()[0]
	rule := policy.Rule{Kind: policy.KindOf(uint8(r.Kind)), Count: r.Rate.Count, Per: r.Rate.Per, Param: r.Param}
	compiled, err := policy.Compile(policy.One(rule), epoch)
	if err != nil || compiled.Shape == policy.Stateless {
		return bucket{limit: compiled.Limit}, err
	}
	return bucket{&compiled.Meter, compiled.Limit}, nil
}

func (b bucket) remaining(s atomic.State, now time.Duration) int64 {
	if b.meter == nil {
		return b.limit
	}
	return b.meter.Remaining(s, now)
}

// earliest returns the time from which the bucket has n tokens.
func (b bucket) earliest(s atomic.State, n int64) time.Duration {
	switch {
	case n > b.limit:
		return atomic.Never
	case n <= 0 || b.meter == nil:
		return 0
	}
	return b.meter.Earliest(s, n)
}

func (b bucket) charge(s atomic.State, now time.Duration, n int64) atomic.State {
	if b.meter == nil {
		return s
	}
	return b.meter.Charge(s, now, n)
}

// sum adds two amounts that are not negative, up to the greatest.
func sum(a, b int64) int64 { return a + min(b, math.MaxInt64-a) }
