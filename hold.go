package pawl

import (
	stdatomic "sync/atomic"
	"time"

	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/clock"
	"github.com/pawl/pawl/internal/latch"
	"github.com/pawl/pawl/internal/line"
	"github.com/pawl/pawl/internal/table"
)

// rank orders all limiters, so that joints which share some cannot deadlock.
type rank uint64

var lastRank stdatomic.Uint64

func nextRank() rank { return rank(lastRank.Add(1)) }

// holdable is a local limiter, as a Joint sees it.
type holdable interface {
	localGate
	order() rank
	// origin returns the limiter's epoch on the scale of line.Now.
	origin() time.Duration
	// hold stops every change to the key's state until the result is released.
	hold(key string) held
	// find returns where the key's state lies, for the fast path. The kernel is nil if the key is new, is paused or has a line.
	// The word is nil for shapeNone.
	find(key string) (k *kernel, word *atomic.Word, words []uint64)
	timeBase() *clock.Clock
	cancel(key string, r *receipt)
	// adjust charges a positive n and refunds a negative one.
	adjust(key string, n int64)
	limit(key string) localLimit
	lineOf(key string) *line.Line
}

// held is a state that its holder alone can change.
type held struct {
	cell        cell
	pausedUntil time.Duration
	// word is where the cell goes back to. It is nil if the cell stands in for a state that is not kept.
	word *atomic.Word
	// newKey is set for a key that was added for the holder, who has the lock of its shard meanwhile.
	newKey interface {
		Forget()
		Unlock()
	}
	// full is set if the key found no room.
	full, admitWhenFull bool
}

// release forgets a new key that has not been charged: refusals must not fill the table.
func (h *held) release(charged bool) {
	switch {
	case h.newKey != nil && !charged:
		h.newKey.Forget()
	case h.word != nil:
		h.word.Store(h.cell.word)
	}
	if h.newKey != nil {
		h.newKey.Unlock()
	}
}

func (l *Limiter) order() rank { return l.rank }

func (l *Limiter) origin() time.Duration { return line.TimeOf(l.clock.Epoch()) }

func (l *Limiter) timeBase() *clock.Clock { return &l.clock }

func (l *Limiter) find(string) (*kernel, *atomic.Word, []uint64) {
	switch g := l.current.Load(); {
	case l.mayHoldBack() && l.holdsBack():
		return nil, nil, nil
	case g.kernel.shape == shapeNone:
		return &g.kernel, nil, nil
	default:
		return &g.kernel, &g.word, g.words
	}
}

func (l *Limiter) hold(string) held {
	for {
		g := l.current.Load()
		h := held{cell: cell{kernel: &g.kernel, words: g.words}, pausedUntil: l.pause.until()}
		if g.kernel.shape == shapeNone {
			return h
		}
		if word, ok := latch.Try(&g.word); ok {
			h.word, h.cell.word = &g.word, word
			return h
		}
		l.passSeal(g)
	}
}

func (l *Limiter) cancel(_ string, r *receipt) {
	l.do(&op{verb: verbCancel, receipt: r})
	l.wake()
}

func (l *Limiter) adjust(_ string, n int64) {
	l.Charge(n)
	l.Refund(-n)
}

func (l *Limiter) limit(string) localLimit { return (*wholeLimit)(l) }

func (l *Limiter) lineOf(string) *line.Line { return l.line.Load() }

func (l *Limiter) try(_ string, n int64) (d Decision) {
	if l.takeNow(n, &d) == undecided && n <= 0 {
		return l.takeInTurn(n, 0)
	}
	return d
}

func (l *Limiter) taker() func(string, int64) bool {
	return func(_ string, n int64) bool { return l.takeNow(n, nil) == admitted }
}

func (l *Limiter) limits(string) *limits { return oneLimit(l.limit("")) }

func (k *Keyed[K]) hold(name *table.Name[K]) held {
	h := held{pausedUntil: k.pausedUntil(name)}
	for ref := k.table.Find(name); ref.Found(); ref = k.table.Follow(ref) {
		if word, ok := latch.Try(ref.Word()); ok {
			h.word, h.cell = ref.Word(), cell{ref.Regime(), word, ref.Further()}
			return h
		}
	}
	entry := k.table.Lock(name)
	regime := entry.Regime()
	switch {
	case regime.shape == shapeNone:
		h.cell = cell{kernel: regime}
	case entry.Live():
		word := latch.Hold(entry.Word())
		h.word, h.cell = entry.Word(), cell{regime, word, entry.Further()}
	default:
		added := entry // A copy, so that only a new key allocates.
		if word, ok := added.Insert(0); ok {
			h.word, h.cell, h.newKey = added.Word(), cell{regime, word, added.Further()}, &added
			return h
		}
		h.cell, h.full, h.admitWhenFull = regime.freshCell(entry.Floor()), true, k.config.admitWhenFull
	}
	entry.Unlock()
	return h
}
