package line

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"github.com/pawl/pawl/internal/collection"
	"github.com/pawl/pawl/internal/precise"
	"github.com/pawl/pawl/internal/tick"
)

// Remote is the lines of one gate that can only be asked.
type Remote struct {
	hub Hub
	ask AskFunc
	// policy is nil if the gate has none. It is the user's code.
	policy func() Policy
	// shared is set if others who wait on the gate's limit are likely to find this Remote: the gate is a pointer, or has
	// been looked up twice. Until then it may be a closure that was made for one call, as one of a crowd. See scattered.go.
	shared atomic.Bool
	kind   gateKind

	// caution is how many more permits are not booked for a key's only goroutine, since one has gone unused.
	caution int

	keys collection.Map[string, *remoteKey]
	// keyCount is the length of keys, for those who have no lock.
	keyCount atomic.Int64
	// lines are known by their limit: what a refusal blamed, or else a *remoteKey, or contested.
	lines collection.Map[any, *Line]
}

// Policy is what the lines of a remote gate work out from its policy.
type Policy interface {
	// Soonest returns the least time from a limit's next token until it has given so many, that one included.
	// A limit of several rules may be held up by any one of them.
	Soonest(tokens int64) time.Duration
	// Queue returns how many requests a leaky bucket lets wait, or -1.
	Queue() int64
}

// remoteKey is what is known of a key for as long as anyone waits for it.
type remoteKey struct {
	// waiters counts those that are not idle. callers is nil unless goroutines are among them.
	waiters int
	callers *callers
	// limit names the line in which the key's waiters stand. It is nil until the gate has refused.
	limit    any
	headroom int64
	// last is the latest answer. By it, the key has so many spare tokens, and gets no other before nextAt.
	last   Decision
	spare  int64
	nextAt time.Duration
}

// registry finds the Remote of a gate. It holds neither alive, and a Remote holds its gate, so an address is not reused meanwhile.
var registry sync.Map // From gateID to weak.Pointer[Remote].

// RemoteOf returns the lines of a gate, which it makes with adapt if there are none. The AskFunc must refer to the gate.
func RemoteOf(gate any, adapt func(gate any) (AskFunc, func() Policy)) *Remote {
	id := identify(gate)
	for {
		entry, found := registry.Load(id)
		if found {
			if r := entry.(weak.Pointer[Remote]).Value(); r != nil {
				if !r.shared.Load() {
					r.shared.Store(true)
				}
				return r
			}
			registry.CompareAndDelete(id, entry)
		}
		r := &Remote{kind: id.gateKind}
		r.shared.Store(id.address != 0)
		r.ask, r.policy = adapt(gate)
		pointer := weak.Make(r)
		if _, lost := registry.LoadOrStore(id, pointer); !lost {
			runtime.AddCleanup(r, func(id gateID) { registry.CompareAndDelete(id, pointer) }, id)
			return r
		}
	}
}

// Ask asks the gate for a permit now, whoever waits.
func (r *Remote) Ask(ctx context.Context, key string, cost int64) (Decision, error) {
	return r.ask(ctx, key, cost, 0)
}

func (r *Remote) newWaiter(q *Queue, lane Lane, key string) *Waiter {
	w := &Waiter{lane: lane, queue: q, hub: &r.hub, remote: r, keyName: key, places: make([]place, 1)}
	w.places[0].waiter = w
	return w
}

func (r *Remote) attach(w *Waiter) {
	w.key = r.keys.Get(w.keyName)
	if w.key == nil {
		w.key = new(remoteKey)
		r.keys.Put(w.keyName, w.key)
		r.keyCount.Add(1)
	}
	w.key.waiters++
}

func (r *Remote) detach(w *Waiter) {
	w.key.waiters--
	if w.key.waiters == 0 {
		r.keys.Delete(w.keyName)
		r.keyCount.Add(-1)
	}
	w.key = nil
}

// enter has a waiter stand in the line of its key, if it wants a permit.
func (r *Remote) enter(h *Hub, w *Waiter) {
	w.lane.Lock()
	defer w.lane.Unlock()
	cost := w.want.Cost
	if !h.look(w) {
		return
	}
	if w.key == nil {
		r.attach(w)
	}
	l, pl := r.lineOf(w.key), &w.places[0]
	if w.headroom != w.key.headroom {
		w.headroom = w.key.headroom
		h.reorder(pl)
	}
	h.stand(pl, l)
	if l.front() == pl && (w.want.Cost != cost || !l.InHeap()) {
		h.touch(l)
	}
}

func (r *Remote) lineOf(key *remoteKey) *Line {
	limit := key.limit
	if limit == nil {
		limit = key
	}
	l := r.lines.Get(limit)
	if l == nil {
		l = newLine(&r.hub)
		l.pacing = &pacing{remote: r, limit: limit, window: 1}
		r.lines.Put(limit, l)
		r.hub.touch(l) // It ends again if nobody comes to stand in it.
	}
	return l
}

// Wait blocks until a goroutine has its permit, or cannot have one.
func (r *Remote) Wait(c Call, keyName string) Result {
	me := newCaller(&c)
	// With nobody to overtake, the caller asks for itself. It books nothing, so a refusal tells the whole wait.
	var first *question
	if r.keyCount.Load() == 0 || !r.mustQueue(keyName, me) {
		first = &question{ctx: listen(c.Context), cost: c.Cost, deadline: me.deadline, askedAt: me.since}
		var err error
		first.answer, err = r.ask(first.ctx, keyName, c.Cost, 0)
		switch d := first.answer; {
		case err != nil:
			return Result{Err: err}
		case d.Allowed && d.Delay > 0 && !precise.Sleep(c.Context, d.Delay):
			return Result{Err: c.Context.Err()}
		case d.Allowed && c.Paused != nil && c.Paused():
			return Result{Err: ErrPaused}
		case d.Allowed || d.Never || d.Full:
			return Result{Decision: d, Cost: c.Cost}
		}
	}
	var policy Policy
	if r.policy != nil {
		policy = r.policy()
	}
	if !r.shared.Load() {
		countUnshared(r.kind, 1)
		defer countUnshared(r.kind, -1)
	}
	result := r.waitInLine(me, keyName, first, policy)
	if interrupted, ok := errors.AsType[*Panic](result.Err); ok {
		interrupted.resume()
	}
	return result
}

// mustQueue reports whether others wait for a key. A request that looks impossible or hopeless asks for itself all the same,
// as credit may have been bought since the last answer. It cannot take a token that the front could have had by that answer.
func (r *Remote) mustQueue(keyName string, me *caller) bool {
	h := r.hub.lock()
	defer h.unlock()
	key := r.keys.Get(keyName)
	if key == nil || me.Cost <= 0 || me.Cost > key.last.Limit && key.last.Limit != 0 {
		return false
	}
	return me.Cost <= key.spare || key.nextAt <= max(me.deadline, h.now+recheck)
}

// waitInLine is Wait after the caller's own question, if it asked one.
func (r *Remote) waitInLine(me *caller, keyName string, first *question, policy Policy) Result {
	h := r.hub.lock()
	key := r.keys.Get(keyName)
	known := key != nil
	if !known {
		key = new(remoteKey)
	}
	if first != nil {
		key.noteRefusal(first, false)
	}
	patience := me.patienceAt(me.since)
	if d, err := key.forecast(me, first, policy, h.now); err != nil {
		h.unlock()
		return Result{Decision: d, Err: err}
	}
	if !known {
		r.keys.Put(keyName, key)
		r.keyCount.Add(1)
	}
	group := key.group(r, keyName)
	if first != nil && key.limit == nil {
		r.route(h, key, first)
	}
	scope := group.questions
	group.enter(h, me)
	h.unlock()
	group.wait(me)
	if scope.ctx.Err() != nil && !me.result.Allowed {
		if permit := scope.finish(me); permit != nil {
			return Result{Decision: permit.Decision, Cost: permit.Cost}
		}
	}
	if me.result.Err == ErrLate { //nolint:errorlint // It is never wrapped.
		h = r.hub.lock()
		defer h.unlock()
		me.since, me.deadline = h.now, tick.Add(h.now, patience)
		me.result.Decision, _ = key.forecast(me, nil, policy, h.now)
		me.result.refuseAsLate()
	}
	return me.result
}

// group returns the key's goroutines, ready for one more.
func (key *remoteKey) group(r *Remote, name string) *callers {
	if key.callers == nil {
		g := new(callers)
		g.waiter, g.emptied = r.newWaiter(nil, g, name), func() { g.questions.cancel() }
		key.callers = g
	}
	g := key.callers
	if g.len() == 0 {
		g.questions = newQuestionScope()
	}
	if g.waiter.key == nil {
		r.attach(g.waiter)
	}
	return g
}

func (key *remoteKey) noteAdmission(d *Decision, at time.Duration) {
	key.last, key.spare, key.nextAt = *d, d.Remaining, at
	if d.Delay > 0 && d.Remaining == 0 {
		key.spare = -1 // The token that comes then is this permit's.
	}
}

// noteRefusal records when the last token of a refused cost comes. If the gate books, its RetryAfter was shorter by the MaxWait.
func (key *remoteKey) noteRefusal(q *question, books bool) {
	key.last, key.spare, key.nextAt = q.answer, q.cost-1, tick.Add(q.askedAt, max(q.answer.RetryAfter, 0))
	if books {
		key.nextAt = tick.Add(key.nextAt, q.maxWait)
	}
}

// forecast returns the refusal that a newcomer would get, and an error unless it has a chance.
func (key *remoteKey) forecast(me *caller, own *question, policy Policy, now time.Duration) (Decision, error) {
	d := Decision{Limit: key.last.Limit, ResetAfter: key.last.ResetAfter}
	tokens, waiting := weight(me.Cost), 0
	if g := key.callers; g != nil {
		tokens, waiting = tokens+g.waiting.cost, g.len()
	}
	at := now
	if tokens > key.spare {
		at = key.nextAt
		if policy != nil {
			at = tick.Add(max(at, now), policy.Soonest(tokens-key.spare))
		}
	}
	if own != nil {
		d = own.answer
		at = max(at, tick.Add(own.askedAt, max(d.RetryAfter, 1)))
	}
	d.RetryAfter = max(at-now, 1)
	switch {
	case at > me.deadline:
		if policy != nil { // Such a gate books, so the same request passes sooner by its MaxWait.
			d.RetryAfter = max(d.RetryAfter-(me.deadline-me.since), 1)
		}
		return d, ErrLate
	case policy != nil && policy.Queue() >= 0 && int64(waiting) >= policy.Queue():
		d.RetryAfter = max(key.nextAt-now, 1)
		return d, ErrQueueFull
	}
	return d, nil
}
