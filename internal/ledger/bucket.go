package ledger

import (
	"math"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/atomic"
)

// bucket is the arithmetic of an allowance or of the shared capacity. Without a meter, it always has limit tokens: all or none.
type bucket struct {
	meter *atomic.Meter
	limit int64
}

func newBucket(p pawl.Policy, epoch time.Time) (b bucket, err error) {
	if p == (pawl.Policy{}) {
		return bucket{}, nil
	}
	var meter atomic.Meter
	switch r := p.Rules()[0]; r.Kind {
	case pawl.KindUnlimited:
		return bucket{limit: math.MaxInt64}, nil
	case pawl.KindFixedWindow:
		meter, err = atomic.Stepped(r.Rate.Count, r.Rate.Per, r.Rate.Count, time.Duration(epoch.UnixNano()))
	case pawl.KindIntervalBucket:
		meter, err = atomic.Stepped(r.Rate.Count, r.Rate.Per, r.Param, time.Duration(epoch.UnixNano()))
	default:
		meter, err = atomic.GCRA(r.Rate.Count, r.Rate.Per, r.Param)
	}
	return bucket{&meter, meter.Limit()}, err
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
