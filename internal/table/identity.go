package table

import (
	"cmp"
	"encoding/binary"
	"hash/maphash"
	"math/bits"
	"math/rand/v2"
	"net/netip"
	"unsafe"
)

// longestInline is the longest string that fits in an identity beside its tag. A longer one is known by a digest.
const longestInline = 15

// identity is a key in 16 bytes without a pointer. The top byte of high is a tag, so 0 marks an empty slot.
type identity struct{ low, high uint64 }

// Tags from 1 to 16 are those of inline strings: their length, plus 1.
const (
	tagShift          = 56
	tagInteger uint64 = (longestInline + 1 + iota) << tagShift
	// tagUnequal is the one identity of all keys that differ from themselves, as NaN does. Each would otherwise be new for ever.
	tagUnequal
	// tagZero is that of the zero key. Under the purego tag, maphash panics on a nil interface.
	tagZero
	// tagRetired is no key's. It marks a slot that stays empty until its segment is replaced.
	tagRetired
	// tagHash marks an identity that is only a hash. The key itself is stored beside it, and compared.
	tagHash
	// tagDigest is a single bit, which no other tag has, so that a digest keeps the other 127.
	tagDigest uint64 = 1 << 63
)

// These and digestSecret are secret, so that whoever chooses keys cannot make two of them collide. The generator is ChaCha8, seeded by the system.
// All tables share them, and so agree on a key's Name.
var (
	hashSeed  = maphash.MakeSeed()
	hashSalts = [...]uint64{rand.Uint64(), rand.Uint64(), rand.Uint64() | 1}
)

// Name is a key as tables know it. Two keys are the same exactly if their names are, but for the odds of a digest.
type Name[K comparable] struct {
	id identity
	// key is zero unless the identity is only a hash.
	key K
}

// Name returns the name of a key, which holds for any table.
func (t *Table[K, P, G]) Name(key K) (name Name[K]) {
	t.SetName(&name, key)
	return name
}

// SetName is Name for the fast paths. name is zero, or that of another key of the table.
// A large result would be stored in parts and copied whole,
// and such a copy waits for all earlier instructions, among them the last call's miss to memory.
func (t *Table[K, P, G]) SetName(name *Name[K], key K) {
	switch at := unsafe.Pointer(&key); t.layout.kind {
	case kindString:
		name.id = identifyString(*(*string)(at))
	case kindIntegers:
		name.id = t.layout.pack(at)
	case kindBytes:
		name.id = identifyBytes(unsafe.Slice((*byte)(at), unsafe.Sizeof(key)))
	case kindAddr:
		name.id = identifyAddr(*(*netip.Addr)(at))
	case kindFields:
		name.id = t.layout.identify(at)
	default:
		*name = storedName(key)
	}
}

// StringName is Name for a string.
func StringName[K ~string](key string) Name[K] { return Name[K]{id: identifyString(key)} }

// ID is a [Name] without its type, in half the room. It is the whole name of a string, and does not refer to its bytes.
// The zero ID is no key's.
type ID struct{ id identity }

// IDOf returns the ID of a string.
func IDOf(key string) ID { return ID{identifyString(key)} }

// Split returns a name's ID, and the key if that is stored too. [NameOf] joins them again.
func (n *Name[K]) Split() (id ID, stored K) { return ID{n.id}, n.key }

// NameOf is the inverse of [Name.Split].
func NameOf[K comparable](id ID, stored K) Name[K] { return Name[K]{id.id, stored} }

// Compare orders IDs, in a way that means nothing else.
func (id ID) Compare(other ID) int {
	return cmp.Or(cmp.Compare(id.id.low, other.id.low), cmp.Compare(id.id.high, other.id.high))
}

// Hash returns bits that whoever chooses the keys cannot predict.
func (id ID) Hash() uint64 { return uint64(id.id.hash()) }

// Append appends the 16 bytes of the ID.
func (id ID) Append(b []byte) []byte { return id.id.append(b) }

func storedName[K comparable](key K) Name[K] {
	if twin := key; twin != key {
		return Name[K]{id: identity{0, tagUnequal}}
	}
	if key == *new(K) {
		return Name[K]{id: identity{0, tagZero}}
	}
	return Name[K]{identity{maphash.Comparable(hashSeed, key), tagHash}, key}
}

func identifyString(s string) identity {
	return identifyBytes(unsafe.Slice(unsafe.StringData(s), len(s)))
}

func identifyBytes(b []byte) identity {
	n, little := len(b), binary.LittleEndian
	tag := uint64(n+1) << tagShift
	switch {
	case n > longestInline:
		low, high := digestSecret.sum(b)
		return identity{low, high>>1 | tagDigest}
	case n >= 8:
		return identity{little.Uint64(b), little.Uint64(b[n-8:])>>(8*uint(16-n)) | tag}
	case n >= 4:
		return identity{uint64(little.Uint32(b)) | uint64(little.Uint32(b[n-4:]))<<32, tag}
	case n > 0:
		return identity{uint64(b[0]) | uint64(b[n/2])<<8 | uint64(b[n-1])<<16, tag}
	}
	return identity{0, tag}
}

func identifyAddr(a netip.Addr) identity {
	if a.Is4() {
		four := a.As4()
		return identity{uint64(binary.LittleEndian.Uint32(four[:])), tagInteger}
	}
	// A zone follows the 16 bytes. The name of a network interface fits.
	b, _ := a.AppendBinary(make([]byte, 0, 64)) // It never fails.
	return identifyBytes(b)
}

func (id identity) append(b []byte) []byte {
	return binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(b, id.low), id.high)
}

// hash is dealt out from both ends: its low bits choose the shard, the next the slot, and its top bits the segment.
type hash uint64

const (
	shardBits = 10
	slotBits  = 22
	// deepest is the most top bits that a directory uses.
	deepest = 64 - shardBits - slotBits
)

func (id identity) hash() hash {
	high, low := bits.Mul64(id.low^hashSalts[0], id.high^hashSalts[1])
	high, low = bits.Mul64(high^low, hashSalts[2])
	return hash(high ^ low)
}

// prefix returns the top bits.
func (h hash) prefix(depth uint8) int { return int(h >> (64 - depth)) }
