package pawl

import (
	"math"
	stdatomic "sync/atomic"
	"time"

	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/line"
	"github.com/pawl/pawl/internal/table"
)

// keyLines finds the line of a key without a lock. Lines lie in a table of their own, so that a Keyed without any pays one load.
type keyLines[K comparable] struct {
	// inUse is the table while it has a line, and otherwise nil.
	inUse stdatomic.Pointer[lineTable[K]]
	// table is nil until somebody has waited. The hub's lock guards it.
	table *lineTable[K]
	hub   line.LazyHub
}

type lineTable[K comparable] = table.Table[K, line.Line, lineRegime]

// lineRegime keeps a line in its table until it is removed.
type lineRegime struct{}

func (lineRegime) Meter() *atomic.Meter { return nil }

func (lineRegime) Retire(*line.Line, time.Duration) time.Duration { return atomic.Never }

// of returns the line of a key, or nil.
func (ls *keyLines[K]) of(key K) *line.Line {
	if ls.inUse.Load() == nil {
		return nil
	}
	return ls.find(key)
}

func (ls *keyLines[K]) find(key K) *line.Line {
	if t := ls.inUse.Load(); t != nil {
		if ref := t.Find(key); ref.Found() {
			return ref.Cell()
		}
	}
	return nil
}

func (ls *keyLines[K]) wake(key K) { ls.of(key).Wake() }

// keyLimit is one key as a localLimit.
type keyLimit[K comparable] struct {
	keyed *Keyed[K]
	key   K
}

func (l *keyLimit[K]) Hub() *line.Hub { return l.keyed.lines.hub.Get() }

func (l *keyLimit[K]) Line() *line.Line { return l.keyed.lines.of(l.key) }

func (l *keyLimit[K]) SetLine(waiting *line.Line) {
	k, lines := l.keyed, &l.keyed.lines
	if lines.table == nil {
		lines.table = table.New[K, line.Line](lineRegime{}, math.MaxInt, k.config.plan, k.clock)
	}
	entry := lines.table.Lock(l.key)
	defer entry.Unlock()
	if waiting != nil {
		entry.Claim(0) // Each line has a goroutine or a task in it, so the table needs no cap of its own.
		entry.Insert(0, waiting)
		lines.inUse.Store(lines.table)
		return
	}
	lines.table.Stir() // The sweep is what shrinks the table.
	entry.Forget()
	if lines.table.Len() == 0 {
		lines.inUse.Store(nil)
	}
}

func (l *keyLimit[K]) Refill(tokens int64) time.Duration {
	return refillTime(l.keyed.current.Load().rules, tokens)
}

func (l *keyLimit[K]) Paused() bool { return l.keyed.paused(l.key) }

func (l *keyLimit[K]) hold() held { return l.keyed.hold(l.key) }

func (l *keyLimit[K]) origin() time.Duration { return line.TimeOf(l.keyed.clock.Epoch()) }
