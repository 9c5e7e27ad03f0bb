package pawl

import "github.com/pawl/pawl/shard"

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
// FixedWindow and CalendarWindow accept it and stay plain, as a lease must not outlive its window.
// So does an IntervalBucket whose step would not fit into what is left of its capacity.
func Sharded() Option { return ShardedBy(shard.Detect().Plan()) }

// ShardedBy is [Sharded] with a plan in place of the one detected.
func ShardedBy(plan shard.Plan) Option {
	return func(c *limiterConfig) { c.core.Config.Plan = &plan }
}
