package line

import "github.com/pawl/pawl/internal/collection"

// convoy is the waiters that have stood behind others at the same two or more limits, such as all the users of a joint
// of requests and tokens. Those limits hold the oldest up by turns. If each of the others followed it from line to line,
// a permit would cost as many tries as there are waiters.
//
// So only the first of them, the leader, stands in a line: that of one of those limits. The followers need that limit
// too and come after the leader there, so none of them could be served. They stand nowhere, and count in that line's sums.
//
// A waiter leaves its convoy whenever the hub looks at it, and joins again if it must go on waiting. So the code that
// serves it sees an ordinary waiter, and a follower's turn never changes.
type convoy struct {
	name convoyName
	// head is where the leader stands.
	head      *place
	followers collection.Heap[*membership]
	// demands has the followers' sums at each contended place, in order.
	demands []demand
}

// convoyName is equal for the waiters of one queue, or for goroutines, that have the same contended places.
type convoyName struct {
	// before is the name for the places before this one, and for the first place the *Queue.
	before any
	limit  LimitID
}

// demand is the tokens of the followers' next requests, and of their others.
type demand struct{ first, behind int64 }

// membership is a waiter's part in convoys. A waiter has one once two of its places are contended.
type membership struct {
	collection.Position
	waiter *Waiter
	name   convoyName
	// convoy is the one that it leads or follows, or nil.
	convoy *convoy
}

func (m *membership) Before(other *membership) bool { return m.waiter.isBefore(other.waiter) }

// noteContended records that the waiter stands behind somebody at a place.
func (pl *place) noteContended() {
	if pl.contended {
		return
	}
	pl.contended = true
	w := pl.waiter
	count := 0
	for i := range w.places {
		if w.places[i].contended {
			count++
		}
	}
	if count < 2 {
		return
	}
	var name any = w.queue
	for i := range w.places {
		if other := &w.places[i]; other.contended {
			name = convoyName{before: name, limit: other.ID()}
		}
	}
	w.membership = &membership{waiter: w, name: name.(convoyName)}
}

// convoy returns the one that the waiter leads or follows, or nil.
func (w *Waiter) convoy() *convoy {
	if w.membership == nil {
		return nil
	}
	return w.membership.convoy
}

// placeOf returns a member's own place at the limit where the leader stands.
func (c *convoy) placeOf(w *Waiter) *place {
	// Members have their contended places in the same order, whatever others lie between them.
	leader, own := c.head.waiter.places, w.places
	for {
		switch {
		case !leader[0].contended:
			leader = leader[1:]
		case !own[0].contended:
			own = own[1:]
		case &leader[0] == c.head:
			return &own[0]
		default:
			leader, own = leader[1:], own[1:]
		}
	}
}

// joinConvoy is for a waiter that has just come to stand at the place that holds it up.
func (h *Hub) joinConvoy(pl *place) {
	w := pl.waiter
	if pl.party.line.front() != pl {
		pl.noteContended()
	}
	if w.membership == nil || !pl.contended {
		return
	}
	c := h.convoys.Get(w.membership.name)
	if c == nil {
		w.membership.convoy = &convoy{name: w.membership.name, head: pl}
		h.convoys.Put(w.membership.name, w.membership.convoy)
		return
	}
	w.membership.convoy = c
	later := w
	if leader := c.head.waiter; w.isBefore(leader) {
		c.head, later = pl, leader
	}
	for i := range later.places {
		h.stepOut(&later.places[i])
	}
	c.followers.Place(later.membership)
	h.count(c, later, 1)
}

// leaveConvoy has a follower stand behind its leader. If the waiter is the leader, the first follower does, and leads.
func (h *Hub) leaveConvoy(w *Waiter) {
	c := w.convoy()
	if c == nil {
		return
	}
	head, leaving := c.head, w.membership
	w.membership.convoy = nil
	if head.waiter == w {
		leaving = c.followers.First()
	}
	if leaving == nil {
		h.convoys.Delete(c.name)
		return
	}
	c.followers.Remove(leaving)
	pl := c.placeOf(leaving.waiter)
	if w.queue == nil {
		h.stand(pl, head.party.line)
	} else {
		pl.party = head.party // Not by stand, which could give the queue an older turn than it has.
		h.reorder(pl)
	}
	if head.waiter == w {
		c.head = pl
		h.update(head.party)
	}
	h.count(c, leaving.waiter, -1)
}

// count adds a follower's requests to the sums of its convoy and of the leader's line, or with a sign of -1 takes them off.
func (h *Hub) count(c *convoy, w *Waiter, sign int64) {
	if w.queue != nil {
		return // A line counts one request of a queue, however many keys that has.
	}
	contended := 0
	for i := range w.places {
		if pl := &w.places[i]; pl.contended {
			if contended == len(c.demands) {
				c.demands = append(c.demands, demand{})
			}
			c.demands[contended].first += sign * pl.tokens(1, weight(w.want.Cost))
			c.demands[contended].behind += sign * pl.tokens(w.want.Behind, w.want.CostBehind)
			contended++
		}
	}
	h.update(c.head.party)
}

// followersTokens returns what the followers that a place stands for add to its line's ahead and backlog.
func (pl *place) followersTokens() (ahead, backlog int64) {
	c := pl.waiter.convoy()
	if c == nil || c.head != pl || c.demands == nil {
		return 0, 0
	}
	demands := c.demands
	for i := range pl.waiter.places[:pl.index()] {
		if pl.waiter.places[i].contended {
			demands = demands[1:]
		}
	}
	return demands[0].first, demands[0].first + demands[0].behind
}

// isCounted reports whether the waiter's requests are in the sums of the place's line.
func (pl *place) isCounted() bool {
	c := pl.waiter.convoy()
	return pl.party != nil || c != nil && c.placeOf(pl.waiter) == pl
}

// setBehind changes the count of a waiter's requests behind its first.
func (h *Hub) setBehind(w *Waiter, requests, cost int64) {
	if m := w.membership; m != nil && m.InHeap() {
		h.count(m.convoy, w, -1)
		defer h.count(m.convoy, w, 1)
	}
	w.want.Behind, w.want.CostBehind = requests, cost
	for i := range w.places {
		h.reorder(&w.places[i])
	}
}
