//go:build !purego && !race

package vector

import (
	"unsafe"

	"github.com/klauspost/cpuid/v2"
)

func nativeIdleKernels() (kernels []idleKernel) {
	if cpuid.CPU.Supports(cpuid.AVX2) {
		kernels = append(kernels, idleKernel{"avx2", idleAVX2})
	}
	if cpuid.CPU.Supports(cpuid.AVX512F) {
		kernels = append(kernels, idleKernel{"avx512", idleAVX512})
	}
	return kernels
}

//go:noescape
func idleAVX2(words []uint64, limit uint64, bitmap []uint64)

//go:noescape
func idleAVX512(words []uint64, limit uint64, bitmap []uint64)

// Prefetch starts to bring each address into the cache, and does not wait.
//
//go:noescape
func Prefetch(addresses []unsafe.Pointer)
