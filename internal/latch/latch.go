// Package latch has the two ways in which a limiter's word is taken out of use: a seal, which is for ever, and a hold, which is for a moment.
//
// The state of a bucket is one 64-bit word, which any goroutine changes by compare-and-swap (CAS). That needs no lock as long as
// the word is the whole state and stays where it is. Both ways set the word's top bit, so that every CAS on an earlier value fails,
// and the one test for that bit sends a caller off the fast path.
//
// # The seal
//
// A word has to move when its table grows, or its policy changes. To copy it would lose any debit (a taking of tokens) that lands
// on the old word just after the copy. To lock it would make every decision pay for a rare event. So the mover does this:
//
//  1. It makes the new word, and publishes where that is. Its value is pawl's atomic.Unset, which has the top bit and is no bucket's.
//  2. It seals the old word: it sets the top bit and keeps the other 63. The value can then never change again.
//  3. It offers that value, converted if the policy has changed, to the new word, by a CAS from Unset.
//
// A debit that raced with step 2 either won, and is in the sealed value, or lost, and finds the seal. Whoever finds the seal, or Unset,
// does steps 2 and 3 too, and then tries again on the new word. All offer the same sealed value, and only the first CAS succeeds.
// So nobody waits for the mover, even if that is preempted, and no debit is lost or counted twice.
// limiter.Generation moves a limiter's word in this way, and table.move those of keys.
//
// That is for a state of one word. One with extra words is copied by the mover alone, under a hold, and others wait for that long.
//
// # The hold
//
// One CAS cannot change a state that has extra words, such as a sliding window, or several limiters' states together, as a pawl.Joint must.
// For those, a goroutine swaps the word for the marker [Held], works on the state, and stores the word's new value.
// That is a spin lock which needs no room of its own.
//
// Whoever finds a word still held after 200 tries takes the [Mutex] of the limiter or of the table's shard, and waits under it.
// So a crowd sleeps on that mutex, and only one goroutine polls. The holder of a word must therefore never wait for that mutex.
package latch

import (
	"runtime"
	"sync"

	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/yield"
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
		// Under the race detector, each spin would be one more interleaving to test.
		if seen.Sealed() && (seen != Held || yield.Enabled) {
			break
		}
	}
	return 0, false
}

// Load returns a word's value. If the word is held, it waits as long as [Try] does, and may then return Held.
func Load(w *atomic.Word) atomic.State {
	seen := w.Load()
	for i := 0; seen == Held && i < spins && !yield.Enabled; i++ {
		seen = w.Load()
	}
	return seen
}

// Await returns a word's value once nobody holds it.
func Await(w *atomic.Word) atomic.State {
	for {
		if seen := w.Load(); seen != Held {
			return seen
		}
		if yield.Enabled {
			yield.Waiting()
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

// Mutex is the mutex under which a word is sealed, or awaited. A test's scheduler can switch away from one who waits for it.
type Mutex struct{ sync.Mutex }

// Lock is as in sync.Mutex.
func (m *Mutex) Lock() {
	if yield.Enabled {
		yield.Point()
		for !m.TryLock() {
			if !yield.Waiting() {
				m.Mutex.Lock()
				return
			}
		}
		return
	}
	m.Mutex.Lock()
}
