package line

import (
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
		got := w.limits.Take(attempt)
		switch {
		case got.Allowed:
			h.at = got.At
			w.lane.Grant(h.now, Permit{Decision: got.Decision, Cost: got.Cost, At: got.At})
			h.sendBack(w)
		case got.Never || got.Full && w.queue == nil: // A queue waits for room in the table.
			w.lane.Claim()
			w.lane.Fail(want.Cost, got.Decision, nil)
		case got.At > want.Deadline:
			w.lane.Claim()
			w.lane.Fail(want.Cost, got.Decision, ErrLate)
		default:
			h.await(w, &got, attempt.From, behind)
			return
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
// and is its own. It stays at a shared one if the wait is no longer than that part needs for the request anyway:
// of any two parts, the slower is then kept while the faster is awaited.
func (h *Hub) await(w *Waiter, got *Outcome, from time.Duration, behind int) {
	awaited := slices.Index(got.Ready[:len(w.places)], got.At)
	if got.At <= from && behind >= 0 {
		awaited = behind
	}
	h.standAt(&w.places[awaited])
	for i := range w.places {
		pl := &w.places[i]
		if pl.party == nil {
			continue
		}
		if i != awaited && !pl.Own && (behind >= 0 || got.Ready[i] > from || got.At-from > pl.Refill(pl.tokens(1, got.Cost))) {
			h.stepOut(pl)
		} else if l := pl.party.line; l.front() == pl && (got.At > from || behind < 0) {
			h.schedule(&l.event, got.At, !w.canBatch(awaited, got.Limit))
		}
	}
}

// canBatch reports whether the permits of a whole batch can be given late and together: the lane can use them, or the burst keeps them.
func (w *Waiter) canBatch(part int, burst int64) bool {
	pl := &w.places[part]
	usable := int64(tick.Mul(uint64(w.want.AtOnce), uint64(pl.tokens(1, w.want.Cost))))
	return usable > 0 && pl.Refill(max(usable, burst)) >= 2*Batch
}

// standAt puts a local place into its limit's line. A new line looks at the limit once more, as a change before then woke nobody.
func (h *Hub) standAt(pl *place) {
	l := pl.line()
	if l == nil {
		l = newLine(h)
		l.limit = pl.Limit
		pl.SetLine(l)
	}
	h.stand(pl, l)
}

// Wait blocks until a goroutine has its permit from some local limits, or cannot have one.
func Wait(c Call, limits Limits) Result {
	parts := limits.Parts()
	h := hubOf(parts).lock()
	var group *callers
	var name string
	if len(parts) > 1 {
		// Only the first of a key's goroutines stands in the lines, so that keys take turns at a limit that they share.
		name = limits.Name()
		group = h.groups.Get(name)
	}
	me := newCaller(c, h.now)
	forecast := func(maxWait time.Duration) (Decision, error) {
		return limits.Forecast(&me.Call, maxWait, tokensAhead(parts, group))
	}
	patience := me.deadline - h.now
	if d, err := forecast(patience); err != nil || !d.Allowed {
		h.unlock()
		return Result{Decision: d, Err: err}
	}
	if group == nil {
		group = new(callers)
		group.waiter = newLocalWaiter(nil, group, limits)
		if name != "" {
			h.groups.Put(name, group)
			group.emptied = func() { h.root().groups.Delete(name) }
		}
	}
	result := group.wait(h, me)
	if result.Err == ErrLate { //nolint:errorlint // It is never wrapped.
		h = h.lock()
		defer h.unlock()
		d, _ := forecast(patience)
		result.Decision = refusal(d)
	}
	return result
}

// tokensAhead returns, for each part, the tokens that a newcomer to a group would wait for. The group may be nil.
func tokensAhead(parts []Part, group *callers) (ahead [MaxParts]int64) {
	for i, part := range parts {
		if l := part.Line(); l != nil {
			ahead[i] = l.ahead
		}
		if group == nil {
			continue
		}
		ahead[i] += part.tokens(int64(group.waiting.Len()), group.cost)
		if p := group.waiter.places[i].party; p != nil {
			ahead[i] -= p.ahead // The first of the group has been counted twice.
		}
	}
	return ahead
}

// refusal turns the forecast for a request that has run out of time into its answer.
func refusal(d Decision) Decision {
	if !d.Never {
		d.RetryAfter = max(d.RetryAfter, d.Delay, VagueRetry)
	}
	d.Allowed, d.Delay = false, 0
	return d
}
