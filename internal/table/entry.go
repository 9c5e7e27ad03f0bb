package table

import (
	stdatomic "sync/atomic"
	"time"

	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/latch"
)

// Entry is a key whose shard is locked. Until Unlock, nobody else adds, moves or forgets it. Others may still change or hold its word.
type Entry[K comparable, P Policy, G Guest] struct {
	Ref[K, P, G]
	table *Table[K, P, G]
	shard *keyShard[K, P, G]
	name  Name[K]
	hash  hash
}

// Lock locks the shard of a key, and looks the key up.
func (t *Table[K, P, G]) Lock(name *Name[K]) Entry[K, P, G] {
	e := Entry[K, P, G]{table: t, name: *name, hash: name.id.hash()}
	e.shard = t.shard(e.hash)
	e.shard.mu.Lock()
	e.locate()
	return e
}

func (e *Entry[K, P, G]) locate() {
	e.segment = e.shard.segment(e.hash)
	e.slot = e.segment.search(e.segment.home(e.hash), &e.name)
}

// Unlock ends the use of the entry. A word that is held stays where it is until it is released.
func (e *Entry[K, P, G]) Unlock() { e.shard.mu.Unlock() }

// Live reports whether the key has a state.
func (e *Entry[K, P, G]) Live() bool { return e.Found() && e.Word().Load() != latch.Vacant }

// Floor returns a time from which any earlier state of the key was as good as new. A new state must not be full before it,
// or a caller with an old time could spend again what the forgotten state had spent.
func (e *Entry[K, P, G]) Floor() time.Duration { return e.shard.floor }

// HasRoom reports whether Insert is likely to succeed. It may raise the floor.
func (e *Entry[K, P, G]) HasRoom() bool {
	t := e.table
	if t.len.Load() >= t.limit {
		t.evictForRoom(e.shard, e.segment)
	}
	return t.len.Load() < t.limit
}

// RaiseFloor is for a caller who drops part of a key's state, which was in use until the given time.
func (e *Entry[K, P, G]) RaiseFloor(to time.Duration) { e.shard.floor = max(e.shard.floor, to) }

// Insert gives a key that is not live a slot, if the table has fewer keys than its limit plus extra. The caller then holds its word.
// Unless it has a guest, the key has a fresh state, whose word this returns.
func (e *Entry[K, P, G]) Insert(guest G, extra int) (word atomic.State, ok bool) {
	if !e.claim(extra) {
		return 0, false
	}
	e.shard.live++
	defer e.table.ScheduleSweep()
	return e.occupy(guest), true
}

// Replace is Insert for a key whose word the caller holds, and which is to have another guest, or none. Its old slot ends.
func (e *Entry[K, P, G]) Replace(guest G) atomic.State {
	e.shard.changes.Add(1)
	defer e.shard.changes.Add(1)
	e.segment.vacate(e.slot)
	e.locate()
	return e.occupy(guest)
}

// occupy gives a key that is not live a slot. The caller holds no word: a rebuild waits for every holder.
func (e *Entry[K, P, G]) occupy(guest G) atomic.State {
	hasGuest := guest != *new(G)
	if e.Found() && hasGuest { // Readers of that slot take it for one without a guest.
		e.segment.retire(e.slot)
		e.locate()
	}
	for !e.Found() && (e.segment.isFull() || hasGuest && e.segment.guestAt == 0) {
		if e.table.history != nil && e.table.Len() > replayKeys {
			e.table.evict(e.shard, e.segment, e.table.now()-Grace)
		}
		e.table.rebuild(e.shard, e.segment, e.hash, replacement[K, P, G]{policy: e.segment.policy, takesGuests: hasGuest})
		e.locate()
	}
	s := e.segment
	s.live++
	if e.Found() {
		s.word(e.slot).Store(latch.Held)
	} else {
		e.slot = ^e.slot
		// Nobody reads the slot before it has an identity.
		s.words[e.slot+wordAt], s.words[e.slot+lowAt] = uint64(latch.Held), e.name.id.low
		if e.name.id.high == tagHash {
			s.setKey(e.slot, e.name.key)
		}
		if hasGuest {
			s.setGuest(e.slot, guest)
		}
		stdatomic.StoreUint64(&s.words[e.slot+highAt], e.name.id.high)
		s.used++
	}
	if hasGuest {
		return 0
	}
	if s.apart != nil {
		s.setApart(e.slot, make([]uint64, s.policy.Width()))
	}
	return s.policy.Fresh(s.extra(e.slot), e.shard.floor)
}

// claim counts one more key, if the table has room for it.
func (e *Entry[K, P, G]) claim(extra int) bool {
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
func (e *Entry[K, P, G]) Forget() { e.table.forget(e.shard, e.segment, e.slot) }

// ForgetEarly is Forget for a key that was not about to be idle. Only a sweep gives back its memory.
func (e *Entry[K, P, G]) ForgetEarly() {
	e.table.ScheduleSweep()
	e.Forget()
}

// ForgetIfUnused forgets a key that is as it would be if it were added now, as one is that has been added for a request that failed.
func (t *Table[K, P, G]) ForgetIfUnused(name *Name[K]) {
	e := t.Lock(name)
	defer e.Unlock()
	if e.Live() {
		t.evictSlot(e.shard, e.segment, e.slot, e.shard.floor)
	}
}

func (t *Table[K, P, G]) forget(sh *keyShard[K, P, G], s *segment[K, P, G], slot int) {
	s.vacate(slot)
	t.discount(sh)
}

// vacate empties a slot whose word the caller holds. Without a guest, its key can have it again.
func (s *segment[K, P, G]) vacate(slot int) {
	if s.apart != nil {
		s.setApart(slot, nil)
	}
	s.word(slot).Store(latch.Vacant)
	if _, ok := s.guest(slot); ok {
		s.retire(slot)
	}
	s.live--
}

// discount accounts for a key that has been forgotten.
func (t *Table[K, P, G]) discount(sh *keyShard[K, P, G]) {
	sh.live--
	t.len.Add(-1)
}
