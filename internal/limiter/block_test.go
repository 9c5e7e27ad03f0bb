package limiter

import (
	"testing"
	"time"
	"unsafe"

	"github.com/pawl/pawl/internal/cacheline"
	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/testkit/check"
)

func TestWordOfALimiterHasItsCacheLinesToItself(t *testing.T) {
	if unsafe.Sizeof(uintptr(0)) < 8 {
		t.Skip("the layout is tuned for pointers of 64 bits")
	}
	bucket := policy.Define(policy.Kind{ID: 255, Burst: policy.BurstIsOne})
	perSecond := func(n int64) policy.Rules { return policy.One(policy.Rule{Kind: bucket, Count: n, Per: time.Second}) }
	misalignment := func(l *Limiter) uintptr { return uintptr(unsafe.Pointer(&l.generation().word)) % cacheline.Size }
	check.Equal(t, "size", unsafe.Sizeof(Block[Limiter]{}), 3*cacheline.Size)
	for range 100 {
		block := new(Block[Limiter])
		l := &block.Owner
		check.Is(t, l.Init(&block.First, perSecond(1)), nil)
		check.Equal(t, "misalignment", misalignment(l), 0)
		check.Is(t, l.SetPolicy(perSecond(2)), nil)
		check.Equal(t, "misalignment after a change", misalignment(l), 0)
	}
}
