// Package once gives a value that is copied, such as a ticket, flags that all its copies share.
//
// An allocation for each would be a large part of a decision. So the flags are bits in a block that thousands of values use,
// each its own bits, and the block is collected with the last of them.
package once

import (
	"sync"
	"sync/atomic"
)

const blockBits = 4000

type block struct {
	bits [blockBits / 32]atomic.Uint32
	// used counts the bits that have been given out. Only whoever has the block from the pool uses it.
	used uint32
}

// blocks has those with bits to spare. A pool keeps one for each processor, so that cores do not contend.
var blocks = sync.Pool{New: func() any { return new(block) }}

// Flags is some flags that can each be raised once.
type Flags struct {
	block *block
	first uint32
}

// New returns up to 64 flags, none of which is raised.
func New(count int) Flags {
	b := blocks.Get().(*block)
	f := Flags{b, b.used}
	b.used += uint32(count)
	if b.used+64 <= blockBits {
		blocks.Put(b)
	}
	return f
}

// Raise raises a flag, and reports whether this call was the first to do so.
func (f Flags) Raise(flag int) bool {
	bit := f.first + uint32(flag)
	return f.block.bits[bit/32].Or(1<<(bit%32))>>(bit%32)&1 == 0
}
