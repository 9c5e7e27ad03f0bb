package table

import (
	"math/bits"
	"sync"
	stdatomic "sync/atomic"
	"time"
	"weak"

	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/latch"
	"github.com/pawl/pawl/internal/tick"
	"github.com/pawl/pawl/internal/vector"
)

const (
	// The docs of pawl.Keyed and docs/keys.md promise the sum of sweepInterval and Grace.
	sweepInterval = 30 * time.Second
	// Grace is how long a key stays after it is as good as new, so that a regular caller is not added again and again.
	Grace = 10 * time.Second

	// FullRetry is how soon a full table is swept, without grace, if that takes under a tenth of the time.
	FullRetry = time.Second
	// evictForRoomInterval spaces the sweeps that insertions into one shard of a full table make themselves.
	evictForRoomInterval = time.Millisecond

	// A table of up to fewKeys works out when its next key will be idle, and sleeps until then.
	fewKeys = 4096
	// A replay can add a day's keys before the sweeper's timer has fired once. So past replayKeys, about 4 MB, its insertions sweep.
	replayKeys = 1 << 17
)

// sweeper is a runtime timer that is set only while the table has keys, and does not keep the table alive.
type sweeper struct {
	// noSweepSoon is set unless a sweep will begin within sweepInterval.
	noSweepSoon stdatomic.Bool
	// wasFull is set from when the table is found full until the next sweep.
	wasFull stdatomic.Bool

	mu    sync.Mutex
	timer *time.Timer
	run   func()
	dueAt time.Duration
	// took is the length of the last sweep.
	took time.Duration
}

// History is the present of a table that is given its times: the latest at which a key was added. A nil History ignores them.
type History struct{ latest stdatomic.Int64 }

// Live is the time from which a History follows the clock, for good.
const Live = tick.Never

// Advance makes a time the present, unless a later one is.
func (h *History) Advance(now time.Duration) {
	for h != nil {
		if seen := h.latest.Load(); seen >= int64(now) || h.latest.CompareAndSwap(seen, int64(now)) {
			return
		}
	}
}

// now returns the time by which keys are idle.
func (t *Table[K, P, G]) now() time.Duration {
	if t.history != nil {
		if latest := time.Duration(t.history.latest.Load()); latest != Live {
			return latest
		}
	}
	return t.clock.Now()
}

func (t *Table[K, P, G]) initSweeper() {
	reference := weak.Make(t)
	t.sweeper.noSweepSoon.Store(true)
	t.sweeper.dueAt = tick.Never
	t.sweeper.run = func() {
		if t := reference.Value(); t != nil {
			t.sweep()
		}
	}
}

// ScheduleSweep must follow any change that makes a key idle sooner than it was to be.
func (t *Table[K, P, G]) ScheduleSweep() {
	if t.sweeper.noSweepSoon.Load() && t.Len() > 0 {
		t.sweepWithin(sweepInterval)
	}
}

func (t *Table[K, P, G]) sweepWithin(d time.Duration) {
	w := &t.sweeper
	w.mu.Lock()
	defer w.mu.Unlock()
	if d <= sweepInterval {
		w.noSweepSoon.Store(false)
	}
	d = max(d, 10*w.took)
	switch at := tick.Add(t.clock.Now(), d); {
	case at >= w.dueAt:
	case w.timer == nil:
		w.dueAt, w.timer = at, time.AfterFunc(d, w.run)
	default:
		w.dueAt = at
		w.timer.Reset(d)
	}
}

// evictForRoom looks for idle keys in one segment of a full table, and has the others looked at soon.
func (t *Table[K, P, G]) evictForRoom(sh *keyShard[K, P, G], s *segment[K, P, G]) {
	if now := t.clock.Now(); now-sh.evictedForRoomAt >= evictForRoomInterval || s.live < vector.Group {
		sh.evictedForRoomAt = now
		t.evict(sh, s, t.now())
	}
	if w := &t.sweeper; !w.wasFull.Load() && w.wasFull.CompareAndSwap(false, true) {
		t.sweepWithin(FullRetry)
	}
}

func (t *Table[K, P, G]) sweep() {
	w := &t.sweeper
	w.mu.Lock()
	w.dueAt = tick.Never
	w.noSweepSoon.Store(true)
	w.mu.Unlock()

	start, nextIdle := t.clock.Now(), tick.Never
	by := t.now()
	if !w.wasFull.Swap(false) {
		by -= Grace
	}
	t.walk(func(sh *keyShard[K, P, G], s *segment[K, P, G], h hash) {
		t.evict(sh, s, by)
		if t.Len() > fewKeys {
			nextIdle = 0
		} else if nextIdle > 0 {
			nextIdle = min(nextIdle, s.nextIdle())
		}
		if s.isSparse() {
			t.rebuild(sh, s, h, replacement[K, P, G]{policy: s.policy})
		}
	})

	w.mu.Lock()
	w.took = min(t.clock.Now()-start, sweepInterval/10)
	w.mu.Unlock()
	if t.Len() > 0 && nextIdle != tick.Never {
		t.sweepWithin(max(tick.Add(nextIdle, Grace)-t.now(), sweepInterval))
	}
}

// evict forgets the keys of a segment that were as good as new at the time by. It needs the shard's lock.
func (t *Table[K, P, G]) evict(sh *keyShard[K, P, G], s *segment[K, P, G], by time.Duration) {
	if !s.isPlain() {
		for slot := range s.liveSlots {
			t.evictSlot(sh, s, slot, by)
		}
		return
	}
	limit := s.policy.Fresh(nil, by)
	var latest atomic.State
	var bitmap [16 * extraAt]uint64
	for first := 0; first < len(s.words); first += len(bitmap) * vector.Group {
		words := s.words[first:min(first+len(bitmap)*vector.Group, len(s.words))]
		vector.Idle(words, uint64(limit), bitmap[:])
		for group, idle := range bitmap[:(len(words)+vector.Group-1)/vector.Group] {
			for idle &= stateBits[group%extraAt]; idle != 0; idle &= idle - 1 {
				word := s.word(first + group*vector.Group + bits.TrailingZeros64(idle) - wordAt)
				// A debit that lands after the scan fails this CAS, and keeps its key.
				if seen := word.Load(); seen <= limit && word.CompareAndSwap(seen, latch.Vacant) {
					latest = max(latest, seen)
					s.live--
					t.discount(sh)
				}
			}
		}
	}
	sh.floor = max(sh.floor, s.policy.FreshAt(latest, nil))
}

// stateBits picks the states out of a scan of slots of three words, whose pattern repeats after three groups.
var stateBits = func() (masks [extraAt]uint64) {
	for i := wordAt; i < extraAt*vector.Group; i += extraAt {
		masks[i/vector.Group] |= 1 << (i % vector.Group)
	}
	return masks
}()

// evictSlot is evict for one live slot. It holds a state of one word only to forget it, so that requests for the others never wait.
func (t *Table[K, P, G]) evictSlot(sh *keyShard[K, P, G], s *segment[K, P, G], slot int, by time.Duration) {
	if !s.isWide(slot) && s.freshAt(slot, latch.Await(s.word(slot))) > by {
		return
	}
	word := latch.Hold(s.word(slot))
	if freshAt := s.freshAt(slot, word); freshAt <= by {
		sh.floor = max(sh.floor, freshAt)
		t.forget(sh, s, slot)
	} else {
		s.word(slot).Store(word)
	}
}

// nextIdle returns the earliest time at which one of the segment's keys is as good as new. It needs the shard's lock.
func (s *segment[K, P, G]) nextIdle() time.Duration {
	earliest := tick.Never
	for slot := range s.liveSlots {
		if !s.isWide(slot) {
			earliest = min(earliest, s.freshAt(slot, latch.Await(s.word(slot))))
			continue
		}
		word := latch.Hold(s.word(slot))
		earliest = min(earliest, s.freshAt(slot, word))
		s.word(slot).Store(word)
	}
	return earliest
}
