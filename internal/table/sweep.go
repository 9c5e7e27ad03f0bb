package table

import (
	"math/bits"
	"sync"
	stdatomic "sync/atomic"
	"time"
	"weak"

	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/tick"
	"github.com/pawl/pawl/internal/vector"
)

const (
	sweepInterval = 30 * time.Second
	// grace is how long a key stays after it is as good as new, so that a regular caller is not added again and again.
	grace = 10 * time.Second

	// FullRetry is how soon a full table is swept, without grace, if that takes under a tenth of the time.
	FullRetry = time.Second
	// pressInterval spaces the sweeps that insertions into one shard of a full table make themselves.
	pressInterval = time.Millisecond

	// A table of up to fewKeys works out when its next key will be idle, and sleeps until then.
	fewKeys = 4096
)

// sweeper is a runtime timer that is set only while the table has keys, and does not keep the table alive.
type sweeper struct {
	// dozing is set unless a sweep will begin within sweepInterval.
	dozing stdatomic.Bool
	// pressed is set from when the table is found full until the next sweep.
	pressed stdatomic.Bool

	mu    sync.Mutex
	timer *time.Timer
	run   func()
	dueAt time.Duration
	// took is the length of the last sweep.
	took time.Duration
}

func (t *Table[K, C, R]) initSweeper() {
	reference := weak.Make(t)
	t.sweeper.dozing.Store(true)
	t.sweeper.dueAt = tick.Never
	t.sweeper.run = func() {
		if t := reference.Value(); t != nil {
			t.sweep()
		}
	}
}

// Stir must follow any change that makes a key idle sooner than it was to be.
func (t *Table[K, C, R]) Stir() {
	if t.sweeper.dozing.Load() && t.Len() > 0 {
		t.sweepWithin(sweepInterval)
	}
}

func (t *Table[K, C, R]) sweepWithin(d time.Duration) {
	w := &t.sweeper
	w.mu.Lock()
	defer w.mu.Unlock()
	if d <= sweepInterval {
		w.dozing.Store(false)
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

// relieve looks for idle keys in one segment of a full table, and has the others looked at soon.
func (t *Table[K, C, R]) relieve(sh *keyShard[K, C, R], s *segment[K, C, R]) {
	if now := t.clock.Now(); now-sh.pressedAt >= pressInterval || s.live < vector.Group {
		sh.pressedAt = now
		t.evict(sh, s, now)
	}
	if w := &t.sweeper; !w.pressed.Load() && w.pressed.CompareAndSwap(false, true) {
		t.sweepWithin(FullRetry)
	}
}

func (t *Table[K, C, R]) sweep() {
	w := &t.sweeper
	w.mu.Lock()
	w.dueAt = tick.Never
	w.dozing.Store(true)
	w.mu.Unlock()

	start, nextIdle := t.clock.Now(), tick.Never
	by := start - grace
	if w.pressed.Swap(false) {
		by = start
	}
	t.walk(func(sh *keyShard[K, C, R], s *segment[K, C, R], h hash) {
		t.evict(sh, s, by)
		if t.Len() > fewKeys {
			nextIdle = 0
		} else if nextIdle > 0 {
			nextIdle = min(nextIdle, s.nextIdle())
		}
		if s.isSparse() {
			t.rebuild(sh, s, h, s.regime, nil)
		}
	})

	now := t.clock.Now()
	w.mu.Lock()
	w.took = min(now-start, sweepInterval/10)
	w.mu.Unlock()
	if t.Len() > 0 && nextIdle != tick.Never {
		t.sweepWithin(max(tick.Add(nextIdle, grace)-now, sweepInterval))
	}
}

// evict forgets the keys of a segment that were as good as new at the time by. It needs the shard's lock.
func (t *Table[K, C, R]) evict(sh *keyShard[K, C, R], s *segment[K, C, R], by time.Duration) {
	meter := s.regime.Meter()
	if meter == nil {
		t.evictCells(sh, s, by)
		return
	}
	limit, _ := meter.Take(0, by, 0)
	var latest atomic.State
	var bitmap [32]uint64
	for first := 0; first < len(s.words); first += len(bitmap) * vector.Group {
		words := s.words[first:min(first+len(bitmap)*vector.Group, len(s.words))]
		vector.Idle(words, uint64(limit), bitmap[:])
		for group, idle := range bitmap[:(len(words)+vector.Group-1)/vector.Group] {
			for ; idle != 0; idle &= idle - 1 {
				slot := first + group*vector.Group + bits.TrailingZeros64(idle)
				// A debit that lands after the scan fails this CAS, and keeps its key.
				if seen := s.word(slot).Load(); seen <= limit && s.word(slot).CompareAndSwap(seen, vacant) {
					latest = max(latest, seen)
					t.discount(sh, s, slot)
				}
			}
		}
	}
	sh.floor = max(sh.floor, meter.FullAt(latest))
}

func (t *Table[K, C, R]) evictCells(sh *keyShard[K, C, R], s *segment[K, C, R], by time.Duration) {
	for slot := range s.liveSlots {
		if freshAt := s.regime.Retire(s.cell(slot), by); freshAt <= by {
			sh.floor = max(sh.floor, freshAt)
			s.word(slot).Store(vacant)
			t.discount(sh, s, slot)
		}
	}
}

// nextIdle returns the earliest time at which one of the segment's keys is as good as new. It needs the shard's lock.
func (s *segment[K, C, R]) nextIdle() time.Duration {
	earliest, meter := tick.Never, s.regime.Meter()
	for slot := range s.liveSlots {
		if meter != nil {
			earliest = min(earliest, meter.FullAt(s.word(slot).Load()))
		} else {
			earliest = min(earliest, s.regime.Retire(s.cell(slot), -1))
		}
	}
	return earliest
}
