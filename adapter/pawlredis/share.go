package pawlredis

import (
	"math/big"
	"time"

	"github.com/pawl/pawl"
)

// share is the part of a fleet's limit that one node may admit on its own. Neither fraction is above 1.
type share struct{ rate, burst *big.Rat }

// shareOf returns the share that a node's policy is of the fleet's. Each of the node's rules is compared with the
// fleet's of the nearest period, and the least share counts. Neither policy may be Unlimited.
func shareOf(node, fleet pawl.Policy) share {
	s, wholes := share{big.NewRat(1, 1), big.NewRat(1, 1)}, fleet.Rules()
	for i, part := range node.Rules() {
		whole := wholes[min(i, len(wholes)-1)]
		for _, other := range wholes {
			if periodsApart(part, other) < periodsApart(part, whole) {
				whole = other
			}
		}
		burst := big.NewRat(burstOf(part), burstOf(whole))
		rate := burst
		if whole.Rate.Count > 0 {
			rate = new(big.Rat).Quo(perNanosecond(part.Rate), perNanosecond(whole.Rate))
		}
		if burstOf(part) == 1 && rate.Sign() > 0 { // No burst is less, so this one may stand for a smaller share.
			burst = least(burst, rate)
		}
		s = share{least(s.rate, rate), least(s.burst, burst)}
	}
	return s
}

func periodsApart(a, b pawl.Rule) float64 {
	return float64(max(a.Rate.Per, b.Rate.Per)) / float64(min(a.Rate.Per, b.Rate.Per))
}

func burstOf(r pawl.Rule) int64 {
	switch r.Kind {
	case pawl.KindGCRA, pawl.KindTokenBucket, pawl.KindIntervalBucket:
		return r.Param
	case pawl.KindLeakyBucket, pawl.KindWarmUp:
		return 1
	default:
		return r.Rate.Count
	}
}

func perNanosecond(r pawl.Rate) *big.Rat { return big.NewRat(r.Count, int64(r.Per)) }

func least(a, b *big.Rat) *big.Rat {
	if a.Cmp(b) < 0 {
		return a
	}
	return b
}

// of returns the share of a policy that compile accepts.
func (s share) of(p pawl.Policy) pawl.Policy {
	var scaled []pawl.Policy
	for _, r := range p.Rules() {
		scaled = append(scaled, s.ofRule(r))
	}
	return pawl.All(scaled...)
}

func (s share) ofRule(r pawl.Rule) pawl.Policy {
	// A window's count is both its rate and its burst.
	window := pawl.Rate{Count: scaleCount(r.Rate.Count, least(s.rate, s.burst)), Per: r.Rate.Per}
	switch r.Kind {
	case pawl.KindGCRA:
		return pawl.GCRA(scaleRate(r.Rate, s.rate), scaleCount(r.Param, s.burst))
	case pawl.KindTokenBucket:
		return pawl.TokenBucket(scaleRate(r.Rate, s.rate), scaleCount(r.Param, s.burst))
	case pawl.KindLeakyBucket:
		return pawl.LeakyBucket(scaleRate(r.Rate, s.rate), scaleCount(r.Param, s.rate))
	case pawl.KindIntervalBucket:
		steps := pawl.Rate{Count: scaleCount(r.Rate.Count, s.rate), Per: r.Rate.Per}
		return pawl.IntervalBucket(steps, scaleCount(r.Param, s.burst))
	case pawl.KindFixedWindow:
		return pawl.FixedWindow(window)
	case pawl.KindSlidingWindow:
		return pawl.SlidingWindow(window, int(r.Param))
	case pawl.KindCalendarWindow:
		return pawl.CalendarWindow(window.Count, pawl.Period(window.Per), r.Zone)
	default:
		return pawl.Unlimited()
	}
}

// scaleCount rounds down, but leaves a count that is positive at least 1.
func scaleCount(n int64, by *big.Rat) int64 {
	product := new(big.Int).Mul(big.NewInt(n), by.Num())
	return max(product.Quo(product, by.Denom()).Int64(), min(n, 1))
}

// scaleRate is exact, as it lengthens the period where the count does not divide. If no policy can have that rate,
// it rounds down to whole tokens a year, at least 1.
func scaleRate(r pawl.Rate, by *big.Rat) pawl.Rate {
	const year = 365 * 24 * time.Hour
	count := new(big.Rat).Mul(big.NewRat(r.Count, 1), by)
	per := new(big.Int).Mul(big.NewInt(int64(r.Per)), count.Denom())
	exact := pawl.Rate{Count: count.Num().Int64(), Per: time.Duration(per.Int64())}
	if count.Num().IsInt64() && per.IsInt64() && pawl.GCRA(exact, 1).Validate() == nil {
		return exact
	}
	return pawl.Rate{Count: scaleCount(int64(year), new(big.Rat).Mul(perNanosecond(r), by)), Per: year}
}
