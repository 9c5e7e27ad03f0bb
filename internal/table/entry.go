package table

import (
	stdatomic "sync/atomic"
	"time"

	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/latch"
)

// Entry is a key whose shard is locked. Until Unlock, nobody else adds, moves or forgets it. Others may still change or hold its word.
type Entry[K comparable, P Policy] struct {
	Ref[K, P]
	table *Table[K, P]
	shard *keyShard[K, P]
	name  Name[K]
	hash  hash
}

// Lock locks the shard of a key, and looks the key up.
func (t *Table[K, P]) Lock(name *Name[K]) Entry[K, P] {
	e := Entry[K, P]{table: t, name: *name, hash: name.id.hash()}
	e.shard = t.shard(e.hash)
	e.shard.mu.Lock()
	e.locate()
	return e
}

func (e *Entry[K, P]) locate() {
	e.segment = e.shard.segment(e.hash)
	e.slot = e.segment.search(e.segment.home(e.hash), &e.name)
}

// Unlock ends the use of the entry. A word that is held stays where it is until it is released.
func (e *Entry[K, P]) Unlock() { e.shard.mu.Unlock() }

// Live reports whether the key has a state.
func (e *Entry[K, P]) Live() bool { return e.Found() && e.Word().Load() != latch.Vacant }

// Floor returns a time from which any earlier state of the key was as good as new. A new state must not be full before it,
// or a caller with an old time could spend again what the forgotten state had spent.
func (e *Entry[K, P]) Floor() time.Duration { return e.shard.floor }

// HasRoom reports whether Insert is likely to succeed. It may raise the floor.
func (e *Entry[K, P]) HasRoom() bool {
	t := e.table
	if t.len.Load() >= t.limit {
		t.evictForRoom(e.shard, e.segment)
	}
	return t.len.Load() < t.limit
}

// Insert gives a key that is not live a fresh state, if the table has fewer keys than its limit plus extra.
// The caller then holds the word, whose value this returns.
func (e *Entry[K, P]) Insert(extra int) (word atomic.State, ok bool) {
	if !e.claim(extra) {
		return 0, false
	}
	for !e.Found() && e.segment.isFull() {
		if e.table.history != nil { // A replay can add a day's keys before the sweeper's timer has fired once.
			e.table.evict(e.shard, e.segment, e.table.now()-grace)
		}
		e.table.rebuild(e.shard, e.segment, e.hash, e.segment.policy, nil)
		e.locate()
	}
	s, isNew := e.segment, !e.Found()
	if isNew {
		e.slot = ^e.slot
		// Nobody reads the slot before it has an identity.
		s.words[e.slot+wordAt], s.words[e.slot+lowAt] = uint64(latch.Held), e.name.id.low
		if e.name.id.high == tagHash {
			s.setKey(e.slot, e.name.key)
		}
		stdatomic.StoreUint64(&s.words[e.slot+highAt], e.name.id.high)
		s.used++
	} else {
		s.word(e.slot).Store(latch.Held)
	}
	if s.apart != nil {
		s.setApart(e.slot, make([]uint64, s.policy.Width()))
	}
	s.live++
	e.shard.live++
	e.table.ScheduleSweep()
	return s.policy.Fresh(s.extra(e.slot), e.shard.floor), true
}

// claim counts one more key, if the table has room for it.
func (e *Entry[K, P]) claim(extra int) bool {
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

// Forget drops the state of a key whose word the caller holds.
func (e *Entry[K, P]) Forget() { e.table.forget(e.shard, e.segment, e.slot) }

// ForgetEarly is Forget for a key that was not about to be idle. Only a sweep gives back its memory.
func (e *Entry[K, P]) ForgetEarly() {
	e.table.ScheduleSweep()
	e.Forget()
}

func (t *Table[K, P]) forget(sh *keyShard[K, P], s *segment[K, P], slot int) {
	s.policy.Forgotten(s.extra(slot))
	if s.apart != nil {
		s.setApart(slot, nil)
	}
	if s.own != nil {
		clear(s.own[slot/extraAt:][:1])
	}
	s.word(slot).Store(latch.Vacant)
	t.discount(sh, s)
}

// discount accounts for a slot that has become vacant.
func (t *Table[K, P]) discount(sh *keyShard[K, P], s *segment[K, P]) {
	s.live--
	sh.live--
	t.len.Add(-1)
}
