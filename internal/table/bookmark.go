package table

import (
	stdatomic "sync/atomic"
	"unsafe"

	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/vector"
)

// Bookmark spares a caller who comes back to one string most of the search for it. It keeps nothing alive, and is checked at each use.
// The zero Bookmark is no key's.
type Bookmark struct {
	key  ID
	hash hash
	// slot is the number of the one in which the key was last found.
	slot int
}

// BookmarkOf returns that of a string.
func BookmarkOf(key string) Bookmark {
	id := IDOf(key)
	return Bookmark{key: id, hash: id.id.hash()}
}

// Key returns the ID of the bookmark's string.
func (b *Bookmark) Key() ID { return b.key }

// FindMarked is FindWord for the key of a bookmark, which it keeps up to date.
func (t *Table[K, P, G]) FindMarked(b *Bookmark) (policy P, word *atomic.Word, guest G) {
	s := t.shard(b.hash).segment(b.hash)
	slot := b.slot * s.stride
	if slot >= len(s.words) || stdatomic.LoadUint64(&s.words[slot+highAt]) != b.key.id.high || s.words[slot+lowAt] != b.key.id.low {
		slot = probe(s.words, s.stride, s.home(b.hash), b.key.id)
		if slot < 0 {
			return s.policy, nil, guest
		}
		b.slot = slot / s.stride
	}
	guest, _ = s.guest(slot)
	return s.policy, s.word(slot), guest
}

// Prefetch starts to bring the slot of a bookmark into the cache.
func (t *Table[K, P, G]) Prefetch(b *Bookmark) {
	s := t.shard(b.hash).segment(b.hash)
	if slot := b.slot * s.stride; slot < len(s.words) {
		vector.Prefetch(unsafe.Pointer(&s.words[slot]), s.stride)
	}
}
