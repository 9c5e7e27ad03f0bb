// Package table maps keys to limiter states. Finding a known key takes no lock, even while the table grows or shrinks.
//
// The table is a fixed number of shards. Each has a lock for adding and forgetting keys, and a directory of small segments
// (extendible hashing), so no step of growth touches more than one segment. A key's state is a word in its slot, or a cell
// that the slot points to.
package table

import (
	"math/bits"
	"sync"
	stdatomic "sync/atomic"
	"time"
	"unsafe"

	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/clock"
	"github.com/pawl/pawl/internal/pad"
	"github.com/pawl/pawl/internal/vector"
	"github.com/pawl/pawl/shard"
)

// Regime gives meaning to the states of a segment.
type Regime[C any] interface {
	// Meter returns the arithmetic of the words, or nil if the states are cells.
	Meter() *atomic.Meter
	// Retire returns the time from which a cell is as good as new. If that is at most by, it has put the cell out of use.
	Retire(cell *C, by time.Duration) (freshAt time.Duration)
}

// Table holds the states of up to a limit of keys. It needs no closing.
type Table[K comparable, C any, R Regime[C]] struct {
	identifier[K]
	shards []keyShard[K, C, R]
	clock  *clock.Clock
	limit  int64

	_   pad.Line
	len stdatomic.Int64
	// walking is held by whoever visits every segment.
	walking sync.Mutex
	sweeper sweeper
}

type keyShard[K comparable, C any, R Regime[C]] struct {
	directory stdatomic.Pointer[directory[K, C, R]]
	_         pad.Line
	// mu guards the rest, and every change to the directory and its segments but that of a live state.
	mu   sync.Mutex
	live int
	// floor is the latest time until which a forgotten key was in use.
	floor time.Duration
	// pressedAt is when a full table last made an insertion sweep.
	pressedAt time.Duration
	_         pad.Line
}

// directory has an entry for every prefix of depth bits. A segment with a shorter prefix has several.
type directory[K comparable, C any, R Regime[C]] struct {
	segments []stdatomic.Pointer[segment[K, C, R]]
	depth    uint8
}

// New returns an empty table for at most limit keys.
func New[K comparable, C any, R Regime[C]](regime R, limit int, plan shard.Plan, clk *clock.Clock) *Table[K, C, R] {
	// A small table has few segments, so that when it is full an insertion is likely to find whatever key is idle.
	shards := 1 << (bits.Len(uint(min(plan.Shards, max(limit/mostKeys, 1)))) - 1)
	t := &Table[K, C, R]{identifier: newIdentifier[K](), shards: make([]keyShard[K, C, R], shards), clock: clk, limit: int64(limit)}
	for i := range t.shards {
		t.shards[i].clear(regime)
	}
	t.initSweeper()
	return t
}

func (sh *keyShard[K, C, R]) clear(regime R) {
	d := &directory[K, C, R]{segments: make([]stdatomic.Pointer[segment[K, C, R]], 1)}
	d.segments[0].Store(newSegment[K, C](regime, 0, 0))
	sh.directory.Store(d)
}

func (t *Table[K, C, R]) shard(h hash) *keyShard[K, C, R] { return &t.shards[int(h)&(len(t.shards)-1)] }

func (sh *keyShard[K, C, R]) segment(h hash) *segment[K, C, R] {
	d := sh.directory.Load()
	return d.segments[h.prefix(d.depth)].Load()
}

// Len returns the number of keys.
func (t *Table[K, C, R]) Len() int { return int(t.len.Load()) }

// Ref is the result of a search without the lock.
type Ref[K comparable, C any, R Regime[C]] struct {
	segment *segment[K, C, R]
	slot    int
}

// Find looks a key up.
func (t *Table[K, C, R]) Find(key K) Ref[K, C, R] {
	id := t.identify(key)
	h := t.hash(id)
	s := t.shard(h).segment(h)
	home := h.home(len(s.words))
	var lines [likelyLines]unsafe.Pointer
	s.likely(home, &lines)
	vector.Prefetch(lines[:])
	return Ref[K, C, R]{s, s.search(home, id, key)}
}

// Name is a key as a table has stored it, which may no longer be the key itself.
type Name[K comparable] struct {
	id  identity
	key K
}

// FindName looks up a key of another table.
func (t *Table[K, C, R]) FindName(name Name[K]) Ref[K, C, R] {
	if name.id.high == tagHash { // The one kind of identity that depends on a table's seed.
		return t.Find(name.key)
	}
	h := t.hash(name.id)
	s := t.shard(h).segment(h)
	return Ref[K, C, R]{s, s.search(h.home(len(s.words)), name.id, name.key)}
}

// Found reports whether the key has a slot. Its word may be sealed, and its cell nil or retired: then see Follow and Lock.
func (r Ref[K, C, R]) Found() bool { return r.slot >= 0 }

// Regime returns the regime that the key is or would be under.
func (r Ref[K, C, R]) Regime() R { return r.segment.regime }

// Word returns the word of a key that was found.
func (r Ref[K, C, R]) Word() *atomic.Word { return r.segment.word(r.slot) }

// Cell returns the cell of a key that was found, or nil.
func (r Ref[K, C, R]) Cell() *C { return r.segment.cell(r.slot) }

// Probe is a search that has been begun.
type Probe[K comparable, C any, R Regime[C]] struct {
	segment *segment[K, C, R]
	id      identity
	home    int
}

// Batch is the most keys for Begin: enough to keep the memory system busy, and few enough to stay in the nearest cache.
const Batch = 64

// Begin starts the searches for up to Batch keys, so that their cache misses overlap.
func (t *Table[K, C, R]) Begin(keys []K, probes *[Batch]Probe[K, C, R]) {
	var lines [likelyLines * Batch]unsafe.Pointer
	for i, key := range keys {
		probes[i].id = t.identify(key)
	}
	for i := range keys {
		p := &probes[i]
		h := t.hash(p.id)
		p.segment = t.shard(h).segment(h)
		p.home = h.home(len(p.segment.words))
		own := (*[likelyLines]unsafe.Pointer)(lines[likelyLines*i:])
		p.segment.likely(p.home, own)
		vector.Prefetch(own[:])
	}
	// Some of so many prefetches do not arrive. Those misses still overlap here, as they would not in the searches.
	vector.Touch(lines[:likelyLines*len(keys)])
}

// Finish completes the search for the key that the probe was begun with.
func (p *Probe[K, C, R]) Finish(key K) Ref[K, C, R] {
	return Ref[K, C, R]{p.segment, p.segment.search(p.home, p.id, key)}
}
