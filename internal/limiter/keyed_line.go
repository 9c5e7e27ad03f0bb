package limiter

import (
	"sync"
	"sync/atomic"

	"github.com/pawl/pawl/internal/line"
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

// set gives a key its line, or ends that for nil. The caller has the hub's lock.
func (ls *keyLines[K]) set(name *table.Name[K], waiting *line.Line) {
	if ls.byName == nil {
		ls.byName = new(sync.Map)
	}
	if waiting != nil {
		ls.byName.Store(*name, waiting)
		ls.count.Add(1)
	} else {
		ls.byName.Delete(*name)
		ls.count.Add(-1)
	}
}
