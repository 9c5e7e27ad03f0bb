package limiter

import (
	"errors"
	"fmt"
	"time"

	"github.com/pawl/pawl/internal/clock"
	"github.com/pawl/pawl/internal/latch"
	"github.com/pawl/pawl/internal/misuse"
	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/shard"
)

// A sharded limiter has stripes, which are small counters of tokens, one for each core or so. Its word is then called the centre.
// A request for one token takes it from its stripe, and an empty stripe leases a few more from the centre. The centre's burst
// is smaller by all that the stripes can hold, so together they keep the policy's bound.

// addStripes gives stripes to a generation that is not yet shared, if its policy has room for them.
func (g *Generation) addStripes(plan shard.Plan, filled bool, epoch time.Time) error {
	p := &g.policy
	if err := plan.Validate(); err != nil {
		return fmt.Errorf("%w shard plan: %w", misuse.ErrInvalid, err)
	}
	switch p.Shape {
	case policy.MultiWord:
		return fmt.Errorf("pawl: Sharded is not offered for %q: %w", p.Rules, errors.ErrUnsupported)
	case policy.Stateless:
		return nil
	}
	stripes := shard.NewStripes(plan, p.Limit, filled)
	if stripes == nil {
		return nil
	}
	ok, err := p.SetAside(stripes.Reserve(), epoch)
	if ok {
		g.stripes = stripes
	}
	return err
}

// takeFromStripes takes one token from the caller's stripe, a new lease, the centre or another stripe, whichever first has one.
func (g *Generation) takeFromStripes(clk *clock.Clock, d *Decision) verdict {
	taken := g.stripes.Spend() || g.lease(clk)
	if !taken {
		v := takeFromWord(&g.policy, &g.word, clk, 1, d)
		if v != refused {
			return v
		}
		taken = g.stripes.Steal()
	}
	// The stripes may have had nothing because they have been sealed since.
	if !taken && !g.word.Load().Sealed() {
		return refused
	}
	if d != nil {
		*d = Decision{}
	}
	if !taken {
		return undecided
	}
	if d != nil {
		g.describeCentre(clk, d)
	}
	return admitted
}

// describeCentre fills in the decision for a token from a stripe.
func (g *Generation) describeCentre(clk *clock.Clock, d *Decision) {
	p, centre := &g.policy, g.word.Load()
	if centre == latch.Held {
		centre = latch.Await(&g.word)
	}
	// Read the clock only when the centre has changed. An old time can only understate what is there.
	if g.described.Load() != centre {
		early, _ := clk.Bounds()
		g.describedAt.Store(int64(early))
		g.described.Store(centre)
	}
	now := time.Duration(g.describedAt.Load())
	d.Allowed, d.Limit = true, p.Limit
	switch bucket := p.Bucket(); {
	case centre.Sealed(): // The policy is changing.
	case p.DateMatters:
		describe(&policy.State{Policy: p, Word: centre}, d, now)
	default:
		ticks := bucket.Ticks(now)
		state := max(uint64(centre), ticks)
		d.Remaining, d.ResetAfter = bucket.Left(min(state, ticks+bucket.Depth()), ticks), bucket.UntilFull(state, now)
	}
}

// lease moves tokens from the centre to the caller's stripe, and spends one. If the centre has too few, it writes nothing.
func (g *Generation) lease(clk *clock.Clock) bool {
	meter, size := &g.policy.Meter, g.stripes.LeaseSize()
	now, _ := clk.Bounds()
	_, centreHasThem := meter.Take(g.word.Load(), now, size)
	// Read the clock again once the stripe is claimed. Until then, the tokens of its last lease may still be going out.
	return centreHasThem && g.stripes.Lease(func() bool {
		seen := g.word.Load()
		next, ok := meter.Take(seen, clk.Now(), size)
		return ok && g.word.CompareAndSwap(seen, next)
	})
}
