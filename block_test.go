package pawl

import (
	"testing"
	"unsafe"

	"github.com/pawl/pawl/internal/cacheline"
	"github.com/pawl/pawl/internal/testkit/check"
)

func TestWordOfALimiterHasItsCacheLinesToItself(t *testing.T) {
	if unsafe.Sizeof(uintptr(0)) < 8 {
		t.Skip("the layout is tuned for pointers of 64 bits")
	}
	check.Equal(t, "size", unsafe.Sizeof(limiterBlock{}), 3*cacheline.Size)
	for range 100 {
		l := check.Must(New(GCRA(PerSecond(1), 1)))
		check.Equal(t, "misalignment", uintptr(unsafe.Pointer(&l.current.Load().word))%cacheline.Size, 0)
		check.Is(t, l.SetPolicy(GCRA(PerSecond(2), 1)), nil)
		check.Equal(t, "misalignment after a change", uintptr(unsafe.Pointer(&l.current.Load().word))%cacheline.Size, 0)
	}
}

func TestNewAllocatesOnce(t *testing.T) {
	p := GCRA(PerSecond(100), 20)
	check.Equal(t, "allocations", testing.AllocsPerRun(100, func() { check.Must(New(p)) }), 1)
}
