package planned

import (
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/choice"
)

// The periods of short and long rules. Both divide a day.
const (
	short = 16 * time.Second
	long  = 640 * time.Second
)

// maxDebt is the most that is charged at once whatever the balance. No calendar window holds less.
const maxDebt = 20

// dealer makes the policies of one game.
type dealer struct {
	s *choice.Script
	// A game has rates of 0 or calendars, and not both. Redis knows only the next few days of a calendar that is no
	// longer named, and a rate of 0 can keep that calendar's state for ever.
	zeroRates bool
}

func newDealer(s *choice.Script) dealer { return dealer{s, s.Below(8) == 7} }

func (d dealer) shortRate() pawl.Rate { return pawl.Rate{Count: 1 << d.s.Below(4), Per: short} }

func (d dealer) shortBucket() pawl.Policy {
	rate, burst := d.shortRate(), 1+d.s.Below(12)
	return choice.OneOf(d.s, pawl.GCRA(rate, burst), pawl.TokenBucket(rate, burst), pawl.IntervalBucket(rate, burst),
		pawl.FixedWindow(rate))
}

func (d dealer) longBucket() pawl.Policy {
	count := maxDebt + d.s.Below(20)
	slowest := pawl.CalendarWindow(count, pawl.Day, "UTC")
	if d.zeroRates {
		slowest = pawl.GCRA(pawl.Rate{Per: long}, count)
	}
	return choice.OneOf(d.s, pawl.GCRA(pawl.Rate{Count: 10, Per: long}, count),
		pawl.FixedWindow(pawl.Rate{Count: count, Per: long}), slowest)
}

func (d dealer) window(per time.Duration) pawl.Policy {
	return pawl.SlidingWindow(pawl.Rate{Count: 1 + d.s.Below(16), Per: per}, 1<<d.s.Below(4))
}

func (d dealer) shortRule() pawl.Policy {
	switch d.s.Below(6) {
	case 4:
		return pawl.LeakyBucket(d.shortRate(), d.s.Below(6))
	case 3, 5:
		return d.window(short)
	default:
		return d.shortBucket()
	}
}

// policy returns one of up to three rules.
func (d dealer) policy() pawl.Policy {
	switch d.s.Below(8) {
	case 3:
		return d.longBucket()
	case 4:
		return pawl.All(d.shortRule(), d.longBucket())
	case 5:
		return pawl.All(d.longBucket(), d.shortRule())
	case 6:
		return pawl.All(d.shortRule(), d.window(4*short), d.longBucket())
	default:
		return d.shortRule()
	}
}

// allowance returns a policy for a tier.
func (d dealer) allowance() pawl.Policy {
	switch d.s.Below(10) {
	case 9:
		return pawl.Policy{}
	case 8:
		return pawl.Unlimited()
	case 5, 6, 7:
		return d.longBucket()
	default:
		return d.shortBucket()
	}
}

// howMany returns the number of policies in a game. Some have more than a key has states.
func (d dealer) howMany() int {
	return choice.OneOf(d.s, 2, 3, 3, 4, 5, maxStates, maxStates+1, maxStates+3)
}
