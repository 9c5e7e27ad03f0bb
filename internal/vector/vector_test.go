package vector

import (
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"unsafe"

	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/internal/testkit/program"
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
			words[i] = []uint64{0, limit, 1 << 63, limit | 1<<63}[pick%4] + uint64(int8(pick)>>5)
			if words[i] <= limit {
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

func TestPrefetchChangesNothingAndMayPassTheEnd(t *testing.T) {
	words := []uint64{1, 2, 3}
	for _, count := range []int{0, 1, 8, 9, 1 << 20} {
		Prefetch(unsafe.Pointer(&words[2]), count)
	}
	check.Same(t, "words", words, 1, 2, 3)
}

// The test runs itself again, as the switches are read at the start of a process.
func TestKernelsObeyGODEBUG(t *testing.T) {
	const off = "cpu.avx512f=off,cpu.avx2=off,cpu.asimd=off"
	if os.Getenv("GODEBUG") == off {
		check.Equal(t, "kernels", len(idleKernels), 1)
		return
	}
	child := program.Self(t, "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), "GODEBUG="+off)
	if output, err := child.CombinedOutput(); err != nil {
		t.Errorf("%v: %s", err, output)
	}
}

// BenchmarkIdle scans the slots of a million keys, one segment at a time as a sweep does.
func BenchmarkIdle(b *testing.B) {
	const segment = 3 * 2048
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
