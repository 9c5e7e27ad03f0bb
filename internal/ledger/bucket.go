package ledger

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/tick"
)

// bucket is the arithmetic of an allowance or of the shared capacity. Without a meter, it always has limit tokens: all or none.
type bucket struct {
	meter *atomic.Meter
	limit int64
}

// CheckRules returns an error unless some valid rules can be an allowance or the shared capacity.
func CheckRules(rules policy.Rules) error {
	if rules.Len() == 1 && isSupported(rules.At(0).Kind) {
		return nil
	}
	var supported []string
	for kind := range policy.Kinds {
		if isSupported(kind) {
			supported = append(supported, kind.Name)
		}
	}
	return fmt.Errorf("the policy is %q, want one rule of the kinds %v: %w", rules, supported, errors.ErrUnsupported)
}

// isSupported leaves out the kinds that do not fit into an account's one word, and those that are about booking, which a quota never does.
func isSupported(k *policy.Kind) bool { return k.Stateless || k.IsBucket() && !k.Queues }

// newBucket takes no rules, or some that CheckRules accepts.
func newBucket(rules policy.Rules, epoch time.Time) (bucket, error) {
	if rules == "" {
		return bucket{}, nil
	}
	compiled, err := policy.Compile(rules, epoch)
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

// giveBack is tick.Bucket.GiveBack.
func (b bucket) giveBack(s atomic.State, mark uint64, now time.Duration, t tick.Take, n int64) (atomic.State, int64) {
	if b.meter == nil {
		return s, 0
	}
	next, given := (*tick.Bucket)(b.meter).GiveBack(uint64(s), mark, now, t, n)
	return atomic.State(next), given
}

// sum adds two amounts that are not negative, up to the greatest.
func sum(a, b int64) int64 { return a + min(b, math.MaxInt64-a) }
