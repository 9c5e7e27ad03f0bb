package inflight

import (
	"cmp"
	"container/list"
	"slices"
	"time"
)

const (
	maxPriority = 100
	// samplesToLearn is how many times it takes for a new speed to show in a workTime.
	samplesToLearn = 16
)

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
	// latestStart is the last time at which the work can begin and end by its deadline.
	latestStart time.Duration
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

// workTime is how long work has taken lately, smoothed as TCP smooths a round trip. It is zero until some has ended.
type workTime struct {
	mean, deviation time.Duration
	// turnover is the time from one free place to the next, by Little's law. Unlike the mean, it holds when the limit changes.
	turnover time.Duration
	samples         int
}

func (t *workTime) add(took time.Duration, places int) {
	t.samples = min(t.samples+1, samplesToLearn/2)
	off := max(took, 0) - t.mean
	t.mean += off / time.Duration(t.samples)
	t.turnover += (max(took, 0)/time.Duration(places) - t.turnover) / time.Duration(t.samples)
	if t.samples > 1 {
		t.deviation += (off.Abs() - t.deviation) / time.Duration(t.samples)
	}
}

// needs returns the time to leave for the work of a caller with so much patience. Under overload, all who are served have just that left.
// The mean would then let half of them time out, so it has a margin, as far as the caller can afford one.
func (t *workTime) needs(patience time.Duration) time.Duration {
	return max(t.mean, min(t.mean+2*t.deviation, patience/2))
}
