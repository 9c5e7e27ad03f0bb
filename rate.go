package pawl

import (
	"fmt"
	"math"
	"math/big"
	"time"

	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/tick"
)

// Rate is Count tokens every Per. It must be 0, or from one a year to 10^10 a second.
type Rate struct {
	Count int64
	Per   time.Duration
}

// PerSecond returns the rate of n a second.
func PerSecond(n int64) Rate { return Rate{n, time.Second} }

// PerMinute returns the rate of n a minute.
func PerMinute(n int64) Rate { return Rate{n, time.Minute} }

// PerHour returns the rate of n an hour.
func PerHour(n int64) Rate { return Rate{n, time.Hour} }

// Every returns the rate of one every d.
func Every(d time.Duration) Rate { return Rate{1, d} }

// FloatRate returns the simplest fraction that equals perSecond as a float: 0.5 is one every 2 s,
// and 1.0/3 one every 3 s. If that would need a period above 25 years, it returns one within 2 parts in 10^9.
// The period is the fraction's denominator, so it suits policies that refill evenly, not windows.
func FloatRate(perSecond float64) (Rate, error) {
	const fastest, longestPeriod = 1e10, int64(tick.Lifetime / time.Second)
	if !(perSecond >= 0 && perSecond <= fastest) {
		return Rate{}, fmt.Errorf("%w rate: %v a second, want 0 to 10^10", ErrInvalid, perSecond)
	}
	// Walk the convergents count/seconds of the continued fraction.
	rest := new(big.Rat).SetFloat64(perSecond)
	count, seconds, lastCount, lastSeconds := int64(1), int64(0), int64(0), int64(1)
	for {
		whole := new(big.Int).Quo(rest.Num(), rest.Denom())
		if term, _ := whole.Float64(); term*float64(seconds) > float64(longestPeriod) || term*float64(count) > math.MaxInt64/4 {
			break
		}
		count, lastCount = whole.Int64()*count+lastCount, count
		seconds, lastSeconds = whole.Int64()*seconds+lastSeconds, seconds
		rest.Sub(rest, new(big.Rat).SetInt(whole))
		if rest.Sign() == 0 || float64(count)/float64(seconds) == perSecond {
			break
		}
		rest.Inv(rest)
	}
	rate := Rate{count, time.Duration(seconds) * time.Second}
	if tick.CheckRate(rate.Count, rate.Per) != nil || count == 0 && perSecond > 0 {
		return Rate{}, fmt.Errorf("%w rate: %v a second, want at least one a year, or 0", ErrInvalid, perSecond)
	}
	return rate, nil
}

// String returns the rate as [ParsePolicy] reads it, such as "100/s" or "3/250ms".
func (r Rate) String() string { return policy.FormatRate(r.Count, r.Per) }
