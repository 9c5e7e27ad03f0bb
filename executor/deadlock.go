package executor

import "fmt"

var (
	errWaitsForItself = fmt.Errorf("%w: the task would wait for itself", ErrDeadlock)
	errNeedsOwnPlace  = fmt.Errorf("%w: the awaited task cannot end before this one has, which it waits for or whose place under Concurrency, PerKey, Ordered or an ID it needs", ErrDeadlock)
)

// deadlockSearch finds out whether a lender's wait can never end. A deadlock is closed by a wait, so each new one is searched from.
//
// A running task is stuck if all that it waits for are. A pending one is stuck if its twin is, or under Ordered the twin of a task ahead of it,
// or if stuck tasks have all the places of its key or its queue.
// The search stops at the first task that is free, which is nearly always the first.
type deadlockSearch struct {
	e      *Executor
	asking *task
	// seen has the tasks, flows and queues that count as stuck unless another turns out to be free.
	seen map[any]bool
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
		return w != nil && (s.hasSeen(t) || s.areWaitsStuck(w))
	case q == nil || q.loans.lenders.Len() == 0:
		return false
	}
	if twin := q.ids.running.Get(t.spec.id); twin != nil && s.e.loans.lenders.Get(twin) != nil {
		return s.isStuck(twin)
	}
	if lender := q.lenderAhead(t); lender != nil {
		return s.isStuck(lender)
	}
	if f := q.flows.find(t.spec.key); f != nil && s.hasOnlyLenders(f) {
		return s.hasSeen(f) || s.areHoldersStuck(f)
	}
	return q.hasOnlyLenders() && (s.hasSeen(q) || s.areLendersStuck(q))
}

// lenderAhead returns a lender whose twin must run before a task of an Ordered queue can, or nil.
func (q *Queue) lenderAhead(t *task) *task {
	if !q.config.Ordered || q.ids.running.Len() == 0 {
		return nil
	}
	for w := range q.loans.lenders.All() {
		twin := q.ids.replacedBy(w.task)
		if twin != nil && twin.spec.key == t.spec.key && !twin.isDelayed() && (t.isDelayed() || twin.isAheadOf(t)) {
			return w.task
		}
	}
	return nil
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

func (s *deadlockSearch) hasSeen(node any) bool {
	if s.seen == nil {
		s.seen = map[any]bool{}
	}
	before := s.seen[node]
	s.seen[node] = true
	return before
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
