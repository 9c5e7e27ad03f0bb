package limiter

import (
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/pawl/pawl/internal/clock"
	"github.com/pawl/pawl/internal/line"
	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/table"
)

// keyLines finds the line of a key without a lock. A Keyed without any pays one load.
type keyLines[K comparable] struct {
	count atomic.Int64
	// byName maps a table.Name to its *line.Line. Only the holder of the hub's lock writes it, and makes it before count first rises.
	byName *sync.Map
	hub    line.LazyHub
}

// of returns the line of a key, or nil.
func (ls *keyLines[K]) of(name *table.Name[K]) *line.Line {
	if ls.count.Load() == 0 {
		return nil
	}
	found, _ := ls.byName.Load(*name)
	waiting, _ := found.(*line.Line)
	return waiting
}

// keyLimit is one key as a localLimit.
type keyLimit[K comparable] struct {
	keyed *Keyed[K]
	name  table.Name[K]
	// plan is nil under the table's own policy.
	plan *policy.Compiled
}

func (l *keyLimit[K]) Hub() *line.Hub { return l.keyed.lines.hub.Get() }

func (l *keyLimit[K]) Line() *line.Line { return l.keyed.lines.of(&l.name) }

func (l *keyLimit[K]) SetLine(waiting *line.Line) {
	lines := &l.keyed.lines
	if lines.byName == nil {
		lines.byName = new(sync.Map)
	}
	if waiting != nil {
		lines.byName.Store(l.name, waiting)
		lines.count.Add(1)
	} else {
		lines.byName.Delete(l.name)
		lines.count.Add(-1)
	}
}

func (l *keyLimit[K]) ID() line.LimitID {
	return line.LimitID{Owner: unsafe.Pointer(l.keyed), Key: l.name}
}

func (l *keyLimit[K]) Respent(since time.Duration) (tokens, limit int64) { return respent(l, since) }

func (l *keyLimit[K]) Refill(tokens int64) time.Duration {
	return l.keyed.policyOr(l.plan).Rules.RefillTime(tokens)
}

func (l *keyLimit[K]) Paused() bool { return l.keyed.paused(&l.name) }

func (l *keyLimit[K]) holdAt(at time.Duration) heldState { return l.keyed.hold(&l.name, l.plan, at) }

func (l *keyLimit[K]) planName() policy.Rules {
	if l.plan == nil {
		return ""
	}
	return l.plan.Rules
}

func (l *keyLimit[K]) timeBase() *clock.Clock { return l.keyed.clock }
