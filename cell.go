package pawl

import (
	"math"
	"time"

	"github.com/pawl/pawl/atomic"
)

// cell is one state in the hands of one goroutine: a private copy of a word, or locked words whose lock it holds.
// It hides the state's shape from the verbs. Amounts are positive.
type cell struct {
	kernel *kernel
	// word is the state for shapeWord. For shapeLocked it counts changes, so that either way
	// a booking is the last change exactly if word is as the booking left it.
	word  atomic.State
	words []uint64
}

// earliest returns the time from which n tokens are admitted, but no sooner than from.
func (c *cell) earliest(from time.Duration, n int64) time.Duration {
	switch k := c.kernel; k.shape {
	case shapeWord:
		if _, ok := k.meter.Take(c.word, from, n); ok {
			return from
		}
		return k.meter.Earliest(c.word, n)
	case shapeLocked:
		return max(from, k.set.Earliest(c.words, n))
	default:
		return from
	}
}

// queueEnd returns the time of a leaky bucket's next permit, whatever other rules say.
func (c *cell) queueEnd(from time.Duration) time.Duration {
	if k := c.kernel; k.shape == shapeLocked {
		return k.set.EarliestOf(k.queueRule, c.words, 1)
	}
	return c.earliest(from, 1)
}

// piece returns how many of n tokens to take, from the given time on, so that no window or step ends with tokens unused.
func (c *cell) piece(from time.Duration, n int64) int64 {
	k := c.kernel
	n = min(n, k.limit)
	at := c.earliest(from, 1)
	for i, rule := range k.rules {
		switch {
		case !kinds[rule.Kind].steps || at == atomic.Never:
		case k.shape == shapeWord:
			n = min(n, k.meter.Remaining(c.word, at))
		default:
			n = min(n, k.set.RemainingOf(i, c.words, at))
		}
	}
	return max(n, 1)
}

func (c *cell) book(now, act time.Duration, n int64) {
	switch k := c.kernel; k.shape {
	case shapeWord:
		c.word = k.meter.Book(c.word, now, act, n)
	case shapeLocked:
		k.set.Book(c.words, now, act, n)
		c.word++
	default:
	}
}

func (c *cell) charge(now time.Duration, n int64) {
	switch k := c.kernel; k.shape {
	case shapeWord:
		c.word = k.meter.Charge(c.word, now, n)
	case shapeLocked:
		k.set.Charge(c.words, now, n)
		c.word++
	default:
	}
}

func (c *cell) refund(now time.Duration, n int64) {
	switch k := c.kernel; k.shape {
	case shapeWord:
		c.word = k.meter.Refund(c.word, now, n)
	case shapeLocked:
		k.set.Refund(c.words, now, n)
		c.word++
	default:
	}
}

// balance returns the tokens that can be taken at now, and the time from which the state is fresh.
func (c *cell) balance(now time.Duration) (remaining int64, freshAt time.Duration) {
	switch k := c.kernel; k.shape {
	case shapeWord:
		return k.meter.Remaining(c.word, now), k.meter.FullAt(c.word)
	case shapeLocked:
		return k.set.Remaining(c.words, now), k.set.FreshAt(c.words)
	default:
		return math.MaxInt64, 0
	}
}
