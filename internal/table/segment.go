package table

import (
	"cmp"
	"slices"
	stdatomic "sync/atomic"
	"time"
	"unsafe"

	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/latch"
	"github.com/pawl/pawl/internal/vector"
)

const (
	// A segment is built 66% full and rebuilt at 84%. Finer steps than doubling keep a key near its mean cost at every size.
	builtPercent, fullPercent = 66, 84
	// Slots with a guest are larger, and are built fuller so that a key takes no more than 48 bytes.
	guestsBuiltPercent = 72
	fewestSlots        = 8
	// mostKeys is the most that a segment is built for before it splits, which bounds the time of a rebuild.
	// Slots of three words then take 32 KiB at most, up to which the allocator has fine sizes.
	mostKeys = 32 << 10 / (8 * extraAt) * builtPercent / 100
	// WidestInline is the most extra words that lie in a slot. A wider state lies apart, so that empty slots stay cheap.
	WidestInline = 16
)

// The words of a slot. A key and its state lie side by side, so that finding one has fetched the other.
const (
	// highAt and lowAt are the identity. An atomic store of its high word publishes the slot.
	highAt = iota
	lowAt
	// wordAt is an atomic.Word. Only its holder touches the extra words, which begin at extraAt.
	wordAt
	extraAt
)

// segment is an open-addressed table for the keys whose hashes share a prefix.
// A slot never gets another key, so a reader needs no lock: to make room or shrink, the segment is replaced.
//
// A slot is known by the index of its first word.
type segment[K comparable, P Policy, G Guest] struct {
	words []uint64
	// slots is their number, and stride the words of each.
	slots, stride int
	policy        P
	// guestAt is the last word of a slot, which has its guest, or 0 if slots have none.
	guestAt int
	// apart has the extra words of each slot if they are too wide for it, and is otherwise nil.
	apart [][]uint64
	// keys has the key of each slot whose identity is only a hash. It is nil until there is one.
	keys stdatomic.Pointer[[]K]
	// move is set before any word is sealed for a replacement.
	move stdatomic.Pointer[move[K, P, G]]

	depth uint8
	// used counts the slots that have had a key, and live those that still have it. The shard's lock guards them.
	used, live int
}

func newSegment[K comparable, P Policy, G Guest](policy P, takesGuests bool, depth uint8, keys int) *segment[K, P, G] {
	s := &segment[K, P, G]{policy: policy, depth: depth, stride: extraAt}
	width, slotsAt := policy.Width(), func(percent int) int { return max(keys*100/percent+1, fewestSlots) }
	if width <= WidestInline {
		s.stride += width
	}
	// The allocator rounds up, and the rest of its block may as well be slots.
	var words []uint64
	if takesGuests {
		s.guestAt, s.stride = s.stride, s.stride+1
		words = slotsWithGuests(slotsAt(guestsBuiltPercent), s.guestAt)
	} else {
		words = slices.Grow(words, slotsAt(builtPercent)*s.stride)
	}
	s.slots = cap(words) / s.stride
	s.words = words[:s.slots*s.stride]
	for slot := 0; slot < len(s.words); slot += s.stride {
		s.words[slot+wordAt] = uint64(latch.Vacant)
	}
	if width > WidestInline {
		s.apart = make([][]uint64, s.slots)
	}
	return s
}

// home returns the slot at which the search for a key starts.
func (s *segment[K, P, G]) home(h hash) int {
	return int(uint64(h>>shardBits&(1<<slotBits-1))*uint64(s.slots)>>slotBits) * s.stride
}

func (s *segment[K, P, G]) word(slot int) *atomic.Word {
	return (*atomic.Word)(unsafe.Pointer(&s.words[slot+wordAt]))
}

// extra returns the words of a state besides the first. The caller holds that one.
func (s *segment[K, P, G]) extra(slot int) []uint64 {
	if s.apart != nil {
		return s.apart[slot/s.stride]
	}
	return s.words[slot+extraAt : slot+cmp.Or(s.guestAt, s.stride)]
}

// isWide reports whether the state of a live slot is more than its word.
func (s *segment[K, P, G]) isWide(slot int) bool {
	if guest, ok := s.guest(slot); ok {
		return guest.IsWide()
	}
	return s.policy.Width() > 0
}

// isPlain reports whether every state is a word under the segment's policy.
func (s *segment[K, P, G]) isPlain() bool { return s.guestAt == 0 && s.policy.Width() == 0 }

// freshAt returns the time from which a slot's state is as good as new. The caller holds the word if the state is wide.
func (s *segment[K, P, G]) freshAt(slot int, word atomic.State) time.Duration {
	if guest, ok := s.guest(slot); ok {
		return guest.FreshAt(word)
	}
	return s.policy.FreshAt(word, s.extra(slot))
}

// setApart needs no lock of its own: the caller holds the slot's word, or nobody else can yet.
func (s *segment[K, P, G]) setApart(slot int, extra []uint64) { s.apart[slot/s.stride] = extra }

func (s *segment[K, P, G]) identity(slot int) identity {
	return identity{s.words[slot+lowAt], s.words[slot+highAt]}
}

func (s *segment[K, P, G]) name(slot int) Name[K] {
	name := Name[K]{id: s.identity(slot)}
	if name.id.high == tagHash {
		name.key = (*s.keys.Load())[slot/s.stride]
	}
	return name
}

// setKey stores a key whose identity is only a hash. It needs the shard's lock.
func (s *segment[K, P, G]) setKey(slot int, key K) {
	if s.keys.Load() == nil {
		s.keys.Store(new(make([]K, s.slots)))
	}
	(*s.keys.Load())[slot/s.stride] = key
}

// likelySlots is how many slots from its home hold a key nine times in ten.
const likelySlots = 4

// prefetch asks for the likely slots together, which costs one miss. Found one after the other, they would cost one each.
func (s *segment[K, P, G]) prefetch(home int) {
	vector.Prefetch(unsafe.Pointer(&s.words[home]), likelySlots*s.stride)
}

// search returns the slot of a key or, if it has none, the complement of the empty slot that it would get.
func (s *segment[K, P, G]) search(slot int, name *Name[K]) int {
	slot = probe(s.words, s.stride, slot, name.id)
	for name.id.high == tagHash && slot >= 0 && (*s.keys.Load())[slot/s.stride] != name.key {
		slot = probe(s.words, s.stride, (slot+s.stride)%len(s.words), name.id)
	}
	return slot
}

// probe is search by the identity alone.
func probe(words []uint64, stride, slot int, id identity) int {
	for {
		high := stdatomic.LoadUint64(&words[slot+highAt])
		if high == 0 {
			return ^slot
		}
		if (high^id.high)|(words[slot+lowAt]^id.low) == 0 {
			return slot
		}
		slot += stride
		if slot == len(words) {
			slot = 0
		}
	}
}

func (s *segment[K, P, G]) liveSlots(yield func(int) bool) {
	for slot := 0; slot < len(s.words); slot += s.stride {
		if s.word(slot).Load() != latch.Vacant && !yield(slot) {
			return
		}
	}
}

func (s *segment[K, P, G]) isFull() bool { return (s.used+1)*100 > s.slots*fullPercent }

// isSparse reports whether forgotten keys have left enough behind to pay for a rebuild.
func (s *segment[K, P, G]) isSparse() bool { return 4*s.live < 3*s.used }
