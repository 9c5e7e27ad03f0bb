// Package once gives a value that is copied, such as a ticket, flags that all its copies share.
//
// An allocation for each would be a large part of a decision. So the flags are bits in a block that thousands of values use,
// each its own bits, and the block is collected with the last of them.
package once

import (
	"sync/atomic"

	"github.com/pawl/pawl/internal/cacheline"
)

const blockBits = 4000

type block struct {
	bits [blockBits / 32]atomic.Uint32
	// used counts the bits that have been given out.
	used atomic.Uint32
}

// blocks has those with bits to spare. Goroutines that meet at one move apart, so that cores do not contend.
var (
	blocks [256]atomic.Pointer[block]
	picker cacheline.Picker
)

// Flags is some flags that can each be raised once.
type Flags struct {
	block *block
	first uint32
}

// New returns up to 64 flags, none of which is raised.
func New(count int) Flags {
	for caller := cacheline.Self(); ; picker.Move(caller) {
		current := &blocks[picker.Shard(caller, uint32(len(blocks)))]
		b := current.Load()
		if b == nil || b.used.Load()+64 > blockBits {
			b = new(block)
			current.Store(b)
		}
		if used := b.used.Load(); used+64 <= blockBits && b.used.CompareAndSwap(used, used+uint32(count)) {
			return Flags{b, used}
		}
	}
}

// Raise raises a flag, and reports whether this call was the first to do so.
func (f Flags) Raise(flag int) bool {
	bit := f.first + uint32(flag)
	return f.block.bits[bit/32].Or(1<<(bit%32))>>(bit%32)&1 == 0
}
