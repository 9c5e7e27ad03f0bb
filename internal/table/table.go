// Package table maps keys to limiter states. Finding a known key takes no lock, even while the table grows or shrinks.
//
// # Finding a key
//
// With a million keys, a decision costs little more than its misses to memory, so the layout aims at one. A key is first reduced
// to an identity of 16 bytes: the key itself if it is short, and otherwise 120 bits of a hash with a secret seed,
// which no two keys share but for odds of 1 in 10^18 among a billion (identity.go). The identity lies in a slot
// right beside the state, which is one word and any extra words. So the miss that finds the key has also fetched its state.
//
// Slots lie in segments, which are small open-addressed tables (segment.go). The low bits of a key's hash choose one of a fixed number
// of shards, and its top bits choose a segment in that shard's directory. This is extendible hashing: a segment that is too large
// splits in two, so no step of growth touches more than about 900 keys.
//
// # Changing the table
//
// Each shard has a mutex, for adding, forgetting and moving keys (entry.go). Readers can do without it because a slot never gets
// another key: once a reader has found a key's slot, the word there is that key's, or a marker that says to look again.
//
// To grow, shrink or change its policy, a segment is replaced by a new one, and each word is moved by a seal, as package latch
// explains (move.go). A reader who meets a sealed word calls [Table.Follow], which leads to the new slot.
//
// In a mixed table, each key has a policy of its own, which lies apart with its extra words.
//
// # Forgetting
//
// A key whose state is as good as new carries no information. A timer sweeps such keys out, by a compare-and-swap to the marker
// latch.Vacant, which fails if the key has just been debited (sweep.go). A caller who gives TakeAt an old time might then spend again
// what the forgotten key had spent. So each shard keeps a floor, the latest time until which a forgotten key was in use,
// and before that a new key's bucket counts as still refilling.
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
	"github.com/pawl/pawl/internal/latch"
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
	// history is as in Config.
	history *History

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
	mu   latch.Mutex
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

// Config is what a table is made with.
type Config struct {
	MaxKeys int
	Plan    shard.Plan
	Clock   *clock.Clock
	// History, unless it is nil, says which keys are idle in place of the Clock.
	History *History
	// Mixed gives each key its own policy: see [Ref.Put]. The table's policy must then have no extra words.
	Mixed bool
}

// New returns an empty table.
func New[K comparable, P Policy](policy P, c Config) *Table[K, P] {
	// A small table has few segments, so that when it is full an insertion is likely to find whatever key is idle.
	shards := 1 << (bits.Len(uint(min(c.Plan.Shards, max(c.MaxKeys/mostKeys, 1)))) - 1)
	t := &Table[K, P]{layout: layoutOf(reflect.TypeFor[K]()), shards: make([]keyShard[K, P], shards), clock: c.Clock, limit: int64(c.MaxKeys), history: c.History}
	for i := range t.shards {
		t.shards[i].clear(policy, c.Mixed)
	}
	t.initSweeper()
	return t
}

func (sh *keyShard[K, P]) clear(policy P, mixed bool) {
	d := &directory[K, P]{segments: make([]stdatomic.Pointer[segment[K, P]], 1)}
	d.segments[0].Store(newSegment[K](policy, mixed, 0, 0))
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

// Own returns the policy of a key whose word the caller holds. Outside a mixed table, that is Policy.
func (r Ref[K, P]) Own() P { return r.segment.policyOf(r.slot) }

// Put gives a key of a mixed table its policy, and extra words that are zero. The caller holds its word.
func (r Ref[K, P]) Put(policy P) {
	r.segment.own[r.slot/extraAt] = policy
	r.segment.setApart(r.slot, make([]uint64, policy.Width()))
}
