package planned

import (
	"slices"
	"time"
)

// counter is the use of one rule. Times count from a midnight UTC, which every period divides.
type counter interface {
	clone() counter
	// earliest returns the time from which n tokens are there, for an n within the limit. It may have passed.
	earliest(n int64) time.Duration
	remaining(now time.Duration) int64
	// used returns the parts in use, with debts and bookings.
	used(now time.Duration) int64
	// charge takes n tokens as of a time, which lies ahead for a booking.
	charge(at time.Duration, n int64)
	chargeToEmpty(now time.Duration, n int64)
	refund(now time.Duration, n int64)
	// giveBack refunds up to n tokens of a take, as far as they have not been regained, and returns how many.
	// left is the counter as the take left it, and returned is what other tickets have given back since.
	giveBack(now, bookedUntil time.Duration, t *take, left counter, returned, n int64) int64
	// inherit gives a fresh counter the use of another, but no more than leaves it empty.
	inherit(now time.Duration, from counter)
}

func newCounter(r rule) counter {
	if r.class == sliding {
		return &window{rule: r}
	}
	return &bucket{rule: r}
}

// bucket is the counter of every class but sliding.
type bucket struct {
	rule
	// full is the parts that must have accrued since time 0 for the bucket to be full.
	full int64
}

func (b *bucket) clone() counter { return new(*b) }

// step returns how many parts accrue at a time, and how often.
func (b *bucket) step() (gain int64, every time.Duration) {
	if b.class != smooth || b.count == 0 {
		return b.count * parts, b.per
	}
	return 1, b.per / time.Duration(b.count*parts)
}

func (b *bucket) accrued(at time.Duration) int64 {
	gain, every := b.step()
	return int64(at/every) * gain
}

func (b *bucket) earliest(n int64) time.Duration {
	gain, every := b.step()
	switch needed := b.full + (n-b.limit)*parts; {
	case needed <= 0:
		return 0
	case gain == 0:
		return never
	default:
		return time.Duration(divideUp(needed, gain)) * every
	}
}

func (b *bucket) used(now time.Duration) int64 { return max(b.full-b.accrued(now), 0) }

func (b *bucket) remaining(now time.Duration) int64 { return max(b.limit*parts-b.used(now), 0) / parts }

func (b *bucket) charge(at time.Duration, n int64) { b.full = max(b.full, b.accrued(at)) + n*parts }

func (b *bucket) chargeToEmpty(now time.Duration, n int64) {
	b.full = max(b.full, b.accrued(now)+min(b.used(now)+n*parts, b.limit*parts))
}

func (b *bucket) refund(now time.Duration, n int64) { b.full -= min(n*parts, b.used(now)) }

// giveBack counts on a bucket regaining its oldest tokens first, so that a take's last until the state it left is full.
func (b *bucket) giveBack(now, bookedUntil time.Duration, t *take, left counter, returned, n int64) int64 {
	end := max(left.(*bucket).full-returned*parts, b.accrued(t.at)+t.cost*parts)
	back := min(n*parts, max(min(end, b.full)-b.accrued(max(now, bookedUntil)), 0))
	b.full -= back
	return divideUp(back, parts)
}

func (b *bucket) inherit(now time.Duration, from counter) {
	used := from.used(now)
	if b.class != smooth || b.count == 0 { // Such a bucket counts whole tokens.
		used = divideUp(used, parts) * parts
	}
	b.full = b.accrued(now) + min(used, b.limit*parts)
}

// window is the counter of a sliding window.
type window struct {
	rule
	// held has the segment of each token that counts, oldest first. debt is the tokens that wait for room in it.
	held []int64
	debt int64
	// head is the segment as of which all that holds. A booking moves it ahead of the present.
	head int64
}

func (w *window) clone() counter {
	c := *w
	c.held = slices.Clone(w.held)
	return &c
}

func (w *window) segment(at time.Duration) int64 { return int64(at / w.start(1)) }

func (w *window) start(segment int64) time.Duration {
	return time.Duration(segment) * (w.per / time.Duration(w.segments))
}

// advance lets go of the tokens that lie a whole period before a segment, and puts debt in their place.
func (w *window) advance(to int64) {
	for {
		for ; w.debt > 0 && int64(len(w.held)) < w.limit; w.debt-- {
			w.held = append(w.held, w.head)
		}
		if len(w.held) == 0 || w.held[0]+w.segments >= to {
			w.head = max(w.head, to)
			return
		}
		w.head, w.held = w.held[0]+w.segments+1, w.held[1:]
	}
}

func (w *window) tokens() int64 { return int64(len(w.held)) + w.debt }

func (w *window) earliest(n int64) time.Duration {
	future := w.clone().(*window)
	for future.tokens()+n > w.limit {
		future.advance(future.head + 1)
	}
	return w.start(future.head)
}

func (w *window) used(now time.Duration) int64 {
	w.advance(w.segment(now))
	return w.tokens() * parts
}

func (w *window) remaining(now time.Duration) int64 {
	if w.head > w.segment(now) {
		return 0
	}
	return max(w.limit-w.used(now)/parts, 0)
}

func (w *window) charge(at time.Duration, n int64) {
	w.advance(w.segment(at))
	w.debt += n
	w.advance(w.head)
}

func (w *window) chargeToEmpty(now time.Duration, n int64) { w.charge(now, min(n, w.remaining(now))) }

func (w *window) refund(now time.Duration, n int64) {
	w.advance(w.segment(now))
	repaid := min(n, w.debt)
	w.debt, w.held = w.debt-repaid, w.held[:max(int64(len(w.held))-(n-repaid), 0)]
}

func (w *window) giveBack(now, _ time.Duration, t *take, _ counter, _, n int64) (given int64) {
	w.advance(w.segment(now))
	for ; given < n && slices.Contains(w.held, w.segment(t.at)); given++ {
		i := slices.Index(w.held, w.segment(t.at))
		w.held = slices.Delete(w.held, i, i+1)
	}
	w.advance(w.head)
	return given
}

func (w *window) inherit(now time.Duration, from counter) {
	dates := slices.Repeat([]time.Duration{now}, int(divideUp(from.used(now), parts)))
	if source, ok := from.(*window); ok {
		for i, segment := range source.held {
			dates[i] = min(now, source.start(segment+1)-1)
		}
	}
	for _, date := range dates[max(len(dates)-int(w.limit), 0):] {
		w.charge(date, 1)
	}
}
