package executor

import (
	"fmt"
	"time"
)

var (
	errWaitsForItself = fmt.Errorf("%w: the task would wait for itself", ErrDeadlock)
	errNeedsOwnPlace  = fmt.Errorf("%w: the awaited task cannot end before this one has, which it waits for or whose place under Concurrency, PerKey, Ordered or an ID it needs", ErrDeadlock)
)

// deadlockSearch finds out whether the wait of a running task for another can never end.
//
// A lender is a running task that is in Handle.Wait, and so has lent out its worker. Two tasks of one ID are twins,
// and the later cannot start while the earlier runs.
//
// A running task is stuck if all the tasks that it waits for are. A pending one is stuck if its twin is, or under Ordered
// the twin of a task ahead of it, or if stuck tasks have all the places of its key or its queue.
//
// A deadlock nearly always begins with a wait, so each new wait searches. Under Ordered it can also begin when a task joins
// its key behind a running twin. To spare every Submit a search, a lender with an ID searches again now and then.
type deadlockSearch struct {
	e      *Executor
	asking *task
	// A task, flow or queue that has been seen counts as stuck, unless it has turned out to be free.
	seen, free map[any]bool
}

// searchAgainAfter is how often such a lender searches.
const searchAgainAfter = time.Second

// isDeadlock reports whether the asking task waits in vain for t. A pass that finds anything free may have taken it for stuck before, and is repeated.
func (s *deadlockSearch) isDeadlock(t *task) bool {
	for known := 0; s.isAskerNeeded() && s.isStuck(t); known, s.seen = len(s.free), nil {
		if len(s.free) == known {
			return true
		}
	}
	return false
}

// isAskerNeeded reports whether another wait could lead to the asking task. If none can, a chain of waits need not be followed.
func (s *deadlockSearch) isAskerNeeded() bool {
	t, q := s.asking, s.asking.spec.queue
	return t.watched && s.e.watchers.Get(t).waits.Len() > 0 ||
		q != nil && (q.ids.replacedBy(t) != nil || s.hasOnlyLenders(t.spec.flow) || q.hasOnlyLenders())
}

func (s *deadlockSearch) isStuck(t *task) bool {
	q := t.spec.queue
	switch {
	case t == s.asking:
		return true
	case t.place == running:
		w := s.e.loans.lenders.Get(t)
		return w != nil && s.visit(t, func() bool { return s.areWaitsStuck(w) })
	case q == nil || q.loans.lenders.Len() == 0:
		return false
	}
	twin, f := q.ids.running.Get(t.spec.id), q.flows.find(t.spec.key)
	return twin != nil && s.isStuck(twin) || s.isStuckBehindTwin(t) ||
		f != nil && s.hasOnlyLenders(f) && s.visit(f, func() bool { return s.areHoldersStuck(f) }) ||
		q.hasOnlyLenders() && s.visit(q, func() bool { return s.areLendersStuck(q) })
}

// isStuckBehindTwin reports whether a task of an Ordered queue must wait for one whose running twin is stuck.
func (s *deadlockSearch) isStuckBehindTwin(t *task) bool {
	q := t.spec.queue
	if !q.config.Ordered || q.ids.running.Len() == 0 {
		return false
	}
	for w := range q.loans.lenders.All() {
		twin := q.ids.replacedBy(w.task)
		if twin != nil && twin.spec.key == t.spec.key && !twin.isDelayed() && (t.isDelayed() || twin.isAheadOf(t)) && s.isStuck(w.task) {
			return true
		}
	}
	return false
}

// isAheadOf compares two tasks that have joined one key. Those without any option have no number, and are found in the list.
func (t *task) isAheadOf(other *task) bool {
	if other.arrival() != 0 {
		return t.arrival() < other.arrival()
	}
	for behind := t.next; t.place == inFlow && behind != other; behind = behind.next {
		if behind == nil {
			return other.place == inInbox
		}
	}
	return true
}

// hasOnlyLenders reports whether those have all the places under Concurrency.
func (q *Queue) hasOnlyLenders() bool {
	return q.concurrency.most > 0 && q.loans.lenders.Len() >= q.concurrency.most
}

// visit returns what isStuck does, which it calls once a pass at most for a node.
func (s *deadlockSearch) visit(node any, isStuck func() bool) bool {
	if s.seen == nil {
		s.seen = map[any]bool{}
	}
	if s.free == nil {
		s.free = map[any]bool{}
	}
	if !s.seen[node] && !s.free[node] {
		s.seen[node] = true
		if !isStuck() {
			s.free[node] = true
		}
	}
	return !s.free[node]
}

func (s *deadlockSearch) areWaitsStuck(w *worker) bool {
	for x := range w.waits.All() {
		if !s.isStuck(x.watch.task) {
			return false
		}
	}
	return true
}

// hasOnlyLenders reports whether those have all of a key's places.
func (s *deadlockSearch) hasOnlyLenders(f *flow) bool {
	places, lenders := f.queue.config.PerKey, 0
	for t := f.others.head; t != nil && int(f.active) >= places && lenders < places && s.e.loans.lenders.Get(t) != nil; t = t.next {
		lenders++
	}
	return places > 0 && lenders == places
}

func (s *deadlockSearch) areHoldersStuck(f *flow) bool {
	for t := f.others.head; t != nil && t.place == running; t = t.next {
		if !s.isStuck(t) {
			return false
		}
	}
	return true
}

func (s *deadlockSearch) areLendersStuck(q *Queue) bool {
	for w := range q.loans.lenders.All() {
		if !s.isStuck(w.task) {
			return false
		}
	}
	return true
}
