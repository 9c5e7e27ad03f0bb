package table

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math/big"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/pawl/pawl/internal/testkit/check"
)

func bigOf(words ...uint64) *big.Int {
	n := new(big.Int)
	for _, word := range slices.Backward(words) {
		n.Lsh(n, 64).Add(n, new(big.Int).SetUint64(word))
	}
	return n
}

// The bound on collisions holds only for the exact sums, so a lost carry must show.
func TestDigestIsNHAndMultiplyShift(t *testing.T) {
	source := rand.NewChaCha8([32]byte{1})
	key := newDigestKey(source.Uint64)
	for length := blockSize; length <= longestDigested+20; length++ {
		input := make([]byte, length)
		check.Must(source.Read(input))
		var got [2]uint64
		got[0], got[1] = key.sum(input)
		if length > longestDigested {
			input = new(sha256.Sum256(input))[:]
		}
		blocks := slices.Collect(slices.Chunk(input, blockSize))
		blocks[len(blocks)-1] = input[len(input)-blockSize:]
		for half, factor := range key.factors {
			want := bigOf(uint64(length))
			for i, block := range blocks {
				k := key.blocks[(i+1)%len(blocks)][half]
				want.Add(want, new(big.Int).Mul(bigOf(binary.LittleEndian.Uint64(block)+k.low), bigOf(binary.LittleEndian.Uint64(block[8:])+k.high)))
			}
			want.Mul(want, bigOf(factor.low, factor.high)).Mod(want, bigOf(0, 0, 1)).Rsh(want, 64)
			check.Equal(t, fmt.Sprint(length, " bytes"), got[half], want.Uint64())
			check.Equal(t, "the factor's lowest bit", factor.low&1, 1)
		}
	}
}

func TestEveryBitOfAKeyCounts(t *testing.T) {
	seen := map[ID]bool{}
	for _, length := range []int{15, 16, 17, 23, 24, 36, longestDigested, longestDigested + 1} {
		key := make([]byte, length)
		seen[IDOf(string(key))] = true
		for bit := range 8 * length {
			key[bit/8] ^= 1 << (bit % 8)
			id := IDOf(string(key))
			check.Equal(t, fmt.Sprint("bit ", bit, " of ", length, " bytes gives an earlier ID"), seen[id], false)
			seen[id], key[bit/8] = true, 0
		}
	}
}
