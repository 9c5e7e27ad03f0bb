package pawl

import (
	"sync"
	stdatomic "sync/atomic"
	"time"

	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/line"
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
	cancel(key string, r receipt)
	// adjust charges a positive n and refunds a negative one.
	adjust(key string, n int64)
	limit(key string) localLimit
	lineOf(key string) *line.Line
}

// held is a state that its holder alone can change.
type held struct {
	cell        cell
	pausedUntil time.Duration
	// The cell goes back to one of these, or to neither if it has no state.
	word   *atomic.Word
	locked *lockedCell
	// owner is the lock on which those who meet the sealed word wait.
	owner *sync.Mutex
	// forget is set for a key that is new, and added is the word that it was given.
	forget func()
	added  atomic.State
	// full is set if the state is a stand-in for a key that found no room.
	full, admitWhenFull bool
}

func (h *held) seal(word *atomic.Word) { h.word, h.cell.word = word, word.Seal() }

func (h *held) lock(s *lockedCell) {
	s.mu.Lock()
	h.locked, h.cell, h.pausedUntil = s, s.cell, max(h.pausedUntil, s.floor)
}

// release forgets a new key that nobody has charged: refusals must not fill the table.
func (h *held) release() {
	unused := h.forget != nil && !h.full && h.cell.word == h.added
	switch {
	case h.word != nil && !unused:
		h.word.Store(h.cell.word)
	case h.locked != nil:
		h.locked.cell.word, h.locked.retired = h.cell.word, unused
		h.locked.mu.Unlock()
	}
	if unused {
		h.forget()
	}
	h.owner.Unlock()
}

func (l *Limiter) order() rank { return l.rank }

func (l *Limiter) origin() time.Duration { return line.TimeOf(l.clock.Epoch()) }

func (l *Limiter) hold(string) held {
	l.mu.Lock()
	g := l.current.Load()
	h := held{cell: cell{kernel: g.kernel}, pausedUntil: l.pause.until(), owner: &l.mu}
	switch g.shape {
	case shapeWord:
		h.seal(&g.counter.Word)
	case shapeLocked:
		h.lock(g.locked)
	default:
	}
	return h
}

func (l *Limiter) cancel(_ string, r receipt) {
	l.do(&op{verb: verbCancel, receipt: r})
	l.wake()
}

func (l *Limiter) adjust(_ string, n int64) {
	l.Charge(n)
	l.Refund(-n)
}

func (l *Limiter) limit(string) localLimit { return (*wholeLimit)(l) }

func (l *Limiter) lineOf(string) *line.Line { return l.line.Load() }

func (l *Limiter) try(_ string, n int64) Decision {
	o := op{n: n}
	if n <= 0 || l.line.Load().Backlog() == 0 {
		l.do(&o)
	}
	return o.Decision
}

func (l *Limiter) limits(string) *limits { return oneLimit(l.limit("")) }

func (k *Keyed[K]) hold(key K) held {
	entry := k.table.Lock(key)
	regime := entry.Regime()
	h := held{cell: cell{kernel: regime}, pausedUntil: k.pausedUntil(key), owner: entry.Mutex()}
	if regime.shape != shapeNone && !entry.Live() {
		added := entry // A copy, so that only a new key allocates.
		h.added, h.forget = add(&added), added.Forget
		entry = added
	}
	switch {
	case regime.shape == shapeNone:
	case h.added == atomic.Unset:
		h.cell, h.full, h.admitWhenFull = regime.freshCell(entry.Floor()), true, k.config.admitWhenFull
	case regime.shape == shapeWord:
		h.seal(entry.Word())
	default:
		h.lock(entry.Cell())
	}
	return h
}
