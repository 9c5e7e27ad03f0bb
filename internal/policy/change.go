package policy

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/pawl/pawl/atomic"
)

// Change converts states from one policy to the next.
type Change struct {
	From, To *Compiled
	// predecessors gives, for each new rule of a MultiWord policy, the index of the old rule whose use it takes over.
	predecessors []int
}

// NewChange returns an error that wraps errors.ErrUnsupported if states cannot be converted.
func NewChange(from, to *Compiled) (Change, error) {
	c := Change{From: from, To: to}
	if from.Shape == MultiWord && to.Shape == MultiWord {
		c.predecessors = pairRules(to.Rules, from.Rules)
	}
	convertible := from.Shape == to.Shape && (to.Shape == OneWord || c.predecessors != nil)
	if !convertible && from.Shape != Stateless && to.Shape != Stateless {
		return c, fmt.Errorf("pawl: cannot change %q to %q, whose state has another shape: %w", from.Rules, to.Rules, errors.ErrUnsupported)
	}
	return c, nil
}

// KeepsUse is false for a change to or from Unlimited.
func (c *Change) KeepsUse() bool { return c.From.Shape == c.To.Shape && c.To.Shape != Stateless }

// Convert takes a state that nobody else can change. It returns the new word, and fills in the extra words to, which are zero.
func (c *Change) Convert(word atomic.State, from, to []uint64, now, pausedUntil time.Duration) atomic.State {
	freshAt := c.From.FreshAt(word, from)
	switch {
	case freshAt <= now:
		// Keep the date. As of now, the state would look used to a caller with an older time, and frequent changes would keep an idle key for ever.
		return c.To.Fresh(to, freshAt)
	case c.To.Shape == MultiWord:
		c.To.Set.Carry(to, max(now, time.Duration(word)), c.From.Set, from, c.predecessors)
		return word
	}
	return c.To.Meter.Carry(word, ConversionTime(freshAt, now, pausedUntil), &c.From.Meter)
}

// ConversionTime returns the time as of which a word passes to another policy.
// If it has permits booked behind a pause, that is the pause's end, so that paused time is not counted as debt.
func ConversionTime(freshAt, now, pausedUntil time.Duration) time.Duration {
	if freshAt > pausedUntil {
		return max(now, pausedUntil)
	}
	return now
}

// pairRules returns, for each rule, the index of the old rule that is most like it, or nil if they do not pair up.
// Position only breaks ties: the same rules in another order must not swap their use.
func pairRules(rules, old Rules) []int {
	predecessors := slices.Repeat([]int{-1}, rules.Len())
	for _, alike := range []func(a, b Rule) bool{
		func(a, b Rule) bool { return a == b },
		func(a, b Rule) bool { return a.Kind == b.Kind && a.Per == b.Per },
		func(a, b Rule) bool { return a.Kind == b.Kind },
		func(a, b Rule) bool { return a.Kind.IsBucket() && b.Kind.IsBucket() },
	} {
		for i, rule := range rules.All {
			for j, was := range old.All {
				if predecessors[i] < 0 && alike(rule, was) && !slices.Contains(predecessors, j) {
					predecessors[i] = j
				}
			}
		}
	}
	if rules.Len() != old.Len() || slices.Contains(predecessors, -1) {
		return nil
	}
	return predecessors
}
