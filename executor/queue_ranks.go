package executor

import (
	"cmp"
	"iter"
	"slices"
)

// ranks holds tasks in order: one list for each priority in use, highest first. It must not be copied.
type ranks struct {
	lists []rank
	// firstList spares most an allocation.
	firstList [1]rank
}

type rank struct {
	priority int32
	tasks    taskList
}

func (r *ranks) isEmpty() bool { return len(r.lists) == 0 }

// first returns nil if there is no task.
func (r *ranks) first() *task {
	if r.isEmpty() {
		return nil
	}
	return r.lists[0].tasks.head
}

// oldest returns the task that has waited longest, whatever its priority, or nil.
func (r *ranks) oldest() (oldest *task) {
	for i := range r.lists {
		if t := r.lists[i].tasks.head; oldest == nil || cmp.Or(cmp.Compare(t.at, oldest.at), cmp.Compare(t.spec.arrival, oldest.spec.arrival)) < 0 {
			oldest = t
		}
	}
	return oldest
}

func (r *ranks) all() iter.Seq[*task] {
	return func(yield func(*task) bool) {
		for i := range r.lists {
			for t := range r.lists[i].tasks.all() {
				if !yield(t) {
					return
				}
			}
		}
	}
}

func (r *ranks) find(priority int32) (int, bool) {
	return slices.BinarySearchFunc(r.lists, priority, func(r rank, p int32) int { return cmp.Compare(p, r.priority) })
}

// of returns the list for a priority, which it makes if need be. The caller must add a task to it.
func (r *ranks) of(priority int32) *taskList {
	if len(r.lists) > 0 && r.lists[0].priority == priority {
		return &r.lists[0].tasks
	}
	return r.findOrAdd(priority)
}

func (r *ranks) findOrAdd(priority int32) *taskList {
	if r.isEmpty() {
		r.firstList[0] = rank{priority: priority}
		r.lists = r.firstList[:]
		return &r.lists[0].tasks
	}
	i, found := r.find(priority)
	if !found {
		r.lists = slices.Insert(r.lists, i, rank{priority: priority})
		r.firstList[0] = rank{} // The lists have outgrown it.
	}
	return &r.lists[i].tasks
}

func (r *ranks) remove(t *task, priority int32) {
	i := 0
	if r.lists[0].priority != priority {
		i, _ = r.find(priority)
	}
	tasks := &r.lists[i].tasks
	tasks.remove(t)
	switch {
	case tasks.len > 0:
	case len(r.lists) == 1:
		r.lists = nil
	default:
		r.lists = slices.Delete(r.lists, i, i+1)
	}
}
