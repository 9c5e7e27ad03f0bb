package atomic

import (
	"math"
	"sync/atomic"

	"github.com/pawl/pawl/internal/yield"
)

// State is the instant at which a bucket is full again, in the ticks of one [Meter], and a seal bit.
// The zero State is a full bucket.
type State uint64

const sealBit State = 1 << 63

// Unset is a sealed State that no bucket reaches. It marks a [Word] whose value is still on its way.
const Unset State = math.MaxUint64

// Sealed reports whether the state has been frozen, so that it can be moved or dropped without losing a debit.
func (s State) Sealed() bool { return s&sealBit != 0 }

// Word stores a [State]. It is eight bytes without padding, for use in tables. The zero Word is a full bucket.
type Word struct {
	state atomic.Uint64
}

// Load returns the state.
func (w *Word) Load() State {
	if yield.Enabled {
		yield.Point()
	}
	return State(w.state.Load())
}

// Store sets the state. It is for a word that is sealed or not yet shared: on any other it could lose a debit.
func (w *Word) Store(s State) {
	if yield.Enabled {
		yield.Point()
	}
	w.state.Store(uint64(s))
}

// CompareAndSwap sets the state to next if it is still seen.
func (w *Word) CompareAndSwap(seen, next State) bool {
	if yield.Enabled {
		yield.Point()
	}
	return w.state.CompareAndSwap(uint64(seen), uint64(next))
}

// Seal freezes the word and returns its last state, without the seal.
// Every caller gets the same answer, so any of them can finish a move.
func (w *Word) Seal() State {
	if yield.Enabled {
		yield.Point()
	}
	return State(w.state.Or(uint64(sealBit))) &^ sealBit
}
