package limiter

import (
	"cmp"
	"slices"
	"time"

	"github.com/pawl/pawl/internal/line"
	"github.com/pawl/pawl/internal/policy"
)

// This file decides a request whose limits each have their own key and cost. It holds them as a Joint does, and has the same fast path.

// Layer is one limit of such a request, and its outcome.
type Layer struct {
	// Limiter is nil for a layer that somebody else decides. Key is empty for a *Limiter.
	Limiter Joinable
	Key     string
	Cost    int64
	// Decision is the layer's own: whether it would admit the request, whatever the others say.
	Decision
	// Receipt is set once the layer has been charged.
	Receipt Receipt
}

// Question is what is asked of some layers.
type Question struct {
	// Charge is unset for a look.
	Charge bool
	// At is the time if IsTimed is set, and otherwise zero. It is no earlier than the start of any limiter.
	IsTimed bool
	At      time.Time
}

// Start returns the time before which a limiter knows nothing.
func Start(l Joinable) time.Time { return l.timeBase().Epoch() }

// DecideAll reports whether every layer admits the request. There are at most MaxParts, all different, and their costs are positive.
//
// others, unless it is nil, decides the layers without a Limiter, while the rest are held.
// It reports whether they all admit the request, and then charges them if it is told to.
func DecideAll(layers []Layer, q *Question, others func(charge bool) bool) bool {
	var indexes [MaxParts]uint8
	order := indexes[:0]
	for i := range layers {
		if l := layers[i].Limiter; l != nil {
			order = append(order, uint8(i))
			// The fast path wants those without keys last.
			for at := len(order) - 1; at > 0 && isKeyless(layers[order[at-1]].Limiter); at-- {
				order[at-1], order[at] = order[at], order[at-1]
			}
		}
	}
	if q.Charge && others == nil && !q.IsTimed && len(order) > 0 {
		if v := takeLayers(layers, order); v != undecided {
			return v == admitted
		}
	}
	return decideInTurn(layers, order, q, others)
}

func isKeyless(l Joinable) bool {
	_, is := l.(*Limiter)
	return is
}

// decideInTurn is the general path, which overtakes no line.
func decideInTurn(layers []Layer, order []uint8, q *Question, others func(bool) bool) bool {
	slices.SortFunc(order, func(a, b uint8) int {
		return cmp.Or(cmp.Compare(layers[a].Limiter.order(), layers[b].Limiter.order()), cmp.Compare(layers[a].Key, layers[b].Key))
	})
	var lines [MaxParts]*line.Line
	for _, i := range order {
		lines[i] = layers[i].Limiter.lineOf(layers[i].Key)
	}
	if !anyWaits(lines[:]) {
		return decideLayers(layers, order, *q, others, tokensAhead{})
	}
	var allAdmit bool
	o := askBehind(op{}, lines[:], func(o op, ahead tokensAhead) op {
		allAdmit = decideLayers(layers, order, Question{q.Charge && o.verb != verbPeek, q.IsTimed, q.At}, others, ahead)
		o.Allowed = allAdmit
		return o
	})
	for _, i := range order {
		if allAdmit && !o.Allowed && lines[i] != nil { // It has the tokens, but keeps them for its line.
			layers[i].Allowed, layers[i].RetryAfter = false, o.RetryAfter
		}
	}
	return o.Allowed
}

// decideLayers decides as if the lines had the tokens ahead. order has the layers that have a Limiter, by rank.
func decideLayers(layers []Layer, order []uint8, q Question, others func(bool) bool, ahead tokensAhead) (admitted bool) {
	var h holding
	for _, i := range order {
		h.times[i] = q.timeOn(layers[i].Limiter)
	}
	h.holdAll(layers, order)
	var now time.Duration
	if !q.IsTimed {
		now = line.Now()
	}
	admitted = true
	var ops [MaxParts]op
	for _, i := range order {
		l, o, held := &layers[i], &ops[i], &h.states[i]
		o.verb, o.n, o.pausedUntil, o.ahead, o.now = verbPeek, l.Cost, held.pausedUntil, ahead[i], h.times[i]
		if !q.IsTimed {
			o.now = now - epochOf(l.Limiter.timeBase())
		}
		o.run(&held.state)
		if held.full && !o.Never {
			o.markFull(held.admitWhenFull)
		}
		admitted = admitted && o.Allowed
	}
	if others != nil {
		admitted = others(admitted && q.Charge) && admitted
	}
	for _, i := range order {
		l, o, held := &layers[i], &ops[i], &h.states[i]
		if admitted && q.Charge {
			o.book(&held.state, o.now)
			o.describe(&held.state)
			l.Receipt = Receipt{Policy: held.state.Policy, At: o.now}
			l.Receipt.Returns, _ = l.Limiter.beginTicket(l.Key)
			held.state.Mark(&l.Receipt.Marks)
		}
		l.Decision = o.Decision
		held.release(admitted && q.Charge)
	}
	for _, added := range h.added {
		added.layer.forgetIfUnused(added.key, added.state)
	}
	return admitted
}

// timeOn returns the time as of which a limiter is held.
func (q *Question) timeOn(l Joinable) time.Duration {
	switch {
	case q.IsTimed:
		return sinceEpoch(q.At, Start(l))
	case q.Charge:
		return present
	}
	return outOfTurn
}

// holding is the states of some layers, by their indexes.
type holding struct {
	states [MaxParts]heldState
	times  [MaxParts]time.Duration
	// added is the keys that had to be added ahead of the decision.
	added []addedKey
}

type addedKey struct {
	layer Joinable
	key   string
	state policy.State
}

// MostAdded is how often a key may be added, and be evicted again before it is held. A table that does so more often has no room for it.
const MostAdded = 4

// holdAll holds the states in order of rank.
//
// Whoever holds a key must not wait for another of the same table, as the lock that it would need may be waiting for the first.
// So a second key is only tried. If that fails, all are let go, the key is waited for or added on its own, and it all begins again.
func (h *holding) holdAll(layers []Layer, order []uint8) {
	// apart marks the keys that cannot be held, and are decided on a copy.
	var apart [MaxParts]bool
	for n := 0; n < len(order); n++ {
		i := order[n]
		l := &layers[i]
		if n == 0 || !SameLimiter(l.Limiter, layers[order[n-1]].Limiter) {
			h.states[i] = l.Limiter.hold(l.Key, h.times[i])
			continue
		}
		if apart[i] {
			continue
		}
		state, held := l.Limiter.tryHold(l.Key)
		if held {
			h.states[i] = state
			continue
		}
		for _, j := range order[:n] {
			h.states[j].release(false)
		}
		state = l.Limiter.hold(l.Key, h.times[i])
		if state.newKey != nil {
			h.added = append(h.added, addedKey{l.Limiter, l.Key, state.state.Clone()})
		}
		apart[i] = state.copied || state.full || state.newKey != nil && len(h.added) > MostAdded*len(order)
		h.states[i] = heldState{state: state.state.Clone(), pausedUntil: state.pausedUntil, full: !state.copied, admitWhenFull: state.admitWhenFull}
		state.release(true)
		n = -1
	}
}
