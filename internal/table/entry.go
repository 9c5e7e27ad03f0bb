package table

import (
	"sync"
	stdatomic "sync/atomic"
	"time"

	"github.com/pawl/pawl/atomic"
)

// Entry is a key whose shard is locked. Until Unlock, nobody else adds, moves, seals or forgets it.
type Entry[K comparable, C any, R Regime[C]] struct {
	Ref[K, C, R]
	table *Table[K, C, R]
	shard *keyShard[K, C, R]
	key   K
	id    identity
	hash  hash
}

// Lock locks the shard of a key, and looks the key up.
func (t *Table[K, C, R]) Lock(key K) Entry[K, C, R] {
	e := Entry[K, C, R]{table: t, key: key, id: t.identify(key)}
	e.hash = t.hash(e.id)
	e.shard = t.shard(e.hash)
	e.shard.mu.Lock()
	e.locate()
	return e
}

func (e *Entry[K, C, R]) locate() {
	e.segment = e.shard.segment(e.hash)
	e.slot = e.segment.search(e.hash.home(len(e.segment.words)), e.id, e.key)
}

// Mutex returns the lock that the entry holds.
func (e *Entry[K, C, R]) Mutex() *sync.Mutex { return &e.shard.mu }

// Unlock ends the use of the entry.
func (e *Entry[K, C, R]) Unlock() { e.shard.mu.Unlock() }

// Live reports whether the key has a state.
func (e *Entry[K, C, R]) Live() bool { return e.Found() && e.Word().Load() != vacant }

// Floor returns a time from which any earlier state of the key was as good as new. A new state must not be full before it,
// or a caller with an old time could spend again what the forgotten state had spent.
func (e *Entry[K, C, R]) Floor() time.Duration { return e.shard.floor }

// HasRoom reports whether Claim is likely to succeed. It may raise the floor.
func (e *Entry[K, C, R]) HasRoom() bool {
	t := e.table
	if t.len.Load() >= t.limit {
		t.relieve(e.shard, e.segment)
	}
	return t.len.Load() < t.limit
}

// Claim counts a key that is not live, if the table has fewer than its limit plus extra. Insert must follow.
// It may raise the floor.
func (e *Entry[K, C, R]) Claim(extra int) bool {
	t := e.table
	e.HasRoom()
	for {
		count := t.len.Load()
		if count-int64(extra) >= t.limit {
			return false
		}
		if t.len.CompareAndSwap(count, count+1) {
			return true
		}
	}
}

// Insert gives a claimed key its state. The cell is nil if the regime has a meter.
func (e *Entry[K, C, R]) Insert(word atomic.State, cell *C) {
	for !e.Found() && e.segment.isFull() {
		e.table.rebuild(e.shard, e.segment, e.hash, e.segment.regime, nil)
		e.locate()
	}
	s, isNew := e.segment, !e.Found()
	if isNew {
		e.slot = ^e.slot
	}
	s.setCell(e.slot, cell)
	s.word(e.slot).Store(word)
	if isNew {
		if e.id.high == tagHash {
			(*parallel(&s.keys, len(s.words)))[e.slot] = e.table.own(e.key)
		}
		s.identities[e.slot].low = e.id.low
		stdatomic.StoreUint64(&s.identities[e.slot].high, e.id.high)
		s.used++
	}
	s.live++
	e.shard.live++
	e.table.Stir()
}

// Forget drops the state of a live key, whatever it is.
func (e *Entry[K, C, R]) Forget() { e.table.forget(e.shard, e.segment, e.slot) }

func (t *Table[K, C, R]) forget(sh *keyShard[K, C, R], s *segment[K, C, R], slot int) {
	if cell := s.cell(slot); cell != nil {
		s.regime.Retire(cell, atomic.Never)
	}
	s.word(slot).Store(vacant)
	t.discount(sh, s, slot)
}

// discount accounts for a slot that has become vacant.
func (t *Table[K, C, R]) discount(sh *keyShard[K, C, R], s *segment[K, C, R], slot int) {
	s.setCell(slot, nil)
	s.live--
	sh.live--
	t.len.Add(-1)
}
