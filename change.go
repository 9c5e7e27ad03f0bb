package pawl

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/pawl/pawl/atomic"
)

// change says how a state passes from one policy to the next.
type change struct {
	from, to *kernel
	// heirOf gives, for each rule of a wide state, the old one whose use it takes over.
	heirOf []int
}

// newChange says why, if states cannot pass.
func newChange(from, to *kernel) (change, error) {
	c := change{from: from, to: to}
	if from.shape == shapeWide && to.shape == shapeWide {
		c.heirOf = pairRules(to.policy.Rules(), from.policy.Rules())
	}
	if from.shape == shapeNone || to.shape == shapeNone || from.shape == to.shape && (to.shape == shapeWord || c.heirOf != nil) {
		return c, nil
	}
	return c, fmt.Errorf("pawl: cannot change %q to %q, whose state has another shape: %w", from.policy, to.policy, errors.ErrUnsupported)
}

// keepsUse is false for a change to or from Unlimited.
func (c *change) keepsUse() bool { return c.from.shape == c.to.shape && c.to.shape != shapeNone }

// carry converts a state that nobody else can change. It returns the new word, and fills in to, which is zero.
func (c *change) carry(word atomic.State, from, to []uint64, now, pausedUntil time.Duration) atomic.State {
	freshAt := c.from.FreshAt(word, from)
	switch {
	case freshAt <= now:
		// As of now, it would look used to a caller with an older time, and frequent changes would keep an idle key for ever.
		return c.to.Fresh(to, freshAt)
	case c.to.shape == shapeWide:
		c.to.set.Carry(to, max(now, time.Duration(word)), c.from.set, from, c.heirOf)
		return word
	}
	return c.to.meter.Carry(word, carryTime(freshAt, now, pausedUntil), &c.from.meter)
}

// carryTime returns the time as of which a word passes to another policy.
// If it has permits booked behind a pause, that is the pause's end, so that paused time is not counted as debt.
func carryTime(freshAt, now, pausedUntil time.Duration) time.Duration {
	if freshAt > pausedUntil {
		return max(now, pausedUntil)
	}
	return now
}

// pairRules returns, for each rule, the index of the old rule that is most like it, or nil if they do not pair up.
// Position only breaks ties: the same rules in another order must not swap their use.
func pairRules(rules, old []Rule) []int {
	heirOf := slices.Repeat([]int{-1}, len(rules))
	for _, alike := range []func(a, b Rule) bool{
		func(a, b Rule) bool { return a == b },
		func(a, b Rule) bool { return a.Kind == b.Kind && a.Rate.Per == b.Rate.Per },
		func(a, b Rule) bool { return a.Kind == b.Kind },
		func(a, b Rule) bool { return kinds[a.Kind].meter != nil && kinds[b.Kind].meter != nil },
	} {
		for i, rule := range rules {
			for j, was := range old {
				if heirOf[i] < 0 && alike(rule, was) && !slices.Contains(heirOf, j) {
					heirOf[i] = j
				}
			}
		}
	}
	if len(rules) != len(old) || slices.Contains(heirOf, -1) {
		return nil
	}
	return heirOf
}
