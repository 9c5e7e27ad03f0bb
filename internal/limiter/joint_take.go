package limiter

import (
	"math"
	"time"

	"github.com/pawl/pawl/internal/clock"
	"github.com/pawl/pawl/internal/latch"
	"github.com/pawl/pawl/internal/policy"
)

// This file is the fast path of a joint and of layers, as take.go is a limiter's. Whatever it cannot answer takes the general path.
//
// It holds each part while those after it decide, and changes the last with one CAS. It never waits for a part,
// so the order is free, and limiters without keys come last: they are the ones that goroutines contend for.

// jointTake is a request on the fast path. It has a joint and its decision d, or layers.
// Those two are passed beside it: in one struct with the key, they would be taken to escape to the heap.
type jointTake struct {
	joint *Joint
	key   string
	// keys is nil unless a wrapper changes a part's key.
	keys *partKeys
	cost int64

	// early and late bound the present on clock. needsExactTime is set if a part has refused, and an exact time might admit.
	clock          *clock.Clock
	early, late    time.Duration
	needsExactTime bool
}

// admitNow admits a request that every part has the tokens for, or changes nothing but d.
func (j *Joint) admitNow(key string, cost int64, d *Decision) bool {
	j.mustBeMade()
	t := jointTake{joint: j, key: key, cost: cost, clock: j.clock}
	if j.rekeys {
		t.keys = new(j.keys(key)) // The user's code must not run while a part is held.
	}
	d.Allowed, d.Limit, d.Remaining = true, math.MaxInt64, math.MaxInt64
	return cost > 0 && t.run(j.fastOrder, d, nil)
}

func (t *jointTake) run(order []uint8, d *Decision, layers []Layer) bool {
	t.early, t.late = t.clock.Bounds()
	switch {
	case t.admit(order, d, layers):
		return true
	case !t.needsExactTime:
		return false
	}
	t.early = t.clock.Now()
	t.late = t.early
	return t.admit(order, d, layers)
}

// part returns what is asked of a part. offset turns a time on the take's clock into one on the part's.
func (t *jointTake) part(i uint8, layers []Layer) (limiter Joinable, key string, cost int64, offset time.Duration) {
	if t.joint == nil {
		l := &layers[i]
		returns, clk := l.Limiter.beginTicket(l.Key) // Before the take: a refund in between must count as a later one.
		l.Receipt.Returns = returns
		return l.Limiter, l.Key, l.Cost, t.clock.Since(clk)
	}
	p, key := &t.joint.parts[i], t.key
	if t.keys != nil {
		key = t.keys[i]
	}
	return p.Joinable, key, partCost(p.cost, t.cost), p.offset
}

// record takes the outcome of a part that has been charged at the given time, and the state that this has left.
func (t *jointTake) record(i uint8, d *Decision, layers []Layer, s *policy.State, at time.Duration) {
	var part Decision
	own := &part
	if t.joint == nil {
		l := &layers[i]
		own, l.Receipt.Policy, l.Receipt.At = &l.Decision, s.Policy, at
		s.Mark(&l.Receipt.Marks)
	}
	own.Allowed = true
	if s.Policy.Shape == policy.OneWord {
		describeTaken(s.Policy, own, s.Word, at)
	} else {
		describe(s, own, at)
	}
	if t.joint != nil {
		merge(d, own, t.joint.parts[i].cost, t.joint.metered)
	}
}

// admit charges the parts with the given indexes, or none of them.
func (t *jointTake) admit(order []uint8, d *Decision, layers []Layer) bool {
	limiter, key, cost, offset := t.part(order[0], layers)
	compiled, word, extra := limiter.find(key)
	early, late, rest := t.early+offset, t.late+offset, order[1:]
	switch {
	case compiled == nil || early < 0:
		return false
	case word == nil:
		h, held := limiter.tryHold(key)
		return held && t.admitHeld(order, d, layers, &h, early, late, cost)
	case compiled.Shape != policy.OneWord:
		seen, held := latch.Try(word)
		h := heldState{word: word, state: policy.State{Policy: compiled, Word: seen, Extra: extra}}
		return held && t.admitHeld(order, d, layers, &h, early, late, cost)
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
		case t.admit(rest, d, layers):
			word.Store(next)
		default:
			word.Store(seen)
			return false
		}
		t.record(order[0], d, layers, &policy.State{Policy: compiled, Word: next}, early)
		return true
	}
}

// admitHeld is admit for a first part that is held. It releases that.
func (t *jointTake) admitHeld(order []uint8, d *Decision, layers []Layer, h *heldState, early, late time.Duration, cost int64) bool {
	s, admits := &h.state, true
	switch s.Policy.Shape {
	case policy.OneWord:
		_, admits = takeWithin(s.Policy, s.Word, early, late, cost)
	case policy.MultiWord:
		admits = s.Policy.Set.Admits(s.Extra, early, late, cost)
	default:
	}
	if !admits {
		t.needsExactTime = early != late && s.Earliest(late, cost) == late
	}
	admits = admits && (len(order) == 1 || t.admit(order[1:], d, layers))
	if admits {
		s.Book(early, early, cost)
		t.record(order[0], d, layers, s, early)
	}
	h.release(admits)
	return admits
}
