package table

import (
	"slices"
	stdatomic "sync/atomic"
	"unsafe"

	"github.com/pawl/pawl/atomic"
)

const (
	// A segment is built 64% full and rebuilt at 84%. Finer steps than doubling keep a key near 33 bytes at every size.
	builtPercent, fullPercent = 64, 84
	fewestSlots               = 8
	// mostKeys is the most that a segment is built for before it splits, which bounds the time of a rebuild.
	mostKeys = 2048 * builtPercent / 100
)

// vacant is the sealed word of a slot that is empty, or whose key has been forgotten.
// It differs from atomic.Unset, so that a late helper of a move cannot bring a key back.
const vacant = atomic.Unset - 1

// segment is an open-addressed table for the keys whose hashes share a prefix.
// A slot never gets another key, so a reader needs no lock: to make room or shrink, the segment is replaced.
type segment[K comparable, C any, R Regime[C]] struct {
	// identities are published by an atomic store of their high word, after the rest of the slot.
	identities []identity
	// words are atomic.Words. They lie apart so that a sweep reads nothing else.
	words  []uint64
	regime R
	// keys and cells are parallel to identities. Each is nil until a slot needs it.
	keys  stdatomic.Pointer[[]K]
	cells stdatomic.Pointer[[]stdatomic.Pointer[C]]
	// move is set before any word is sealed for a replacement.
	move stdatomic.Pointer[move[K, C, R]]

	depth uint8
	// used counts the slots that have had a key, and live those that still have it. The shard's lock guards them.
	used, live int
}

func newSegment[K comparable, C any, R Regime[C]](regime R, depth uint8, keys int) *segment[K, C, R] {
	identities := slices.Grow([]identity(nil), max(keys*100/builtPercent+1, fewestSlots))
	// The allocator rounds up, and the rest of its block may as well be slots.
	return &segment[K, C, R]{
		identities: identities[:cap(identities)], words: slices.Repeat([]uint64{uint64(vacant)}, cap(identities)), regime: regime, depth: depth,
	}
}

func (s *segment[K, C, R]) word(slot int) *atomic.Word {
	return (*atomic.Word)(unsafe.Pointer(&s.words[slot]))
}

func (s *segment[K, C, R]) cell(slot int) *C {
	if cells := s.cells.Load(); cells != nil {
		return (*cells)[slot].Load()
	}
	return nil
}

func (s *segment[K, C, R]) setCell(slot int, cell *C) {
	if cell == nil && s.cells.Load() == nil {
		return
	}
	(*parallel(&s.cells, len(s.words)))[slot].Store(cell)
}

// parallel returns one of a segment's optional slices, which it makes if need be. It needs the shard's lock.
func parallel[T any](p *stdatomic.Pointer[[]T], slots int) *[]T {
	if p.Load() == nil {
		p.Store(new(make([]T, slots)))
	}
	return p.Load()
}

// key returns the key of a slot, if it is stored.
func (s *segment[K, C, R]) key(slot int) (key K) {
	if s.identities[slot].high == tagHash {
		return (*s.keys.Load())[slot]
	}
	return key
}

const likelyLines = 4

// likely gives addresses on the cache lines of the first four slots from home, where most keys are.
// Fetched together, they cost one miss; found one after the other, up to three.
func (s *segment[K, C, R]) likely(home int, lines *[likelyLines]unsafe.Pointer) {
	last := min(home+3, len(s.words)-1)
	lines[0], lines[1] = unsafe.Pointer(&s.identities[home].high), unsafe.Pointer(&s.identities[last].high)
	lines[2], lines[3] = unsafe.Pointer(&s.words[home]), unsafe.Pointer(&s.words[last])
}

// search returns the slot of a key or, if it has none, the complement of the empty slot that it would get.
func (s *segment[K, C, R]) search(slot int, id identity, key K) int {
	for identities := s.identities; ; {
		high := stdatomic.LoadUint64(&identities[slot].high)
		if high == 0 {
			return ^slot
		}
		if (high^id.high)|(identities[slot].low^id.low) == 0 && (high != tagHash || (*s.keys.Load())[slot] == key) {
			return slot
		}
		if slot++; slot == len(identities) {
			slot = 0
		}
	}
}

func (s *segment[K, C, R]) isFull() bool { return (s.used+1)*100 > len(s.words)*fullPercent }

// isSparse reports whether forgotten keys have left enough behind to pay for a rebuild.
func (s *segment[K, C, R]) isSparse() bool { return 4*s.live < 3*s.used }
