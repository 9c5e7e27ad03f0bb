package pawl

import (
	"errors"
	"fmt"
	"time"

	"github.com/pawl/pawl/shard"

	"github.com/pawl/pawl/internal/clock"
	"github.com/pawl/pawl/internal/latch"
)

// Sharded spreads requests for one token over stripes that lease tokens from a central bucket, so that most calls
// read no clock and write no shared cache line. The policy's bound still holds.
//
// The price is up to a sixteenth of the burst, which the stripes set aside. Larger costs, bookings, Peek and joints use
// the centre alone, and after idling the burst may be the centre's too. Every Decision describes the centre, so its Limit is
// smaller by what is set aside. If a stripe gave the token, Remaining and ResetAfter date from just after the centre's last change:
// Remaining falls a lease at a time, and is never more than one request could take.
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
	k := &g.kernel
	if err := plan.Validate(); err != nil {
		return fmt.Errorf("%w shard plan: %w", ErrInvalid, err)
	}
	if k.shape == shapeWide {
		return fmt.Errorf("pawl: Sharded is not offered for %q: %w", k.policy, errors.ErrUnsupported)
	}
	rule := k.policy.rule(0)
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

// takeOne is the fast path of a sharded limiter.
func (g *generation) takeOne(clk *clock.Clock, d *Decision) verdict {
	if !g.stripes.Spend() && !g.restock(clk) {
		if v := g.kernel.takeFromWord(&g.word, clk, 1, d); v != refused {
			return v
		}
		switch {
		case g.stripes.Steal():
		case g.word.Load().Sealed(): // The stripes may have had nothing because they have been sealed since.
			clearDecision(d)
			return undecided
		default:
			return refused
		}
	}
	if d != nil {
		*d = Decision{}
		g.describeCentre(clk, d)
	}
	return admitted
}

// describeCentre fills in the decision for a token from a stripe.
func (g *generation) describeCentre(clk *clock.Clock, d *Decision) {
	k, centre := &g.kernel, g.word.Load()
	if centre == latch.Held {
		centre = latch.Await(&g.word)
	}
	// Until the centre changes, an old time serves. It can only understate what is there.
	if g.described.Load() != centre {
		early, _ := clk.Bounds()
		g.describedAt.Store(int64(early))
		g.described.Store(centre)
	}
	now := time.Duration(g.describedAt.Load())
	d.Allowed, d.Limit = true, k.limit
	switch bucket := k.bucket(); {
	case centre.Sealed(): // The policy is changing.
	case k.dated:
		(&cell{kernel: k, word: centre}).describe(d, now)
	default:
		ticks := bucket.Ticks(now)
		state := max(uint64(centre), ticks)
		d.Remaining, d.ResetAfter = bucket.Left(min(state, ticks+bucket.Depth()), ticks), bucket.UntilFull(state, now)
	}
}

func clearDecision(d *Decision) {
	if d != nil {
		*d = Decision{}
	}
}

// restock leases tokens for the caller's stripe, and spends one. If the centre has too few, it writes nothing.
func (g *generation) restock(clk *clock.Clock) bool {
	k, size := &g.kernel, g.stripes.LeaseSize()
	now, _ := clk.Bounds()
	_, hasLease := k.meter.Take(g.word.Load(), now, size)
	// A lease reads the clock again once its stripe is claimed: until then, the last lease may still be going out.
	return hasLease && g.stripes.Lease(func() bool {
		seen := g.word.Load()
		next, ok := k.meter.Take(seen, clk.Now(), size)
		return ok && g.word.CompareAndSwap(seen, next)
	})
}
