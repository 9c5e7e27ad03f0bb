package pawl

import (
	"errors"
	"fmt"
	"time"

	"github.com/pawl/pawl/shard"

	"github.com/pawl/pawl/internal/clock"
)

// Sharded spreads [Limiter.Allow] over stripes that lease tokens from a central bucket, so that most calls
// read no clock and write no shared cache line. The policy's bound still holds.
//
// The price is up to a sixteenth of the burst, which the stripes set aside. The other verbs use the centre alone,
// and their Limit is smaller by that much. After idling, so may be the burst that Allow gets.
// A burst below 64 is too small to split, and gives a plain limiter.
//
// It is offered for GCRA, TokenBucket, IntervalBucket, LeakyBucket and Unlimited.
// FixedWindow accepts it and stays plain, as a lease must not outlive its window.
// So does an IntervalBucket whose step would not fit into what is left of its capacity.
func Sharded() Option { return ShardedBy(shard.Detect().Plan()) }

// ShardedBy is [Sharded] with a plan in place of the one detected.
func ShardedBy(plan shard.Plan) Option {
	return func(c *limiterConfig) { c.plan = &plan }
}

// addStripes sets a share of the burst aside for stripes, and shrinks the generation's unpublished kernel to the rest.
func (g *generation) addStripes(plan shard.Plan, filled bool, epoch time.Time) error {
	k := g.kernel
	if err := plan.Validate(); err != nil {
		return fmt.Errorf("%w shard plan: %w", ErrInvalid, err)
	}
	if k.shape == shapeLocked {
		return fmt.Errorf("pawl: Sharded is not offered for %q: %w", k.policy, errors.ErrUnsupported)
	}
	rule := k.rules[0]
	if rule.Kind == KindUnlimited || rule.Kind == KindFixedWindow {
		return nil
	}
	if g.stripes = shard.NewStripes(plan, k.limit, filled); g.stripes == nil {
		return nil
	}
	if rule.Param -= g.stripes.Reserve(); rule.Kind == KindIntervalBucket && rule.Rate.Count > rule.Param {
		g.stripes = nil // The centre would spill part of every step.
		return nil
	}
	meter, err := kinds[rule.Kind].meter(rule, unixPhase(epoch, rule.Rate.Per))
	k.meter, k.limit = meter, rule.Param
	return err
}

// allowFromCentre is Allow for a caller whose stripe is empty. A refusal writes nothing.
func (g *generation) allowFromCentre(clk *clock.Clock) (allowed, sealed bool) {
	counter, size := &g.counter, g.stripes.LeaseSize()
	for {
		seen := counter.Word.Load()
		now, late := clk.Bounds()
		if now != late && !surelyRefuses(&counter.Meter, seen, late) {
			now = clk.Now()
		}
		if _, ok := counter.Meter.Take(seen, now, 1); !ok {
			if g.stripes.Steal() {
				return true, false
			}
			// The stripes may have had nothing because they were sealed after the first look at the word.
			return false, seen.Sealed() || counter.Word.Load().Sealed()
		}
		// A lease reads the clock again once its stripe is claimed: until then, the last lease may still be going out.
		_, hasLease := counter.Meter.Take(seen, now, size)
		if hasLease && g.stripes.Lease(func() bool { return counter.Take(clk.Now(), size) }) || counter.Take(now, 1) {
			return true, false
		}
	}
}
