package limiter

import (
	"time"

	"github.com/pawl/pawl/internal/latch"
	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/table"
)

// This file holds the state of a key, and moves it between policies. In each function, a nil plan stands for the table's own policy.
//
// A key is at home, in the Keyed's table, or away, in the table of plans, and never in both. It moves under the locks of both its shards,
// which are taken in that order.

// hold is as in Joinable.
func (k *Keyed[K]) hold(name *table.Name[K], plan *policy.Compiled, at time.Duration) heldState {
	if h, held := k.tryHold(name, plan); held {
		return h
	}
	if at != outOfTurn {
		return k.holdLocked(name, plan, at, true)
	}
	if k.lines.of(name) == nil {
		return k.holdLocked(name, plan, present, true)
	}
	h, wanted := k.holdWhereItIs(name, plan, present), k.policyOr(plan)
	if h.state.Policy.Rules == wanted.Rules {
		return h
	}
	defer h.release(false)
	return heldState{state: h.state.CloneUnder(wanted, k.clock.Now(), h.pausedUntil), pausedUntil: h.pausedUntil, copied: true}
}

// holdWhereItIs is hold that leaves a key under the policy that it has.
func (k *Keyed[K]) holdWhereItIs(name *table.Name[K], plan *policy.Compiled, at time.Duration) heldState {
	if h, held := k.tryHold(name, plan); held && (h.word != nil || plan != nil) {
		return h
	}
	return k.holdLocked(name, plan, at, false)
}

// tryHold is as in Joinable.
func (k *Keyed[K]) tryHold(name *table.Name[K], plan *policy.Compiled) (h heldState, held bool) {
	h.pausedUntil = k.pausedUntil(name)
	keys := k.table
	if plan != nil {
		keys = k.plans.Load().table
	}
	ref := keys.Find(name)
	h.state.Policy = plan
	if plan == nil {
		h.state.Policy = ref.Policy()
	}
	if h.state.Policy.Shape == policy.Stateless {
		return h, true
	}
	for ; ref.Found(); ref = keys.Follow(ref) {
		word, held := latch.Try(ref.Word())
		switch {
		case !held:
		case plan != nil && ref.Own().Rules != plan.Rules:
			ref.Word().Store(word)
			return h, false
		default:
			h.word, h.state = ref.Word(), stateAt(ref, word)
			return h, true
		}
	}
	return h, false
}

func (k *Keyed[K]) holdLocked(name *table.Name[K], plan *policy.Compiled, at time.Duration, moves bool) heldState {
	if moves {
		k.noteTime(at)
	}
	h := heldState{pausedUntil: k.pausedUntil(name)}
	var away keyEntry[K]
	home := k.table.Lock(name)
	// from is where the key is, or nil. It is wanted in to, and other is the entry that it is not wanted in, or nil.
	var from, other *keyEntry[K]
	to, wanted, floor := &home, home.Policy(), home.Floor()
	if p := k.plans.Load(); p != nil {
		away = p.table.Lock(name)
		other, floor = &away, max(floor, away.Floor())
		if plan != nil {
			to, other, wanted = &away, &home, plan
		}
		defer other.Unlock()
	}
	if to.Live() {
		from = to
	} else if other != nil && other.Live() {
		from = other
	}

	if from != nil {
		h.word, h.state = from.Word(), stateAt(from.Ref, latch.Hold(from.Word()))
		if !moves || from == to && h.state.Policy.Rules == wanted.Rules {
			to.Unlock()
			return h
		}
	}
	hasRoom := from == to
	if !hasRoom && wanted.Shape != policy.Stateless {
		// A known key leaves a place behind, and so may go beyond the cap. It is never admitted as a stranger, which would wipe its use.
		var extra int
		if from != nil {
			extra = k.config.MaxKeys
		}
		_, hasRoom = to.Insert(extra)
		h.full, h.admitWhenFull = !hasRoom, k.config.AdmitWhenFull && from == nil
	}
	old := h
	if !hasRoom {
		old.release(false)
		to.Unlock()
		h.word, h.state = nil, policy.State{Policy: wanted}
		if h.full {
			h.state = wanted.FreshState(floor)
		}
		return h
	}

	if plan != nil {
		to.Put(plan)
	}
	h.word, h.state = to.Word(), stateAt(to.Ref, 0)
	clear(h.state.Extra)
	if from == nil {
		h.state.Word, h.newKey = wanted.Fresh(h.state.Extra, max(floor, to.Floor())), new(*to)
		return h
	}
	k.voidTickets(name, old.state)
	change := policy.NewChange(old.state.Policy, wanted)
	h.state.Word = change.Convert(old.state.Word, old.state.Extra, h.state.Extra, k.timeOr(at), h.pausedUntil)
	if from != to {
		from.ForgetEarly()
	}
	k.scheduleSweeps()
	to.Unlock()
	return h
}

// doHeld is do for a key that is, or is to be, under a plan. Only a verb that takes tokens moves it.
func (k *Keyed[K]) doHeld(name *table.Name[K], o *op) {
	var h heldState
	takes := o.verb == verbTake || o.verb == verbReserve
	if takes {
		h = k.hold(name, o.plan, o.time())
	} else {
		h = k.holdWhereItIs(name, o.plan, o.time())
	}
	if o.verb == verbCharge {
		k.noteTime(o.time())
	}
	o.pausedUntil = h.pausedUntil
	if wanted := k.policyOr(o.plan); o.verb == verbPeek && h.state.Policy.Rules != wanted.Rules {
		o.runOnHeld(h.state.CloneUnder(wanted, k.timeOr(o.time()), o.pausedUntil), k.clock)
	} else {
		h.state.Word = o.runOnHeld(h.state, k.clock)
	}
	if h.full && o.verb.isQuery() && o.n > 0 && o.n <= o.Limit {
		o.markFull(h.admitWhenFull)
	}
	h.release(takes && o.Allowed && o.n > 0 || o.verb == verbCharge)
}

func (k *Keyed[K]) policyOr(plan *policy.Compiled) *policy.Compiled {
	if plan == nil {
		return k.Policy()
	}
	return plan
}
