package line

import (
	"errors"
	"slices"
	"time"

	"github.com/pawl/pawl/internal/tick"
)

// mostInARow bounds the permits that are given under one hold of a lane's lock.
const mostInARow = 256

func newLocalWaiter(q *Queue, lane Lane, limits Limits) *Waiter {
	parts := limits.Parts()
	w := &Waiter{lane: lane, queue: q, hub: hubOf(parts), limits: limits, places: make([]place, len(parts))}
	for i, part := range parts {
		w.places[i] = place{Part: part, waiter: w}
	}
	return w
}

// index returns the number of a place among its waiter's.
func (pl *place) index() int {
	i := 0
	for &pl.waiter.places[i] != pl {
		i++
	}
	return i
}

// line returns the line of a local place, if its limit has one.
func (pl *place) line() *Line {
	if pl.party != nil {
		return pl.party.line
	}
	return pl.Line()
}

// serve gives a local waiter its permits for as long as they are due and it is its turn, and then has it stand where it must.
func (h *Hub) serve(w *Waiter) {
	w.lane.Lock()
	defer w.lane.Unlock()
	for served := 0; h.look(w); served++ {
		want := &w.want
		w.takeQueuesTurn()
		behind := w.firstLineBehind()
		if behind >= 0 && len(w.places) == 1 {
			h.standAt(&w.places[0])
			return
		}
		attempt := Attempt{
			Cost: want.Cost, Partial: want.Partial, Describe: want.Describe,
			From: max(h.at, want.Since), Until: min(h.nextEvent(), want.Deadline),
		}
		if behind >= 0 || served >= mostInARow {
			attempt.Until = 0
		}
		got := h.take(w, attempt)
		switch {
		case got.Allowed:
			h.at = got.At
			w.lane.Grant(h.now, Permit{Decision: got.Decision, Cost: got.Cost, At: got.At, Receipt: got.Receipt})
			h.sendBack(w)
		case got.Never || got.Full && w.queue == nil: // A queue waits for room in the table.
			w.lane.Claim(want.Cost)
			w.lane.Fail(want.Cost, got.Decision, nil)
		case got.At > want.Deadline:
			w.lane.Claim(want.Cost)
			w.lane.Fail(want.Cost, got.Decision, ErrLate)
		default:
			h.await(w, &got, attempt.From, behind)
			return
		}
	}
}

// take tries a waiter's limits. Until the next try, h.ready has the time from which each allows the request.
func (h *Hub) take(w *Waiter, a Attempt) Outcome {
	h.ready = zeroed(h.ready, len(w.places))
	a.Ready = h.ready
	return w.limits.Take(a)
}

// zeroed returns so many zeros, in the memory of s if they fit.
func zeroed[T any](s []T, length int) []T { return append(s[:0], make([]T, length)...) }

// takeQueuesTurn has a waiter that stands first for its queue in one line use the queue's turn in all.
// Otherwise the fronts of two lines could each be behind the other, and change places for ever.
func (w *Waiter) takeQueuesTurn() {
	if w.queue == nil || len(w.places) == 1 {
		return
	}
	for i := range w.places {
		if pl := &w.places[i]; pl.party != nil && pl.party.places.First() == pl {
			w.queuesTurn = min(w.seniority(), pl.party.turn)
		}
	}
}

// firstLineBehind returns the index of a part where it is not the waiter's turn, or -1.
func (w *Waiter) firstLineBehind() int {
	for i := range w.places {
		if pl := &w.places[i]; pl.isBehind(pl.line()) {
			return i
		}
	}
	return -1
}

// await has a waiter stand at the part that holds it up: the last to have its tokens, or else one where it is behind others.
//
// If it always left the other lines, parts that are busy by turns would never be ready together. So it stays at a part that is ready
// if the wait is no longer than that part needs for the request anyway: of any two parts, the slower is then kept while the faster
// is awaited. It keeps none while it is behind somebody, so waiters cannot hold one another up in a circle.
func (h *Hub) await(w *Waiter, got *Outcome, from time.Duration, behind int) {
	awaited := slices.Index(h.ready, got.At)
	if got.At <= from && behind >= 0 {
		awaited = behind
	}
	h.standAt(&w.places[awaited])
	stays := behind < 0 && w.places[awaited].party.line.front() == &w.places[awaited]
	for i := range w.places {
		pl := &w.places[i]
		if pl.party == nil {
			continue
		}
		if i != awaited && (!stays || h.ready[i] > from || got.At-from > pl.Refill(pl.tokens(1, got.Cost))) {
			h.stepOut(pl)
		} else if l := pl.party.line; l.front() == pl && (got.At > from || behind < 0) {
			h.schedule(&l.event, got.At, !w.canBatch(awaited, got.Limit))
			l.slack = pl.Refill(l.Backlog()-pl.tokens(1, weight(got.Cost))) / 4
		}
	}
	h.joinConvoy(&w.places[awaited])
}

// canBatch reports whether the permits of a whole batch can be given late and together: the lane can use them, or the burst keeps them.
func (w *Waiter) canBatch(part int, burst int64) bool {
	pl := &w.places[part]
	usable := int64(tick.Mul(uint64(w.want.AtOnce), uint64(pl.tokens(1, w.want.Cost))))
	return usable > 0 && pl.Refill(max(usable, burst)) >= 2*Batch
}

// standAt puts a local place into its limit's line.
func (h *Hub) standAt(pl *place) {
	if pl.party == nil {
		h.stand(pl, h.lineOf(pl.Limit))
	}
}

// lineOf returns the line of a limit, which it makes if need be. A new line looks at the limit, as a change before then woke nobody.
func (h *Hub) lineOf(limit Limit) *Line {
	l := limit.Line()
	if l == nil {
		l = newLine(h)
		l.limit = limit
		limit.SetLine(l)
		h.touch(l)
	}
	return l
}

// Wait blocks until a goroutine has its permit from some local limits, or cannot have one.
//
// Every goroutine that waits must grow its stack to the deepest call from here. So large values live in the caller and
// the hub, and each step has a function of its own, whose frame is gone when the next begins.
func Wait(c Call, limits Limits) Result {
	me := newCaller(&c)
	hub := hubOf(limits.Parts())
	h := hub.lock()
	patience := me.patienceAt(h.now)
	if !h.forecast(me, patience, limits) {
		h.unlock()
		return me.result
	}
	me.result = Result{}
	group := h.groupFor(limits)
	// Time spent waiting for the lock counts too. Otherwise a crowd at the lock would get one permit for each hold of it,
	// however many were due.
	h.at = max(me.since, h.now-Lookback)
	group.enter(h, me)
	h.unlock()
	group.wait(me)
	if errors.Is(me.result.Err, ErrLate) {
		h = hub.lock()
		h.forecast(me, patience, limits)
		h.unlock()
		me.result.refuseAsLate()
	}
	return me.result
}

// groupFor returns the goroutines that wait for the same limits, ready for one more.
//
// At a single limit, each has its own turn. At several, they take turns as one, so that keys take turns at a limit that they share.
func (h *Hub) groupFor(limits Limits) *callers {
	newGroup := func() *callers {
		g := &callers{ownTurns: limits.Name() == ""}
		g.waiter = newLocalWaiter(nil, g, limits)
		return g
	}
	if name := limits.Name(); name != "" {
		g := h.groups.Get(name)
		if g == nil {
			g = newGroup()
			g.emptied = func() { h.root().groups.Delete(name) }
			h.groups.Put(name, g)
		}
		return g
	}
	l, plan := h.lineOf(limits.Parts()[0].Limit), limits.Plan()
	if plan == "" {
		if l.callers == nil {
			l.callers = newGroup()
		}
		return l.callers
	}
	g := l.planned.Get(plan)
	if g == nil {
		g = newGroup()
		g.emptied = func() { l.planned.Delete(plan) }
		l.planned.Put(plan, g)
	}
	return g
}

// forecast decides for a newcomer, counting those who have their turn before it. It sets the caller's result,
// and reports whether the permit can come in time.
func (h *Hub) forecast(me *caller, maxWait time.Duration, limits Limits) bool {
	me.result.Decision, me.result.Err = limits.Forecast(&me.Call, maxWait, h.tokensAhead(maxWait, limits))
	return me.result.Err == nil && me.result.Allowed
}

// tokensAhead returns what each part must give before a newcomer's turn.
func (h *Hub) tokensAhead(maxWait time.Duration, limits Limits) []int64 {
	h.ahead = zeroed(h.ahead, len(limits.Parts()))
	ahead, group := h.ahead, h.groups.Get(limits.Name())
	for i, part := range limits.Parts() {
		if l := part.Line(); l != nil {
			ahead[i] = l.ahead
		}
		if group == nil {
			continue
		}
		ahead[i] += part.tokens(int64(group.waiting.len()), group.waiting.cost)
		if w := group.waiter; w.places[i].isCounted() {
			ahead[i] -= part.tokens(1, weight(w.want.Cost)) // The first of the group has been counted twice.
		}
		if maxWait != tick.Never {
			ahead[i] += part.Line().laterRounds(group, group.waiter.places[i].party, maxWait)
		}
	}
	return ahead
}

// partiesToCount bounds the work of a forecast. Too low a count only makes a hopeless waiter fail later.
const partiesToCount = 64

// laterRounds returns the tokens that other keys get, besides their next permits, while a group's callers have their turns.
// own is the group's party, if it stands in the line. It counts only the keys whose other limits surely let them keep up within the given time.
func (l *Line) laterRounds(group *callers, own *party, within time.Duration) (tokens int64) {
	if l == nil {
		return 0
	}
	parties := l.parties.Items()
	for _, p := range parties[:min(len(parties), partiesToCount)] {
		pl := p.places.First()
		w := pl.waiter
		rounds := int64(group.waiting.len())
		if own == nil || !p.Before(own) {
			rounds--
		}
		rounds = min(rounds, w.want.Behind)
		if p == own || w.want.Turn != 0 || rounds <= 0 {
			continue
		}
		cost := rounds
		if each := weight(w.want.Cost); w.want.CostBehind == each*w.want.Behind {
			cost *= each
		}
		if !slices.ContainsFunc(w.places, func(other place) bool { return other.party != p && other.Refill(other.tokens(rounds, cost)) > within }) {
			tokens += pl.tokens(rounds, cost)
		}
	}
	return tokens
}
