package table

import (
	"encoding/binary"
	"math/bits"
)

// sipKey is the secret of SipHash-1-3 with a result of 128 bits, a keyed pseudorandom function for short inputs.
type sipKey [2]uint64

// sum returns the first and the last eight bytes of the hash, each read as little-endian.
func (k *sipKey) sum(b []byte) (first, last uint64) {
	// The constants spell "somepseudorandomlygeneratedbytes". 0xee and 0xdd set the long result apart from the short.
	v0, v1, v2, v3 := k[0]^0x736f6d6570736575, k[1]^0x646f72616e646f6d^0xee, k[0]^0x6c7967656e657261, k[1]^0x7465646279746573
	final := uint64(len(b))<<56 | lastBytes(b)
	for ; len(b) >= 8; b = b[8:] {
		block := binary.LittleEndian.Uint64(b)
		v0, v1, v2, v3 = sipRound(v0, v1, v2, v3^block)
		v0 ^= block
	}
	v0, v1, v2, v3 = sipRound(v0, v1, v2, v3^final)
	v0, v1, v2, v3 = sipRound(sipRound(sipRound(v0^final, v1, v2^0xee, v3)))
	first = v0 ^ v1 ^ v2 ^ v3
	v0, v1, v2, v3 = sipRound(sipRound(sipRound(v0, v1^0xdd, v2, v3)))
	return first, v0 ^ v1 ^ v2 ^ v3
}

// lastBytes returns the bytes after the last whole block.
func lastBytes(b []byte) (rest uint64) {
	if len(b) >= 8 {
		return binary.LittleEndian.Uint64(b[len(b)-8:]) >> (64 - 8*uint(len(b)%8))
	}
	for i, c := range b {
		rest |= uint64(c) << (8 * i)
	}
	return rest
}

func sipRound(v0, v1, v2, v3 uint64) (_, _, _, _ uint64) {
	v0 += v1
	v2 += v3
	v1 = bits.RotateLeft64(v1, 13) ^ v0
	v3 = bits.RotateLeft64(v3, 16) ^ v2
	v0 = bits.RotateLeft64(v0, 32) + v3
	v2 += v1
	return v0, bits.RotateLeft64(v1, 17) ^ v2, bits.RotateLeft64(v2, 32), bits.RotateLeft64(v3, 21) ^ v0
}
