package atomic

import (
	"time"

	"github.com/pawl/pawl/internal/cacheline"
)

// Counter is one bucket for any number of goroutines. It keeps the bound of its [Meter] under any
// interleaving and any order of times, and it is lock-free. Its [Word] shares a cache line with nothing,
// which costs 256 bytes.
//
// A Counter with its Meter set is full and ready. It must not be copied after first use.
type Counter struct {
	Meter Meter
	_     cacheline.Pad
	Word  Word
	_     cacheline.Pad
}

// Take takes n tokens at now if they are there. It takes none from a sealed counter.
//
// A refusal speaks for now only. If now was read before another goroutine's take,
// the tokens may be there by the time Take returns.
func (c *Counter) Take(now time.Duration, n int64) bool {
	for {
		seen := c.Word.Load() // Linearizes: refusal.
		next, ok := c.Meter.Take(seen, now, n)
		if !ok {
			return false
		}
		if c.Word.CompareAndSwap(seen, next) { // Linearizes: admission.
			return true
		}
	}
}
