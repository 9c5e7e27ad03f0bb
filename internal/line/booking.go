package line

import "time"

// BookFront books the permit of the line's front ahead of its time. Whoever is about to book at the limit calls it first,
// or a stream of bookings would starve the line.
func (l *Line) BookFront() {
	if l == nil {
		return
	}
	h := l.hub.lock()
	defer h.unlock()
	for front := l.front(); front != nil && !front.isKeeper(); front = l.front() {
		booked := h.book(front)
		h.serve(front.waiter)
		if booked || l.front() == front {
			return
		}
	}
}

// booking is a permit that a local limit has been charged for ahead of its time. It cannot go back, as another booking follows it.
type booking struct {
	event
	place *place
	// cost is that of the request.
	cost int64
	// charged has a bit for each part that has been, as in Attempt.Skip.
	charged uint64
}

// longestLoan is how long a limit that is ready can be booked for a waiter whom another limit holds up.
const longestLoan = time.Second

// book reports false if the waiter turns out to want nothing, or to belong in another line.
func (h *Hub) book(pl *place) bool {
	w := pl.waiter
	w.lane.Lock()
	defer w.lane.Unlock()
	if !h.look(w) {
		return false
	}
	attempt := Attempt{Cost: w.want.Cost, Partial: w.want.Partial, From: h.now}
	trial := h.take(w, attempt)
	if trial.At-h.ready[pl.index()] > longestLoan {
		return false
	}
	// A booking makes later requests come after it. So a shared part that is free sooner is left until the permit is due.
	for i := range w.places {
		if other := &w.places[i]; other != pl && other.Shared && trial.At-h.ready[i] > horizon {
			attempt.Skip |= 1 << i
		}
	}
	attempt.Until, attempt.Books = w.want.Deadline, true
	if got := h.take(w, attempt); got.Allowed {
		b := &booking{place: pl, cost: got.Cost, charged: ^attempt.Skip}
		b.action = b
		h.schedule(&b.event, got.At, true)
		w.lane.Claim(got.Cost)
		w.claims++
		h.sendBack(w)
	}
	return true
}

func (b *booking) fire(h *Hub) {
	if !b.deliver(h) && !b.place.Paused() {
		b.passOn(h)
	}
	h.refresh(b.place.waiter)
}

// deliver charges the waiter's other parts, and reports whether it took the permit.
func (b *booking) deliver(h *Hub) bool {
	w := b.place.waiter
	w.lane.Lock()
	defer w.lane.Unlock()
	w.claims--
	if !anyPaused(w.limits) {
		if got := h.take(w, Attempt{Cost: b.cost, From: h.at, Until: h.at, Skip: b.charged, Describe: true}); got.Allowed {
			return w.lane.Grant(h.now, Permit{Decision: got.Decision, Cost: b.cost, At: h.at, Claimed: true, Receipt: got.Receipt})
		}
	}
	w.lane.Unclaim(h.now, b.cost)
	return false
}

// passOn gives the permit to whoever is at the front now, if that needs no other limit and no more tokens.
func (b *booking) passOn(h *Hub) {
	front := b.place.Line().front()
	if front == nil || front.isKeeper() || len(front.waiter.places) > 1 {
		return
	}
	w := front.waiter
	w.lane.Lock()
	defer w.lane.Unlock()
	if h.look(w) && w.want.Cost > 0 && front.tokens(1, w.want.Cost) <= b.place.tokens(1, b.cost) {
		got := h.take(w, Attempt{Cost: w.want.Cost, From: h.at, Until: h.at, Skip: 1, Describe: true})
		w.lane.Grant(h.now, Permit{Decision: got.Decision, Cost: w.want.Cost, At: h.at, Receipt: got.Receipt})
		h.touch(front.party.line)
		h.sendBack(w)
		h.look(w)
	}
}
