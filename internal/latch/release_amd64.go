//go:build !purego && !race

package latch

import "github.com/pawl/pawl/atomic"

// Release ends a hold. It is Store without a barrier against later loads, which a holder does not need and which costs as much as the hold.
//
//go:noescape
func Release(w *atomic.Word, s atomic.State)
