package executor

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/cacheline"
	"github.com/pawl/pawl/internal/collection"
	"github.com/pawl/pawl/internal/line"
	"github.com/pawl/pawl/internal/wheel"
)

const (
	defaultWorkers    = 4096
	defaultMaxPending = 1 << 24
	// mostWorkers leaves an int room for loans.
	mostWorkers = 1 << 30
	// mostPending leaves the wheel room for a timer of each key beside one of each task.
	mostPending = wheel.MaxLen / 4
)

// Config configures an [Executor]. The zero Config is valid.
type Config struct {
	// Workers is the most tasks running at once. Goroutines start on demand and end when idle.
	// The default is 4096, as tasks may block. For tasks that only compute, use GOMAXPROCS.
	Workers int
	// MaxPending is the most waiting and periodic tasks. The default is 1<<24, and more than 1<<29 counts as that.
	MaxPending int
	// OnError is called once for each failure or drop, but not for a Cancel. It hears of the errors of gates while it keeps up with them.
	// It may run concurrently and may submit tasks. The default logs to log/slog, about one line a second at most.
	OnError func(*TaskError)
	// OnRun, if set, is called after every run on the worker that did it.
	OnRun func(Run)
	// Tick is the resolution of timers, from 1 µs to 1 h. The default is 1 ms.
	Tick time.Duration
}

// Executor runs tasks. It shares no worker, lock or timer with another, and has no goroutine while it is idle.
// Make one with [New].
type Executor struct {
	clock *wheel.Clock
	// epoch is the clock's, on the scale of line.Now.
	epoch      time.Duration
	maxPending int
	onError    func(*TaskError)
	onRun      func(Run)
	log        errorLog
	// open ends when Shutdown or Stop begins, asking when no more tasks are to start, and alive when it stops waiting for those that run.
	// Gates get the second and tasks the third.
	open, asking, alive scope
	// done is closed when a shut-down executor has no goroutine left but the driver's.
	done chan struct{}

	inbox inbox
	// arrivals is the latest spec.arrival. It lies apart, as only submitters use it.
	arrivals atomic.Uint64
	_        cacheline.Pad

	// mu guards the fields below, and all tasks, queues, flows and lanes. Release it with unlock.
	mu sync.Mutex
	// now is the latest clock reading that a holder of mu has brought.
	now    time.Duration
	timers wheel.Driver[timed, struct{}]
	// permitted, due, backlog and turns are the work that needs only a worker. turns may also hold queues that no longer have any.
	due              taskList
	backlog          backlog
	permitted, turns collection.List[*Queue]
	// usablePermits counts the permits of the queues in permitted.
	usablePermits int
	fairness      fairness
	// workers counts the goroutines that serve those, and inOnError the ones that are reporting their task's failure.
	// They exceed maxWorkers only by loans, or when that has just been lowered.
	workers, inOnError, maxWorkers int
	hasDefaultWorkers              bool
	// crowded holds the flows that have their share of the default workers.
	crowded collection.Heap[*crowdedFlow]
	// crew has the workers that have begun.
	crew  collection.List[*worker]
	loans loans
	// starting is set while a worker has been started and has not yet looked for work.
	starting bool
	pace
	// room is what is left of maxPending, apart from what the inboxes have. lent is set if that of the backlog has any.
	room int
	lent bool
	// active holds the queues that have pending tasks, admitting those in which a producer may have found room, and openInboxes those whose inbox is.
	active, admitting, openInboxes collection.List[*Queue]
	// questions counts the calls of remote gates that are under way.
	questions int
	// changed holds the lanes whose lines must hear of a change once the lock is released.
	changed []*lane
	// drops holds the dropped tasks that are yet to be reported, and notices the other calls that the reporter is to make.
	drops     taskList
	notices   collection.FIFO[func()]
	reporting bool
	// gateReports counts the errors of gates among the notices.
	gateReports atomic.Int32
	// unfinished counts the one-shot tasks that have not ended and been reported, and the notices that have not been given.
	unfinished countdown
	watchers   collection.Map[*task, *watch]
	wall       wallClock
	phase      phase
	// stopping counts the calls of Stop that are under way, and handedBack is what they have yet to return.
	stopping   int
	handedBack []Unfinished
	// lost counts the one-shot tasks that have been dropped with ErrClosed, and not handed back.
	lost   int
	counts counts
}

// scope is a context and the means to end it.
type scope struct {
	ctx context.Context
	end context.CancelFunc
}

func newScope() scope {
	ctx, cancel := context.WithCancel(context.Background())
	return scope{ctx, cancel}
}

// New returns an idle executor. Its error wraps [pawl.ErrInvalid].
func New(c Config) (*Executor, error) {
	clock, err := wheel.NewClock(c.Tick)
	if err != nil {
		return nil, fmt.Errorf("%w Config: %w", pawl.ErrInvalid, err)
	}
	if err := cmp.Or(notNegative("Config", "Workers", c.Workers), notNegative("Config", "MaxPending", c.MaxPending)); err != nil {
		return nil, err
	}
	e := &Executor{
		clock:      clock,
		epoch:      line.TimeOf(clock.Epoch()),
		maxPending: min(cmp.Or(c.MaxPending, defaultMaxPending), mostPending),
		onError:    c.OnError,
		onRun:      c.OnRun,
		open:       newScope(),
		asking:     newScope(),
		alive:      newScope(),
		done:       make(chan struct{}),
	}
	e.room = e.maxPending
	e.setWorkers(c.Workers)
	e.wall = wallClock{read: time.Now, canStep: clock.IsReal()}
	if e.onError == nil {
		e.onError = e.log.report
	}
	e.timers.Init(clock, (*driverLock)(e), func(due timed) { due.fire(e) })
	return e, nil
}

func (e *Executor) mustBeMade() {
	if e.clock == nil {
		panic("executor: the zero Executor is not usable: make one with executor.New")
	}
}

// Submit runs t as soon as a worker is free. It never blocks.
// The error is [ErrFull], [ErrClosed], or wraps [pawl.ErrInvalid]; the task is then not accepted.
func (e *Executor) Submit(t Task, opts ...Option) (Handle, error) {
	if t != nil && len(opts) == 0 {
		if s := e.inbox.offer(t); s.block != nil {
			return Handle{e: e, slot: s}, nil
		}
	}
	e.mustBeMade()
	task, err := newTask(t, &plain, callSubmit, opts)
	if err != nil {
		return Handle{}, err
	}
	e.mu.Lock()
	defer e.unlock()
	if err := e.accept(task); err != nil {
		return Handle{}, err
	}
	s := e.submit(t)
	if len(opts) > 0 {
		task.place = inBacklog
		s.setRecord(task)
	}
	return Handle{e: e, slot: s}, nil
}

// After runs t once d has passed, ahead of the submitted backlog. It fails as Submit does.
func (e *Executor) After(d time.Duration, t Task, opts ...Option) (Handle, error) {
	task, err := newTask(t, &plain, callAfter, opts)
	if err != nil {
		return Handle{}, err
	}
	d = max(d, 0)
	jitter := jitterOf(opts)
	if jitter > d {
		return Handle{}, errJitter(jitter, "delay", d)
	}
	return e.schedule(task, jittered(d, jitter))
}

// At is After the time that is left until when. It does not follow later changes to the wall clock.
func (e *Executor) At(when time.Time, t Task, opts ...Option) (Handle, error) {
	task, err := newTask(t, &plain, callAt, opts)
	if err != nil {
		return Handle{}, err
	}
	return e.schedule(task, max(time.Until(when), 0))
}

func (e *Executor) schedule(t *task, delay time.Duration) (Handle, error) {
	e.mustBeMade()
	now, at := e.clock.After(delay)
	e.lock(now)
	defer e.unlock()
	if err := e.accept(t); err != nil {
		return Handle{}, err
	}
	if s := t.spec.series; s != nil {
		s.point = at
	}
	e.await(t, at)
	return Handle{e: e, task: t}, nil
}

// timed is what waits in the wheel: a task, a lane, a queue on behalf of its oldest task, or the next check of the wall clock.
type timed interface {
	fire(e *Executor)
	// abandon is called instead of fire when Shutdown empties the wheel.
	abandon(e *Executor)
}

// await makes a pending task wait for the time at.
func (e *Executor) await(t *task, at time.Duration) {
	t.at, t.hasTime = at, true
	if e.clock.Passed(at, e.now) {
		t.fire(e)
		return
	}
	t.timer = e.timers.Schedule(e.now, at, t)
	e.setPlace(t, inWheel)
}

func (t *task) fire(e *Executor) {
	switch q := t.spec.queue; {
	case q != nil:
		q.fallDue(t)
	case e.isEarly(t):
		t.at = e.monotonic(t.spec.series.due)
		t.place, t.timer = inWheel, e.timers.Schedule(e.now, max(t.at, e.now+1), t)
	default:
		e.due.push(t)
		e.setPlace(t, inDue)
	}
}

func (t *task) abandon(e *Executor) {
	if q := t.spec.queue; q != nil {
		q.remove(t)
	}
	e.drop(t, ErrClosed)
}
