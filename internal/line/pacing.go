package line

import (
	"cmp"
	"fmt"
	"time"

	"github.com/pawl/pawl/internal/tick"
)

const (
	// VagueRetry is the wait after a refusal that gives no RetryAfter.
	VagueRetry = time.Millisecond
	// horizon is how far ahead a line books as a rule, besides the time of two round trips.
	horizon = 2 * time.Millisecond
	// earlyBookings is how many permits are booked early after one has been lost. The loss may have been chance, and booking early
	// wastes the permit of a waiter who leaves.
	earlyBookings = 4
	// lateBookings is how many permits are not booked at all after one has gone unused, as the next waiter may be about to leave too.
	lateBookings = 100
	// A question is overdue after so long and four round trips. The line then goes on without its answer.
	overdueAfter = 500 * time.Millisecond
	// lostAfter is the least time that an overdue question still gets once a later one has been answered.
	lostAfter = 5 * time.Second
	// nearby is the longest round trip of a gate that is asked one question at a time.
	nearby = 20 * time.Microsecond

	// A line asks again after recheck, as credit may have been bought, but all lines of a gate together once every recheckGap at most.
	recheck    = time.Second
	recheckGap = time.Millisecond

	// contestedPause is the longest that a refusal holds up the contested line, as the next key may have another limit.
	contestedPause = 10 * time.Millisecond
	// A line that scans asks for all its keys within scanTime, unless that takes more than one question every scanGap.
	scanTime, scanGap = 100 * time.Millisecond, 100 * time.Microsecond
)

// contested names the line of keys that have lost a promised permit to somebody, at a gate that blames no limit.
// They probably share one, so they ask in turn.
type contested struct{}

// pacing decides when a remote line asks, and how far ahead it books.
type pacing struct {
	remote *Remote
	limit  any

	// outstanding counts the questions that are out and the permits that are not yet due. window is the most of those:
	// it grows while permits come at once, and halves on a refusal, so a distant gate is kept busy and a spent one is asked once.
	outstanding, window int
	unanswered          int
	halvedAt, roundTrip time.Duration

	// The line was last refused refusedCost, headroom included, at refusedAt, until retryAt. whole is set if that is the whole wait, as it booked nothing.
	refusedCost        int64
	refusedAt, retryAt time.Duration
	whole              bool
	// askPlainly is set if the next question must not book, so that its refusal tells a hopeless wait from a short one.
	askPlainly bool
	// stayedAway is set if the line sleeps longer than its last refusal said, to keep out of the way of others.
	stayedAway bool
	// besideLine is set if the last refusal said that others wait for the limit directly.
	besideLine bool
	// forward is set if the line's key is to ask in the contested line once its time is near.
	forward bool
	// losses counts the promised permits that somebody else took: another process, or a caller who does not stand in this line.
	losses int
	// rivalry is how many more permits the line books early because of such losses.
	rivalry int
	// credit is how many refusals the contested line can meet without a pause. Admissions earn it.
	credit int
}

// serve asks for the front of the line for as long as that is worth it.
func (p *pacing) serve(h *Hub, l *Line) {
	for front := l.front(); front != nil && p.hasRoom(); front = l.front() {
		if front.isKeeper() || !p.serveFront(h, l, front.waiter) {
			return
		}
	}
	if l.members > 0 || p.outstanding > 0 || h.remoteLines.Get(p.limit) != l {
		return
	}
	// A waiter that lacks a worker stands in no line. When it is back, the refusal must still be known.
	if until := min(p.retryAt, p.refusedAt+recheck); p.refusedCost > 0 && until > h.now && p.remote.keys.Len() > 0 {
		h.schedule(&l.event, until, false)
		return
	}
	h.remoteLines.Delete(p.limit)
}

func (p *pacing) hasRoom() bool {
	return p.outstanding < p.window && (p.unanswered == 0 || p.roundTrip > nearby)
}

// serveFront reports false if the line is to sleep.
func (p *pacing) serveFront(h *Hub, l *Line, w *Waiter) bool {
	w.lane.Lock()
	defer w.lane.Unlock()
	if !h.look(w) || l.front() != &w.places[0] {
		return true
	}
	want, deadline := &w.want, p.deadline(h, &w.want)
	maxWait := p.reach(h, w, deadline)
	refused := p.refusedCost > 0 && (want.Cost+w.headroom >= p.refusedCost || p.limit == contested{})
	if refused && p.retryAt > want.Deadline && (p.limit != contested{}) {
		w.lane.Claim(want.Cost)
		w.lane.Fail(want.Cost, Decision{}, ErrLate)
		return true
	}
	askAt, known := w.key.contest.askAt(h, want.Cost)
	if !known && refused {
		askAt = p.askAt(h, maxWait)
	}
	if askAt > h.now {
		h.schedule(&l.event, askAt, true)
		return false
	}
	if p.forward {
		w.key.limit = contested{}
		h.stand(&w.places[0], w.remote.lineOf(h, w.key))
		return true
	}
	w.lane.Claim(want.Cost)
	q := &question{
		line: l, waiter: w, cost: want.Cost, maxWait: maxWait, patience: overdueAfter + 4*min(p.roundTrip, recheck),
		turn: min(w.turn, w.places[0].party.turn), keptTurn: w.keptTurn, deadline: deadline,
	}
	q.asker = w.lane.Ask()
	q.running.Add(1)
	if c := q.asker.caller; c != nil {
		c.question = q
	}
	if want.Cost+w.headroom == p.refusedCost {
		q.promisedAt = p.retryAt
	}
	if w.remote.compound != nil {
		h.prepareContest(q)
	}
	q.action = q
	h.questions = append(h.questions, q)
	w.claims++
	p.count(1)
	p.refusedCost, p.askPlainly = 0, false
	h.sendBack(w)
	h.look(w)
	return true
}

// count adds a question to those that the line waits for, or takes it off.
func (p *pacing) count(delta int) {
	p.outstanding += delta
	p.unanswered += delta
}

// askAt returns when to ask again for a cost that was refused.
func (p *pacing) askAt(h *Hub, maxWait time.Duration) time.Duration {
	at := p.retryAt
	if p.forward {
		at -= contestedPause
	} else if p.whole {
		at -= maxWait
	}
	return min(at, p.refusedAt+h.recheckAfter())
}

func (h *Hub) recheckAfter() time.Duration {
	return max(recheck, time.Duration(h.remoteLines.Len())*recheckGap)
}

// usualReach is how far ahead the line must book to keep the gate busy.
func (p *pacing) usualReach() time.Duration { return horizon + 2*min(p.roundTrip, recheck) }

// deadline returns the latest time for which to book the front's permit. Under overload the front is always about to leave,
// so within the usual reach it is enough that the permit can pass to somebody behind it.
func (p *pacing) deadline(h *Hub, want *Want) time.Duration {
	return max(want.Deadline, min(want.LastDeadline, h.now+p.usualReach()))
}

// reach returns the MaxWait of a question for the front.
//
// A booking cannot go back, so a line books late. But it must book early where others do, or take the tokens that it
// saves up, or it would never get its turn.
func (p *pacing) reach(h *Hub, w *Waiter, deadline time.Duration) time.Duration {
	reach, want := p.usualReach(), &w.want
	switch {
	case p.askPlainly || w.key.last == Decision{}:
		return 0
	case w.remote.caution > 0 && want.Behind == 0 && !p.besideLine:
		if w.queue == nil {
			return 0
		}
	case (p.rivalry > 0 || p.besideLine || w.key.contest.insists()) && !w.isScattered():
		early := max(recheck, 2*(h.now-want.Since))
		if w.queue != nil {
			early = min(early, want.BookUntil-h.now-p.usualReach()) // The answer takes time too.
		}
		reach = max(reach, early)
	case w.remote.compound != nil: // A booking would cost it further round trips.
		return 0
	}
	if deadline == tick.Never {
		return reach
	}
	return max(min(reach, deadline-h.now), 0)
}

// answered acts on the answer to a question.
func (p *pacing) answered(h *Hub, q *question, err error) {
	w, d := q.waiter, &q.answer
	if q.state == overdue {
		p.count(1)
		w.overdue.Remove(q.overdue)
	}
	q.settle(answered)
	h.letGo(w.key)
	p.unanswered--
	if err == nil {
		w.latestAnswered = max(w.latestAnswered, q.askedAt)
	}
	w.noteOvertaken()
	// A question that was overdue counts though it was cancelled. Otherwise a gate that has become slow would never get the time to answer.
	if took := h.now - q.askedAt - q.slept; q.ctx.Err() == nil || took >= q.patience {
		p.roundTrip = took
	}
	if err == nil && d.Allowed {
		if p.isScanning() {
			p.losses = 0
		}
		p.rivalry, w.remote.caution = max(p.rivalry-1, 0), max(w.remote.caution-1, 0)
		p.admitted(max(d.Delay, q.slept))
		at := tick.Add(h.now, max(d.Delay, 0))
		w.key.noteAdmission(d, at-p.roundTrip)
		h.schedule(&q.event, at, true)
		h.touch(q.line)
		return
	}
	w.lane.Lock()
	switch {
	case err != nil && w.queue == nil && q.asker.Scope.Err() != nil: // It was cancelled, and is no news for those who have come since.
	case err != nil && w.queue == nil && q.ctx.Err() != nil: // It was overdue, and its caller has left.
		w.lane.Unclaim(h.now, q.cost)
	case err != nil:
		if q.asker.Scope.Err() == nil && q.ctx.Err() != nil {
			err = fmt.Errorf("no answer in %v: %w", q.patience, err)
		}
		p.admitted(0) // An outage must not make each waiter wait for the timeouts of all before it.
		w.lane.Fail(q.cost, Decision{}, err)
	case d.Never || d.Full && w.queue == nil:
		w.key.last = *d
		w.lane.Fail(q.cost, *d, nil)
	default:
		p.refused(h, q)
		w.lane.Unclaim(h.now, q.cost)
		if !p.isScanning() {
			p.restoreTurn(h, w, q)
		} else if w.keptTurn != 0 {
			w.keptTurn = 0
			h.reorder(&w.places[0])
		}
	}
	w.lane.Unlock()
	q.finish(h)
}

// isScanning reports whether the contested line has itself lost a permit since its last. Its keys may then have nothing
// in common, so it asks for each in turn, and none keeps the front.
func (p *pacing) isScanning() bool { return p.limit == contested{} && p.losses > 0 }

// restoreTurn gives a waiter that has been refused its turn back.
func (p *pacing) restoreTurn(h *Hub, w *Waiter, q *question) {
	if w.turn == 0 || q.turn < w.turn {
		w.turn = q.turn
	}
	w.keptTurn = q.keptTurn
	if pl := &w.places[0]; pl.party != nil && pl.party.line == w.remote.lineOf(h, w.key) {
		pl.party.turn = min(pl.party.turn, w.turn)
	}
	h.reorder(&w.places[0])
}

func (p *pacing) admitted(delay time.Duration) {
	p.credit = min(p.credit+2, 2*p.window)
	switch {
	case delay > horizon+2*p.roundTrip:
		p.window = max(p.window-1, 1)
	case delay < max(horizon/2, p.roundTrip/4) && p.outstanding >= p.window:
		p.window++
	}
}

func (p *pacing) refused(h *Hub, q *question) {
	// The questions of one round trip are refused for one cause, which counts once.
	if q.askedAt >= p.halvedAt {
		p.window, p.halvedAt = max(min(p.window, p.outstanding)/2, 1), h.now
	}
	r, key := q.waiter.remote, q.waiter.key
	q.askedAt += q.slept
	key.noteRefusal(q, false)
	// The gate counts from some time within the round trip.
	q.lost = q.promisedAt > 0 && q.answer.RetryAfter > 0 && key.nextAt-q.promisedAt > p.roundTrip+nearby && key.nextAt <= q.deadline
	if q.lost {
		p.losses, p.rivalry, r.caution = p.losses+1, earlyBookings, max(r.caution-1, 0)
	}
	r.route(h, key, q)
}

// route chooses the line for a key that has been refused, and tells that line when to ask again.
func (r *Remote) route(h *Hub, key *remoteKey, q *question) {
	var from *pacing
	if q.line != nil {
		from = q.line.pacing
	}
	wait := q.answer.RetryAfter
	if wait <= 0 {
		wait = max(VagueRetry, time.Duration(r.keys.Len())*scanGap)
	}
	cause := q.ctx.CauseOf(&q.answer)
	key.limit, key.headroom = cause.Limit, cause.Headroom
	// A gate with a policy has a limit for each key, or would have named the one.
	isContested := key.limit == nil && r.policy == nil && from != nil && (from.limit == contested{} || from.losses > 0 && r.keys.Len() > 1)
	switch {
	case isContested && wait <= contestedPause:
		key.limit = contested{}
	case key.limit == nil || key.limit == OwnKey{}:
		key.limit = key.own
	}
	if from != nil && from.limit == (contested{}) && key.limit != from.limit {
		from.credit--
		if from.credit < 0 {
			from.credit = 0
			from.sleep(q, contestedPause)
			from.whole = false
		}
	}
	if r.compound != nil {
		wait = h.noteContest(q, cause, wait)
	}
	l := r.lineOf(h, key)
	to := l.pacing
	// That line knows better, or is about to. But one who insists is its front, and would be sent to and fro with no time passing.
	if to != from && key.limit != key.own && l.members > 0 && !key.contest.insists() {
		return
	}
	to.besideLine, to.roundTrip = cause.HasLine, cmp.Or(to.roundTrip, h.now-q.askedAt)
	wait += to.stayAway(q, wait)
	if to.isScanning() {
		wait = min(wait, max(scanTime/time.Duration(r.keys.Len()), scanGap))
	}
	to.sleep(q, wait)
	to.refusedCost += key.headroom
	to.forward = isContested && key.limit == key.own
	h.touch(l)
}

func (p *pacing) sleep(q *question, wait time.Duration) {
	p.refusedCost, p.refusedAt, p.retryAt = max(q.cost, 1), q.askedAt, tick.Add(q.askedAt, wait)
	p.whole = q.maxWait == 0
	p.askPlainly = q.maxWait > 0 && tick.Add(q.askedAt, q.maxWait) >= q.deadline
}
