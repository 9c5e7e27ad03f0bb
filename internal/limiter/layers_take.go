package limiter

import (
	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/latch"
	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/tick"
)

// This file is what layers add to the fast path of joint_take.go.

// takeLayers is admitNow for the layers with the given indexes. It can refuse too.
func takeLayers(layers []Layer, order []uint8) verdict {
	t := jointTake{clock: layers[order[0]].Limiter.timeBase()}
	if smooth, admits := t.admitSmooth(layers, order); admits || !smooth && t.run(order, nil, layers) {
		return admitted
	}
	// Any one refusal decides, so the layers need not be looked at in one instant.
	v := undecided
	for _, i := range order {
		switch l := &layers[i]; {
		case !t.look(l):
			return undecided
		case !l.Allowed:
			v = refused
		}
	}
	return v
}

// admitSmooth is run for the commonest layers, which are known keys of buckets that refill evenly. It finds them all before it holds any,
// as a compare-and-swap would keep their misses to memory from overlapping. smooth is false if run may do better.
func (t *jointTake) admitSmooth(layers []Layer, order []uint8) (smooth, admits bool) {
	var words [MaxParts]*atomic.Word
	var seen [MaxParts]atomic.State
	t.early, t.late = t.clock.Bounds()
	for _, i := range order {
		l := &layers[i]
		returns, clk := l.Limiter.beginTicket(l.Key)
		l.Receipt.Returns, l.Receipt.At = returns, t.early+t.clock.Since(clk)
		l.Receipt.Policy, words[i], _ = l.Limiter.find(l.Key)
		if words[i] == nil || !l.Receipt.Policy.Smooth || l.Receipt.At < 0 {
			return false, false
		}
	}
	for n, i := range order {
		l, bucket := &layers[i], layers[i].Receipt.Policy.Bucket()
		seen[i] = words[i].Load()
		next, ok := bucket.Take(uint64(seen[i]), bucket.Ticks(l.Receipt.At), l.Cost)
		held := latch.Held
		if n == len(order)-1 {
			held = atomic.State(next)
		}
		if !ok || !words[i].CompareAndSwap(seen[i], held) {
			for _, j := range order[:n] {
				words[j].Store(seen[j])
			}
			return !ok && !seen[i].Sealed(), false
		}
		l.Receipt.Marks[0] = next
	}
	for _, i := range order[:len(order)-1] {
		words[i].Store(atomic.State(layers[i].Receipt.Marks[0]))
	}
	for _, i := range order {
		l, bucket := &layers[i], layers[i].Receipt.Policy.Bucket()
		state, at := l.Receipt.Marks[0], l.Receipt.At
		l.Allowed, l.Limit, l.Remaining, l.ResetAfter = true, bucket.Burst(), bucket.Left(state, bucket.Ticks(at)), bucket.UntilFull(state, at)
	}
	return true, true
}

// look fills in a layer's own decision, and reports whether it could.
func (t *jointTake) look(l *Layer) bool {
	compiled, word, _ := l.Limiter.find(l.Key)
	h, clk := heldState{state: policy.State{Policy: compiled}}, l.Limiter.timeBase()
	switch {
	case compiled == nil:
		return false
	case compiled.Shape == policy.OneWord && word != nil:
		h.state.Word = word.Load()
	default:
		var held bool
		h, held = l.Limiter.tryHold(l.Key)
		if !held {
			return false
		}
		defer h.release(false)
	}
	s, now := &h.state, t.early+t.clock.Since(clk)
	if s.Word.Sealed() || now < 0 {
		return false
	}
	at := s.Earliest(now, l.Cost)
	if at > now { // Refusing needs a time that is no older than the state.
		now = clk.Now()
	}
	l.Decision = Decision{Allowed: at <= now, Never: at == tick.Never, RetryAfter: timeUntil(at, now)}
	describe(s, &l.Decision, now)
	return true
}
