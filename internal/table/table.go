// Package table maps keys to limiter states. Finding a known key takes no lock, even while the table grows or shrinks.
//
// # Finding a key
//
// With a million keys, a decision costs little more than its misses to memory, so the layout aims at one. A key is first reduced
// to an identity of 16 bytes: the key itself if it is short, and otherwise 127 bits of a hash with a secret seed,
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
// # Guests
//
// A state that is not under the table's policy, such as that of a key on a plan, has a [Guest] beside its word, which says what the
// word means. Only a segment with such a key has room for one in its slots (guest.go). A slot never gets another guest either:
// the key gets a new slot. So a reader who has checked the guest can change the word by compare-and-swap, as on any other key.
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
}

// Table holds the states of up to a limit of keys. It needs no closing.
type Table[K comparable, P Policy, G Guest] struct {
	layout layout
	shards []keyShard[K, P, G]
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

type keyShard[K comparable, P Policy, G Guest] struct {
	directory stdatomic.Pointer[directory[K, P, G]]
	// changes is odd while a key is between two slots, and rises by two each time.
	changes stdatomic.Uint64
	_       cacheline.Pad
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
type directory[K comparable, P Policy, G Guest] struct {
	segments []stdatomic.Pointer[segment[K, P, G]]
	depth    uint8
}

// Config is what a table is made with.
type Config struct {
	MaxKeys int
	Plan    shard.Plan
	Clock   *clock.Clock
	// History, unless it is nil, says which keys are idle in place of the Clock.
	History *History
}

// New returns an empty table.
func New[K comparable, G Guest, P Policy](policy P, c Config) *Table[K, P, G] {
	// A small table has few segments, so that when it is full an insertion is likely to find whatever key is idle.
	shards := 1 << (bits.Len(uint(min(c.Plan.Shards, max(c.MaxKeys/mostKeys, 1)))) - 1)
	t := &Table[K, P, G]{layout: layoutOf(reflect.TypeFor[K]()), shards: make([]keyShard[K, P, G], shards), clock: c.Clock, limit: int64(c.MaxKeys), history: c.History}
	for i := range t.shards {
		t.shards[i].clear(policy)
	}
	t.initSweeper()
	return t
}

func (sh *keyShard[K, P, G]) clear(policy P) {
	d := &directory[K, P, G]{segments: make([]stdatomic.Pointer[segment[K, P, G]], 1)}
	d.segments[0].Store(newSegment[K, P, G](policy, false, 0, 0))
	sh.directory.Store(d)
}

func (t *Table[K, P, G]) shard(h hash) *keyShard[K, P, G] { return &t.shards[int(h)&(len(t.shards)-1)] }

func (sh *keyShard[K, P, G]) segment(h hash) *segment[K, P, G] {
	d := sh.directory.Load()
	return d.segments[h.prefix(d.depth)].Load()
}

// Len returns the number of keys.
func (t *Table[K, P, G]) Len() int { return int(t.len.Load()) }

// Ref is the result of a search without the lock.
type Ref[K comparable, P Policy, G Guest] struct {
	segment *segment[K, P, G]
	slot    int
}

// Find looks a key up.
func (t *Table[K, P, G]) Find(name *Name[K]) Ref[K, P, G] { return t.Begin(name).Finish(name) }

// FindWord is Find for a string, and returns what its Ref would. word is nil unless the key is found.
func (t *Table[K, P, G]) FindWord(key ID) (policy P, word *atomic.Word, guest G) {
	h := key.id.hash()
	s := t.shard(h).segment(h)
	if slot := probe(s.words, s.stride, s.home(h), key.id); slot >= 0 {
		word = s.word(slot)
		guest, _ = s.guest(slot)
	}
	return s.policy, word, guest
}

// Search is a Find that has been begun. Its slot is on the way from memory, so other work until Finish is free.
type Search[K comparable, P Policy, G Guest] struct {
	segment *segment[K, P, G]
	home    int
}

// Begin starts a search.
func (t *Table[K, P, G]) Begin(name *Name[K]) Search[K, P, G] {
	h := name.id.hash()
	s := t.shard(h).segment(h)
	home := s.home(h)
	s.prefetch(home)
	return Search[K, P, G]{s, home}
}

// BeginAll starts a search for each name. It asks for their slots in a loop of its own, so that the most misses overlap.
func (t *Table[K, P, G]) BeginAll(names []Name[K], searches []Search[K, P, G]) {
	searches = searches[:len(names)]
	for i := range names {
		h := names[i].id.hash()
		s := t.shard(h).segment(h)
		searches[i] = Search[K, P, G]{s, s.home(h)}
	}
	for _, s := range searches {
		s.segment.prefetch(s.home)
	}
}

// Policy returns the table's policy, as it is for the key.
func (s Search[K, P, G]) Policy() P { return s.segment.policy }

// Finish takes the name that the search was begun with.
func (s Search[K, P, G]) Finish(name *Name[K]) Ref[K, P, G] {
	return Ref[K, P, G]{s.segment, s.segment.search(s.home, name)}
}

// Found reports whether the key has a slot. Its word may be sealed: then see Follow and Lock.
func (r Ref[K, P, G]) Found() bool { return r.slot >= 0 }

// Policy returns the table's policy, as it is for the key.
func (r Ref[K, P, G]) Policy() P { return r.segment.policy }

// Word returns the word of a key that was found.
func (r Ref[K, P, G]) Word() *atomic.Word { return r.segment.word(r.slot) }

// Extra returns the other words of a state without a guest. The caller must hold the word to use them, and to ask if they are more than WidestInline.
func (r Ref[K, P, G]) Extra() []uint64 { return r.segment.extra(r.slot) }
