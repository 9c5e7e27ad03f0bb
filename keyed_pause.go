package pawl

import (
	"time"

	"github.com/pawl/pawl/internal/table"
)

// pauseTable holds the end of each key's pause as its word. It lies apart, so that keys without a pause pay nothing.
type pauseTable[K comparable] = table.Table[K, lockedCell, *kernel]

// nanoseconds has one tick a nanosecond, so a word under it is a time, and is swept once that has passed.
var nanoseconds, _ = compile(GCRA(Every(time.Nanosecond), 1), time.Time{})

// PauseUntil is [Limiter.PauseUntil] for one key. Up to MaxKeys keys can be paused at once; a further pause is not recorded.
func (k *Keyed[K]) PauseUntil(key K, t time.Time) {
	defer k.lines.wake(key)
	until := sinceEpoch(t, k.clock.Epoch())
	if k.pauses.Load() == nil {
		k.pauses.CompareAndSwap(nil, table.New[K, lockedCell](nanoseconds, k.config.maxKeys, k.config.plan, k.clock))
	}
	entry := k.pauses.Load().Lock(key)
	defer entry.Unlock()
	word, _ := nanoseconds.meter.Take(0, until, 0)
	switch {
	case entry.Live():
		entry.Word().Store(max(entry.Word().Load(), word))
	case entry.Claim(0):
		entry.Insert(word, nil)
	}
	k.latestPause.extend(until)
}

// Resume is [Limiter.Resume] for one key.
func (k *Keyed[K]) Resume(key K) {
	if pauses := k.pauses.Load(); pauses != nil {
		forget(pauses, key)
	}
	k.lines.wake(key)
}

// mayPause is false only if no key is paused. The latest pause may have been lifted, and be years ahead.
func (k *Keyed[K]) mayPause() bool { return k.latestPause.mayHold() && k.pauses.Load().Len() > 0 }

func (k *Keyed[K]) paused(key K) bool {
	if !k.mayPause() || !k.latestPause.holds(k.clock) {
		return false
	}
	until := k.pausedUntil(key)
	return until > 0 && k.clock.Now() < until
}

func (k *Keyed[K]) pausedUntil(key K) time.Duration {
	pauses := k.pauses.Load()
	if pauses == nil || pauses.Len() == 0 {
		return 0
	}
	return pauseEnd(pauses, pauses.Find(key))
}

func pauseEnd[K comparable](pauses *pauseTable[K], ref table.Ref[K, lockedCell, *kernel]) time.Duration {
	for ; ref.Found(); ref = pauses.Follow(ref) {
		if word := ref.Word().Load(); !word.Sealed() {
			return time.Duration(word)
		}
	}
	return 0
}
