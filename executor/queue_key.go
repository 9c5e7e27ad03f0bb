package executor

import "slices"

// This file has the verbs that act on all the tasks of one key.

// Pause holds back the tasks of a key, and those that come later, until [Queue.Resume]. Its running tasks go on.
// Held tasks take no permit, but count toward Capacity and MaxAge. A paused key is remembered even if it has no task.
func (q *Queue) Pause(key string) {
	q.lock()
	defer q.e.unlock()
	f := q.flows.of(key)
	f.paused = true
	f.refresh()
	f.takeBack()
	f.turn, f.used = 0, 0 // It will go on as a newcomer.
	if q.e.phase != open {
		f.dropWaiting()
	}
}

// takeBack has the tasks that have a permit or a claim wait for their turn again. Their permits go to other keys if they can, or back to the gate.
func (f *flow) takeBack() {
	for _, t := range slices.Backward(f.takenTasks()) {
		spare := f.withdraw(t)
		f.putBack(t)
		if f.paused {
			spare.passOn()
		} else {
			spare.giveBack()
		}
	}
}

// Resume ends the pause of a key, however many calls began it. It does nothing to a key that is not paused.
func (q *Queue) Resume(key string) {
	q.lock()
	defer q.e.unlock()
	if f := q.flows.find(key); f != nil {
		f.paused = false
		f.refresh()
	}
}

// Cancel is [Handle.Cancel] for every task of a key, delayed ones too, and returns how many starts it has prevented. A pause stays.
func (q *Queue) Cancel(key string) (cancelled int) {
	q.lock()
	defer q.e.unlock()
	// Most queues never need to find their delayed tasks by key, and so spare them a flow each until now.
	for q.delayed.len > 0 {
		t := q.delayed.pop()
		t.spec.flow = q.flows.of(t.spec.key)
		t.spec.flow.others.push(t)
	}
	f := q.flows.find(key)
	if f == nil {
		return 0
	}
	for t := f.others.head; t != nil && t.place != inWheel && t.place != behindTwin; t = t.next {
		t.stopped = true
	}
	for _, t := range f.pendingTasks() {
		if q.e.tryCancel(slot{}, t) {
			cancelled++
		}
	}
	return cancelled
}

// pendingTasks returns them all, in an order in which removing them passes no permit among them.
func (f *flow) pendingTasks() []*task {
	tasks := slices.Collect(f.waiting.all())
	for t := range f.others.all() {
		if t.place == inWheel || t.place == behindTwin {
			tasks = append(tasks, t)
		}
	}
	taken := f.takenTasks()
	slices.Reverse(taken)
	return append(tasks, taken...)
}

// takenTasks returns those that have a permit or a claim, oldest first. Few tasks are in either place at once.
func (f *flow) takenTasks() (tasks []*task) {
	l := f.laneInUse()
	if l == nil || f.active == 0 {
		return nil
	}
	for _, p := range f.queue.permits.Values() {
		tasks = append(tasks, p.task)
	}
	tasks = slices.AppendSeq(tasks, l.claimed.all())
	return slices.DeleteFunc(tasks, func(t *task) bool { return t.spec.flow != f })
}
