//go:build !purego && !race

package vector

import (
	"unsafe"

	"golang.org/x/sys/cpu"
)

// nativeIdleKernels goes by x/sys, which obeys GODEBUG's switches for the processor.
func nativeIdleKernels() []idleKernel {
	if cpu.ARM64.HasASIMD {
		return []idleKernel{{"neon", idleNEON}}
	}
	return nil
}

//go:noescape
func idleNEON(words []uint64, limit uint64, bitmap []uint64)

// Prefetch starts to bring so many words from first on into the cache, and does not wait. They need not all exist.
//
//go:noescape
func Prefetch(first unsafe.Pointer, words int)
