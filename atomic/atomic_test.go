package atomic_test

import (
	"sync"
	"testing"
	"time"
	"unsafe"

	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/testkit/check"
)

func TestWordHasItsLinesToItself(t *testing.T) {
	var c atomic.Counter
	check.Equal(t, "size of a word", unsafe.Sizeof(c.Word), 8)
	before := unsafe.Offsetof(c.Word) - unsafe.Sizeof(c.Meter)
	after := unsafe.Sizeof(c) - unsafe.Offsetof(c.Word) - unsafe.Sizeof(c.Word)
	check.Equal(t, "padding on each side", min(before, after) >= 128, true)
	check.Equal(t, "alignment", uintptr(unsafe.Pointer(&c.Word))%8, 0)
}

func TestSealKeepsEveryDebit(t *testing.T) {
	const burst = 1_000_000
	c := atomic.Counter{Meter: check.Must(atomic.GCRA(0, time.Second, burst))}
	var taken [4]int64
	var sealed [4]atomic.State
	var wg sync.WaitGroup
	for i := range taken {
		wg.Go(func() {
			for taken[i] < int64(i+1)*5000 && c.Take(0, 1) {
				taken[i]++
			}
			sealed[i] = c.Word.Seal()
		})
	}
	wg.Wait()
	check.Same(t, "what each sealer saw", sealed[1:], sealed[0], sealed[0], sealed[0])
	check.Equal(t, "remaining", c.Meter.Remaining(sealed[0], 0), burst-taken[0]-taken[1]-taken[2]-taken[3])
	check.Equal(t, "take from a sealed word", c.Take(time.Hour, 1), false)
	check.Equal(t, "Unset is sealed", atomic.Unset.Sealed(), true)
}

func TestEarliestIsTheLeastTime(t *testing.T) {
	for _, m := range []atomic.Meter{
		check.Must(atomic.GCRA(7, time.Second, 3)),
		check.Must(atomic.GCRA(999_999_937, time.Second, 3)),
		check.Must(atomic.GCRA(1_000_003, time.Hour, 3)),
		check.Must(atomic.Stepped(2, 7*time.Millisecond, 3, -time.Millisecond)),
	} {
		for now := time.Nanosecond; now < 24*365*24*time.Hour; now += now/7 + 1 {
			drained, _ := m.Take(0, now, 3)
			at := m.Earliest(drained, 2)
			_, early := m.Take(drained, at-1, 2)
			_, onTime := m.Take(drained, at, 2)
			if early || !onTime {
				t.Fatalf("%+v drained at %v: Earliest is %v; a nanosecond before gives %t, and then %t", m, now, at, early, onTime)
			}
		}
	}
}
