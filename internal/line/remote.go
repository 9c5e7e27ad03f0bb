package line

import (
	"cmp"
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
	hub *Hub
	// These four are as in Asking.
	ask, askForReceipt AskFunc
	policy             func() Policy
	compound           *Compound
	// joined is set once the gate is a part of a compound, whose waiters may then stand in its lines.
	joined atomic.Bool
	// shared is set if others who wait on the gate's limit are likely to find this Remote: the gate is a pointer, or has
	// been looked up twice. Until then it may be a closure that was made for one call, as one of a crowd. See scattered.go.
	shared atomic.Bool
	kind   gateKind

	// caution is how many more permits are not booked for a key's only goroutine, since one has gone unused.
	caution int

	keys collection.Map[string, *remoteKey]
	// keyCount is the length of keys, for those who have no lock.
	keyCount atomic.Int64
}

// Asking is the means to ask a remote gate.
type Asking struct {
	// Ask must refer to the gate.
	Ask AskFunc
	// AskForReceipt is Ask for a queue, whose tasks can settle their costs. It gives the [Listener] the receipt of a permit.
	AskForReceipt AskFunc
	// Policy is nil if the gate has none. It is the user's code.
	Policy func() Policy
	// Compound is nil unless the gate is one.
	Compound *Compound
}

// Policy is what the lines of a remote gate work out from its policy.
type Policy interface {
	// Soonest returns the least time from a limit's next token until it has given so many, that one included.
	// A limit of several rules may be held up by any one of them.
	Soonest(tokens int64) time.Duration
	// Queue returns how many requests a leaky bucket lets wait, or -1.
	Queue() int64
	// Burst returns the greatest cost that can pass.
	Burst() int64
}

// remoteKey is what is known of a key for as long as anyone waits for it.
type remoteKey struct {
	// waiters counts those that are not idle. callers is nil unless goroutines are among them.
	waiters int
	callers *callers
	// limit names the line in which the key's waiters stand. It is nil until the gate has refused.
	limit    any
	headroom int64
	// own is the key's [Key].
	own any
	// last is the latest answer. By it, the key has so many spare tokens, and gets no other before nextAt.
	last   Decision
	spare  int64
	nextAt time.Duration
	// contest is nil unless the gate is a compound, and the key has been refused since its last permit.
	contest *contest
}

// registry finds the Remote of a gate. It holds neither alive, and a Remote holds its gate, so an address is not reused meanwhile.
var registry sync.Map // From gateID to weak.Pointer[Remote].

// RemoteOf returns the lines of a gate, which it makes with adapt if there are none.
func RemoteOf(gate any, adapt func(gate any) Asking) *Remote {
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
		r := newRemote(id, adapt(gate))
		pointer := weak.Make(r)
		if _, lost := registry.LoadOrStore(id, pointer); !lost {
			runtime.AddCleanup(r, func(id gateID) { registry.CompareAndDelete(id, pointer) }, id)
			return r
		}
	}
}

func newRemote(id gateID, a Asking) *Remote {
	r := &Remote{kind: id.gateKind, ask: a.Ask, askForReceipt: a.AskForReceipt, policy: a.Policy, compound: a.Compound}
	r.shared.Store(id.address != 0 || a.Compound != nil)
	if a.Compound != nil {
		r.hub = a.Compound.hub()
	} else {
		r.hub = new(Hub)
	}
	return r
}

// Key returns the name of a key's own limit.
func (r *Remote) Key(key string) Key { return Key{r, key} }

func (r *Remote) newKey(name string) *remoteKey { return &remoteKey{own: r.Key(name)} }

func (r *Remote) newWaiter(q *Queue, lane Lane, key string) *Waiter {
	w := &Waiter{lane: lane, queue: q, hub: r.hub, remote: r, keyName: key, places: make([]place, 1)}
	w.places[0].waiter = w
	return w
}

func (r *Remote) attach(w *Waiter) {
	w.key = r.keys.Get(w.keyName)
	if w.key == nil {
		w.key = r.newKey(w.keyName)
		r.keys.Put(w.keyName, w.key)
		r.keyCount.Add(1)
	}
	w.key.waiters++
}

func (r *Remote) detach(h *Hub, w *Waiter) {
	w.key.waiters--
	if w.key.waiters == 0 {
		h.letGo(w.key)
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
	l, pl := r.lineOf(h, w.key), &w.places[0]
	if w.headroom != w.key.headroom {
		w.headroom = w.key.headroom
		h.reorder(pl)
	}
	h.stand(pl, l)
	if l.front() == pl && (w.want.Cost != cost || !l.InHeap()) {
		h.touch(l)
	}
}

func (r *Remote) lineOf(h *Hub, key *remoteKey) *Line {
	limit := cmp.Or(key.limit, key.own)
	l := h.remoteLines.Get(limit)
	if l == nil {
		l = newLine(h)
		l.pacing = &pacing{remote: r, limit: limit, window: 1}
		h.remoteLines.Put(limit, l)
		h.touch(l) // It ends again if nobody comes to stand in it.
	}
	return l
}

// Wait blocks until a goroutine has its permit, or cannot have one.
func (r *Remote) Wait(c Call, keyName string) Result {
	me := newCaller(&c)
	var policy Policy
	if r.policy != nil {
		policy = r.policy()
	}
	var first *question
	limits := r.limitsOf(keyName)
	switch {
	case r.keyCount.Load() == 0 && limits == nil || !r.mustQueue(keyName, me, limits, policy),
		r.compound != nil && r.compound.Exceeds(keyName, me.Cost):
		// With nobody to overtake, the caller asks for itself. It books nothing, so a refusal tells the whole wait.
		first = &question{ctx: listen(c.Context), cost: c.Cost, deadline: me.deadline, askedAt: me.since}
		if result, over := r.askFirst(me, keyName, first); over {
			return result
		}
	case r.compound != nil:
		if result, hopeless := r.lookFirst(me, keyName); hopeless {
			return result
		}
	}
	if !r.shared.Load() {
		countUnshared(r.kind, 1)
		defer countUnshared(r.kind, -1)
	}
	result := r.waitInLine(me, keyName, first, limits, policy)
	if interrupted, ok := errors.AsType[*Panic](result.Err); ok {
		interrupted.resume()
	}
	return result
}

// askFirst asks a caller's own question, and reports whether that has ended its wait.
func (r *Remote) askFirst(me *caller, keyName string, q *question) (_ Result, over bool) {
	var err error
	q.answer, err = r.ask(q.ctx, keyName, me.Cost, 0)
	switch d := q.answer; {
	case err != nil:
		return Result{Err: err}, true
	case d.Allowed && d.Delay > 0 && !precise.Sleep(me.Context, d.Delay):
		return Result{Err: me.Context.Err()}, true
	case d.Allowed && me.Paused != nil && me.Paused():
		if q.ctx.receipt != nil {
			q.ctx.receipt.GiveBack()
		}
		return Result{Err: ErrPaused}, true
	}
	return Result{Decision: q.answer, Cost: me.Cost, Receipt: q.ctx.receipt}, q.answer.IsFinal()
}

// mustQueue reports whether others wait for a key, or for one of its limits. A request that looks impossible or hopeless asks for itself
// all the same, as credit may have been bought since the last answer. It cannot take a token that the front could have had by that answer.
func (r *Remote) mustQueue(keyName string, me *caller, limits []Cause, policy Policy) bool {
	h := r.hub.lock()
	defer h.unlock()
	key := r.keys.Get(keyName)
	switch {
	case me.Cost <= 0:
		return false
	case key == nil:
		return h.firstBusy(limits) != nil && (policy == nil || me.Cost <= policy.Burst())
	case r.compound != nil: // It has a look first.
		return true
	case me.Cost > key.last.Limit && key.last.Limit != 0:
		return false
	}
	return me.Cost <= key.spare || key.nextAt <= max(me.deadline, h.now+recheck)
}

// waitInLine is Wait after the caller's own question, if it asked one.
func (r *Remote) waitInLine(me *caller, keyName string, first *question, limits []Cause, policy Policy) Result {
	h := r.hub.lock()
	key := r.keys.Get(keyName)
	known := key != nil
	if !known {
		key = r.newKey(keyName)
	}
	if busy := h.firstBusy(limits); busy != nil && !known && first == nil {
		key.limit, key.headroom = busy.Limit, busy.Headroom
	}
	if first != nil {
		key.noteRefusal(first, false)
	}
	patience := me.patienceAt(me.since)
	if d, err := key.forecast(me, first, policy, h.now); err != nil {
		h.unlock()
		return Result{Decision: d, Err: err, Receipt: first.receipt()}
	}
	if !known {
		r.keys.Put(keyName, key)
		r.keyCount.Add(1)
	}
	group := key.group(r, keyName)
	if first != nil && key.limit == nil {
		first.waiter = group.waiter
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
	key.last, key.spare, key.nextAt, key.contest = *d, d.Remaining, at, nil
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
