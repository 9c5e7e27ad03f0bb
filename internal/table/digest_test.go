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

func (f uint192) big() *big.Int {
	n := new(big.Int)
	for _, word := range slices.Backward(f[:]) {
		n.Lsh(n, 64).Add(n, new(big.Int).SetUint64(word))
	}
	return n
}

// The bound on collisions holds only for the exact sum, so a lost carry must show.
func TestDigestIsTheMultilinearSum(t *testing.T) {
	source := rand.NewChaCha8([32]byte{1})
	key := newDigestKey(source.Uint64)
	for length := 8; length <= longestDigested+20; length++ {
		input := make([]byte, length)
		check.Must(source.Read(input))
		low, high := key.sum(input)
		if length > longestDigested {
			input = new(sha256.Sum256(input))[:]
		}
		words := []uint64{uint64(length), binary.LittleEndian.Uint64(input[len(input)-8:])}
		for ; len(input) > 8; input = input[8:] {
			words = append(words, binary.LittleEndian.Uint64(input))
		}
		want := key.offset.big()
		for i, factor := range append([]uint192{key.length}, key.factors[:len(words)-1]...) {
			want.Add(want, new(big.Int).Mul(factor.big(), new(big.Int).SetUint64(words[i])))
		}
		want.Rsh(want, 64).Mod(want, new(big.Int).Lsh(big.NewInt(1), 128))
		check.Equal(t, fmt.Sprint(length, " bytes"), uint192{low, high}.big().String(), want.String())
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
