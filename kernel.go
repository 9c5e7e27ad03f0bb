package pawl

import (
	"errors"
	"fmt"
	"math"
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
	// queue is the furthest that a leaky bucket books ahead, or tick.Never.
	queue  time.Duration
	policy Policy
}

func compile(p Policy, epoch time.Time) (*kernel, error) {
	rules := p.Rules()
	k := &kernel{shape: shapeNone, limit: math.MaxInt64, queue: tick.Never, policy: p}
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
			k.queue = min(k.queue, tick.Duration(tick.MulDivUp(uint64(rule.Param), uint64(rule.Rate.Per), uint64(rule.Rate.Count))))
		}
	}
	if len(rules) == 1 && kinds[rules[0].Kind].meter != nil {
		k.shape, k.limit = shapeWord, k.meter.Limit()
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

// succeeds says why k cannot take over the state of old.
func (k *kernel) succeeds(old *kernel) error {
	if k.shape == shapeNone || old.shape == shapeNone ||
		k.shape == old.shape && (k.shape == shapeWord || k.set.CanCarry(old.set)) {
		return nil
	}
	return fmt.Errorf("pawl: cannot change %q to %q, whose state has another shape: %w", old.policy, k.policy, errors.ErrUnsupported)
}
