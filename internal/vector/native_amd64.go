//go:build !purego && !race

package vector

import (
	"unsafe"

	"golang.org/x/sys/cpu"
)

// nativeIdleKernels goes by x/sys, which obeys GODEBUG's switches for the processor.
func nativeIdleKernels() (kernels []idleKernel) {
	if cpu.X86.HasAVX2 {
		kernels = append(kernels, idleKernel{"avx2", idleAVX2})
	}
	if cpu.X86.HasAVX512F {
		kernels = append(kernels, idleKernel{"avx512", idleAVX512})
	}
	return kernels
}

//go:noescape
func idleAVX2(words []uint64, limit uint64, bitmap []uint64)

//go:noescape
func idleAVX512(words []uint64, limit uint64, bitmap []uint64)

// Prefetch starts to bring so many words from first on into the cache, and does not wait. They need not all exist.
//
//go:noescape
func Prefetch(first unsafe.Pointer, words int)
