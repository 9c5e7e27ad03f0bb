// Package latch lets one goroutine hold a limiter's word for a moment: to change the extra words of its state, or several states as one.
//
// The holder swaps the word for [Held], and stores the new value when it is done. That takes no mutex, so a state needs no room for one.
// Whoever finds a word held for longer takes the mutex of the limiter or the table's shard, and waits under it.
// So a crowd sleeps on that mutex, and only one goroutine polls. The holder of a word must therefore never wait for that mutex.
package latch

import (
	"runtime"

	"github.com/pawl/pawl/atomic"
)

// Markers are sealed values that no bucket reaches, like atomic.Unset.
const (
	// Vacant is the word of a slot that is empty, or whose key has been forgotten.
	Vacant = atomic.Unset - 1
	// Held is the word of a state that somebody holds.
	Held = atomic.Unset - 2

	sealBit atomic.State = 1 << 63
)

// spins is about as long as a holder needs that is not interrupted.
const spins = 200

// Try holds a word and returns its value. It reports false if the word is sealed, or is held for long.
func Try(w *atomic.Word) (atomic.State, bool) {
	for range spins {
		seen := w.Load()
		if !seen.Sealed() && w.CompareAndSwap(seen, Held) {
			return seen, true
		}
		if seen.Sealed() && seen != Held {
			break
		}
	}
	return 0, false
}

// Await returns a word's value once nobody holds it.
func Await(w *atomic.Word) atomic.State {
	for {
		if seen := w.Load(); seen != Held {
			return seen
		}
		runtime.Gosched()
	}
}

// Hold waits until it holds a word, and returns its value. The caller has the mutex without which nobody seals the word.
func Hold(w *atomic.Word) atomic.State {
	for {
		if seen := Await(w); w.CompareAndSwap(seen, Held) {
			return seen
		}
	}
}

// Seal is Word.Seal for a word that may be held. It waits for the holder.
func Seal(w *atomic.Word) atomic.State {
	for {
		if seen := Await(w); seen.Sealed() || w.CompareAndSwap(seen, Sealed(seen)) {
			return seen &^ sealBit
		}
	}
}

// Sealed returns a state with its seal.
func Sealed(s atomic.State) atomic.State { return s | sealBit }
