package limiter

import (
	"time"

	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/latch"
	"github.com/pawl/pawl/internal/line"
	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/table"
)

// This file finds, makes and converts the state of a key. Each function first looks without a lock, and follows the key
// if it is being moved. Only if the key is new, has just been forgotten or is held for long does it lock the key's shard.

type (
	keyRef[K comparable]    = table.Ref[K, *policy.Compiled]
	keyEntry[K comparable]  = table.Entry[K, *policy.Compiled]
	keySearch[K comparable] = table.Search[K, *policy.Compiled]
)

// takeNow is as in Limiter.
func (k *Keyed[K]) takeNow(name *table.Name[K], n int64, d *Decision) verdict {
	return k.takeBegun(k.table.Begin(name), name, n, d)
}

// takeBegun is takeNow once the search has begun. It reads the clock while the key's slot comes from memory.
func (k *Keyed[K]) takeBegun(search keySearch[K], name *table.Name[K], n int64, d *Decision) verdict {
	if n <= 0 || k.mayHoldBack() && k.holdsBack(name) {
		return undecided
	}
	var early, late time.Duration
	if p := search.Policy(); p.Smooth || p.Shape == policy.MultiWord && !p.NeedsExactTime {
		early, late = k.clock.Bounds()
	}
	ref := search.Finish(name)
	if p := ref.Policy(); p.Smooth && ref.Found() {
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
	return k.takeFromRef(ref, name, early, late, n, d)
}

// takeFromRef is takeNow for all but the commonest case. The bounds are 0 if the clock has not been read.
func (k *Keyed[K]) takeFromRef(ref keyRef[K], name *table.Name[K], early, late time.Duration, n int64, d *Decision) verdict {
	for ; ref.Found(); ref = k.table.Follow(ref) {
		p := ref.Policy()
		if p.Shape == policy.OneWord {
			v := takeFromWord(p, ref.Word(), k.clock, n, d)
			if v != undecided {
				return v
			}
			continue
		}
		word, held := latch.Try(ref.Word())
		if held {
			v := takeFromHeld(p, ref.Extra(), k.clock, early, late, n, d)
			ref.Word().Store(word)
			return v
		}
	}
	if ref.Policy().Shape == policy.Stateless {
		return takeStateless(ref.Policy(), d)
	}
	return k.takeLocked(name, n, d)
}

// takeLocked is takeNow for a key that may be new.
func (k *Keyed[K]) takeLocked(name *table.Name[K], n int64, d *Decision) verdict {
	o := op{n: n}
	k.doLocked(name, &o)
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

func (k *Keyed[K]) holdsBack(name *table.Name[K]) bool {
	return k.paused(name) || k.lines.of(name).Backlog() > 0
}

// takeInTurn is the general path of a take.
func (k *Keyed[K]) takeInTurn(name *table.Name[K], n int64, maxWait time.Duration) Decision {
	o := op{n: n, maxWait: maxWait}
	k.ask(name, &o)
	return o.Decision
}

// ask runs a take, a reservation or a peek, without overtaking the key's line.
func (k *Keyed[K]) ask(name *table.Name[K], o *op) {
	waiting := k.lines.of(name)
	if waiting.Backlog() == 0 || o.n <= 0 {
		k.do(name, o)
		return
	}
	*o = askBehind(*o, []*line.Line{waiting}, func(o op, ahead tokensAhead) op {
		o.ahead = ahead[0]
		k.do(name, &o)
		return o
	})
}

// try is Gate.Try.
func (k *Keyed[K]) try(name *table.Name[K], n int64) (d Decision) {
	if k.takeNow(name, n, &d) == undecided && n <= 0 {
		return k.takeInTurn(name, n, 0)
	}
	return d
}

// do runs o on the state of a key.
func (k *Keyed[K]) do(name *table.Name[K], o *op) {
	if o.plan != nil {
		k.doHeld(name, o)
		return
	}
	o.pausedUntil = k.pausedUntil(name)
	ref := k.table.Find(name)
	for ; ref.Found(); ref = k.table.Follow(ref) {
		if ref.Policy().Shape == policy.OneWord {
			done := o.runOnWord(ref.Policy(), ref.Word(), k.clock)
			if done {
				return
			}
			continue
		}
		word, held := latch.Try(ref.Word())
		if held {
			ref.Word().Store(o.runOnHeld(stateAt(ref, word), k.clock))
			return
		}
	}
	if p := ref.Policy(); p.Shape == policy.Stateless && o.verb.isQuery() {
		o.runOnHeld(policy.State{Policy: p}, k.clock)
		return
	}
	k.doLocked(name, o)
}

// stateAt returns the state of a key whose word the caller holds.
func stateAt[K comparable](ref keyRef[K], word atomic.State) policy.State {
	return policy.State{Policy: ref.Own(), Word: word, Extra: ref.Extra()}
}

// doLocked is do for a key that may be new. It adds the key only for a verb that can leave it in use.
func (k *Keyed[K]) doLocked(name *table.Name[K], o *op) {
	entry := k.table.Lock(name)
	if k.plans.Load() != nil && !entry.Live() { // It may be under a plan.
		entry.Unlock()
		k.doHeld(name, o)
		return
	}
	defer entry.Unlock()
	p := entry.Policy()
	couldPass := o.verb.isQuery() && o.n > 0 && o.n <= p.Limit
	usesKey := couldPass && o.verb != verbPeek || o.verb == verbCharge
	if usesKey {
		k.noteTime(o.time())
	}
	word, held := atomic.State(0), false
	switch {
	case p.Shape == policy.Stateless:
		o.runOnHeld(policy.State{Policy: p}, k.clock)
		return
	case entry.Live() && p.Shape == policy.OneWord: // Do not hold the word, or others would have to wait for it.
		for !o.runOnWord(p, entry.Word(), k.clock) {
			latch.Await(entry.Word())
		}
		return
	case entry.Live():
		word, held = latch.Hold(entry.Word()), true
	case usesKey:
		word, held = entry.Insert(0)
	}
	if held {
		entry.Word().Store(o.runOnHeld(stateAt(entry.Ref, word), k.clock))
		return
	}
	full := couldPass && (usesKey || !entry.HasRoom())
	o.runOnHeld(p.FreshState(entry.Floor()), k.clock)
	if full {
		o.markFull(k.config.AdmitWhenFull)
	}
}

// markFull amends a decision that was made on a fresh state, for a new key that found no room.
func (o *op) markFull(admit bool) {
	if admit {
		o.Full = o.Allowed
		return
	}
	o.Decision = Decision{Full: true, RetryAfter: max(o.RetryAfter, table.FullRetry), Limit: o.Limit}
}

// noteTime tells a table that has begun in the past of a time at which a key may be added.
func (k *Keyed[K]) noteTime(at time.Duration) {
	if at == present {
		at = table.Live
	}
	k.history.Advance(at)
}

// timeOr returns at, unless that is present.
func (k *Keyed[K]) timeOr(at time.Duration) time.Duration {
	if at == present {
		return k.clock.Now()
	}
	return at
}

// converter returns nil if the change forgets all use.
func (k *Keyed[K]) converter(c *policy.Change) table.Convert[K] {
	if !c.KeepsUse() {
		return nil
	}
	return func(name table.Name[K], word atomic.State, from, to []uint64) atomic.State {
		return c.Convert(word, from, to, k.clock.Now(), k.pausedUntil(&name))
	}
}
