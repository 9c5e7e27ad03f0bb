package pawl

import (
	"time"

	"github.com/pawl/pawl/internal/table"
)

// Pauses lie in a table of their own, so that keys without one pay nothing. Its words are their ends.

// nanoseconds has one tick a nanosecond, so a word under it is a time, and is swept once that has passed.
var nanoseconds, _ = compile(GCRA(Every(time.Nanosecond), 1), time.Time{})

// PauseUntil is [Limiter.PauseUntil] for one key. Up to MaxKeys keys can be paused at once; a further pause is not recorded.
func (k *Keyed[K]) PauseUntil(key K, t time.Time) {
	name := k.table.Name(key)
	defer func() { k.lines.of(&name).Wake() }()
	until := sinceEpoch(t, k.clock.Epoch())
	if k.pauses.Load() == nil {
		k.pauses.CompareAndSwap(nil, table.New[K](nanoseconds, k.config.maxKeys, k.config.plan, k.clock))
	}
	entry := k.pauses.Load().Lock(&name)
	defer entry.Unlock()
	word := nanoseconds.Fresh(nil, until)
	if entry.Live() {
		entry.Word().Store(max(entry.Word().Load(), word))
	} else if _, ok := entry.Insert(0); ok {
		entry.Word().Store(word)
	}
	k.latestPause.extend(until)
}

// Resume is [Limiter.Resume] for one key.
func (k *Keyed[K]) Resume(key K) {
	if pauses := k.pauses.Load(); pauses != nil {
		forget(pauses, key)
	}
	k.lines.of(new(k.table.Name(key))).Wake()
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
