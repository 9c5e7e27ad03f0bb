package limiter

import (
	"time"

	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/latch"
	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/table"
)

// Pauses lie in a table of their own, so that keys without one pay nothing. The word of a key there is the end of its pause.

// pauseEnds has one tick a nanosecond. So a word under it is a time, and the table sweeps it once that has passed.
var pauseEnds = func() *policy.Compiled {
	meter, _ := atomic.GCRA(1, time.Nanosecond, 1) // The rate is valid.
	return &policy.Compiled{Shape: policy.OneWord, Limit: 1, Meter: meter}
}()

// PauseUntil admits nothing for a key before t.
func (k *Keyed[K]) PauseUntil(key K, t time.Time) {
	name := k.name(key)
	defer func() { k.lines.of(&name).Wake() }()
	until := sinceEpoch(t, k.clock.Epoch())
	if k.pauses.Load() == nil {
		k.pauses.CompareAndSwap(nil, table.New[K, *guest](pauseEnds, k.tableConfig()))
	}
	entry := k.pauses.Load().Lock(&name)
	defer entry.Unlock()
	word := pauseEnds.Fresh(nil, until)
	if entry.Live() {
		entry.Word().Store(max(entry.Word().Load(), word))
	} else {
		_, hadRoom := entry.Insert(nil, 0)
		if hadRoom {
			entry.Word().Store(word)
		}
	}
	k.latestPause.extend(until)
}

// Resume ends a key's pause now.
func (k *Keyed[K]) Resume(key K) { k.resume(new(k.name(key))) }

func (k *Keyed[K]) resume(name *table.Name[K]) {
	if pauses := k.pauses.Load(); pauses != nil {
		entry := pauses.Lock(name)
		if entry.Live() {
			latch.Hold(entry.Word())
			entry.ForgetEarly()
		}
		entry.Unlock()
	}
	k.lines.of(name).Wake()
}

// PauseCheck returns a function that reports whether a key is paused.
func (k *Keyed[K]) PauseCheck(key K) func() bool {
	name := k.name(key)
	return func() bool { return k.paused(&name) }
}

// mayPause is false only if no key is paused. The latest pause may have been lifted, and be years ahead.
func (k *Keyed[K]) mayPause() bool { return k.latestPause.mayHold() && k.pauses.Load().Len() > 0 }

func (k *Keyed[K]) paused(name *table.Name[K]) bool {
	if !k.mayPause() || !k.latestPause.holds(k.clock) {
		return false
	}
	until := k.pausedUntil(name)
	return until > 0 && k.clock.Now() < until
}

func (k *Keyed[K]) pausedUntil(name *table.Name[K]) time.Duration {
	pauses := k.pauses.Load()
	if pauses == nil || pauses.Len() == 0 {
		return 0
	}
	for ref := pauses.Find(name); ref.Found(); ref = pauses.Follow(ref) {
		if word := ref.Word().Load(); !word.Sealed() {
			return time.Duration(word)
		}
	}
	return 0
}
