package policy

import (
	"math"
	"slices"
	"time"

	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/multiword"
	"github.com/pawl/pawl/internal/tick"
)

// Change converts states from one policy to the next. Any policy can follow any other. pawlredis's change.lua has the same rules.
type Change struct {
	From, To *Compiled
	// The rest is unset between two OneWord policies. from and to are the policies as sets.
	from, to *multiword.Set
	// predecessors gives, for each new rule, the index of the old rule whose use it takes over, or -1.
	predecessors []int
}

// NewChange pairs the rules of two policies.
func NewChange(from, to *Compiled) Change {
	c := Change{From: from, To: to}
	if c.KeepsUse() && !c.IsWordToWord() {
		c.from, c.to, c.predecessors = from.asSet(), to.asSet(), pairRules(to.Rules, from.Rules)
	}
	return c
}

func (c *Compiled) asSet() *multiword.Set {
	if c.Shape == MultiWord {
		return c.Set
	}
	return multiword.NewSet([]multiword.Member{multiword.Bucket(c.Meter, c.DateMatters)})
}

// KeepsUse is false for a change to or from Unlimited.
func (c *Change) KeepsUse() bool { return c.From.Shape != Stateless && c.To.Shape != Stateless }

// IsWordToWord reports whether neither policy has extra words.
func (c *Change) IsWordToWord() bool { return c.From.Shape == OneWord && c.To.Shape == OneWord }

// Convert is for SetPolicy: use within the old limit is cut to what the new one holds, and bookings and debt carry over.
// It takes a state that nobody else can change. It returns the new word, and fills in the extra words to, which are zero.
func (c *Change) Convert(word atomic.State, from, to []uint64, now, pausedUntil time.Duration) atomic.State {
	freshAt := c.From.FreshAt(word, from)
	switch {
	case freshAt <= now:
		// Keep the date. As of now, the state would look used to a caller with an older time, and frequent changes would keep an idle key for ever.
		return c.To.Fresh(to, freshAt)
	case c.IsWordToWord():
		return c.carry(word, nil, nil, ConversionTime(freshAt, now, pausedUntil), true)
	}
	lastBooking := time.Duration(word)
	if c.From.Shape == OneWord {
		lastBooking = ConversionTime(freshAt, 0, pausedUntil)
	}
	word = c.carry(word, from, to, max(now, lastBooking), true)
	if c.To.Shape == OneWord {
		return word
	}
	return atomic.State(min(lastBooking, tick.Max))
}

// carry gives each new rule the use of its predecessor as of a time, but for the [tick.Surplus]. It may alter from.
// It returns the word of a OneWord policy, and fills in to for any other.
func (c *Change) carry(word atomic.State, from, to []uint64, at time.Duration, keepsDebt bool) atomic.State {
	if c.IsWordToWord() {
		return multiword.CarryWord(&c.To.Meter, at, &c.From.Meter, word, keepsDebt)
	}
	if c.From.Shape == OneWord {
		from = []uint64{uint64(word)}
	}
	if c.To.Shape == OneWord {
		to = make([]uint64, 1)
	}
	c.to.Carry(to, at, c.from, from, c.withLeftOvers(from, at), keepsDebt)
	return atomic.State(to[0])
}

// withLeftOvers returns the predecessors for one state. A new rule that has no pair counts what the most used rule has in use,
// among those of up to twice its memory: their tokens are recent enough for it.
func (c *Change) withLeftOvers(from []uint64, at time.Duration) []int {
	if !slices.Contains(c.predecessors, -1) {
		return c.predecessors
	}
	predecessors := slices.Clone(c.predecessors)
	for i, rule := range c.To.Rules.All {
		var most int64
		for j, was := range c.From.Rules.All {
			if inUse := c.from.InUse(j, from, at); c.predecessors[i] < 0 && was.memory() <= 2*rule.memory() && inUse > most {
				predecessors[i], most = j, inUse
			}
		}
	}
	return predecessors
}

// memory returns about how many nanoseconds a rule that is spent takes to be fresh.
func (r Rule) memory() float64 {
	periods := float64(r.Kind.Burst(r)) / float64(r.Count)
	if r.Kind.Stepped {
		periods = math.Ceil(periods)
	}
	return periods * float64(r.Per)
}

// ConversionTime returns the time as of which a word passes to another policy.
// If it has permits booked behind a pause, that is the pause's end, so that paused time is not counted as debt.
func ConversionTime(freshAt, now, pausedUntil time.Duration) time.Duration {
	if freshAt > pausedUntil {
		return max(now, pausedUntil)
	}
	return now
}

// pairRules returns, for each rule, the index of the old rule that is most like it, or -1 if none is left.
// Position only breaks ties: the same rules in another order must not swap their use.
func pairRules(rules, old Rules) []int {
	predecessors, taken := slices.Repeat([]int{-1}, rules.Len()), make([]bool, old.Len())
	for range min(rules.Len(), old.Len()) {
		least, rule, was := math.Inf(1), 0, 0
		for i, a := range rules.All {
			for j, b := range old.All {
				if predecessors[i] < 0 && !taken[j] && distance(a, b) < least {
					least, rule, was = distance(a, b), i, j
				}
			}
		}
		predecessors[rule], taken[was] = was, true
	}
	return predecessors
}

// distance is least for the same rule, then for the same period and way of refilling, and then grows with the ratio of the periods.
func distance(a, b Rule) float64 {
	switch {
	case a.sameArithmetic(b):
		return 0
	case a.Per == b.Per && a.Kind.Stepped == b.Kind.Stepped && a.Kind.Dated == b.Kind.Dated && a.Kind.IsBucket() == b.Kind.IsBucket():
		return 0.5
	}
	return float64(max(a.Per, b.Per)) / float64(min(a.Per, b.Per))
}
