//go:build !amd64 || purego || race

package latch

import "github.com/pawl/pawl/atomic"

// Release ends a hold.
func Release(w *atomic.Word, s atomic.State) { w.Store(s) }
