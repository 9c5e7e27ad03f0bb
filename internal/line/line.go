package line

import (
	"cmp"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl/internal/collection"
)

// Line is the waiters of one limit. Its hub's lock guards it, and its exported methods are safe on a nil Line.
type Line struct {
	// event is when the line next looks at its front.
	event
	hub *Hub
	// limit is set for a local line, and pacing for a remote one.
	limit  Limit
	pacing *pacing
	// callers, if set, holds the goroutines that wait for a local limit and no other. planned has those that do so under a plan, by its name.
	callers *callers
	planned collection.Map[string, *callers]

	// parties holds those that are not parked, and members counts them all.
	parties collection.Heap[*party]
	members int
	// seen is the front as of the last change.
	seen *place
	// ahead is the tokens that a newcomer waits for: those of the requests that have a turn.
	ahead int64
	// backlog is the tokens that must be given before the line can end.
	backlog atomic.Int64
}

// party takes turns in a line as one: a waiter of goroutines, or all the waiters that one queue has there.
type party struct {
	collection.Position
	line *Line
	turn uint64
	// headroom is that of its first waiter.
	headroom int64
	places   collection.Heap[*place]
	// parked is set while the queue has no worker to spare. The party keeps its turn, and the line goes on without it.
	// It lasts until one of the queue's waiters is not Busy, or another comes: a worker on loan visits only the lane that it is for.
	parked bool
	// These are the party's shares of the line's sums.
	ahead, backlog int64
}

func (p *party) Before(other *party) bool {
	return p.headroom < other.headroom || p.headroom == other.headroom && p.turn < other.turn
}

// place is a waiter's standing at one of its limits.
type place struct {
	collection.Position
	Part
	waiter *Waiter
	// party is nil unless the waiter stands in the limit's line.
	party *party
	// contended is set if the waiter has stood behind somebody here since its last permit. See [convoy].
	contended bool
}

// isKeeper reports whether the place only keeps the limit's tokens for a request that stands elsewhere.
func (pl *place) isKeeper() bool { return pl.waiter.lane == nil }

func (pl *place) Before(other *place) bool { return pl.waiter.isBefore(other.waiter) }

// isBefore orders the waiters of one queue, or goroutines.
func (w *Waiter) isBefore(other *Waiter) bool {
	byPriority := cmp.Compare(other.want.Priority, w.want.Priority)
	return cmp.Or(byPriority, cmp.Compare(w.headroom, other.headroom), cmp.Compare(w.turnInQueue(), other.turnInQueue())) < 0
}

// Queue is what the waiters of one queue have in common. The zero Queue is ready.
type Queue struct {
	parties collection.Map[*Line, *party]
}

// partyIn returns the queue's party in a line, or nil. A nil Queue has none.
func (q *Queue) partyIn(l *Line) *party {
	if q == nil {
		return nil
	}
	return q.parties.Get(l)
}

func newLine(h *Hub) *Line {
	l := &Line{hub: h}
	l.action = l
	return l
}

// Backlog returns the tokens that the line waits for. It takes no lock.
func (l *Line) Backlog() int64 {
	if l == nil {
		return 0
	}
	return l.backlog.Load()
}

// CatchUp gives out the permits that are due.
func (l *Line) CatchUp() {
	if l != nil {
		l.hub.lock().unlock()
	}
}

// UntilNextLook returns how long the front has yet to wait at this limit, or [VagueRetry] if that is less or not known.
func (l *Line) UntilNextLook() time.Duration {
	h := l.hub.lock()
	defer h.unlock()
	if !l.InHeap() {
		return VagueRetry
	}
	return max(l.due-h.now, VagueRetry)
}

// Wake has the line look at its limit again. It must follow any change that can bring a permit nearer, or rule one out.
func (l *Line) Wake() {
	if l != nil {
		h := l.hub.lock()
		defer h.unlock()
		h.touch(l)
	}
}

// front returns the place whose turn it is, or nil.
func (l *Line) front() *place {
	if l == nil || l.parties.Len() == 0 {
		return nil
	}
	return l.parties.First().places.First()
}

// touch has a line look at its front before the lock is released.
func (h *Hub) touch(l *Line) { h.schedule(&l.event, h.at, false) }

func (l *Line) fire(h *Hub) {
	switch front := l.front(); {
	case l.pacing != nil:
		l.pacing.serve(h, l)
	case front != nil && !front.isKeeper():
		h.serve(front.waiter)
	case l.members == 0 && l.limit.Line() == l:
		l.limit.SetLine(nil)
	}
}

// stand puts a waiter's place into a line, at the waiter's turn.
func (h *Hub) stand(pl *place, l *Line) {
	if pl.party != nil && pl.party.line == l {
		return
	}
	h.stepOut(pl)
	w := pl.waiter
	p := w.queue.partyIn(l)
	if p == nil {
		p = &party{line: l, turn: w.turn}
		l.members++
		if w.queue != nil {
			w.queue.parties.Put(l, p)
		}
	}
	pl.party, p.turn, p.parked = p, min(p.turn, w.seniority()), false
	h.reorder(pl)
}

func (h *Hub) stepOut(pl *place) {
	p := pl.party
	if p == nil {
		return
	}
	pl.party = nil
	p.places.Remove(pl)
	if p.places.Len() == 0 {
		p.line.members--
		if q := pl.waiter.queue; q != nil {
			q.parties.Delete(p.line)
		}
	}
	h.update(p)
}

// reorder must follow any change to the turn or the want of a place's waiter.
func (h *Hub) reorder(pl *place) {
	if p := pl.party; p != nil {
		p.places.Place(pl)
		h.update(p)
	}
}

// update brings a line's order and sums in step with a party that has changed.
func (h *Hub) update(p *party) {
	l := p.line
	var ahead, backlog int64
	if first := p.places.First(); first == nil || p.parked {
		l.parties.Remove(p)
	} else {
		p.headroom = first.waiter.headroom
		l.parties.Place(p)
		want := &first.waiter.want
		ahead = first.tokens(1, weight(want.Cost))
		backlog = ahead + first.tokens(want.Behind, want.CostBehind)
		if want.Turn != 0 {
			ahead = backlog
		}
		moreAhead, moreBacklog := first.followersTokens()
		ahead, backlog = ahead+moreAhead, backlog+moreBacklog
	}
	if backlog != p.backlog {
		l.backlog.Add(backlog - p.backlog)
	}
	l.ahead += ahead - p.ahead
	p.ahead, p.backlog = ahead, backlog
	if front := l.front(); front != l.seen || l.members == 0 {
		l.seen = front
		h.touch(l)
	}
}

// isBehind reports whether somebody in a line comes before a waiter, which need not stand in it.
func (pl *place) isBehind(l *Line) bool {
	front := l.front()
	if front == nil || front == pl {
		return false
	}
	w := pl.waiter
	own := w.queue.partyIn(l)
	switch {
	case pl.party != nil:
		return true
	case own == front.party:
		return !pl.Before(front)
	}
	return front.party.turn <= w.seniority()
}
