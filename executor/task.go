package executor

import (
	"context"
	"iter"
	"time"

	"github.com/pawl/pawl/internal/wheel"
)

// Task is a unit of work. A panic or runtime.Goexit in it is a failure like any other.
// Its context ends at its [Timeout], or when Shutdown or Stop stops waiting.
type Task func(ctx context.Context) error

// place says which structure holds a task. Exactly one does. queue_task.go explains those of a queue.
type place uint8

const (
	inInbox place = iota
	inBacklog
	inWheel
	inDue
	inFlow
	behindTwin
	claimed
	permitted
	running
	ended
)

// waitsForTurn reports whether the place is one in which a queue's task ages.
func (p place) waitsForTurn() bool { return p >= inFlow && p <= permitted }

// task is 48 bytes. The executor's lock guards it, but a worker reads run and spec freely while it is running.
type task struct {
	// run is replaced when the task ends: by nil on success, or else by a function that returns the error.
	run        Task
	next, prev *task
	spec       *spec
	// at is when the task is due, if hasTime is set. From when a task joins its key, it is that time if the queue keeps ages.
	// Otherwise it is the arrival of a task that shares the spec of a key.
	at      time.Duration
	timer   wheel.Index
	place   place
	hasTime bool
	// stopped is set by a Cancel that came during a run: there is no other.
	stopped bool
	// watched is set if the task is in Executor.watchers.
	watched bool
}

// spec holds what most tasks do without. Those that have no option, or only a key, share one that is never written. With its task it fills 144 bytes.
type spec struct {
	queue *Queue
	// flow is that of the key. It may be nil until a delayed task is due, and may have been forgotten before a task joins it.
	flow    *flow
	key, id string
	tag     any
	cost    int64
	// arrival is set in a spec that is not shared.
	arrival          uint64
	priority, weight int32
	*extras
}

// extras holds what most specs do without. Those that have none share noExtras, which is never written.
type extras struct {
	timeout time.Duration
	series  *series
	retry   *retry
	values  *context.Context
}

var (
	noExtras extras
	plain    = spec{extras: &noExtras}
)

func (t *task) hasOwnSpec() bool {
	s := t.spec
	return s != &plain && (s.flow == nil || s != &s.flow.spec)
}

// arrival orders the tasks by when they were accepted, or joined their key after a delay. It is 0 for one without options.
func (t *task) arrival() uint64 {
	if t.spec.key != "" && !t.hasOwnSpec() {
		return uint64(t.at)
	}
	return t.spec.arrival
}

func (e *Executor) numberArrival(t *task) { e.numberArrivalOf(t, t.spec.key, t.hasOwnSpec()) }

// numberArrivalOf is numberArrival without a look at a spec that is shared.
func (e *Executor) numberArrivalOf(t *task, key string, hasOwnSpec bool) {
	if hasOwnSpec {
		t.spec.arrival = e.arrivals.Add(1)
	} else if key != "" {
		t.at = time.Duration(e.arrivals.Add(1))
	}
}

// ownSpec returns the task's spec, which it first copies if it is shared.
func (t *task) ownSpec() *spec {
	if !t.hasOwnSpec() {
		own := *t.spec
		own.arrival = t.arrival()
		t.spec = &own
	}
	return t.spec
}

// ownExtras is ownSpec for the extras.
func (s *spec) ownExtras() *extras {
	if s.extras == &noExtras {
		s.extras = new(extras)
	}
	return s.extras
}

func (t *task) isOrdered() bool { return t.spec.queue != nil && t.spec.queue.config.Ordered }

// replay returns a function that stands for an ended task's error.
func replay(err error) Task { return func(context.Context) error { return err } }

func (t *task) result() error {
	if t.run == nil {
		return nil
	}
	return t.run(context.Background())
}

func (t *task) report(err error) *TaskError {
	return &TaskError{Key: t.spec.key, ID: t.spec.id, Tag: t.spec.tag, Err: err}
}

// taskList is a first-in, first-out list that is linked through its tasks.
type taskList struct {
	head, tail *task
	len        int
}

func (l *taskList) all() iter.Seq[*task] {
	return func(yield func(*task) bool) {
		for t := l.head; t != nil && yield(t); {
			t = t.next
		}
	}
}

func (l *taskList) push(t *task) {
	t.prev = l.tail
	if t.prev == nil {
		l.head = t
	} else {
		t.prev.next = t
	}
	l.tail = t
	l.len++
}

func (l *taskList) pushFront(t *task) {
	t.next = l.head
	if t.next == nil {
		l.tail = t
	} else {
		t.next.prev = t
	}
	l.head = t
	l.len++
}

// remove leaves a new head's prev as it was, as to write it would often be a miss to memory.
func (l *taskList) remove(t *task) {
	before := t.prev
	if t == l.head {
		l.head, before = t.next, nil
	} else {
		before.next = t.next
	}
	if t.next == nil {
		l.tail = before
	} else if before != nil {
		t.next.prev = before
	}
	t.next, t.prev = nil, nil
	l.len--
}

func (l *taskList) pop() *task {
	t := l.head
	l.remove(t)
	return t
}
