//go:build !(amd64 || arm64) || purego || race

package vector

import "unsafe"

func nativeIdleKernels() []idleKernel { return nil }

// Prefetch is a hint, which portable code cannot give.
func Prefetch(unsafe.Pointer, int) {}
