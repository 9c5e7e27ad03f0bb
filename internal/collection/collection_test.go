package collection

import (
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"

	"github.com/pawl/pawl/internal/testkit/check"
)

type number struct {
	Position
	value int
}

func (n *number) Before(other *number) bool { return n.value < other.value }

func TestHeapGivesTheLeastThroughMovesAndRemovals(t *testing.T) {
	random, numbers := rand.New(rand.NewPCG(1, 2)), make([]number, 100)
	var h Heap[*number]
	held := map[*number]bool{}
	for range 5000 {
		n := &numbers[random.IntN(len(numbers))]
		held[n] = random.IntN(3) > 0
		if held[n] {
			n.value = random.IntN(1000)
			h.Place(n)
		} else {
			h.Remove(n)
		}
		var values []int
		for n, in := range held {
			check.Equal(t, "InHeap", n.InHeap(), in)
			if in {
				values = append(values, n.value)
			}
		}
		check.Equal(t, "Len", h.Len(), len(values))
		if len(values) > 0 {
			check.Equal(t, "the first", h.First().value, slices.Min(values))
		}
	}
}

func TestMemoryComesBackAfterAPeak(t *testing.T) {
	numbers := make([]number, 100_000)
	var h Heap[*number]
	var m Map[int, int]
	before := check.Heap()
	for i := range numbers {
		h.Place(&numbers[i])
		m.Put(i, -i)
	}
	for i := 2; i < len(numbers); i++ {
		h.Remove(&numbers[i])
		m.Delete(i)
	}
	check.Equal(t, "under 20 kB are left", check.Heap()-before < 20_000, true)
	check.Same(t, "what is left", []int{h.Len(), m.Len(), m.Get(1)}, 2, 2, -1)
	runtime.KeepAlive(numbers)
}
