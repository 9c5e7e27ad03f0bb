package inflight

import (
	"cmp"
	"slices"
	"time"

	"github.com/pawl/pawl/internal/collection"
)

const maxPriority = 100

// line is the callers who wait for a place, by priority and then in the order in which they came.
type line struct {
	// ranks has a list for each priority that has a waiter, highest first.
	ranks []rank
	work  workTime
}

type rank struct {
	priority int
	waiters  collection.List[*waiter]
}

type waiter struct {
	priority  int
	cancelled <-chan struct{}
	// latestStart is the last time at which the work can begin and end by its deadline, which may be tick.Never.
	latestStart, deadline time.Duration
	// node links the waiter into its rank. Its Value is the waiter while that is in line, and otherwise nil.
	node collection.Node[*waiter]
	// ended is closed once the wait is over, with the permit or the error set.
	ended  chan struct{}
	permit Permit
	err    error
}

func (w *waiter) isInLine() bool { return w.node.Value != nil }

func (l *line) isEmpty() bool { return len(l.ranks) == 0 }

func (l *line) len() int { return l.ahead(-maxPriority) }

func (l *line) findRank(priority int) (int, bool) {
	return slices.BinarySearchFunc(l.ranks, priority, func(r rank, p int) int { return cmp.Compare(p, r.priority) })
}

func (l *line) push(w *waiter) {
	i, found := l.findRank(w.priority)
	if !found {
		l.ranks = slices.Insert(l.ranks, i, rank{priority: w.priority})
	}
	w.node.Value = w
	l.ranks[i].waiters.PushBack(&w.node)
}

// end takes a waiter out of the line, and wakes it.
func (l *line) end(w *waiter, err error) {
	i, _ := l.findRank(w.priority)
	l.ranks[i].waiters.Remove(&w.node)
	if l.ranks[i].waiters.Len() == 0 {
		l.ranks = slices.Delete(l.ranks, i, i+1)
	}
	w.node.Value, w.err = nil, err
	close(w.ended)
}

// first and last need a line that is not empty.
func (l *line) first() *waiter { return l.ranks[0].waiters.Front().Value }

func (l *line) last() *waiter { return l.ranks[len(l.ranks)-1].waiters.Back().Value }

// ahead counts those who come before a newcomer.
func (l *line) ahead(priority int) (count int) {
	for _, r := range l.ranks {
		if r.priority >= priority {
			count += r.waiters.Len()
		}
	}
	return count
}
