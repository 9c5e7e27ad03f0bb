package pawlhttp

import (
	"math"
	"time"

	"github.com/pawl/pawl/internal/table"
	"github.com/pawl/pawl/internal/tick"
)

// This file estimates what is left of one of a host's budgets.
//
// An answer tells the count as it was when its request arrived, which for a model's answer is seconds ago. The estimate adopts
// that count, and so allows for other clients. It takes off the requests that have no answer yet, at the price that the counts have shown.
// A budget is taken for a window, which has no more until its reset, unless its answers show a bucket, which refills evenly.

const (
	// lastTokens of a fast policy are used only a little slower than they come back.
	lastTokens = 3
	// longestWay is the most time that a request is taken to need to arrive.
	longestWay = 100 * time.Millisecond
	// Tokens under way count by leastMargin and firstMargin ÷ the answers that their price rests on. Those fade by half in priceHalfLife.
	leastMargin, firstMargin, priceHalfLife = 1.1, 16, 2 * time.Minute
	// The reserve is at most reserveShare of the budget, and halves in reserveHalfLife.
	reserveShare, reserveHalfLife = 0.1, 20 * time.Minute
	// A request of tokens may cost up to spread times the usual.
	spread = 4
)

// load is some requests and the sum of their sizes.
type load struct{ count, size int64 }

func (l load) plus(o load) load  { return load{l.count + o.count, l.size + o.size} }
func (l load) minus(o load) load { return load{l.count - o.count, l.size - o.size} }

// sample is a reading with the times of its request.
type sample struct {
	reading
	sentAt, toldAt time.Duration
}

// countedAt is when the count was made, at the latest.
func (s *sample) countedAt() time.Duration { return min(s.toldAt, s.sentAt+longestWay) }

// mayEndAt is the earliest that the reset can be.
func (s *sample) mayEndAt() time.Duration {
	if s.reset.isDate {
		return tick.Add(s.toldAt-s.reset.rounding, s.reset.wait)
	}
	return tick.Add(s.sentAt-s.reset.rounding, s.reset.wait)
}

// furthestReset is the latest reset that has been told of a budget: when it is at the earliest, when that was first told, and for which family of paths.
type furthestReset struct {
	at, toldAt time.Duration
	family     table.ID
}

// heed reports whether a sample can be of the same budget. While one has something left, its reset stays or moves on, be it a window or a bucket.
func (f *furthestReset) heed(s *sample, family table.ID) (agrees bool) {
	if s.remaining == 0 {
		return true
	}
	if s.mayEndAt() > tick.Add(f.at, 2*s.reset.rounding) {
		*f = furthestReset{s.mayEndAt(), s.toldAt, family}
	}
	return family == f.family || s.sentAt < f.toldAt || tick.Add(s.toldAt+s.reset.rounding, s.reset.wait) >= f.at
}

type budget struct {
	// sample is the one that is believed. It lasts until the time until.
	sample
	until time.Duration
	// capacity is the limit, or the most that two samples in a row have had left, so that one absurd count is soon forgotten.
	capacity int64
	// span is the longest that a sample has lasted.
	span time.Duration
	// pending is the requests that have a turn and no answer.
	// untold is those since the sample whose answers did not tell of the budget, though they may have drawn on it.
	pending, untold load
	// lastAt is when the latest turn began.
	lastAt time.Duration

	furthest furthestReset
	refill   refill
	price    price
	// reserve is what is left unused, as of refusedAt. It grows by each refusal: so much had been taken that the estimate did not know of.
	reserve                float64
	refusedAt, closedUntil time.Duration
}

// cost returns what a load takes of the budget.
func (b *budget) cost(l load) float64 {
	return max(float64(l.count), b.price.perSize()*b.measure(l))
}

func (b *budget) measure(l load) float64 {
	if b.unit == requests {
		return float64(l.count)
	}
	return float64(l.size)
}

// need returns what must be left for a request. A price includes what other clients take meanwhile, so it is believed only for tokens.
func (b *budget) need(size int64) float64 {
	need := b.cost(load{1, size})
	if b.unit != tokens {
		need = min(math.Round(need), b.measure(load{1, size}))
	}
	return min(need, max(float64(b.capacity), 1))
}

func (b *budget) reserveAt(now time.Duration) float64 {
	if b.reserve == 0 {
		return 0
	}
	return b.reserve * fade(now-b.refusedAt, reserveHalfLife)
}

// allowedAt returns the time from which the budget has room for a request, beside some whose route is not known.
// isGuess is set if nothing says how much it has then, so that one request must go ahead and see.
func (b *budget) allowedAt(now time.Duration, size int64, unknown load) (at time.Duration, isGuess bool) {
	need, margin, most := b.need(size), 1.0, reserveShare*float64(b.capacity)
	reserve := b.reserveAt(now)
	if b.unit == tokens {
		margin, reserve = leastMargin+firstMargin/max(b.price.requests, 1), reserve+min(spread*need, most/5)
	}
	reserve = math.Floor(min(reserve, most))
	wanted := margin*b.cost(b.pending.plus(b.untold).plus(unknown)) + reserve + need
	left := float64(b.remaining) - wanted
	if left >= 0 {
		if left < lastTokens && b.gap > 0 && b.gap < time.Second && now < b.until {
			// The fields count in whole seconds, so a fast limit that is spent would idle for one.
			return max(b.closedUntil, b.lastAt+time.Duration(min(need*1.05*float64(b.gap), float64(time.Second)))), false
		}
		return b.closedUntil, false
	}
	if rate := b.refill.rate(); rate > 0 && wanted <= float64(b.limit) && now < b.until {
		if wait := math.Ceil(-left / rate * float64(time.Second)); wait < float64(b.until-b.countedAt()) {
			return max(b.closedUntil, b.countedAt()+time.Duration(wait)), false
		}
	}
	if b.pending.count > 0 && b.limit > 0 && b.cost(b.pending)+need > float64(b.limit) {
		// Not even a whole budget has room for one more, until those under way have come back to it.
		return max(b.closedUntil, b.until, tick.Add(b.lastAt, b.span)), true
	}
	return max(b.closedUntil, b.until), true
}

// heed takes in a sample, from the answer to a request that has taken so much.
func (b *budget) heed(s sample, taken load, maxPause time.Duration) {
	isFirst := b.capacity == 0
	b.capacity = max(b.capacity, s.limit, min(b.remaining, s.remaining), 1)
	b.refill.heed(&s)
	expected := float64(b.remaining) + b.refill.rate()*(s.countedAt()-b.countedAt()).Seconds()
	// Requests that overlap can arrive in any order, so the lowest count is the last, unless it is that of an earlier window.
	isLast := s.sentAt >= b.toldAt || float64(s.remaining) <= expected && (s.sentAt >= b.sentAt-longestWay || s.mayEndAt() > b.sentAt)
	fall := 0.0
	switch wasFull := s.sentAt-b.toldAt >= b.reset.wait || expected > float64(s.limit); {
	case isFirst && s.unit != tokens:
	case isFirst: // Others may have used much of it, so this is no more than a first guess.
		fall = min(float64(s.limit-s.remaining), reserveShare*float64(s.limit))
	case isLast && wasFull && s.limit > 0:
		fall = float64(s.limit - s.remaining)
	case isLast:
		fall = expected - float64(s.remaining)
	}
	if b.refill.rate() == 0 { // A bucket's rate is not exact, and the errors cancel.
		fall = max(fall, 0)
	}
	b.price.add(s.toldAt, min(fall, float64(b.capacity)), b.measure(taken), float64(taken.count))
	if isLast {
		b.sample, b.until, b.untold = s, tick.Add(s.toldAt, min(s.reset.wait, maxPause)), load{}
		b.span = max(b.span, b.until-s.toldAt)
	}
}

// explains reports whether a reading has too little left for a request, which would be why that was refused.
func (b *budget) explains(r *reading, size int64) bool {
	need := b.cost(load{1, size})
	if b.unit == tokens {
		need = max(spread*need, reserveShare*float64(b.capacity))
	}
	return float64(r.remaining) < min(need, float64(b.capacity))
}

// noteRefusal is for one that the budget explains. The pause that it asks for, if any, takes the place of the reset.
func (b *budget) noteRefusal(now time.Duration, size int64, pause time.Duration) {
	b.reserve, b.refusedAt = min(b.reserveAt(now)+b.need(size), reserveShare*float64(b.capacity)), now
	if pause > 0 {
		b.closedUntil = max(b.closedUntil, tick.Add(now, pause))
		if b.refill.rate() == 0 {
			b.until = b.closedUntil
		}
	}
}

// price is what a unit of size takes of a budget: the fall of its count, over the sizes of the requests that have been answered.
// The count falls before the answers come, so a price errs on the high side.
type price struct {
	// These are sums, faded until the time at.
	fall, size, requests float64
	at                   time.Duration
}

func (p *price) add(now time.Duration, fall, size, requests float64) {
	kept := fade(now-p.at, priceHalfLife)
	*p = price{kept*p.fall + fall, kept*p.size + size, kept*p.requests + requests, now}
}

func fade(age, halfLife time.Duration) float64 { return math.Exp2(-float64(age) / float64(halfLife)) }

func (p *price) perSize() float64 { return p.fall / max(p.size, 1) }

// refill tells a bucket from a window. A bucket's reset is the time that it needs to regain what is used, so used ÷ reset is the same
// in all its answers. A window's is not: its reset draws nearer, or stays the same, while more is used.
type refill struct {
	// All answers since the last contradiction allow a rate from least to most, in tokens a second.
	least, most float64
	// Among them, one had a reset of at most shortest seconds, and one of at least longest.
	shortest, longest float64
}

// rate returns 0 unless resets of clearly different lengths have agreed on one.
func (f *refill) rate() float64 {
	if f.longest > 1.25*f.shortest {
		return f.least
	}
	return 0
}

func (f *refill) heed(s *sample) {
	const tolerance = 0.02
	used := float64(s.limit - s.remaining)
	if used <= 0 || s.remaining == 0 { // The reset of a spent budget may be the time until it has one token.
		return
	}
	atLeast, atMost := (s.reset.wait - s.reset.rounding).Seconds(), s.reset.wait.Seconds()+s.reset.rounding.Seconds()
	if s.reset.isDate {
		atMost += (s.toldAt - s.sentAt).Seconds()
	}
	own := refill{(used - 1) / max(atMost, 1e-9), used / max(atLeast, 1e-9), atMost, atLeast}
	both := refill{max(f.least, own.least), min(f.most, own.most), min(f.shortest, own.shortest), max(f.longest, own.longest)}
	if f.most == 0 || both.least > both.most*(1+tolerance) {
		both = own
	}
	*f = both
}
