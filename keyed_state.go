package pawl

import (
	"time"

	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/latch"
	"github.com/pawl/pawl/internal/line"
	"github.com/pawl/pawl/internal/table"
)

// This file finds, makes and converts the state of a key. The verbs that run on it are those of a Limiter.

// Allow is [Limiter.Allow] for one key.
func (k *Keyed[K]) Allow(key K) bool {
	var name table.Name[K]
	k.table.SetName(&name, key)
	return k.takeBegun(k.table.Begin(&name), &name, 1, nil) == admitted
}

// takeNow is as in Limiter.
func (k *Keyed[K]) takeNow(name *table.Name[K], n int64, d *Decision) verdict {
	return k.takeBegun(k.table.Begin(name), name, n, d)
}

// takeBegun reads the clock while the key's slot comes from memory.
func (k *Keyed[K]) takeBegun(search table.Search[K, *kernel], name *table.Name[K], n int64, d *Decision) verdict {
	if n <= 0 || k.mayHoldBack() && k.holdsBack(name) {
		return undecided
	}
	var early, late time.Duration
	if regime := search.Regime(); regime.smooth || regime.shape == shapeWide && !regime.fleeting {
		early, late = k.clock.Bounds()
	}
	ref := search.Finish(name)
	if regime := ref.Regime(); regime.smooth && ref.Found() {
		bucket := regime.bucket()
		ticks := bucket.Ticks(early)
		if next, ok := swapTaken(ref.Word(), bucket, ticks, n); ok {
			if d != nil {
				d.Allowed, d.Limit, d.Remaining = true, regime.limit, bucket.Left(next, ticks)
				d.ResetAfter = bucket.UntilFull(next, early)
			}
			return admitted
		}
	}
	return k.takeAt(ref, name, early, late, n, d)
}

// takeAt is takeNow for all but the commonest case. late is 0 if the clock has not been read.
func (k *Keyed[K]) takeAt(ref table.Ref[K, *kernel], name *table.Name[K], early, late time.Duration, n int64, d *Decision) verdict {
	for ; ref.Found(); ref = k.table.Follow(ref) {
		if regime := ref.Regime(); regime.shape == shapeWord {
			if v := regime.takeFromWord(ref.Word(), k.clock, n, d); v != undecided {
				return v
			}
		} else if word, ok := latch.Try(ref.Word()); ok {
			v := regime.takeFromHeld(ref.Further(), k.clock, early, late, n, d)
			ref.Word().Store(word)
			return v
		}
	}
	if ref.Regime().shape == shapeNone {
		return ref.Regime().takeUnlimited(d)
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
	*o = askBehind(*o, []*line.Line{waiting}, func(o op, ahead aheadOfParts) op {
		o.ahead = ahead[0]
		k.do(name, &o)
		return o
	})
}

// try is as in localGate.
func (k *Keyed[K]) try(name *table.Name[K], n int64) (d Decision) {
	if k.takeNow(name, n, &d) == undecided && n <= 0 {
		return k.takeInTurn(name, n, 0)
	}
	return d
}

// do runs o on the state of a key.
func (k *Keyed[K]) do(name *table.Name[K], o *op) {
	o.pausedUntil = k.pausedUntil(name)
	ref := k.table.Find(name)
	for ; ref.Found(); ref = k.table.Follow(ref) {
		if regime := ref.Regime(); regime.shape == shapeWord {
			if o.runOnWord(regime, ref.Word(), k.clock) {
				return
			}
		} else if word, ok := latch.Try(ref.Word()); ok {
			ref.Word().Store(o.runOnHeld(cell{regime, word, ref.Further()}, k.clock))
			return
		}
	}
	if regime := ref.Regime(); regime.shape == shapeNone {
		o.runOnHeld(cell{kernel: regime}, k.clock)
		return
	}
	k.doLocked(name, o)
}

// doLocked is do for a key that may be new. It adds the key only for a verb that can leave it in use.
func (k *Keyed[K]) doLocked(name *table.Name[K], o *op) {
	entry := k.table.Lock(name)
	defer entry.Unlock()
	regime := entry.Regime()
	asks := o.verb <= verbPeek && o.n > 0 && o.n <= regime.limit
	uses := asks && o.verb != verbPeek || o.verb == verbCharge
	word, held := atomic.State(0), false
	switch {
	case regime.shape == shapeNone:
		o.runOnHeld(cell{kernel: regime}, k.clock)
		return
	case entry.Live() && regime.shape == shapeWord: // Holding it would keep others from the word.
		for !o.runOnWord(regime, entry.Word(), k.clock) {
			latch.Await(entry.Word())
		}
		return
	case entry.Live():
		word, held = latch.Hold(entry.Word()), true
	case uses:
		word, held = entry.Insert(0)
	}
	if held {
		entry.Word().Store(o.runOnHeld(cell{regime, word, entry.Further()}, k.clock))
		return
	}
	full := asks && (uses || !entry.HasRoom())
	o.runOnHeld(regime.freshCell(entry.Floor()), k.clock)
	if full {
		o.meetFullTable(k.config.admitWhenFull)
	}
}

// meetFullTable amends a decision that was made on a fresh state which could not be kept.
func (o *op) meetFullTable(admit bool) {
	if admit {
		o.Full = o.Allowed
		return
	}
	o.Decision = Decision{Full: true, RetryAfter: max(o.RetryAfter, table.FullRetry), Limit: o.Limit}
}

// convert returns nil if the change forgets all use.
func (k *Keyed[K]) convert(c *change) table.Convert[K] {
	if !c.keepsUse() {
		return nil
	}
	return func(name table.Name[K], word atomic.State, from, to []uint64) atomic.State {
		return c.carry(word, from, to, k.clock.Now(), k.pausedUntil(&name))
	}
}
