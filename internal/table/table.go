// Package table maps keys to limiter states. Finding a known key takes no lock, even while the table grows or shrinks.
//
// The table is a fixed number of shards. Each has a lock for adding and forgetting keys, and a directory of small segments
// (extendible hashing), so no step of growth touches more than one segment. A slot has a key's identity, which is 16 bytes
// however long the key, and then its state: one word, and any extra words, which only the holder of that one may touch.
package table

import (
	"math/bits"
	"reflect"
	"sync"
	stdatomic "sync/atomic"
	"time"

	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/cacheline"
	"github.com/pawl/pawl/internal/clock"
	"github.com/pawl/pawl/shard"
)

// Policy gives meaning to the states of a segment.
type Policy interface {
	// Width returns the number of a state's extra words.
	Width() int
	// Fresh fills those in for a state that is as good as new from the time floor on, and returns its word.
	Fresh(extra []uint64, floor time.Duration) atomic.State
	// FreshAt returns the time from which a state is as good as new. Without extra words, a greater word is never fresh sooner.
	FreshAt(word atomic.State, extra []uint64) time.Duration
	// Forgotten is told of the extra words of each state that is forgotten.
	Forgotten(extra []uint64)
}

// Table holds the states of up to a limit of keys. It needs no closing.
type Table[K comparable, P Policy] struct {
	layout layout
	shards []keyShard[K, P]
	clock  *clock.Clock
	limit  int64

	_   cacheline.Pad
	len stdatomic.Int64
	// walking is held by whoever visits every segment.
	walking sync.Mutex
	sweeper sweeper
}

type keyShard[K comparable, P Policy] struct {
	directory stdatomic.Pointer[directory[K, P]]
	_         cacheline.Pad
	// mu guards the rest, and every change to the directory and its segments but that of a live state.
	mu   sync.Mutex
	live int
	// floor is the latest time until which a forgotten key was in use.
	floor time.Duration
	// evictedForRoomAt is when a full table last made an insertion sweep.
	evictedForRoomAt time.Duration
	_                cacheline.Pad
}

// directory has an entry for every prefix of depth bits. A segment with a shorter prefix has several.
type directory[K comparable, P Policy] struct {
	segments []stdatomic.Pointer[segment[K, P]]
	depth    uint8
}

// New returns an empty table for at most limit keys.
func New[K comparable, P Policy](policy P, limit int, plan shard.Plan, clk *clock.Clock) *Table[K, P] {
	// A small table has few segments, so that when it is full an insertion is likely to find whatever key is idle.
	shards := 1 << (bits.Len(uint(min(plan.Shards, max(limit/mostKeys, 1)))) - 1)
	t := &Table[K, P]{layout: layoutOf(reflect.TypeFor[K]()), shards: make([]keyShard[K, P], shards), clock: clk, limit: int64(limit)}
	for i := range t.shards {
		t.shards[i].clear(policy)
	}
	t.initSweeper()
	return t
}

func (sh *keyShard[K, P]) clear(policy P) {
	d := &directory[K, P]{segments: make([]stdatomic.Pointer[segment[K, P]], 1)}
	d.segments[0].Store(newSegment[K](policy, 0, 0))
	sh.directory.Store(d)
}

func (t *Table[K, P]) shard(h hash) *keyShard[K, P] { return &t.shards[int(h)&(len(t.shards)-1)] }

func (sh *keyShard[K, P]) segment(h hash) *segment[K, P] {
	d := sh.directory.Load()
	return d.segments[h.prefix(d.depth)].Load()
}

// Len returns the number of keys.
func (t *Table[K, P]) Len() int { return int(t.len.Load()) }

// Ref is the result of a search without the lock.
type Ref[K comparable, P Policy] struct {
	segment *segment[K, P]
	slot    int
}

// Find looks a key up.
func (t *Table[K, P]) Find(name *Name[K]) Ref[K, P] { return t.Begin(name).Finish(name) }

// Search is a Find that has been begun. Its slot is on the way from memory, so other work until Finish is free.
type Search[K comparable, P Policy] struct {
	segment *segment[K, P]
	home    int
}

// Begin starts a search.
func (t *Table[K, P]) Begin(name *Name[K]) Search[K, P] {
	h := name.id.hash()
	s := t.shard(h).segment(h)
	home := s.home(h)
	s.prefetch(home)
	return Search[K, P]{s, home}
}

// BeginAll starts a search for each name. It asks for their slots in a loop of its own, so that the most misses overlap.
func (t *Table[K, P]) BeginAll(names []Name[K], searches []Search[K, P]) {
	searches = searches[:len(names)]
	for i := range names {
		h := names[i].id.hash()
		s := t.shard(h).segment(h)
		searches[i] = Search[K, P]{s, s.home(h)}
	}
	for _, s := range searches {
		s.segment.prefetch(s.home)
	}
}

// Policy returns the policy that the key is or would be under.
func (s Search[K, P]) Policy() P { return s.segment.policy }

// Finish takes the name that the search was begun with.
func (s Search[K, P]) Finish(name *Name[K]) Ref[K, P] {
	return Ref[K, P]{s.segment, s.segment.search(s.home, name)}
}

// Found reports whether the key has a slot. Its word may be sealed: then see Follow and Lock.
func (r Ref[K, P]) Found() bool { return r.slot >= 0 }

// Policy returns the policy that the key is or would be under.
func (r Ref[K, P]) Policy() P { return r.segment.policy }

// Word returns the word of a key that was found.
func (r Ref[K, P]) Word() *atomic.Word { return r.segment.word(r.slot) }

// Extra returns the other words of its state. The caller must hold the word to use them, and to ask if they are more than WidestInline.
func (r Ref[K, P]) Extra() []uint64 { return r.segment.extra(r.slot) }
