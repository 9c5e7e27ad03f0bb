package limiter

import (
	"cmp"
	"slices"
	"time"

	"github.com/pawl/pawl/internal/line"
	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/table"
	"github.com/pawl/pawl/internal/tick"
)

// This file is the general path of layers. A transaction holds the state of each, works on them all at one instant, and releases them.

// sharedReach is how long a booking may keep a shared limit from its other users.
const sharedReach = 2 * time.Millisecond

// keyless is the key of a Limiter.
var keyless table.ID

// cell is a state within a transaction, and the op that runs on it.
type cell struct {
	op   op
	held held
	// layer is the index of the layer that the cell is for. twins has a bit for each further one, as a quota's capacity can have.
	layer int
	twins uint64
	// wait is how long this limit alone would make the request wait.
	wait time.Duration
	// apart is set if the state is not kept, and so needs no holding. isNew is set if the key was added for the transaction.
	apart, isNew bool
}

// transaction has its cells in the order in which they are held.
type transaction struct {
	layers []Layer
	cells  []cell
}

// begin returns the transaction of some layers, with its cells in storage, which is zero, if they fit. It holds nothing yet.
func begin(layers []Layer, storage []cell) transaction {
	var indexes [MaxLayers]uint8
	order := indexes[:len(layers)]
	for i := range order {
		order[i] = uint8(i)
	}
	if len(order) > 1 {
		slices.SortFunc(order, func(a, b uint8) int { return compareLimits(&layers[a], &layers[b]) })
	}
	cells := slices.Grow(storage[:0], len(layers))
	for n, i := range order {
		l := &layers[i]
		if l.Terms&isCapacity == 0 || n == 0 || l.Store != layers[order[n-1]].Store {
			cells = cells[:len(cells)+1] // A cell is large, and is filled in where it lies to keep a waiter's stack small.
			c := &cells[len(cells)-1]
			c.layer, c.op.n, c.op.spare = int(i), l.Cost, l.spare()
			continue
		}
		c := &cells[len(cells)-1]
		c.twins, c.op.n, c.op.spare = c.twins|1<<i, tick.Sum(c.op.n, max(l.Cost, 0)), min(c.op.spare, l.spare())
	}
	return transaction{layers, cells}
}

func compareLimits(a, b *Layer) int {
	return cmp.Or(cmp.Compare(a.Store.order(), b.Store.order()), a.Key.Compare(b.Key))
}

// mostRounds is how often a key may be added, and be evicted again before it is held. A table that does so more often has no room for it.
const mostRounds = 4

// hold holds every state, for a verb that is asked at the given time, or in the present for nil.
//
// The holder of a word must not wait for another, nor for a lock, whose owner may be waiting for the first. So each is only tried.
// If one fails, all are let go, those that are left are waited for, added or moved one at a time, and it all begins again.
func (t *transaction) hold(verb Verb, at *time.Time) {
	for i := range t.cells {
		c, l := &t.cells[i], &t.layers[t.cells[i].layer]
		c.op.verb, c.op.hasTime = verb, at != nil
		if at != nil {
			c.op.now = sinceEpoch(*at, Start(l.Store))
		}
	}
	for round := 0; ; round++ {
		count := t.tryHold()
		if count == len(t.cells) {
			return
		}
		for i := range t.cells[:count] {
			t.cells[i].held.release()
		}
		for i := count; i < len(t.cells); i++ {
			if c := &t.cells[i]; !c.apart {
				t.prepare(c, round < mostRounds+len(t.cells))
			}
		}
	}
}

// tryHold holds the cells in order until one fails, and returns their number.
func (t *transaction) tryHold() int {
	for i := range t.cells {
		c, l := &t.cells[i], &t.layers[t.cells[i].layer]
		if c.apart {
			continue
		}
		var ok bool
		c.held, ok = l.Store.tryHold(l.Key, c.op.access(tick.Max))
		if !ok {
			return i
		}
	}
	return len(t.cells)
}

// prepare does what it takes for the next try at a cell to succeed, and lets it go again.
func (t *transaction) prepare(c *cell, mayAdd bool) {
	l := &t.layers[c.layer]
	c.held = l.Store.hold(l.Key, c.op.access(tick.Max), c.op.time())
	c.apart, c.isNew = c.held.word == nil, c.isNew || c.held.isNew
	if c.apart || mayAdd || !c.held.isNew {
		c.held.release()
		return
	}
	noRoom := held{State: c.held.Clone(), pausedUntil: c.held.pausedUntil, full: true, admitWhenFull: c.held.admitWhenFull}
	c.held.release()
	c.held, c.apart = noRoom, true
}

// enter makes the states ready, as of a time on the scale of line.Now, unless hold has been given one.
func (t *transaction) enter(now time.Duration) {
	for i := range t.cells {
		c, l := &t.cells[i], &t.layers[t.cells[i].layer]
		if !c.op.hasTime {
			c.op.now = now - epochOf(l.Store)
		}
		c.op.pausedUntil = c.held.pausedUntil
		if displaced := c.held.enter(max(c.op.now, 0)); displaced {
			l.Store.voidTickets(l.Key, c.held.usedUntil())
		}
		if l.Terms&isAccount != 0 {
			c.op.spare = c.held.account().Spendable()
		}
	}
}

// take charges a cell for a permit that acts at the given time, as of now. ahead is set if that time has not come.
func (t *transaction) take(c *cell, now, act time.Duration, ahead bool) {
	l := &t.layers[c.layer]
	if l.Terms&isAccount != 0 {
		credit := c.held.debit(now, c.op.n)
		l.marks[creditMark], c.op.spare = uint64(credit), c.op.spare-credit
		return
	}
	if ahead {
		l.Store.noteBooking(l.Key, act)
	}
	c.op.book(&c.held.State, now, act)
	c.held.charged(max(c.op.now, 0), c.op.n)
}

// end gives each layer the decision of its cell and, if it is charged, a receipt for a take at the op's time. It releases the states.
func (t *transaction) end(charged, ticketed bool) {
	for i := range t.cells {
		c := &t.cells[i]
		for j := range t.layers {
			if j == c.layer || c.twins>>j&1 != 0 {
				t.layers[j].record(c, charged, ticketed)
			}
		}
		c.held.release()
	}
	for i := range t.cells {
		if c := &t.cells[i]; c.isNew && !charged {
			t.layers[c.layer].Store.forgetIfUnused(t.layers[c.layer].Key)
		}
	}
}

func (l *Layer) record(c *cell, charged, ticketed bool) {
	l.policy, l.remaining, l.resetAfter = c.held.Policy, c.op.Remaining, c.op.ResetAfter
	l.setVerdict(&c.op.Decision)
	if l.Terms&isAccount != 0 {
		l.marks[spareMark] = uint64(c.op.spare)
	}
	if !charged {
		return
	}
	l.at = c.op.now
	c.held.Mark(&l.marks)
	if ticketed {
		returns := l.Store.returnsOf(l.Key)
		l.series, l.returned = returns.Series, returns.Total
	}
}

// decideInTurn is the general path, which overtakes no line.
func decideInTurn(layers []Layer, q *Question) (a Answer) {
	var few [FewLayers]*line.Line
	lines := few[:0]
	for i := range layers {
		lines = append(lines, layers[i].lineAhead())
	}
	if !anyWaits(lines) || layers[0].Cost < 0 {
		return decideBehind(layers, q, nil)
	}
	kept := inTurn(lines, q.MaxWait > 0, func(behind bool) bool {
		if behind {
			a = decideBehind(layers, &Question{Verb: max(q.Verb, Look), MaxWait: q.MaxWait, At: q.At}, lines)
		} else {
			a = decideBehind(layers, q, nil)
		}
		return a.Allowed
	})
	for i := 0; i < len(layers) && kept; i++ {
		if lines[i] != nil { // It has the tokens, but keeps them for its line.
			layers[i].setVerdict(&Decision{RetryAfter: lines[i].UntilNextLook()})
			a = Answer{Slowest: i}
		}
	}
	return a
}

// decideBehind decides as if the lines, which may be nil, had been served.
func decideBehind(layers []Layer, q *Question, lines []*line.Line) Answer {
	var storage [FewLayers]cell
	t := begin(layers, storage[:])
	for i := 0; i < len(t.cells) && lines != nil; i++ {
		t.cells[i].op.ahead = lines[t.cells[i].layer].Backlog()
	}
	a, _ := t.decide(q)
	return a
}

// decide runs the whole transaction. For a refusal, it also says why the request was not booked.
func (t *transaction) decide(q *Question) (a Answer, why reason) {
	t.hold(q.Verb, q.At)
	t.enter(line.Now())
	var wait time.Duration
	for i := range t.cells {
		c := &t.cells[i]
		future := c.op.afterLine(&c.held.State)
		c.wait = waitUntil(c.op.earliest(&future.State), c.op.now)
		future.recycle()
		wait = max(wait, c.wait)
	}
	longest := time.Duration(-1)
	a.Allowed = true
	for i := range t.cells {
		c := &t.cells[i]
		c.judge(wait, q.MaxWait, t.layers[c.layer].Terms)
		if c.op.Full {
			c.wait = max(c.wait, c.op.RetryAfter)
		}
		if c.wait > longest || c.wait == longest && c.layer < a.Slowest {
			longest, a.Slowest = c.wait, c.layer
		}
		a.Allowed, why = a.Allowed && c.op.Allowed, max(why, c.op.reason)
	}
	charged := a.Allowed && q.Verb.takes()
	for i := range t.cells {
		c := &t.cells[i]
		if charged {
			t.take(c, c.op.now, c.op.now+wait, wait > 0)
		}
		c.op.describe(&c.held.State)
		c.op.heedFull(&c.held)
	}
	t.end(charged, q.Ticketed)
	if a.Allowed {
		a.Delay = wait
	}
	if charged && q.Verb == Reserve && wait > 0 {
		a.Booking = t.booking()
	}
	return a, why
}

// judge decides whether a limit admits a permit that acts after the wait of all. If the request cannot wait, each limit speaks for itself.
func (c *cell) judge(wait, maxWait time.Duration, terms Terms) {
	if maxWait <= 0 {
		wait = c.wait
	}
	reach := c.held.Policy.QueueTime
	if terms&Shared != 0 && c.held.Policy.Shape != policy.Stateless && wait-c.wait > sharedReach {
		reach = min(reach, sharedReach)
	}
	future := c.op.afterLine(&c.held.State)
	c.op.maxWait = maxWait
	c.op.judge(&future.State, tick.Add(c.op.now, wait), reach)
	future.recycle()
	c.op.heedFull(&c.held)
}

// booking returns the means to cancel what a reservation has booked.
func (t *transaction) booking() *Booking {
	layers, receipts := slices.Clone(t.layers), make([]*receipt, len(t.layers))
	for i := range t.cells {
		receipts[t.cells[i].layer] = t.cells[i].op.receipt
	}
	return &Booking{undo: func() {
		for i, l := range layers {
			l.Store.cancel(l.Key, receipts[i])
		}
	}}
}
