package line

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/pawl/pawl/internal/collection"
)

// Lane is where a waiter's requests come from. The line calls its methods between Lock and Unlock.
//
// A claim sets the next request aside while its permit is on the way. Grant, Unclaim or Fail ends each claim, even if
// the request has left meanwhile. Claims of one cost are interchangeable: a permit goes to the oldest, and a refusal to the newest.
type Lane interface {
	sync.Locker
	// Next describes the request whose turn it is.
	Next(now time.Duration) Want
	Claim(cost int64)
	// Ask follows Claim at a remote gate.
	Ask() Asker
	// Grant reports whether a request took the permit.
	Grant(now time.Duration, p Permit) bool
	// Unclaim puts a request back.
	Unclaim(now time.Duration, cost int64)
	// Fail ends a request with a refusal or an error.
	Fail(cost int64, d Decision, err error)
}

// Asker is what a question needs to know of the request that it is for.
type Asker struct {
	// The question ends with Scope, and has the values of Request.
	Scope, Request context.Context
	// Left can be received from when the answer is no longer needed.
	Left <-chan struct{}
	// Done, if set, is called once the question has been answered.
	Done func()
	// These are nil for a queue.
	caller    *caller
	questions *questionScope
}

// State says whether a lane can use a permit.
type State uint8

const (
	// Idle means that the lane has no request for now. Its waiter leaves the line until it is refreshed or a claim ends.
	Idle State = iota
	// Busy means that the lane's queue has no worker to spare. It must refresh this waiter once it has.
	Busy
	// Ready means that it can.
	Ready
)

// Want is a lane's next request.
type Want struct {
	State State
	// Partial and Describe are as in [Attempt].
	Partial, Describe bool
	Cost              int64
	// Priority orders the waiters of one queue.
	Priority int
	// Since is when the request began to wait. At a local gate it bounds the date of the permit, and can be 0.
	// Deadline is the latest date that the request can use.
	Since, Deadline time.Duration
	// Behind and CostBehind count the lane's other requests, where it knows them.
	Behind, CostBehind int64
	// LastDeadline is the Deadline of the newest of those.
	LastDeadline time.Duration
	// BookUntil, for a queue, is the latest time for which its line may book a permit early, to get a turn among rivals.
	BookUntil time.Duration
	// Turn is set if each request has a turn of its own, and does not draw one when the request before it is served.
	Turn uint64
	// AtOnce is how many permits the lane can use together. 0 means that none may be held back for a batch.
	AtOnce int64
	// KeepsTurn is set if the waiter is to stay ahead of the others of its queue after this permit, as a key with a weight does.
	KeepsTurn bool
}

// Permit is leave for one request to act now.
type Permit struct {
	Decision
	Cost int64
	// At is its date, which has passed.
	At time.Duration
	// Claimed is set if it ends a claim. Otherwise it is for the request that Next has just described.
	Claimed bool
	// Receipt may be nil.
	Receipt Receipt
}

// Waiter is a lane as its lines know it. Its hub's lock guards it.
type Waiter struct {
	lane Lane
	// queue is nil for goroutines.
	queue *Queue
	hub   *Hub
	// places has one for each local limit, or one for a remote gate.
	places []place
	turn   uint64
	// queuesTurn, unless it is 0, is an older turn that the waiter has taken along from its queue.
	queuesTurn uint64
	// keptTurn, unless it is 0, is an older turn that counts only among the waiters of the queue. See [Want.KeepsTurn].
	keptTurn uint64
	want     Want
	claims   int

	// These are for a local gate. lag is how far the hub was behind the present at the time busyAt, when the lane was last Busy.
	limits      Limits
	lag, busyAt time.Duration
	membership  *membership

	// These are for a remote gate. key is nil while the waiter is idle.
	remote  *Remote
	keyName string
	key     *remoteKey
	// headroom is as in [Cause].
	headroom int64
	// overdue is the waiter's questions that are overdue, and have not been overtaken.
	overdue collection.Heap[*overdueQuestion]
	// latestAnswered is when the latest question that has been answered was asked.
	latestAnswered time.Duration
}

// NewWaiter returns the waiter for one key of a queue. It stands in no line until it is refreshed.
func (g *Gate) NewWaiter(q *Queue, lane Lane, key string) *Waiter {
	if g.Remote != nil {
		return g.Remote.newWaiter(q, lane, key)
	}
	return newLocalWaiter(q, lane, g.Limits(key))
}

// Refresh has the line look at the lane. It must follow any change to what Next would say, but one from Ready to Busy.
func (w *Waiter) Refresh() {
	h := w.hub.lock()
	defer h.unlock()
	h.refresh(w)
}

// seniority is the turn by which the waiter ranks against those of other queues, and goroutines.
func (w *Waiter) seniority() uint64 { return cmp.Or(w.queuesTurn, w.turn) }

// turnInQueue is the turn by which the waiter ranks against the others of its own queue.
func (w *Waiter) turnInQueue() uint64 { return cmp.Or(w.keptTurn, w.turn) }

// Paused reports whether any of the waiter's local limits is. It takes no lock.
func (w *Waiter) Paused() bool { return w.limits != nil && anyPaused(w.limits) }

func anyPaused(limits Limits) bool {
	return slices.ContainsFunc(limits.Parts(), Part.Paused)
}

func (h *Hub) refresh(w *Waiter) {
	// A queue that has few workers uses the permits of one batch one after another, so it stays as far behind as it was.
	if h.now-w.busyAt <= Lookback {
		h.at = min(h.at, h.now-w.lag)
	}
	w.busyAt = 0
	if w.turn == 0 {
		w.turn = h.next()
	}
	if w.remote != nil {
		w.remote.enter(h, w)
	} else {
		h.serve(w)
	}
}

// look reads what a waiter's lane wants, and reports whether it can use a permit. It needs the lane's lock.
func (h *Hub) look(w *Waiter) bool {
	h.leaveConvoy(w)
	cost, priority, costBehind := w.want.Cost, w.want.Priority, w.want.CostBehind
	w.want = w.lane.Next(h.now)
	for i := range w.places {
		if p := w.places[i].party; p != nil && (p.parked || w.want.State == Busy) {
			p.parked = w.want.State == Busy
			h.reorder(&w.places[i])
		}
	}
	switch w.want.State {
	case Idle:
		w.turn, w.queuesTurn = 0, 0
		for i := range w.places {
			h.stepOut(&w.places[i])
		}
		if w.key != nil && w.claims == 0 {
			w.remote.detach(h, w)
		}
	case Busy:
		w.lag, w.busyAt = h.now-h.at, h.now
	default:
		changed := w.want.Cost != cost || w.want.Priority != priority || w.want.CostBehind != costBehind
		if turn := w.want.Turn; turn != 0 && turn != w.turn {
			w.turn = turn
			if p := w.places[0].party; p != nil {
				p.turn = turn
			}
			changed = true
		}
		if changed {
			for i := range w.places {
				h.reorder(&w.places[i])
			}
		}
	}
	return w.want.State == Ready
}

// sendBack gives a waiter that has been served a new turn, and its queue too wherever that waits for the same limits.
func (h *Hub) sendBack(w *Waiter) {
	if w.want.Turn != 0 {
		return
	}
	kept := uint64(0)
	if w.want.KeepsTurn {
		kept = w.turnInQueue()
	}
	w.turn, w.keptTurn, w.queuesTurn, w.membership = h.next(), kept, 0, nil
	if len(w.places) == 1 {
		if pl := &w.places[0]; pl.party != nil {
			pl.party.turn = w.turn
			h.reorder(pl)
			return
		}
	}
	for i := range w.places {
		pl := &w.places[i]
		h.stepOut(pl)
		pl.contended = false
		if w.queue == nil {
			continue
		}
		if p := w.queue.partyIn(pl.Line()); p != nil {
			p.turn = w.turn
			h.update(p)
		}
	}
}
