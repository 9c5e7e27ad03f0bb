package executor

import (
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/tick"
)

// Tasks whose permits fall in one tick all start at its end. So a queue that is paced by an evenly refilled [pawl.Limiter]
// books the rest of a tick with one question, and none of them starts later for it.

// maxBulk bounds the tasks that are booked under one hold of the lock.
const maxBulk = 256

// refill is the rate of a queue's limiter.
type refill struct {
	// limiter is nil under any other gate.
	limiter *pawl.Limiter
	policy  pawl.Policy
	// rate is that of policy, or zero unless that is one even bucket.
	rate pawl.Rate
}

// tokensIn returns how many surely accrue within d, or 0 if that is not known.
func (r *refill) tokensIn(d time.Duration) int64 {
	if r.limiter == nil || d <= 0 {
		return 0
	}
	if p := r.limiter.Policy(); p != r.policy {
		r.policy, r.rate = p, pawl.Rate{}
		if rules := p.Rules(); len(rules) == 1 && (rules[0].Kind == pawl.KindGCRA || rules[0].Kind == pawl.KindTokenBucket) {
			r.rate = rules[0].Rate
		}
	}
	if r.rate.Count == 0 {
		return 0
	}
	return int64(min(tick.MulDiv(uint64(d), uint64(r.rate.Count), uint64(r.rate.Per)), maxBulk))
}

// bulkAfter returns the tokens that may follow a permit, booked at the time at, in its tick and within the horizon.
// It leaves half of the burst, so that the bucket does not overflow meanwhile.
func (q *Queue) bulkAfter(at time.Duration, d *pawl.Decision) int64 {
	if d.Delay <= 0 {
		return 0
	}
	step := q.e.clock.Tick
	restOfTick := step - 1 - (tick.Add(at, d.Delay)-1)%step
	return min(q.refill.tokensIn(min(restOfTick, bookingTicks*step-d.Delay)), d.Limit/2)
}

// bulkCost returns the cost of as many tasks, from first on, as the lane may ask for at once.
func (l *lane) bulkCost(first *task) (cost int64) {
	for t := first; t != nil && t.spec.cost > 0 && t.spec.cost <= l.bulk-cost; t = t.next {
		cost += t.spec.cost
	}
	return cost
}

// admittedInBulk books whichever tasks are now first, for as long as the permit lasts.
func (ask *question) admittedInBulk(at time.Duration) {
	l, q := ask.lane, ask.lane.queue
	l.since = tick.Add(at, ask.answer.Delay)
	for t, left := l.first(), ask.request.Cost; t != nil && t.spec.cost > 0 && t.spec.cost <= left; t = l.first() {
		if q.hasExpired(t) {
			q.drop(t, ErrExpired)
			continue
		}
		left -= t.spec.cost
		l.book(t, l.since)
	}
}
