package executor

import (
	"fmt"
	"math"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/tick"
)

// InFlight is Little's law: the tasks in a stage that they enter at the rate r and leave after d, rounded up and at least 1.
//
// With d as the time that a task runs, it is the Workers or Concurrency that sustain the rate. With d as the longest
// acceptable wait, it is the Capacity. The law is about averages, so pass a high quantile of the time to leave headroom.
func InFlight(r pawl.Rate, d time.Duration) (int, error) {
	if err := tick.CheckRate(r.Count, r.Per); err != nil {
		return 0, fmt.Errorf("%w rate: %w", pawl.ErrInvalid, err)
	}
	if err := notNegative("argument", "the duration", d); err != nil {
		return 0, err
	}
	return int(max(min(tick.MulDivUp(uint64(r.Count), uint64(d), uint64(r.Per)), math.MaxInt), 1)), nil
}
