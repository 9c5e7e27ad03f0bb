package inflight

import (
	"math/bits"
	"sync/atomic"

	"github.com/pawl/pawl/internal/table"
)

// index finds the limiter of a key without a lock. It is a hash table with linear probing. A sync.Map would spend more
// on hashing a key through an interface and walking its tree than the rest of an admission costs.
//
// A limiter never moves within an array of slots, and a resize publishes a new array. So a reader finds each limiter
// that is in the index throughout its search. It may miss a newer one, or find one that has since been removed.
// Only one goroutine at a time may change an index, or read its counts. Call resize before the first use.
type index struct {
	slots atomic.Pointer[slots]
	// len counts the limiters, and used the slots that are not nil. At most half are used, so every search ends.
	len, used int
}

// slots has a length that is a power of two.
type slots []atomic.Pointer[Limiter]

const fewestSlots = 8

// tombstone takes the slot of a removed limiter, so that searches go on past it. Its zero ID is no key's.
var tombstone = new(Limiter)

func (s slots) at(i uint64) *atomic.Pointer[Limiter] { return &s[i&uint64(len(s)-1)] }

// vacancy returns the slot for a new key: the first in its search that is nil or has a tombstone.
func (s slots) vacancy(id table.ID) *atomic.Pointer[Limiter] {
	for i := id.Hash(); ; i++ {
		if l := s.at(i).Load(); l == nil || l == tombstone {
			return s.at(i)
		}
	}
}

// find returns the limiter of a key, or nil.
func (x *index) find(id table.ID) *Limiter {
	for i, s := id.Hash(), *x.slots.Load(); ; i++ {
		if l := s.at(i).Load(); l == nil || l.id == id {
			return l
		}
	}
}

// all yields the limiters. The index may change meanwhile.
func (x *index) all(yield func(*Limiter) bool) {
	s := *x.slots.Load()
	for i := range s {
		if l := s[i].Load(); l != nil && l != tombstone && !yield(l) {
			return
		}
	}
}

// add takes a limiter whose key has none.
func (x *index) add(l *Limiter) {
	if x.used >= len(*x.slots.Load())/2 {
		x.resize()
	}
	if x.slots.Load().vacancy(l.id).Swap(l) == nil {
		x.used++
	}
	x.len++
}

// remove takes out a limiter that is in the index.
func (x *index) remove(l *Limiter) {
	s, i := *x.slots.Load(), l.id.Hash()
	for s.at(i).Load() != l {
		i++
	}
	s.at(i).Store(tombstone)
	x.len--
	if x.len < len(s)/16 {
		x.resize()
	}
}

// resize moves the limiters to an array without tombstones, of which they fill a sixth to a third. The next resize
// is then so many changes away that each pays a constant share.
func (x *index) resize() {
	next := make(slots, 1<<bits.Len(uint(max(3*x.len, fewestSlots-1))))
	if x.len > 0 {
		for l := range x.all {
			next.vacancy(l.id).Store(l)
		}
	}
	x.used = x.len
	x.slots.Store(&next)
}
