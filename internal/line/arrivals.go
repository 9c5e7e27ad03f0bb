package line

import (
	"iter"

	"github.com/pawl/pawl/internal/collection"
)

// arrivals holds callers in the order in which they came. One that has been taken from the front can be put back.
type arrivals struct {
	// returned holds those that have been put back, which happens in any order. They all came before those in fresh.
	returned collection.Heap[*caller]
	fresh    collection.List[*caller]
	// cost is the weight of them all.
	cost int64
}

func (c *caller) Before(other *caller) bool { return c.arrival < other.arrival }

func (a *arrivals) len() int { return a.returned.Len() + a.fresh.Len() }

// front returns the oldest, or nil.
func (a *arrivals) front() *caller {
	if a.returned.Len() > 0 || a.fresh.Len() == 0 {
		return a.returned.First()
	}
	return a.fresh.Front().Value
}

// back returns the newest, or one near the back if all have been put back. There must be a caller.
func (a *arrivals) back() *caller {
	if a.fresh.Len() > 0 {
		return a.fresh.Back().Value
	}
	return a.returned.Items()[a.returned.Len()-1]
}

// nearFront yields so many at most: the oldest, and then others in about their order.
func (a *arrivals) nearFront(most int) iter.Seq[*caller] {
	return func(yield func(*caller) bool) {
		returned := a.returned.Items()[:min(a.returned.Len(), most)]
		for _, c := range returned {
			if !yield(c) {
				return
			}
		}
		for n, count := a.fresh.Front(), len(returned); n != nil && count < most; n, count = n.Next(), count+1 {
			if !yield(n.Value) {
				return
			}
		}
	}
}

func (a *arrivals) add(c *caller) {
	a.fresh.PushBack(&c.node)
	a.cost += weight(c.Cost)
}

func (a *arrivals) putBack(c *caller) {
	a.returned.Place(c)
	a.cost += weight(c.Cost)
}

func (a *arrivals) remove(c *caller) {
	if c.InHeap() {
		a.returned.Remove(c)
	} else {
		a.fresh.Remove(&c.node)
	}
	a.cost -= weight(c.Cost)
}
