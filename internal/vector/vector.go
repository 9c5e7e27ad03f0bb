// Package vector holds the assembly kernels of the key table, and their portable twins.
//
// A kernel reads words that other goroutines are changing, so its result is only a hint: confirm it with an atomic.
// Assembly is not preempted, so give it a few thousand words at most. The race detector cannot see it, and gets the twins.
package vector

import "sync/atomic"

// Group is the number of words that one word of a bitmap describes.
const Group = 64

// idleKernel is one implementation of Idle, for a whole number of groups.
type idleKernel struct {
	name string
	scan func(words []uint64, limit uint64, bitmap []uint64)
}

// idleKernels lists those that this processor can run, the best last.
var idleKernels = append([]idleKernel{{"portable", idlePortable}}, nativeIdleKernels()...)

// Idle sets the bits of the words that are at most limit, and clears the others. limit must be below 2^63.
func Idle(words []uint64, limit uint64, bitmap []uint64) {
	groups := len(words) / Group
	idleKernels[len(idleKernels)-1].scan(words[:groups*Group], limit, bitmap[:groups])
	if rest := words[groups*Group:]; len(rest) > 0 {
		bitmap[groups] = idleBits(rest, limit)
	}
}

func idlePortable(words []uint64, limit uint64, bitmap []uint64) {
	for i := range bitmap {
		bitmap[i] = idleBits(words[i*Group:][:Group], limit)
	}
}

func idleBits(words []uint64, limit uint64) uint64 {
	var busy uint64
	for i := range words {
		word := atomic.LoadUint64(&words[i])
		busy = busy>>1 | (limit-word|word)&(1<<63)
	}
	return ^busy >> (Group - len(words))
}
