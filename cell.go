package pawl

import (
	"math"
	"slices"
	"time"

	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/tick"
)

// cell is one state in the hands of one goroutine: a private copy of its word, and its further words if it holds that.
// It hides the state's shape from the verbs. Amounts are positive.
type cell struct {
	kernel *kernel
	// word is the state for shapeWord. For shapeWide it is the time of the latest booking.
	word  atomic.State
	words []uint64
}

func (c *cell) clone() cell { return cell{c.kernel, c.word, slices.Clone(c.words)} }

func (c *cell) equals(other *cell) bool {
	return c.kernel == other.kernel && c.word == other.word && slices.Equal(c.words, other.words)
}

// earliest returns the time from which n tokens are admitted, but no sooner than from.
func (c *cell) earliest(from time.Duration, n int64) time.Duration {
	switch k := c.kernel; k.shape {
	case shapeWord:
		if _, ok := k.meter.Take(c.word, from, n); ok {
			return from
		}
		return k.meter.Earliest(c.word, n)
	case shapeWide:
		return max(from, k.set.Earliest(c.words, n))
	default:
		return from
	}
}

// queueEnd returns the time of a leaky bucket's next permit, whatever other rules say.
func (c *cell) queueEnd(from time.Duration) time.Duration {
	if k := c.kernel; k.shape == shapeWide {
		return k.set.EarliestOf(int(k.queueRule), c.words, 1)
	}
	return c.earliest(from, 1)
}

// piece returns how many of n tokens to take, from the given time on, so that no window or step ends with tokens unused.
func (c *cell) piece(from time.Duration, n int64) int64 {
	k := c.kernel
	n = min(n, k.limit)
	at := c.earliest(from, 1)
	for i, rule := range k.policy.all {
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
	case shapeWide:
		k.set.Book(c.words, now, act, n)
		if act > now {
			c.word = max(c.word, atomic.State(min(act, tick.Max)))
		}
	default:
	}
}

func (c *cell) charge(now time.Duration, n int64) {
	switch k := c.kernel; k.shape {
	case shapeWord:
		c.word = k.meter.Charge(c.word, now, n)
	case shapeWide:
		k.set.Charge(c.words, now, n)
	default:
	}
}

func (c *cell) refund(now time.Duration, n int64) {
	switch k := c.kernel; k.shape {
	case shapeWord:
		c.word = k.meter.Refund(c.word, now, n)
	case shapeWide:
		k.set.Refund(c.words, now, n)
		if time.Duration(c.word) > now {
			c.word = min(c.word, atomic.State(k.set.FreshAt(c.words))) // A fresh state remembers no booking.
		}
	default:
	}
}

// balance returns the tokens that can be taken at now, and the time from which the state is fresh.
func (c *cell) balance(now time.Duration) (remaining int64, freshAt time.Duration) {
	switch k := c.kernel; k.shape {
	case shapeWord:
		return k.meter.Remaining(c.word, now), k.meter.FullAt(c.word)
	case shapeWide:
		return k.set.Remaining(c.words, now), k.set.FreshAt(c.words)
	default:
		return math.MaxInt64, 0
	}
}

// describe fills in the fields of a decision that report the state.
func (c *cell) describe(d *Decision, now time.Duration) {
	var freshAt time.Duration
	d.Limit = c.kernel.limit
	d.Remaining, freshAt = c.balance(now)
	d.ResetAfter = timeUntil(freshAt, now)
}

// timeUntil returns 0 for a time that has passed, or that never comes.
func timeUntil(at, now time.Duration) time.Duration {
	if at == tick.Never {
		return 0
	}
	return max(at, now) - now
}
