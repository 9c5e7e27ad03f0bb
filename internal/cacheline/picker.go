package cacheline

import (
	"math/rand/v2"
	"sync/atomic"
	"unsafe"
)

const (
	groupBits = 6
	// stackBits drops the part of an address that varies within the smallest stack.
	stackBits = 11
	golden    = 0x9E3779B97F4A7C15
)

// Picker steers each goroutine to a shard that other running goroutines are not using.
//
// It hashes a goroutine's stack address with a salt. Goroutines fall into groups with a salt each,
// so a collision moves only its own group, and separates even two goroutines of one group.
//
// The zero Picker sends everyone to shard 0, so an uncontended owner keeps one shard warm and the rest idle.
type Picker struct {
	salts [1 << groupBits]atomic.Uint32
}

// Caller identifies the calling goroutine until its stack moves. It is a hint, never an identity.
type Caller uint64

// Self returns the calling goroutine's Caller.
func Self() Caller {
	var local byte
	return Caller(uintptr(unsafe.Pointer(&local))>>stackBits) * golden
}

// Shard returns the caller's shard, below n.
func (p *Picker) Shard(c Caller, n uint32) uint32 {
	hash := uint32(c>>24) * p.salts[c>>(64-groupBits)].Load()
	return uint32(uint64(hash) * uint64(n) >> 32)
}

// Move sends the caller to a random shard from now on. Call it on meeting contention.
func (p *Picker) Move(c Caller) {
	p.salts[c>>(64-groupBits)].Store(rand.Uint32() | 1)
}
