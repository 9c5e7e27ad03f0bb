package table

import (
	"crypto/sha256"
	"encoding/binary"
	"math/bits"
	"math/rand/v2"
)

const (
	blockSize = 16
	// longestDigested is the most bytes that a digest takes as they are. A longer key is first reduced by SHA-256.
	longestDigested = 1024
)

type uint128 struct{ low, high uint64 }

// digestKey is the secret of two independent hashes of 64 bits. Each has two stages, whose odds of a collision are proven:
//
//   - NH, as in UMAC: the length plus (a+k1)*(b+k2) for each block of two words a and b, modulo 2^128. At most 2 in 2^64.
//   - Multiply-shift: the top bits of that sum times an odd factor. At most 2 in 2^n for n bits.
//
// So 127 of the bits collide with odds below 1 in 2^123, whoever chooses the inputs. That needs the results to stay secret,
// and they never leave the process.
type digestKey struct {
	factors [2]uint128
	blocks  [longestDigested / blockSize][2]uint128
}

func newDigestKey(random func() uint64) *digestKey {
	draw := func() uint128 { return uint128{random() | 1, random()} }
	k := &digestKey{factors: [2]uint128{draw(), draw()}}
	for i := range k.blocks {
		k.blocks[i] = [2]uint128{{random(), random()}, {random(), random()}}
	}
	return k
}

var digestSecret = newDigestKey(rand.Uint64)

// sum takes at least one block.
func (k *digestKey) sum(b []byte) (first, second uint64) {
	x := uint128{low: uint64(len(b))}
	y := x
	if len(b) > longestDigested {
		b = new(sha256.Sum256(b))[:]
	}
	// The last block may overlap the one before it. Two inputs of one length still differ in some block.
	last, keys := b[len(b)-blockSize:], k.blocks[1:]
	for i := 0; len(b) > blockSize && i < len(keys); b, i = b[blockSize:], i+1 {
		low, high, key := binary.LittleEndian.Uint64(b), binary.LittleEndian.Uint64(b[8:]), &keys[i]
		x, y = x.plusProduct(low+key[0].low, high+key[0].high), y.plusProduct(low+key[1].low, high+key[1].high)
	}
	low, high, key := binary.LittleEndian.Uint64(last), binary.LittleEndian.Uint64(last[8:]), &k.blocks[0]
	x, y = x.plusProduct(low+key[0].low, high+key[0].high), y.plusProduct(low+key[1].low, high+key[1].high)
	return x.topOfProduct(k.factors[0]), y.topOfProduct(k.factors[1])
}

func (u uint128) plusProduct(a, b uint64) uint128 {
	high, low := bits.Mul64(a, b)
	low, carry := bits.Add64(u.low, low, 0)
	high, _ = bits.Add64(u.high, high, carry)
	return uint128{low, high}
}

// topOfProduct returns the top word of a product modulo 2^128.
func (u uint128) topOfProduct(v uint128) uint64 {
	high, _ := bits.Mul64(u.low, v.low)
	return high + u.low*v.high + u.high*v.low
}
