package limiter

import (
	"sync/atomic"
	"time"

	"github.com/pawl/pawl/internal/clock"
	"github.com/pawl/pawl/internal/tick"
)

// pause is the time before which no permit acts. Whoever sees that it is over negates it, so that the fast path can tell
// by the sign, without reading a clock. The time is kept, as a caller with an older time must still find the pause.
type pause struct {
	signed atomic.Int64
}

func (p *pause) until() time.Duration {
	signed := p.signed.Load()
	return time.Duration(max(signed, -signed))
}

// mayHold is false only if the pause is over.
func (p *pause) mayHold() bool { return p.signed.Load() > 0 }

// holds reports whether the pause is in force.
func (p *pause) holds(clk *clock.Clock) bool {
	for {
		signed := p.signed.Load()
		if signed <= 0 {
			return false
		}
		if clk.Now() < time.Duration(signed) {
			return true
		}
		p.signed.CompareAndSwap(signed, -signed)
	}
}

// lift ends the pause at the time now, if it is to last longer.
func (p *pause) lift(now time.Duration) {
	for {
		signed := p.signed.Load()
		if signed <= int64(now) || p.signed.CompareAndSwap(signed, -int64(now)) {
			return
		}
	}
}

// extend makes the pause last at least until the given time.
func (p *pause) extend(until time.Duration) {
	until = min(until, tick.Never-1)
	for {
		signed := p.signed.Load()
		if int64(until) <= max(signed, -signed) || p.signed.CompareAndSwap(signed, int64(until)) {
			return
		}
	}
}
