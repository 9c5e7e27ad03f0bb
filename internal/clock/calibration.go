package clock

import (
	"math/bits"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// Two samples this far apart, each taken within widestSample cycles, give the speed to 100 parts in a million.
	shortestBase = 10 * time.Millisecond
	longestBase  = time.Second
	widestSample = 1000
	// A counter outside 1 to 10 GHz has been reset or stopped between the samples.
	fastestCyclesPerNano = 10
)

// nanosPerCycle is a fraction of 2^64. It is 0 until calibration, and again once the counter is distrusted.
// It never has two other values, so an anchor is read on the scale that it was made on, or on none.
var nanosPerCycle atomic.Uint64

// calibration is a fact of the machine, and so the one thing that all clocks share.
var calibration struct {
	// over is set when nanosPerCycle has its value, or never will. Whoever holds mu may write the rest.
	over   atomic.Bool
	mu     sync.Mutex
	at     time.Time
	cycles uint64
}

// calibrated reports whether the counter can be used. Until it can, each call contributes a sample. It never blocks.
func calibrated() bool {
	if c := &calibration; !c.over.Load() && c.mu.TryLock() {
		defer c.mu.Unlock()
		if !c.over.Load() {
			c.over.Store(c.at.IsZero() && !counterIsSound() || sample())
		}
	}
	return nanosPerCycle.Load() != 0
}

// sample reports whether it completed the calibration.
func sample() bool {
	c := &calibration
	before := orderedCycles()
	now := time.Now()
	if orderedCycles()-before > widestSample {
		return false
	}
	base, counted := now.Sub(c.at), before-c.cycles
	switch {
	case base >= 0 && base < shortestBase:
		return false
	case base < 0 || base > longestBase || counted <= uint64(base) || counted > fastestCyclesPerNano*uint64(base):
		c.at, c.cycles = now, before
		return false
	}
	fraction, _ := bits.Div64(uint64(base), 0, counted)
	nanosPerCycle.Store(fraction)
	return true
}

func distrust() { nanosPerCycle.Store(0) }
