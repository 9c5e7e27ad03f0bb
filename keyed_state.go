package pawl

import (
	"math/rand/v2"
	"time"

	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/line"
	"github.com/pawl/pawl/internal/table"
)

// This file finds, makes and retires the state of a key. The verbs that run on it are those of a Limiter.

// Allow is [Limiter.Allow] for one key.
func (k *Keyed[K]) Allow(key K) bool {
	if k.mayHoldBack() && (k.paused(key) || k.lines.of(key).Backlog() > 0) {
		return false
	}
	ref := k.table.Find(key)
	for ; ref.Found() && ref.Regime().shape == shapeWord; ref = k.table.Follow(ref) {
		if allowed, sealed := allowOnWord(ref.Regime(), ref.Word(), k.clock); !sealed {
			return allowed
		}
	}
	if ref.Regime().shape == shapeNone {
		return true
	}
	if ref.Found() && ref.Regime().shape == shapeLocked {
		if allowed, retired := ref.Cell().allow(k.clock); !retired {
			return allowed
		}
	}
	o := op{n: 1}
	k.doLocked(key, &o)
	return o.Allowed
}

// mayHoldBack is false only if no key is paused or has a line.
func (k *Keyed[K]) mayHoldBack() bool { return k.lines.inUse.Load() != nil || k.mayPause() }

// ask runs a take, a reservation or a peek, without overtaking the key's line.
func (k *Keyed[K]) ask(key K, o *op) {
	waiting := k.lines.of(key)
	if waiting.Backlog() == 0 || o.n <= 0 {
		k.do(key, o)
		return
	}
	*o = askBehind(*o, []*line.Line{waiting}, func(o op, ahead aheadOfParts) op {
		o.ahead = ahead[0]
		k.do(key, &o)
		return o
	})
}

// try is as in localGate.
func (k *Keyed[K]) try(key K, n int64) Decision {
	o := op{n: n}
	if n <= 0 || k.lines.of(key).Backlog() == 0 {
		k.do(key, &o)
	}
	return o.Decision
}

// do runs o on the state of a key.
func (k *Keyed[K]) do(key K, o *op) {
	o.pausedUntil = k.pausedUntil(key)
	for ref := k.table.Find(key); !k.runAt(ref, o); ref = k.table.Follow(ref) {
		if !ref.Found() || ref.Regime().shape != shapeWord {
			k.doLocked(key, o)
			return
		}
	}
}

// runAt reports false, having changed nothing, if the state is not there.
func (k *Keyed[K]) runAt(ref table.Ref[K, lockedCell, *kernel], o *op) bool {
	switch regime := ref.Regime(); {
	case regime.shape == shapeNone:
		o.readClock(k.clock)
		o.run(&cell{kernel: regime})
		return true
	case !ref.Found():
		return false
	case regime.shape == shapeWord:
		return o.runOnWord(regime, ref.Word(), k.clock)
	default:
		return ref.Cell().run(o, k.clock)
	}
}

// doLocked is do for a key that may be new. It adds the key only for a verb that can leave it in use.
func (k *Keyed[K]) doLocked(key K, o *op) {
	entry := k.table.Lock(key)
	defer entry.Unlock()
	regime := entry.Regime()
	asks := o.verb <= verbPeek && o.n > 0 && o.n <= regime.limit
	uses := asks && o.verb != verbPeek || o.verb == verbCharge
	if regime.shape == shapeNone || entry.Live() || uses && add(&entry) != atomic.Unset {
		k.runAt(entry.Ref, o)
		return
	}
	full := asks && (uses || !entry.HasRoom())
	o.readClock(k.clock)
	o.run(new(regime.freshCell(entry.Floor())))
	if full {
		o.meetFullTable(k.config.admitWhenFull)
	}
}

// add gives a key a fresh state and returns its word, or atomic.Unset if the table has no room.
func add[K comparable](entry *table.Entry[K, lockedCell, *kernel]) atomic.State {
	if !entry.Claim(0) {
		return atomic.Unset
	}
	fresh := entry.Regime().freshCell(entry.Floor())
	if fresh.kernel.shape == shapeWord {
		entry.Insert(fresh.word, nil)
		return fresh.word
	}
	// A receipt for an earlier cell of the key must not match this one's count of changes.
	fresh.word = atomic.State(rand.Int64())
	entry.Insert(0, &lockedCell{cell: fresh, floor: entry.Floor()})
	return fresh.word
}

// freshCell returns a state that is full from the time floor on.
func (k *kernel) freshCell(floor time.Duration) cell {
	if k.shape == shapeLocked {
		return cell{kernel: k, words: k.set.Fresh()}
	}
	word, _ := k.meter.Take(0, floor, 0)
	return cell{kernel: k, word: word}
}

// meetFullTable amends a decision that was made on a fresh state which could not be kept.
func (o *op) meetFullTable(admit bool) {
	if admit {
		o.Full = o.Allowed
		return
	}
	o.Decision = Decision{Full: true, RetryAfter: max(o.RetryAfter, table.FullRetry), Limit: o.Limit}
}

// Meter and Retire make a kernel a table.Regime.
func (k *kernel) Meter() *atomic.Meter {
	if k.shape == shapeWord {
		return &k.meter
	}
	return nil
}

func (*kernel) Retire(s *lockedCell, by time.Duration) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	freshAt := s.cell.kernel.set.FreshAt(s.cell.words)
	s.retired = freshAt <= by
	return freshAt
}

// change returns how states pass from one policy to the next.
func (k *Keyed[K]) change(old, next *kernel) (change table.Change[K, lockedCell]) {
	switch {
	case next.shape != old.shape:
	case next.shape == shapeWord:
		change.Word = func(s atomic.State, name table.Name[K]) atomic.State {
			now := k.clock.Now()
			if pauses := k.pauses.Load(); pauses != nil {
				now = carryTime(&old.meter, s, now, pauseEnd(pauses, pauses.FindName(name)))
			}
			return next.meter.Carry(s, now, &old.meter)
		}
	default:
		change.Cell = func(s *lockedCell) {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.carry(next, k.clock.Now())
		}
	}
	return change
}
