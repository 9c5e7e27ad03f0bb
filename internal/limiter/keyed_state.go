package limiter

import (
	"cmp"
	"time"

	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/latch"
	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/table"
)

// This file runs the verbs on the state of a key. Each function first looks without a lock, and follows the key if it is being moved.
// Only if the key is new, needs another slot or is held for long does it lock the key's shard.

type (
	keyTable[K comparable]  = table.Table[K, *policy.Compiled, *guest]
	keyRef[K comparable]    = table.Ref[K, *policy.Compiled, *guest]
	keyEntry[K comparable]  = table.Entry[K, *policy.Compiled, *guest]
	keySearch[K comparable] = table.Search[K, *policy.Compiled, *guest]
)

// takeNow is as in Limiter. It takes under the plan of a gate, or under the table's policy if that is nil.
func (k *Keyed[K]) takeNow(name *table.Name[K], under *plan, n int64, d *Decision) verdict {
	return k.takeBegun(k.table.Begin(name), name, under, n, d)
}

// takeBegun is takeNow once the search has begun. It reads the clock while the key's slot comes from memory.
func (k *Keyed[K]) takeBegun(search keySearch[K], name *table.Name[K], under *plan, n int64, d *Decision) verdict {
	if n <= 0 || k.mayHoldBack() && k.holdsBack(name, under) {
		return undecided
	}
	p, shared := search.Policy(), (*guest)(nil)
	if under != nil && under.policy != nil {
		p, shared = under.policy, under.shared
	}
	var early, late time.Duration
	if p.Smooth || p.Shape == policy.MultiWord && !p.NeedsExactTime {
		early, late = k.clock.Bounds()
	}
	ref := search.Finish(name)
	if p.Smooth && ref.Found() && ref.Guest() == shared {
		bucket := p.Bucket()
		ticks := bucket.Ticks(early)
		next, taken := tryTake(ref.Word(), bucket, ticks, n)
		if taken {
			if d != nil {
				d.Allowed, d.Limit, d.Remaining = true, p.Limit, bucket.Left(next, ticks)
				d.ResetAfter = bucket.UntilFull(next, early)
			}
			return admitted
		}
	}
	return k.takeFromRef(ref, name, under, early, late, n, d)
}

// takeFromRef is takeNow for all but the commonest case. The bounds are 0 if the clock has not been read.
func (k *Keyed[K]) takeFromRef(ref keyRef[K], name *table.Name[K], under *plan, early, late time.Duration, n int64, d *Decision) verdict {
	var named plan
	if under != nil {
		named = *under
	}
	if p := cmp.Or(named.policy, ref.Policy()); p.Shape == policy.Stateless {
		return takeStateless(p, d)
	}
	isNew := !ref.Found()
	for ; ref.Found(); ref = k.table.Follow(ref) {
		p := soleUnder(ref, named.policy)
		if p == nil {
			break
		}
		if p.Shape == policy.OneWord {
			v := takeFromWord(p, ref.Word(), k.clock, n, d)
			if v != undecided {
				return v
			}
			continue
		}
		word, held := latch.Try(ref.Word())
		if held {
			v := takeFromHeld(p, extraAt(ref), k.clock, early, late, n, d)
			latch.Release(ref.Word(), word)
			return v
		}
	}
	return k.takeByOp(name, named, isNew, n, d)
}

// takeByOp is takeNow for a key that seems new, or that the fast path cannot change.
func (k *Keyed[K]) takeByOp(name *table.Name[K], p plan, isNew bool, n int64, d *Decision) verdict {
	o := op{n: n}
	if isNew {
		k.finish(name, &o, new(k.holdLocked(name, p, k.accessOf(&o, p), present)))
	} else {
		k.do(name, p, &o)
	}
	if d != nil {
		*d = o.Decision
	}
	if o.Allowed {
		return admitted
	}
	return refused
}

// mayHoldBack is false only if no key is paused or has a line.
func (k *Keyed[K]) mayHoldBack() bool { return k.lines.count.Load() > 0 || k.mayPause() }

func (k *Keyed[K]) holdsBack(name *table.Name[K], under *plan) bool {
	return k.paused(name) || !under.isUnlimited() && k.lines.of(name).Backlog() > 0
}

// takeInTurn is the general path of a take.
func (k *Keyed[K]) takeInTurn(name *table.Name[K], p plan, n int64, maxWait time.Duration) Decision {
	o := op{n: n, maxWait: maxWait}
	k.ask(name, p, &o)
	return o.Decision
}

// ask runs a take, a reservation or a peek, without overtaking the key's line.
func (k *Keyed[K]) ask(name *table.Name[K], p plan, o *op) {
	waiting := k.lines.of(name)
	if waiting.Backlog() == 0 || o.n <= 0 || p.isUnlimited() {
		k.do(name, p, o)
		return
	}
	o.askInTurn(waiting, func(o op) op {
		k.do(name, p, &o)
		return o
	})
}

// try is Gate.Try.
func (k *Keyed[K]) try(name *table.Name[K], p plan, n int64) (d Decision) {
	if k.takeNow(name, &p, n, &d) == undecided && n <= 0 {
		return k.takeInTurn(name, p, n, 0)
	}
	return d
}

// do runs o on the state of a key.
func (k *Keyed[K]) do(name *table.Name[K], p plan, o *op) {
	for ref := k.table.Find(name); ref.Found(); ref = k.table.Follow(ref) {
		sole := soleUnder(ref, p.policy)
		if sole == nil || sole.Shape != policy.OneWord {
			break
		}
		o.pausedUntil = k.pausedUntil(name)
		if o.runOnWord(sole, ref.Word(), k.clock, func(due time.Duration) { k.noteBooking(name, due) }) {
			return
		}
	}
	k.finish(name, o, new(k.hold(name, p, k.accessOf(o, p), o.time())))
}

func (k *Keyed[K]) accessOf(o *op, p plan) access {
	return o.access(cmp.Or(p.policy, k.current.Load()).Limit)
}

// finish runs o on a key that the caller holds, and releases that.
func (k *Keyed[K]) finish(name *table.Name[K], o *op, h *held) {
	o.readClock(k.clock)
	k.enter(name, h, o.now)
	o.runOnHeld(h)
	if o.hasBooked() {
		k.noteBooking(name, o.now+o.Delay)
	}
	h.release()
}

// enter is held.enter, and its duty.
func (k *Keyed[K]) enter(name *table.Name[K], h *held, now time.Duration) {
	if displaced := h.enter(now); displaced {
		k.voidTickets(name, h.usedUntil())
	}
}

// reset forgets all the states of a key, and its pause. An account keeps its tier and its credit.
func (k *Keyed[K]) reset(name *table.Name[K]) {
	defer k.resume(name)
	entry := k.table.Lock(name)
	defer entry.Unlock()
	if !entry.Live() {
		return
	}
	h := k.heldAt(entry.Ref, latch.Hold(entry.Word()), plan{}, 0)
	k.voidTickets(name, h.usedUntil())
	k.noteBooking(name, 0)
	account := h.account()
	if account == nil {
		entry.ForgetEarly()
		return
	}
	account.Forgive(k.clock.Now())
	entry.Replace(plan{policy: noAllowance}.guestOf(account))
	entry.Word().Store(0)
	k.table.ScheduleSweep()
}

// noteTime tells a table that has begun in the past of a time at which a key may be added.
func (k *Keyed[K]) noteTime(at time.Duration) {
	if at == present {
		at = table.Live
	}
	k.history.Advance(at)
}

// converter returns nil if the change forgets all use. A key that has only been under a plan keeps its state.
func (k *Keyed[K]) converter(c *policy.Change) table.Convert[K, *guest] {
	if !c.KeepsUse() {
		return nil
	}
	return func(name table.Name[K], g *guest, word atomic.State, from, to []uint64) atomic.State {
		switch now := k.clock.Now(); {
		case g == nil:
			return c.Convert(word, from, to, now, k.pausedUntil(&name))
		case g.states != nil:
			g.states.Expire(now)
			g.states.Convert(c, now, k.pausedUntil(&name))
		}
		return word
	}
}
