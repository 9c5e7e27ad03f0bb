package pawl

import (
	"sync"
	"time"

	"github.com/pawl/pawl/internal/clock"
)

// lockedCell is the locked kernel: a state of several words. It knows its own policy, so that a change of policy
// is one step under its lock. The clock is read under the lock, and so never runs behind the state.
type lockedCell struct {
	mu   sync.Mutex
	cell cell
	// These are for the cell of a key. No permit acts before floor, and a retired cell has been forgotten.
	floor   time.Duration
	retired bool
}

func newLockedCell(k *kernel) *lockedCell {
	return &lockedCell{cell: k.freshCell(0)}
}

// allow reports retired, as run reports false, if the cell is nil or out of use.
func (s *lockedCell) allow(clk *clock.Clock) (allowed, retired bool) {
	if s == nil {
		return false, true
	}
	s.mu.Lock()
	retired = s.retired
	if allowed = !retired && s.cell.kernel.set.Take(s.cell.words, clk.Now(), 1); allowed {
		s.cell.word++
	}
	s.mu.Unlock()
	return allowed, retired
}

func (s *lockedCell) run(o *op, clk *clock.Clock) bool {
	if s == nil {
		return false
	}
	s.mu.Lock()
	live := !s.retired
	if live {
		o.readClock(clk)
		o.pausedUntil = max(o.pausedUntil, s.floor)
		o.run(&s.cell)
	}
	s.mu.Unlock()
	return live
}

// carry moves the state to the policy k. The caller holds the lock.
func (s *lockedCell) carry(k *kernel, now time.Duration) {
	s.cell.words = k.set.Carry(s.cell.words, now, s.cell.kernel.set, k.heirOf)
	s.cell.kernel = k
}
