package limiter

import (
	"math"
	"time"

	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/latch"
	"github.com/pawl/pawl/internal/policy"
)

// This file is a joint's fast path, as take.go is a limiter's. It only admits: any other answer takes the general path.
//
// It holds each part while those after it decide, and changes the last with one CAS. It never waits for a part,
// so the order is free, and limiters without keys come last: they are the ones that goroutines contend for.

// jointTake is a request on the fast path.
type jointTake struct {
	joint *Joint
	key   string
	// keys is nil unless a wrapper changes a part's key.
	keys *partKeys
	cost int64
	// early and late bound the present, on the joint's clock. needsExactTime is set if a part has refused, and an exact time might admit.
	early, late    time.Duration
	needsExactTime bool
}

// admitNow admits a request that every part has the tokens for, or changes nothing but d.
func (j *Joint) admitNow(key string, cost int64, d *Decision) bool {
	j.mustBeMade()
	t := jointTake{joint: j, key: key, cost: cost}
	if j.rekeys {
		t.keys = new(j.keys(key)) // The user's code must not run while a part is held.
	}
	t.early, t.late = j.clock.Bounds()
	d.Allowed, d.Limit, d.Remaining = true, math.MaxInt64, math.MaxInt64
	switch {
	case cost <= 0:
		return false
	case t.admit(j.fastOrder, d):
		return true
	case !t.needsExactTime:
		return false
	}
	t.early = j.clock.Now()
	t.late = t.early
	return t.admit(j.fastOrder, d)
}

// admit charges the parts with the given indexes, or none of them.
func (t *jointTake) admit(order []uint8, d *Decision) bool {
	p, key := &t.joint.parts[order[0]], t.key
	if t.keys != nil {
		key = t.keys[order[0]]
	}
	compiled, word, extra := p.find(key)
	cost, early, late, rest := partCost(p.cost, t.cost), t.early+p.offset, t.late+p.offset, order[1:]
	switch {
	case compiled == nil || early < 0:
		return false
	case compiled.Shape != policy.OneWord:
		return t.admitMultiWord(p, policy.State{Policy: compiled, Extra: extra}, word, rest, d)
	}
	for {
		seen := word.Load()
		next, ok := takeWithin(compiled, seen, early, late, cost)
		switch {
		case !ok:
			_, t.needsExactTime = compiled.Meter.Take(seen, late, cost)
			return false
		case len(rest) == 0:
			if !word.CompareAndSwap(seen, next) {
				continue
			}
		case !word.CompareAndSwap(seen, latch.Held):
			continue
		case t.admit(rest, d):
			word.Store(next)
		default:
			word.Store(seen)
			return false
		}
		own := Decision{Allowed: true}
		describeTaken(compiled, &own, next, early)
		merge(d, &own, p.cost, t.joint.metered)
		return true
	}
}

// admitMultiWord is admit for a part with extra words, or with no state and so no word.
func (t *jointTake) admitMultiWord(p *part, s policy.State, word *atomic.Word, rest []uint8, d *Decision) bool {
	if word != nil {
		seen, ok := latch.Try(word)
		if !ok {
			return false
		}
		defer word.Store(seen)
	}
	cost, now := partCost(p.cost, t.cost), t.early+p.offset
	if word != nil && !s.Policy.Set.Admits(s.Extra, now, t.late+p.offset, cost) {
		t.needsExactTime = t.early != t.late
		return false
	}
	restAdmitted := len(rest) == 0 || t.admit(rest, d)
	if !restAdmitted {
		return false
	}
	own := Decision{Allowed: true}
	s.Book(now, now, cost)
	describe(&s, &own, now)
	merge(d, &own, p.cost, t.joint.metered)
	return true
}
