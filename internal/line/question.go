package line

import (
	"context"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl/internal/collection"
)

// question is one call of a remote gate. If the gate books ahead, it lives on as the event that delivers the permit.
type question struct {
	event
	line   *Line
	waiter *Waiter
	asker  Asker
	// ctx is what the gate is given.
	ctx   *Listener
	state questionState
	// patience is how long the line waits for the answer.
	patience time.Duration
	cost     int64
	maxWait  time.Duration
	// These are the request's, from before the question.
	turn, keptTurn uint64
	deadline       time.Duration
	// promisedAt is when an earlier refusal said that the request would pass, or 0.
	promisedAt time.Duration
	askedAt    time.Duration
	answer     Decision
	// lost is set if the answer shows that somebody else has taken the promised permit.
	lost bool
	// These are for a compound: see [Standing]. slept is how long it has waited for a booking.
	insists   bool
	moved     bool
	contended []any
	slept     time.Duration
	// running is done once the line has acted on the answer.
	running sync.WaitGroup
	// settled, if a caller has made it, is closed when the question is no longer awaited.
	settled chan struct{}
	// overdue is nil unless the question has been.
	overdue *overdueQuestion
}

// overdueQuestion is a question's entry in Waiter.overdue.
type overdueQuestion struct {
	collection.Position
	askedAt time.Duration
	// overtaken is closed once a question that was asked no earlier has been answered.
	overtaken chan struct{}
}

func (o *overdueQuestion) Before(other *overdueQuestion) bool { return o.askedAt < other.askedAt }

type questionState uint8

const (
	awaited questionState = iota
	overdue
	answered
)

// Panic is the error of a question in which the gate panicked, or, if Value is nil, called runtime.Goexit.
type Panic struct {
	Value any
	Stack []byte
}

func (*Panic) Error() string { return "the gate did not return" }

// resume does on the waiting goroutine what the gate did on the line's.
func (p *Panic) resume() {
	if p.Value == nil {
		runtime.Goexit()
	}
	panic(p.Value)
}

// receipt returns that of the answer. A nil question has none.
func (q *question) receipt() Receipt {
	if q == nil {
		return nil
	}
	return q.ctx.receipt
}

// askAll asks a question, and then one of those that each answer raises.
func (q *question) askAll() {
	for next := q.ask(); len(next) > 0; next = next[0].ask() {
		for _, other := range next[1:] {
			go other.askAll()
		}
	}
}

// ask calls the gate, acts on the answer, and returns the questions that follow.
func (q *question) ask() (next []*question) {
	w := q.waiter
	var err error
	returned := false
	ctx, cancel := context.WithCancel(q.asker.Scope)
	defer cancel()
	q.ctx = listen(scopedContext{ctx, q.asker.Request})
	if w.remote.compound != nil {
		q.ctx.question = q
	}
	q.askedAt = Now()
	defer time.AfterFunc(q.patience, func() { q.giveUp(ctx, cancel) }).Stop()
	defer func() {
		if !returned {
			err = &Panic{Value: recover(), Stack: debug.Stack()}
		}
		h := w.hub.lock()
		wasAwaited := q.state == awaited
		q.line.pacing.answered(h, q, err)
		if returned {
			next = h.release()
		} else {
			h.unlock() // This goroutine may be exiting.
		}
		q.running.Done()
		if wasAwaited {
			q.stopAwaiting()
		}
		if q.asker.Done != nil {
			q.asker.Done()
		}
	}()
	ask := w.remote.ask
	if w.queue != nil {
		ask = w.remote.askForReceipt
	}
	q.answer, err = ask(q.ctx, w.keyName, q.cost, q.maxWait)
	returned = true
	return nil
}

// giveUp lets the line go on without a question that is overdue, whose reply may have been lost. It then ends with its request.
// If the gate answers a later question, it ends after lostAfter, as it would otherwise keep a claim from the requests that follow.
func (q *question) giveUp(ctx context.Context, cancel context.CancelFunc) {
	w := q.waiter
	h := w.hub.lock()
	var overtaken <-chan struct{}
	if q.state == awaited {
		q.settle(overdue)
		q.overdue = &overdueQuestion{askedAt: q.askedAt, overtaken: make(chan struct{})}
		overtaken = q.overdue.overtaken
		q.stopAwaiting()
		q.line.pacing.count(-1)
		h.touch(q.line)
		w.overdue.Place(q.overdue)
		w.noteOvertaken()
	}
	h.unlock()
	var lost <-chan time.Time
	for {
		select {
		case <-overtaken:
			overtaken, lost = nil, time.After(max(lostAfter, Now()-q.askedAt))
			continue
		case <-lost:
		case <-q.asker.Left:
		case <-ctx.Done():
		}
		cancel()
		return
	}
}

// noteOvertaken signals the overdue questions that a later one has overtaken, and forgets them.
func (w *Waiter) noteOvertaken() {
	for o := w.overdue.First(); o != nil && o.askedAt <= w.latestAnswered; o = w.overdue.First() {
		w.overdue.Remove(o)
		close(o.overtaken)
	}
}

// settle moves the question on to a later state.
func (q *question) settle(state questionState) {
	if q.state == awaited && q.settled != nil {
		close(q.settled)
	}
	q.state = state
}

func (q *question) stopAwaiting() {
	if scope := q.asker.questions; scope != nil {
		scope.awaited.Done()
	}
}

// fire delivers the permit. One that its lane cannot use goes to a goroutine that waits for the same key, or else back if it can.
func (q *question) fire(h *Hub) {
	w := q.waiter
	permit := Permit{Decision: q.answer, Cost: q.cost, At: h.at, Claimed: true, Receipt: q.ctx.receipt}
	w.lane.Lock()
	taken := w.lane.Grant(h.now, permit)
	w.lane.Unlock()
	if others := w.key.callers; !taken && others != nil && others.Grant(h.now, permit) {
		h.refresh(others.waiter)
	} else if !taken {
		w.remote.leaveUnused(permit.Receipt)
	}
	q.finish(h)
}

// leaveUnused is for a permit that nobody has taken. Its receipt may be nil.
func (r *Remote) leaveUnused(receipt Receipt) {
	if receipt != nil {
		go receipt.GiveBack()
	}
	if r.compound == nil {
		r.caution = lateBookings
	}
}

// finish frees the question's share of the line's window.
func (q *question) finish(h *Hub) {
	q.line.pacing.outstanding--
	q.waiter.claims--
	h.refresh(q.waiter)
	h.touch(q.line)
}

// questionScope is the life of the questions that are asked for one key's goroutines. It ends when none of those is left.
type questionScope struct {
	ctx    context.Context
	cancel context.CancelFunc
	// awaited counts the questions that are neither answered nor overdue.
	awaited sync.WaitGroup
	// leftOver is a permit that came when all callers had left.
	leftOver atomic.Pointer[Permit]
}

// finish is for the last caller to give up. It waits until the cancelled questions have ended, but for others' that are overdue.
// If the caller's context ended while its question was out, it still gets a permit that comes, as from a direct call of the gate.
func (s *questionScope) finish(c *caller) *Permit {
	s.awaited.Wait()
	ended := c.result.Err != nil && c.result.Err == c.Context.Err() //nolint:errorlint // It is the same value.
	if !ended || !c.claimed || c.question == nil {
		return nil
	}
	c.question.running.Wait()
	if p := s.leftOver.Load(); p != nil && p.Cost == c.Cost && (c.Paused == nil || !c.Paused()) {
		return s.leftOver.Swap(nil)
	}
	return nil
}

func newQuestionScope() *questionScope {
	s := new(questionScope)
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s
}

// scopedContext has the values of a caller, and ends with a questionScope.
type scopedContext struct {
	context.Context
	values context.Context
}

// Value asks the scope first, which knows only the key by which package context finds what cancels it.
func (c scopedContext) Value(key any) any {
	if value := c.Context.Value(key); value != nil {
		return value
	}
	return c.values.Value(key)
}
