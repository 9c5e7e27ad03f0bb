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
}

func newLockedCell(k *kernel) *lockedCell {
	return &lockedCell{cell: cell{kernel: k, words: k.set.Fresh()}}
}

func (s *lockedCell) allow(clk *clock.Clock) bool {
	s.mu.Lock()
	ok := s.cell.kernel.set.Take(s.cell.words, clk.Now(), 1)
	if ok {
		s.cell.word++
	}
	s.mu.Unlock()
	return ok
}

func (s *lockedCell) run(o *op, clk *clock.Clock) {
	s.mu.Lock()
	o.readClock(clk)
	o.run(&s.cell)
	s.mu.Unlock()
}

// carry moves the state to the policy k. The caller holds the lock.
func (s *lockedCell) carry(k *kernel, now time.Duration) {
	s.cell.words = k.set.Carry(s.cell.words, now, s.cell.kernel.set)
	s.cell.kernel = k
}
