package clock

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl/internal/cacheline"
	"github.com/pawl/pawl/internal/tick"
)

// anchor gives an early bound on the present: its time, plus its speed for each cycle since its cycles, for life cycles.
type anchor struct {
	cycles, speed, life uint64
	time                time.Duration
}

// current is the process's anchor.
var current struct {
	_ cacheline.Pad
	// cycles is 0 while there is no anchor, and while the other fields change. No two anchors have the same,
	// so a reader who finds it unchanged has read one anchor.
	cycles, speed, life atomic.Uint64
	time                atomic.Int64
	// renewAt is the time before which another sample would be of no use.
	renewAt atomic.Int64
	_       cacheline.Pad

	// mu guards the rest, and its holder alone writes the fields above.
	mu      sync.Mutex
	checked bool
	tracker tracker
}

// renew takes a sample, and sets an anchor if the counter can be trusted. It never blocks.
func renew() {
	if !current.mu.TryLock() {
		return
	}
	defer current.mu.Unlock()
	if !current.checked && !counterIsSound() {
		current.renewAt.Store(int64(tick.Never))
		return
	}
	current.checked = true
	s := takeSample()
	if s.time < 0 {
		return // The caller is in a synctest bubble, with a clock that was started outside.
	}
	next, renewAt := current.tracker.observe(s)
	publish(next)
	current.renewAt.Store(int64(renewAt))
}

func takeSample() (s sample) {
	s.before = cycles()
	s.time = time.Since(processEpoch)
	s.after = orderedCycles()
	return s
}

func publish(a anchor) {
	current.cycles.Store(0)
	if a.life > 0 {
		current.speed.Store(a.speed)
		current.life.Store(a.life)
		current.time.Store(int64(a.time))
		current.cycles.Store(a.cycles)
	}
}
