package limiter

import (
	"sync/atomic"
	"time"

	"github.com/pawl/pawl/internal/policy"
)

// Booking is a permit that has been reserved ahead of its time. A nil Booking has nothing to cancel.
type Booking struct {
	cancelled atomic.Bool
	undo      func()
}

// Cancel gives the tokens back if that is still possible. Only the first call has an effect.
func (b *Booking) Cancel() {
	if b != nil && b.cancelled.CompareAndSwap(false, true) {
		b.undo()
	}
}

// receipt is what it takes to undo a booking at one limit.
type receipt struct {
	act           time.Duration
	before, after policy.State
}
