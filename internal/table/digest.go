package table

import (
	"crypto/sha256"
	"encoding/binary"
	"math/bits"
	"math/rand/v2"
)

// longestDigested is the most bytes that a digest takes as they are. A longer key is first reduced by SHA-256.
const longestDigested = 1024

// uint192 has its least significant word first.
type uint192 [3]uint64

// digestKey is the secret of a multilinear hash: an offset, and a factor for the length and for each eight bytes of the input.
//
// The hash is the top 128 bits of offset + factor[0]*word[0] + factor[1]*word[1] + ... modulo 2^192. That family is strongly universal
// (Dietzfelbinger 1996): for any two different inputs, every pair of results is equally likely. So any 120 of those bits collide
// with odds of exactly 1 in 2^120, whoever chooses the inputs. That needs the results to stay secret, and they never leave the process.
type digestKey struct {
	offset, length uint192
	factors        [longestDigested / 8]uint192
}

func newDigestKey(random func() uint64) *digestKey {
	draw := func() uint192 { return uint192{random(), random(), random()} }
	k := &digestKey{offset: draw(), length: draw()}
	for i := range k.factors {
		k.factors[i] = draw()
	}
	return k
}

var digestSecret = newDigestKey(rand.Uint64)

// sum takes at least eight bytes.
func (k *digestKey) sum(b []byte) (low, high uint64) {
	length := uint64(len(b))
	if length > longestDigested {
		reduced := sha256.Sum256(b)
		b = reduced[:]
	}
	s0, s1, s2 := k.length.timesPlus(length, k.offset[0], k.offset[1], k.offset[2])
	// The last word may overlap the one before it. Two inputs of one length still differ in some word.
	last := binary.LittleEndian.Uint64(b[len(b)-8:])
	factors := k.factors[:(len(b)+7)/8]
	for i := range factors[1:] {
		s0, s1, s2 = factors[i+1].timesPlus(binary.LittleEndian.Uint64(b[8*i:]), s0, s1, s2)
	}
	_, low, high = factors[0].timesPlus(last, s0, s1, s2)
	return low, high
}

// timesPlus returns f*word + s, modulo 2^192.
func (f *uint192) timesPlus(word, s0, s1, s2 uint64) (_, _, _ uint64) {
	high0, low0 := bits.Mul64(f[0], word)
	high1, low1 := bits.Mul64(f[1], word)
	s0, carry := bits.Add64(s0, low0, 0)
	s1, carry = bits.Add64(s1, high0, carry)
	s2, _ = bits.Add64(s2, high1, carry)
	s1, carry = bits.Add64(s1, low1, 0)
	s2, _ = bits.Add64(s2, f[2]*word, carry)
	return s0, s1, s2
}
