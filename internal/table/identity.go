package table

import (
	"crypto/sha256"
	"encoding/binary"
	"hash/maphash"
	"math/bits"
	"math/rand/v2"
	"reflect"
	"strings"
	"unsafe"
)

const (
	// longestInline is the longest string that fits in an identity beside its tag.
	longestInline = 15
	// longestKept is the longest string that is stored. A longer one is known by 120 bits of its SHA-256.
	longestKept = 64
)

// identity is a key in 16 bytes without a pointer. The top byte of high is a tag, so 0 marks an empty slot.
type identity struct{ low, high uint64 }

// Tags from 1 to 16 are those of inline strings: their length, plus 1.
const (
	tagShift          = 56
	tagInteger uint64 = (longestInline + 1 + iota) << tagShift
	tagDigest
	// tagUnequal is the one identity of all keys that differ from themselves, as NaN does. Each would otherwise be new for ever.
	tagUnequal
	// tagZero is that of the zero key. Under the purego tag, maphash panics on a nil interface.
	tagZero
	// tagHash marks an identity that is only a hash. The key itself is stored beside it, and compared.
	tagHash
)

type keyKind uint8

const (
	kindOther keyKind = iota
	kindString
	kindInteger
)

// identifier turns keys into identities and hashes, with seeds of its own.
type identifier[K comparable] struct {
	kind  keyKind
	seed  maphash.Seed
	salts [3]uint64
}

func newIdentifier[K comparable]() identifier[K] {
	id := identifier[K]{seed: maphash.MakeSeed(), salts: [...]uint64{rand.Uint64(), rand.Uint64(), rand.Uint64() | 1}}
	switch kind := reflect.TypeFor[K]().Kind(); {
	case kind == reflect.String:
		id.kind = kindString
	case kind >= reflect.Int && kind <= reflect.Uintptr:
		id.kind = kindInteger
	}
	return id
}

func (d *identifier[K]) identify(key K) identity {
	switch d.kind {
	case kindString:
		return identifyString(*(*string)(unsafe.Pointer(&key)), d.seed)
	case kindInteger:
		var low uint64
		*(*K)(unsafe.Pointer(&low)) = key
		return identity{low, tagInteger}
	}
	if twin := key; twin != key {
		return identity{0, tagUnequal}
	}
	if key == *new(K) {
		return identity{0, tagZero}
	}
	return identity{maphash.Comparable(d.seed, key), tagHash}
}

func identifyString(s string, seed maphash.Seed) identity {
	b, n, little := unsafe.Slice(unsafe.StringData(s), len(s)), len(s), binary.LittleEndian
	tag := uint64(n+1) << tagShift
	switch {
	case n > longestKept:
		return digest(b)
	case n > longestInline:
		return identity{maphash.String(seed, s), tagHash}
	case n >= 8:
		return identity{little.Uint64(b), little.Uint64(b[n-8:])>>(8*uint(16-n)) | tag}
	case n >= 4:
		return identity{uint64(little.Uint32(b)) | uint64(little.Uint32(b[n-4:]))<<32, tag}
	case n > 0:
		return identity{uint64(b[0]) | uint64(b[n/2])<<8 | uint64(b[n-1])<<16, tag}
	}
	return identity{0, tag}
}

func digest(b []byte) identity {
	sum := sha256.Sum256(b)
	return identity{binary.LittleEndian.Uint64(sum[:]), binary.LittleEndian.Uint64(sum[8:])>>8 | tagDigest}
}

// own returns a key that shares no buffer with the caller, if it is a string.
func (d *identifier[K]) own(key K) K {
	if d.kind == kindString {
		text := (*string)(unsafe.Pointer(&key))
		*text = strings.Clone(*text)
	}
	return key
}

// hash is dealt out from both ends: its low bits choose the shard, the next the slot, and its top bits the segment.
type hash uint64

const (
	shardBits = 10
	slotBits  = 22
	// deepest is the most top bits that a directory uses.
	deepest = 64 - shardBits - slotBits
)

func (d *identifier[K]) hash(id identity) hash {
	high, low := bits.Mul64(id.low^d.salts[0], id.high^d.salts[1])
	high, low = bits.Mul64(high^low, d.salts[2])
	return hash(high ^ low)
}

// home returns the slot at which the search for a key starts.
func (h hash) home(slots int) int {
	return int(uint64(h>>shardBits&(1<<slotBits-1)) * uint64(slots) >> slotBits)
}

// prefix returns the top bits.
func (h hash) prefix(depth uint8) int { return int(h >> (64 - depth)) }
