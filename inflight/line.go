package inflight

import (
	"cmp"
	"container/list"
	"slices"
	"time"
)

const maxPriority = 100

// line is the callers who wait for a place, by priority and then in the order in which they came.
type line struct {
	// ranks has a list for each priority in use, highest first.
	ranks []*rank
	len   int
	work  workTime
}

type rank struct {
	priority int
	waiters  list.List
}

type waiter struct {
	priority  int
	cancelled <-chan struct{}
	// latestStart is the last time at which the work can begin and end by its deadline, which may be tick.Never.
	latestStart, deadline time.Duration
	// place is nil once the wait is over. ended is then closed, with the permit or the error set.
	place  *list.Element
	ended  chan struct{}
	permit Permit
	err    error
}

func (l *line) findRank(priority int) (int, bool) {
	return slices.BinarySearchFunc(l.ranks, priority, func(r *rank, p int) int { return cmp.Compare(p, r.priority) })
}

func (l *line) push(w *waiter) {
	i, found := l.findRank(w.priority)
	if !found {
		l.ranks = slices.Insert(l.ranks, i, &rank{priority: w.priority})
	}
	w.place = l.ranks[i].waiters.PushBack(w)
	l.len++
}

// end takes a waiter out of the line, and wakes it.
func (l *line) end(w *waiter, err error) {
	i, _ := l.findRank(w.priority)
	l.ranks[i].waiters.Remove(w.place)
	if l.ranks[i].waiters.Len() == 0 {
		l.ranks = slices.Delete(l.ranks, i, i+1)
	}
	l.len--
	w.place, w.err = nil, err
	close(w.ended)
}

// first and last need a line that is not empty.
func (l *line) first() *waiter { return l.ranks[0].waiters.Front().Value.(*waiter) }

func (l *line) last() *waiter { return l.ranks[len(l.ranks)-1].waiters.Back().Value.(*waiter) }

// ahead counts those who come before a newcomer.
func (l *line) ahead(priority int) (count int) {
	for _, r := range l.ranks {
		if r.priority >= priority {
			count += r.waiters.Len()
		}
	}
	return count
}
