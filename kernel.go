package pawl

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/clock"
	"github.com/pawl/pawl/internal/multi"
	"github.com/pawl/pawl/internal/tick"
)

const maxRules = 64

// shape is the form of a policy's state.
type shape uint8

const (
	shapeWord   shape = iota // One word, changed by CAS.
	shapeLocked              // Several words under a lock.
	shapeNone                // Unlimited keeps no state.
)

// kernel is a policy compiled for one epoch. It is immutable.
type kernel struct {
	shape shape
	meter atomic.Meter // For shapeWord.
	set   *multi.Set   // For shapeLocked.
	limit int64
	// fleeting is set if the whole bucket refills so fast that the clock's bounds would seldom settle a decision.
	fleeting bool
	// smoothBurst is set for a bucket that refills evenly and holds more than one token.
	smoothBurst bool
	// queue is the furthest that a leaky bucket books ahead, or tick.Never.
	queue time.Duration
	// queueRule is the index of that bucket's rule.
	queueRule int
	// heirOf gives, for each rule, that of the previous policy whose use it took over.
	heirOf []int
	policy Policy
	rules  []Rule
}

func compile(p Policy, epoch time.Time) (*kernel, error) {
	rules := p.Rules()
	k := &kernel{shape: shapeNone, limit: math.MaxInt64, queue: tick.Never, policy: p, rules: rules}
	switch {
	case len(rules) == 0:
		return nil, fmt.Errorf("%w policy: it is the zero Policy, or All of nothing or of a zero Policy", ErrInvalid)
	case len(rules) > maxRules:
		return nil, fmt.Errorf("%w policy: it has %d rules, want at most %d", ErrInvalid, len(rules), maxRules)
	case rules[0].Kind == KindUnlimited:
		return k, nil
	}
	members := make([]multi.Member, len(rules))
	for i, rule := range rules {
		var err error
		if spec, phase := kinds[rule.Kind], unixPhase(epoch, rule.Rate.Per); spec.meter != nil {
			k.meter, err = spec.meter(rule, phase)
			members[i] = multi.Bucket(k.meter)
		} else {
			members[i], err = spec.member(rule, phase)
		}
		if err != nil {
			return nil, fmt.Errorf("%w policy: %v: %w", ErrInvalid, rule.Kind, err)
		}
		if rule.Kind == KindLeakyBucket {
			// Round up: the last place in the queue must be within reach.
			if queue := tick.Duration(tick.MulDivUp(uint64(rule.Param), uint64(rule.Rate.Per), uint64(rule.Rate.Count))); queue < k.queue {
				k.queue, k.queueRule = queue, i
			}
		}
	}
	if len(rules) == 1 && kinds[rules[0].Kind].meter != nil {
		k.shape, k.limit = shapeWord, k.meter.Limit()
		k.smoothBurst = !kinds[rules[0].Kind].steps && k.limit > 1
		k.fleeting = !kinds[rules[0].Kind].steps && k.meter.FullAt(k.meter.Charge(0, 0, k.limit)) < 8*clock.Slack
	} else {
		k.shape, k.set = shapeLocked, multi.NewSet(members)
		k.limit = k.set.Limit()
	}
	return k, nil
}

func unixPhase(epoch time.Time, per time.Duration) time.Duration {
	return max(time.Duration(epoch.UnixNano())%max(per, 1), 0)
}

// succeed prepares k, which is not yet in use, to take over the states of old, or says why it cannot.
func (k *kernel) succeed(old *kernel) error {
	if k.shape == shapeLocked && old.shape == shapeLocked {
		k.heirOf = pairRules(k.rules, old.rules)
	}
	if k.shape == shapeNone || old.shape == shapeNone || k.shape == old.shape && (k.shape == shapeWord || k.heirOf != nil) {
		return nil
	}
	return fmt.Errorf("pawl: cannot change %q to %q, whose state has another shape: %w", old.policy, k.policy, errors.ErrUnsupported)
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
