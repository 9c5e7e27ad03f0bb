package executor

import (
	"fmt"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/collection"
)

// ID names a task of a queue, whatever its key. The task replaces a waiting one of that ID, which is cancelled and leaves it its room.
// It never runs beside a running one, which is not retried. With [Queue.At], that reschedules a task, or debounces it.
func ID(id string) Option { return Option{&idOption, argument{text: id}} }

var idOption = optionKind{"ID", callQueue, func(s *spec, a argument) error {
	if a.text == "" {
		return fmt.Errorf("%w option: ID is empty", pawl.ErrInvalid)
	}
	s.id = a.text
	return nil
}}

// CancelID is [Handle.Cancel] for the tasks of an [ID]. It reports whether one was waiting.
func (q *Queue) CancelID(id string) bool {
	q.lock()
	defer q.e.unlock()
	return q.cancelID(id)
}

// idIndex finds a queue's tasks by ID. An ID has one pending task at most, and one running: that is the other's twin.
type idIndex struct {
	waiting, running collection.Map[string, *task]
}

// replacedBy returns the task that a new one would replace, or nil.
func (x *idIndex) replacedBy(t *task) *task { return x.waiting.Get(t.spec.id) }

func (x *idIndex) hasRunningTwin(t *task) bool { return x.running.Get(t.spec.id) != nil }

func (q *Queue) cancelID(id string) bool {
	if t := q.ids.running.Get(id); t != nil {
		t.stopped = true
	}
	t := q.ids.waiting.Get(id)
	return t != nil && q.e.tryCancel(slot{}, t)
}

func (q *Queue) replaceByID(t *task) {
	q.cancelID(t.spec.id)
	q.ids.waiting.Put(t.spec.id, t)
}

// setTwinsAside makes sure that the task which would start next has no running twin.
func (f *flow) setTwinsAside() {
	q := f.queue
	for t := f.waiting.first(); t != nil && (!q.config.Ordered || f.active == 0) && q.ids.hasRunningTwin(t); t = f.waiting.first() {
		f.waiting.remove(t, t.rank())
		f.setAside(t)
		q.e.setPlace(t, behindTwin)
	}
}

// releaseTwin is for the end of the run that had an ID.
func (q *Queue) releaseTwin(id string) {
	q.ids.running.Delete(id)
	switch t := q.ids.waiting.Get(id); {
	case t == nil:
	case t.place == behindTwin:
		t.spec.flow.others.remove(t)
		t.spec.flow.comeBack(t, true)
	case t.place == inFlow:
		q.e.setPlace(t, inFlow) // It can now have a loan.
	}
}
