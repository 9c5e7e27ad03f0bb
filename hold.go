package pawl

import (
	"sync"
	stdatomic "sync/atomic"
	"time"

	"github.com/pawl/pawl/atomic"
)

// rank orders all limiters, so that joints which share some cannot deadlock.
type rank uint64

var lastRank stdatomic.Uint64

func nextRank() rank { return rank(lastRank.Add(1)) }

// holdable is a local limiter, as a Joint sees it.
type holdable interface {
	order() rank
	origin() time.Time
	// hold stops every change to the key's state until the result is released.
	hold(key string) held
	cancel(key string, r receipt)
	// adjust charges a positive n and refunds a negative one.
	adjust(key string, n int64)
	paused(key string) bool
}

// asHoldable goes by exact type: a gate that embeds a limiter may have a Decide of its own.
func asHoldable(g Gate) (holdable, bool) {
	if local, ok := g.(*Limiter); ok {
		return local, true
	}
	local, ok := g.(localKeyedGate)
	return local, ok
}

func isNil(g Gate) bool {
	keyed, ok := g.(localKeyedGate)
	return g == nil || g == (*Limiter)(nil) || g == (*Joint)(nil) || ok && keyed.isNil()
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
	h.locked, h.cell = s, s.cell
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

func (l *Limiter) origin() time.Time { return l.clock.Epoch() }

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

func (l *Limiter) cancel(_ string, r receipt) { l.do(&op{verb: verbCancel, receipt: r}) }

func (l *Limiter) adjust(_ string, n int64) {
	l.Charge(n)
	l.Refund(-n)
}

func (l *Limiter) paused(string) bool { return l.pause.holds(&l.clock) }
