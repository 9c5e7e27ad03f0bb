//go:build !amd64 || purego || race

package vector

import "unsafe"

func nativeIdleKernels() []idleKernel { return nil }

// Prefetch brings each address into the cache. Each must be that of a uint64 that is only written atomically.
func Prefetch(addresses []unsafe.Pointer) { Touch(addresses) }
