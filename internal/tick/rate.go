package tick

import (
	"fmt"
	"time"
)

const (
	slowestInterval = 366 * 24 * time.Hour
	fastestPerNano  = 10
)

// CheckRate says why count tokens every per is outside the range in which rates are exact.
func CheckRate(count int64, per time.Duration) error {
	switch {
	case count < 0:
		return fmt.Errorf("rate count is %d, want at least 0", count)
	case per <= 0:
		return fmt.Errorf("rate period is %v, want more than 0", per)
	case uint64(count) > Mul(uint64(per), fastestPerNano):
		return fmt.Errorf("rate is %d per %v, want at most 10^10 a second", count, per)
	case count > 0 && uint64(per) > Mul(uint64(count), uint64(slowestInterval)):
		return fmt.Errorf("rate is %d per %v, want at least one a year, or 0", count, per)
	}
	return nil
}
