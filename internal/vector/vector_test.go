package vector

import (
	"math"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"unsafe"

	"github.com/pawl/pawl/internal/check"
)

// FuzzIdle compares every kernel that this processor runs with the plain definition.
func FuzzIdle(f *testing.F) {
	random := rand.NewChaCha8([32]byte{})
	for _, length := range []int{0, 1, 63, 64, 65, 200, 2048} {
		seed := make([]byte, length)
		check.Must(random.Read(seed))
		f.Add(seed, random.Uint64())
		f.Add(seed, uint64(0))
		f.Add(seed, uint64(math.MaxUint64))
	}
	f.Fuzz(func(t *testing.T, picks []byte, limit uint64) {
		limit >>= 1
		words, want := make([]uint64, len(picks)), make([]uint64, (len(picks)+Group-1)/Group)
		for i, pick := range picks {
			if words[i] = []uint64{0, limit, 1 << 63, limit | 1<<63}[pick%4] + uint64(int8(pick)>>5); words[i] <= limit {
				want[i/Group] |= 1 << (i % Group)
			}
		}
		got := slices.Repeat([]uint64{0x55}, len(want))
		Idle(words, limit, got)
		check.Same(t, "Idle", got, want...)
		for _, kernel := range idleKernels {
			groups := len(words) / Group
			got := slices.Repeat([]uint64{0x55}, groups+1)
			kernel.scan(words[:groups*Group], limit, got[:groups])
			check.Same(t, kernel.name, got, append(slices.Clone(want[:groups]), 0x55)...)
		}
	})
}

// FuzzPrefetch checks what both twins promise: any number of addresses, and nothing changed.
func FuzzPrefetch(f *testing.F) {
	f.Add([]byte{})
	f.Add([]byte{0, 255, 7, 7})
	f.Fuzz(func(t *testing.T, picks []byte) {
		var words [256]uint64
		var addresses []unsafe.Pointer
		for _, pick := range picks {
			words[pick]++
			addresses = append(addresses, unsafe.Pointer(&words[pick]))
		}
		before := words
		Prefetch(addresses)
		Touch(addresses)
		check.Equal(t, "words", words, before)
	})
}

// BenchmarkIdle scans the words of a million keys, one segment at a time as a sweep does.
func BenchmarkIdle(b *testing.B) {
	const segment = 2048
	words, bitmap := slices.Repeat([]uint64{2}, 700*segment), make([]uint64, segment/Group)
	for _, kernel := range idleKernels {
		b.Run("impl="+kernel.name, func(b *testing.B) {
			for b.Loop() {
				for words := range slices.Chunk(words, segment) {
					kernel.scan(words, 1, bitmap)
				}
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*len(words)), "ns/op")
		})
	}
}

// BenchmarkPrefetch fetches 128 random lines of a table that is larger than the cache, and then reads them.
func BenchmarkPrefetch(b *testing.B) {
	words := slices.Repeat([]uint64{1}, 1<<24)
	for _, kernel := range []struct {
		name  string
		fetch func([]unsafe.Pointer)
	}{{"portable", Touch}, {"native", Prefetch}} {
		b.Run("impl="+kernel.name, func(b *testing.B) {
			addresses := make([]unsafe.Pointer, 128)
			for b.Loop() {
				for i := range addresses {
					addresses[i] = unsafe.Pointer(&words[rand.N(len(words))])
				}
				kernel.fetch(addresses)
				for _, address := range addresses {
					atomic.AddUint64((*uint64)(address), 1)
				}
			}
		})
	}
}
