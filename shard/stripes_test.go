package shard

import (
	"testing"
	"unsafe"

	"github.com/pawl/pawl/internal/testkit/check"
)

func TestStripesStartOnTheirOwnLines(t *testing.T) {
	for _, stride := range []int{8, 64, 128, 4096} {
		s := NewStripes(Plan{Shards: 5, Stride: stride}, 1<<20, true)
		first := uintptr(unsafe.Pointer(s.stripe(0)))
		check.Equal(t, "offset in the line", first%uintptr(stride), 0)
		check.Equal(t, "distance", uintptr(unsafe.Pointer(s.stripe(4)))-first, uintptr(4*stride))
	}
}

func TestStripeTakesOneLeaseAtATime(t *testing.T) {
	s := NewStripes(Plan{Shards: 1, Stride: 64}, 128, false)
	// The second leaser comes while the first is at the centre.
	s.Lease(func() bool {
		check.Equal(t, "second lease", s.Lease(func() bool { return true }), false)
		return true
	})
	check.Equal(t, "left", s.Seal(), s.Reserve()-1)
	check.Equal(t, "spending when sealed", s.Spend() || s.Steal(), false)
}
