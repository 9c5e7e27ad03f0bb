// Package table maps keys to limiter states. Finding a known key takes no lock, even while the table grows or shrinks.
//
// The table is a fixed number of shards. Each has a lock for adding and forgetting keys, and a directory of small segments
// (extendible hashing), so no step of growth touches more than one segment. A slot has a key's identity, which is 16 bytes
// however long the key, and then its state: one word, and any further words, which only the holder of that one may touch.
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

// Regime gives meaning to the states of a segment.
type Regime interface {
	// Width returns the number of a state's further words.
	Width() int
	// Fresh fills those in for a state that is as good as new from the time floor on, and returns its word.
	Fresh(further []uint64, floor time.Duration) atomic.State
	// FreshAt returns the time from which a state is as good as new. Without further words, a greater word is never fresh sooner.
	FreshAt(word atomic.State, further []uint64) time.Duration
	// Forgotten is told of the further words of each state that is forgotten.
	Forgotten(further []uint64)
}

// Table holds the states of up to a limit of keys. It needs no closing.
type Table[K comparable, R Regime] struct {
	layout layout
	shards []keyShard[K, R]
	clock  *clock.Clock
	limit  int64

	_   cacheline.Pad
	len stdatomic.Int64
	// walking is held by whoever visits every segment.
	walking sync.Mutex
	sweeper sweeper
}

type keyShard[K comparable, R Regime] struct {
	directory stdatomic.Pointer[directory[K, R]]
	_         cacheline.Pad
	// mu guards the rest, and every change to the directory and its segments but that of a live state.
	mu   sync.Mutex
	live int
	// floor is the latest time until which a forgotten key was in use.
	floor time.Duration
	// pressedAt is when a full table last made an insertion sweep.
	pressedAt time.Duration
	_         cacheline.Pad
}

// directory has an entry for every prefix of depth bits. A segment with a shorter prefix has several.
type directory[K comparable, R Regime] struct {
	segments []stdatomic.Pointer[segment[K, R]]
	depth    uint8
}

// New returns an empty table for at most limit keys.
func New[K comparable, R Regime](regime R, limit int, plan shard.Plan, clk *clock.Clock) *Table[K, R] {
	// A small table has few segments, so that when it is full an insertion is likely to find whatever key is idle.
	shards := 1 << (bits.Len(uint(min(plan.Shards, max(limit/mostKeys, 1)))) - 1)
	t := &Table[K, R]{layout: layoutOf(reflect.TypeFor[K]()), shards: make([]keyShard[K, R], shards), clock: clk, limit: int64(limit)}
	for i := range t.shards {
		t.shards[i].clear(regime)
	}
	t.initSweeper()
	return t
}

func (sh *keyShard[K, R]) clear(regime R) {
	d := &directory[K, R]{segments: make([]stdatomic.Pointer[segment[K, R]], 1)}
	d.segments[0].Store(newSegment[K](regime, 0, 0))
	sh.directory.Store(d)
}

func (t *Table[K, R]) shard(h hash) *keyShard[K, R] { return &t.shards[int(h)&(len(t.shards)-1)] }

func (sh *keyShard[K, R]) segment(h hash) *segment[K, R] {
	d := sh.directory.Load()
	return d.segments[h.prefix(d.depth)].Load()
}

// Len returns the number of keys.
func (t *Table[K, R]) Len() int { return int(t.len.Load()) }

// Ref is the result of a search without the lock.
type Ref[K comparable, R Regime] struct {
	segment *segment[K, R]
	slot    int
}

// Find looks a key up.
func (t *Table[K, R]) Find(name *Name[K]) Ref[K, R] { return t.Begin(name).Finish(name) }

// Search is a Find that has been begun. Its slot is on the way from memory, so other work until Finish is free.
type Search[K comparable, R Regime] struct {
	segment *segment[K, R]
	home    int
}

// Begin starts a search.
func (t *Table[K, R]) Begin(name *Name[K]) Search[K, R] {
	h := name.id.hash()
	s := t.shard(h).segment(h)
	home := s.home(h)
	s.prefetch(home)
	return Search[K, R]{s, home}
}

// BeginAll starts a search for each name. It asks for their slots in a loop of its own, so that the most misses overlap.
func (t *Table[K, R]) BeginAll(names []Name[K], searches []Search[K, R]) {
	searches = searches[:len(names)]
	for i := range names {
		h := names[i].id.hash()
		s := t.shard(h).segment(h)
		searches[i] = Search[K, R]{s, s.home(h)}
	}
	for _, s := range searches {
		s.segment.prefetch(s.home)
	}
}

// Regime returns the regime that the key is or would be under.
func (s Search[K, R]) Regime() R { return s.segment.regime }

// Finish takes the name that the search was begun with.
func (s Search[K, R]) Finish(name *Name[K]) Ref[K, R] {
	return Ref[K, R]{s.segment, s.segment.search(s.home, name)}
}

// Found reports whether the key has a slot. Its word may be sealed: then see Follow and Lock.
func (r Ref[K, R]) Found() bool { return r.slot >= 0 }

// Regime returns the regime that the key is or would be under.
func (r Ref[K, R]) Regime() R { return r.segment.regime }

// Word returns the word of a key that was found.
func (r Ref[K, R]) Word() *atomic.Word { return r.segment.word(r.slot) }

// Further returns the other words of its state. The caller must hold the word to use them, and to ask if they are more than WidestInline.
func (r Ref[K, R]) Further() []uint64 { return r.segment.further(r.slot) }
