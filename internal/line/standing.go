package line

import (
	"context"
	"slices"
	"time"

	"github.com/pawl/pawl/internal/precise"
	"github.com/pawl/pawl/internal/tick"
)

// This file gets a compound's request its turn where others would empty each of its limits while it stands at another.
//
// After two setbacks the request insists. Each limit that has refused it then stands still for it, from as long before the request's time
// as the limit needs to gather the cost. Where other processes can take the tokens, the request books them.
// A line stands still because a keeper is at its front: a waiter without a lane, which has the request's turn.
// So the oldest request is never held up by a younger one, and no two can block each other.

// patientFor is how many setbacks a request bears before it insists.
const patientFor = 2

// contest is what a compound's key has met since its last permit.
type contest struct {
	// setbacks counts the moves to another line, and the promised permits that somebody else took.
	setbacks int
	keepers  []*keeper
	// These are as in pacing, if it insists and a local limit has refused it. Its line remembers only the last refusal, which may be another's.
	// It would then ask while the keepers do not stand, and two lines could send the request to and fro for ever.
	refusedCost        int64
	refusedAt, retryAt time.Duration
	// moved is set if the last refusal has sent it to another line.
	moved bool
}

func (c *contest) insists() bool { return c != nil && c.setbacks >= patientFor }

// askAt returns when to ask again for a cost, if the request remembers a refusal of that much.
func (c *contest) askAt(h *Hub, cost int64) (at time.Duration, refused bool) {
	if c == nil || c.refusedCost == 0 || cost < c.refusedCost {
		return 0, false
	}
	return min(c.retryAt, c.refusedAt+h.recheckAfter()), true
}

// keeper is for one limit that has refused the request. It stands in that limit's line from one time until another.
type keeper struct {
	event
	waiter Waiter
	remote *Remote
	cause  Cause
	// refill is how long the limit needs to gather the cost. For a remote one, that is its longest refusal, counted from when the keeper stood.
	refill, until time.Duration
	// since is when it last entered its line. stood is how long it had been there at the last answer, or 0.
	since, stood time.Duration
}

func (c *contest) keeperOf(limit any) *keeper {
	if c == nil {
		return nil
	}
	if i := slices.IndexFunc(c.keepers, func(k *keeper) bool { return k.cause.Limit == limit }); i >= 0 {
		return c.keepers[i]
	}
	return nil
}

func (k *keeper) place() *place { return &k.waiter.places[0] }

func (k *keeper) isFront() bool {
	pl := k.place()
	return pl.party != nil && pl.party.line.front() == pl
}

func (k *keeper) fire(h *Hub) { h.keep(k, h.now, k.until) }

// keep has a keeper stand in its line between two times, and at no other.
func (h *Hub) keep(k *keeper, from, until time.Duration) {
	if k.place().party == nil {
		k.since = h.now
	}
	h.cancel(&k.event)
	h.stepOut(k.place())
	k.until = until
	switch {
	case until <= h.now:
		return
	case from > h.now:
		h.schedule(&k.event, from, false)
		return
	case k.cause.Local.Limit != nil:
		h.standAt(k.place())
	default:
		h.stand(k.place(), k.remote.lineOf(h, &remoteKey{limit: k.cause.Limit}))
	}
	h.schedule(&k.event, until, false)
}

// keepFor has the limits of a request ready after the given wait. The line in which it stands needs no keeper, but a local limit has two lines.
func (h *Hub) keepFor(q *question, wait time.Duration) {
	key := q.waiter.key
	at := tick.Add(h.now, wait)
	for _, k := range key.contest.keepers {
		k.waiter.turn = q.turn
		if k.cause.Limit != key.limit || k.cause.Local.Limit != nil {
			h.keep(k, at-k.refill-horizon, tick.Add(at, q.line.pacing.usualReach()))
		}
	}
}

// prepareContest completes a compound's question. The keepers that stand wait for its answer, until that is overdue.
func (h *Hub) prepareContest(q *question) {
	c := q.waiter.key.contest
	q.insists, q.moved, q.contended = c.insists(), c != nil && c.moved, []any{q.line.pacing.limit}
	if k := c.keeperOf(q.contended[0]); k != nil && k.cause.Within != nil {
		q.contended[0] = k.cause.Within
	}
	for i := 0; q.insists && i < len(c.keepers); i++ {
		k := c.keepers[i]
		q.contended = append(q.contended, k.cause.Limit)
		if k.place().party != nil {
			h.keep(k, h.now, h.now+q.patience)
		}
	}
	q.patience = tick.Add(q.patience, q.maxWait)
}

// letGo has the lines that stand still for a key go on.
func (h *Hub) letGo(key *remoteKey) {
	if key.contest != nil {
		for _, k := range key.contest.keepers {
			h.keep(k, 0, 0)
			k.stood = h.now - k.since
		}
	}
}

// noteContest records the refusal of a compound's question, and returns how long to wait before the next.
func (h *Hub) noteContest(q *question, cause Cause, wait time.Duration) time.Duration {
	key := q.waiter.key
	if key.contest == nil {
		key.contest = new(contest)
	}
	c := key.contest
	c.refusedCost = 0
	c.moved = q.line != nil && key.limit != q.line.pacing.limit
	if q.lost || c.moved {
		c.setbacks++
	}
	k := c.keeperOf(key.limit)
	if k == nil {
		k = &keeper{remote: q.waiter.remote}
		k.action, k.waiter.places = k, []place{{waiter: &k.waiter}}
		c.keepers = append(c.keepers, k)
	}
	k.cause, k.cause.Limit, k.waiter.headroom = cause, key.limit, cause.Headroom
	k.place().Part, k.refill = cause.Local, max(k.refill, tick.Add(k.stood, wait))
	if local := cause.Local; local.Limit != nil {
		k.refill = local.Refill(local.Cost)
	}
	if !c.insists() || q.line == nil {
		return wait
	}
	if cause.HasLine && cause.Local.Limit != nil { // The refusal has counted those in the line, whom the keeper goes before.
		wait = min(wait, max(k.refill, VagueRetry))
		k.waiter.turn = q.turn
		h.keep(k, h.now, h.now+1)
		if k.isFront() { // The next answer has the request's own wait.
			wait = min(wait, VagueRetry)
		}
	}
	if cause.Local.Limit != nil {
		c.refusedCost, c.refusedAt, c.retryAt = max(q.cost, 1), q.askedAt, tick.Add(q.askedAt, wait)
	}
	h.keepFor(q, wait)
	return wait
}

// Standing is what a line tells the question of a compound. Its limits are named as in [Cause].
type Standing struct{ q *question }

// StandingOf returns the zero Standing unless a line is asking for a waiter that stands in it.
func StandingOf(ctx context.Context) Standing {
	if l := ListenerOf(ctx); l != nil {
		return Standing{l.question}
	}
	return Standing{}
}

// Insists reports whether the request has keepers in the lines of its local limits, and so must not stand there itself.
func (s Standing) Insists() bool { return s.q != nil && s.q.insists }

// StandsAt reports whether the request stands in the line of a limit. The question's MaxWait is for that one.
func (s Standing) StandsAt(limit any) bool { return s.q != nil && s.q.contended[0] == limit }

// HasMoved reports whether the request was asked for in another line the last time.
func (s Standing) HasMoved() bool { return s.q != nil && s.q.moved }

// Contends reports whether it stands there, or insists and has been refused there.
func (s Standing) Contends(limit any) bool {
	return s.q != nil && slices.Contains(s.q.contended, limit)
}

// Keeps reports whether the line of a local limit stands still for the request, which may then pass it.
func (s Standing) Keeps(limit any) bool {
	if !s.Insists() {
		return false
	}
	h := s.q.waiter.hub.lock()
	defer h.unlock()
	k := s.q.waiter.key.contest.keeperOf(limit)
	return k != nil && k.isFront()
}

// Sleep waits until a booking is due, and has the request's other limits ready by then. It reports false if ctx ends first.
func (s Standing) Sleep(ctx context.Context, delay time.Duration) bool {
	q := s.q
	h := q.waiter.hub.lock()
	if q.waiter.key.contest.insists() {
		h.keepFor(q, delay)
	}
	h.unlock()
	q.slept += delay
	return precise.Sleep(ctx, delay)
}
