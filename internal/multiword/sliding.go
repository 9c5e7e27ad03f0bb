package multiword

import (
	"fmt"
	"iter"
	"math"
	"math/bits"
	"slices"
	"sort"
	"time"
	"unsafe"

	"github.com/pawl/pawl/internal/tick"
)

const maxSegments = 4096

// The words of a sliding window.
const (
	// headWord is the latest segment charged. No earlier one can be charged again.
	headWord = iota
	// totalWord counts every token ever charged, debt included.
	totalWord
	// baseWord is the tokens that no longer count in the head segment.
	baseWord
	// ringStart begins the ring: for each segment of the period before the head, the tokens counted up to its end.
	ringStart
)

// counter is an entry of the ring. Entries exceed the base by the window's count at most, so their low bits are enough.
type counter interface{ uint16 | uint32 | uint64 }

// window is the shape of a sliding window.
type window struct {
	count, per, segments uint64
	// span is the segments that a decision looks at: one more than a period, as the current one is partial.
	span uint64
	// phase is how far into a period the epoch lies.
	phase uint64
}

// sliding admits while the current segment and the whole period before it hold at most count tokens.
// Running totals make that one subtraction, and RetryAfter a binary search.
// Debt is counted into later segments as soon as they have room.
type sliding[C counter] struct{ window }

// Sliding returns a window of count tokens in any span of length per. The epoch lies phase into a period.
func Sliding(count int64, per time.Duration, segments int64, phase time.Duration) (Member, error) {
	if err := tick.CheckRate(count, per); err != nil {
		return nil, err
	}
	if count < 1 {
		return nil, fmt.Errorf("rate count is %d, want at least 1", count)
	}
	if most := min(maxSegments, int64(per)); segments < 1 || segments > most {
		return nil, fmt.Errorf("segments is %d, want 1 to %d", segments, most)
	}
	if _, fits := tick.Stepped(count, per, per-1, count); !fits || per > tick.Lifetime {
		return nil, fmt.Errorf("rate is %d per %v, too large to count exactly for 25 years", count, per)
	}
	w := window{uint64(count), uint64(per), uint64(segments), uint64(segments) + 1, uint64(phase)}
	switch {
	case count <= math.MaxUint16:
		return &sliding[uint16]{w}, nil
	case count <= math.MaxUint32:
		return &sliding[uint32]{w}, nil
	}
	return &sliding[uint64]{w}, nil
}

func (w *window) Limit() int64 { return int64(w.count) }

func (w *window) segment(now time.Duration) uint64 {
	return tick.MulDiv(uint64(now)+w.phase, w.segments, w.per)
}

// start returns the first instant of a segment, or the epoch if that is later.
func (w *window) start(segment uint64) time.Duration {
	start := tick.MulDivUp(segment, w.per, w.segments)
	if start == math.MaxInt64 {
		return tick.Never
	}
	return time.Duration(max(start, w.phase) - w.phase)
}

// before reports whether now precedes a segment, without dividing.
func (w *window) before(now time.Duration, segment uint64) bool {
	nowHigh, nowLow := bits.Mul64(uint64(now)+w.phase, w.segments)
	startHigh, startLow := bits.Mul64(segment, w.per)
	return nowHigh < startHigh || nowHigh == startHigh && nowLow < startLow
}

// segmentFrom is segment for a time that is likely to lie in the head.
func (w *window) segmentFrom(head uint64, now time.Duration) uint64 {
	if w.before(now, head+1) && !w.before(now, head) {
		return head
	}
	return w.segment(now)
}

func (w *window) Reset(s []uint64, floor time.Duration) { s[headWord] = w.segment(floor) }

func (w *sliding[C]) Size() int { return ringStart + (int(w.segments)*int(unsafe.Sizeof(C(0)))+7)/8 }

// ring has the entry of each segment at its number modulo the segments of a period.
func (w *sliding[C]) ring(s []uint64) []C {
	return unsafe.Slice((*C)(unsafe.Pointer(&s[ringStart])), w.segments)
}

// whole restores the high bits of an entry.
func whole[C counter](base uint64, entry C) uint64 { return base + uint64(entry-C(base)) }

// expired returns the tokens that no longer count in a segment at or after the head.
func (w *sliding[C]) expired(s []uint64, segment uint64) uint64 {
	head, counted := s[headWord], s[baseWord]
	ahead, laps := segment-head, uint64(0)
	if ahead >= w.span {
		ahead, laps = ahead%w.span, ahead/w.span
	}
	if ahead > 0 {
		counted = whole(counted, w.ring(s)[(head+ahead-1)%w.segments])
	}
	return min(counted+tick.Mul(laps, w.count), s[totalWord])
}

// advance moves the head to the segment of now, unless it is there or later.
func (w *sliding[C]) advance(s []uint64, now time.Duration) {
	head, total, base := s[headWord], s[totalWord], s[baseWord]
	if w.before(now, head+1) {
		return
	}
	to, ring := w.segment(now), w.ring(s)
	if laps := (to - head) / w.span; laps > 0 {
		// In each lap of a span, count more tokens expire, and every entry moves one place on.
		expiring := tick.Mul(laps, w.count)
		for i, entry := range ring {
			ring[i] = C(min(whole(base, entry)+expiring, total))
		}
		base, head = min(base+expiring, total), head+laps*w.span
		if base == total {
			head = to
		} else {
			rotateRight(ring, laps%w.segments)
		}
	}
	for i := head % w.segments; head < to; head++ {
		base, ring[i] = whole(base, ring[i]), C(min(base+w.count, total))
		i++
		if i == w.segments {
			i = 0
		}
	}
	s[headWord], s[baseWord] = to, base
}

func rotateRight[C counter](ring []C, places uint64) {
	slices.Reverse(ring)
	slices.Reverse(ring[:places])
	slices.Reverse(ring[places:])
}

func (w *sliding[C]) Admits(s []uint64, early, late time.Duration, n int64) bool {
	segment := w.segmentFrom(s[headWord], early)
	return n <= w.remainingIn(s, segment) && w.before(late, segment+1)
}

func (w *sliding[C]) Remaining(s []uint64, now time.Duration) int64 {
	return w.remainingIn(s, w.segmentFrom(s[headWord], now))
}

func (w *sliding[C]) remainingIn(s []uint64, segment uint64) int64 {
	if segment < s[headWord] {
		return 0
	}
	return int64(w.count - min(s[totalWord]-w.expired(s, segment), w.count))
}

func (w *sliding[C]) Earliest(s []uint64, n int64) time.Duration {
	if uint64(n) > w.count {
		return tick.Never
	}
	head := s[headWord]
	mustExpire := max(s[totalWord]+uint64(n), w.count) - w.count
	// Each further lap of the ring expires count more.
	var laps uint64
	switch newest := w.expired(s, head+w.span-1); {
	case mustExpire > newest && mustExpire <= s[baseWord]+w.count:
		return w.start(min(head, math.MaxInt64) + w.span) // The head's own tokens must expire, and no more.
	case mustExpire > newest:
		laps = tick.MulDivUp(mustExpire-newest, 1, w.count)
	}
	offset := sort.Search(int(w.span), func(i int) bool {
		return w.expired(s, head+uint64(i))+laps*w.count >= mustExpire
	})
	return w.start(min(head, math.MaxInt64) + min(tick.Mul(laps, w.span)+uint64(offset), math.MaxInt64))
}

func (w *sliding[C]) Book(s []uint64, _, act time.Duration, n int64) { w.Charge(s, act, n) }

func (w *sliding[C]) Charge(s []uint64, now time.Duration, n int64) {
	w.advance(s, now)
	s[totalWord] = min(s[totalWord]+uint64(n), math.MaxInt64)
}

func (w *sliding[C]) Drain(s []uint64, now time.Duration, n int64) { drainWhole(w, s, now, n) }

// Refund takes back the latest tokens.
func (w *sliding[C]) Refund(s []uint64, now time.Duration, n int64) {
	w.advance(s, now)
	head, base, ring := s[headWord], s[baseWord], w.ring(s)
	s[totalWord] -= min(uint64(n), s[totalWord]-base)
	for back := uint64(1); back <= w.segments; back++ {
		entry := &ring[(head+w.segments-back)%w.segments]
		if whole(base, *entry) <= s[totalWord] {
			break
		}
		*entry = C(s[totalWord])
	}
}

// GiveBack takes tokens out of the segment of their take, if that still counts.
func (w *sliding[C]) GiveBack(s []uint64, _ uint64, now time.Duration, t tick.Take, n int64) int64 {
	w.advance(s, now)
	head, segment := s[headWord], w.segment(t.At)
	if head-segment >= w.span {
		return 0
	}
	given := min(uint64(n), w.expired(s, segment+w.span)-w.expired(s, segment+w.span-1))
	for ring := w.ring(s); segment < head; segment++ {
		ring[segment%w.segments] -= C(given)
	}
	s[totalWord] -= given
	return int64(given)
}

func (w *sliding[C]) InUse(s []uint64, now time.Duration) int64 {
	return int64(s[totalWord] - w.expired(s, max(w.segment(now), s[headWord])))
}

func (w *sliding[C]) FreshAt(s []uint64) time.Duration { return w.Earliest(s, w.Limit()) }

// history is a sliding window with counters of any width.
type history interface {
	// use yields the tokens that count at now, segment by segment, each with the last instant that they can have been taken.
	// It may alter s.
	use(s []uint64, now time.Duration) iter.Seq2[time.Duration, uint64]
}

func (w *sliding[C]) use(s []uint64, now time.Duration) iter.Seq2[time.Duration, uint64] {
	return func(yield func(time.Duration, uint64) bool) {
		w.advance(s, now)
		head, counted := s[headWord], s[baseWord]
		for back := min(w.segments, head); back > 0; back-- {
			through := w.expired(s, head+w.span-back)
			if through > counted && !yield(max(w.start(head-back+1)-1, 0), through-counted) {
				return
			}
			counted = through
		}
		if w.before(now, head) {
			now = w.start(head+1) - 1
		}
		if rest := s[totalWord] - counted; rest > 0 {
			yield(now, rest)
		}
	}
}

// Carry leaves out the oldest tokens of another window. Those that are booked keep their dates only with keepsDebt.
func (w *sliding[C]) Carry(s []uint64, now time.Duration, from Member, old []uint64, keepsDebt bool) {
	was, ok := from.(history)
	if !ok {
		carryTokens(w, s, now, from, old, keepsDebt)
		return
	}
	toSkip := surplus(w, now, from, old, keepsDebt)
	for at, tokens := range was.use(old, now) {
		if !keepsDebt {
			at = min(at, now)
		}
		if tokens > toSkip {
			w.Charge(s, at, int64(tokens-toSkip))
		}
		toSkip -= min(toSkip, tokens)
	}
}
