package multi

import (
	"fmt"
	"math"
	"math/bits"
	"sort"
	"time"

	"github.com/pawl/pawl/internal/tick"
)

const maxSegments = 4096

// The words of a sliding window.
const (
	// headWord is the latest segment charged. No earlier one can be charged again.
	headWord = iota
	// totalWord counts every token ever charged, debt included.
	totalWord
	// ringStart begins the ring: for each of the span segments before the head, the tokens counted up to its end.
	ringStart
)

// sliding admits while the current segment and the whole period before it hold at most count tokens.
// Running totals make that one subtraction, and RetryAfter a binary search.
// Debt is counted into later segments as soon as they have room.
type sliding struct {
	count, per, segments uint64
	// span is the segments that a decision looks at: one more than a period, as the current one is partial.
	span uint64
	// phase is how far into a period the epoch lies.
	phase uint64
}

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
	return &sliding{uint64(count), uint64(per), uint64(segments), uint64(segments) + 1, uint64(phase)}, nil
}

func (w *sliding) Size() int { return ringStart + int(w.span) }

func (w *sliding) Limit() int64 { return int64(w.count) }

func (w *sliding) segment(now time.Duration) uint64 {
	return tick.MulDiv(uint64(now)+w.phase, w.segments, w.per)
}

// start returns the first instant of a segment, or the epoch if that is later.
func (w *sliding) start(segment uint64) time.Duration {
	start := tick.MulDivUp(segment, w.per, w.segments)
	if start == math.MaxInt64 {
		return tick.Never
	}
	return time.Duration(max(start, w.phase) - w.phase)
}

// expired returns the tokens that no longer count in a segment at or after the head.
func (w *sliding) expired(s []uint64, segment uint64) uint64 {
	counted := s[ringStart+segment%w.span]
	if ahead := segment - s[headWord]; ahead >= w.span {
		counted = min(counted+tick.Mul(ahead/w.span, w.count), s[totalWord])
	}
	return counted
}

// advance moves the head to the segment of now, unless it is there or later.
func (w *sliding) advance(s []uint64, now time.Duration) {
	head := s[headWord]
	if w.before(now, head+1) {
		return
	}
	to := w.segment(now)
	for segment := to - min(to-head, w.span); segment < to; segment++ {
		s[ringStart+segment%w.span] = min(w.expired(s, segment)+w.count, s[totalWord])
	}
	s[headWord] = to
}

// before reports whether now precedes a segment, without dividing.
func (w *sliding) before(now time.Duration, segment uint64) bool {
	nowHigh, nowLow := bits.Mul64(uint64(now)+w.phase, w.segments)
	startHigh, startLow := bits.Mul64(segment, w.per)
	return nowHigh < startHigh || nowHigh == startHigh && nowLow < startLow
}

func (w *sliding) Admits(s []uint64, now time.Duration, n int64) bool {
	return n <= w.Remaining(s, now)
}

func (w *sliding) Remaining(s []uint64, now time.Duration) int64 {
	segment := w.segment(now)
	if segment < s[headWord] {
		return 0
	}
	return int64(w.count - min(s[totalWord]-w.expired(s, segment), w.count))
}

func (w *sliding) Earliest(s []uint64, n int64) time.Duration {
	if uint64(n) > w.count {
		return tick.Never
	}
	head := s[headWord]
	mustExpire := max(s[totalWord]+uint64(n), w.count) - w.count
	// Each further lap of the ring expires count more.
	var laps uint64
	if newest := w.expired(s, head+w.span-1); mustExpire > newest {
		laps = tick.MulDivUp(mustExpire-newest, 1, w.count)
	}
	offset := sort.Search(int(w.span), func(i int) bool {
		return w.expired(s, head+uint64(i))+laps*w.count >= mustExpire
	})
	return w.start(min(head, math.MaxInt64) + min(tick.Mul(laps, w.span)+uint64(offset), math.MaxInt64))
}

func (w *sliding) Book(s []uint64, _, act time.Duration, n int64) { w.Charge(s, act, n) }

func (w *sliding) Charge(s []uint64, now time.Duration, n int64) {
	w.advance(s, now)
	s[totalWord] = min(s[totalWord]+uint64(n), math.MaxInt64)
}

// Refund takes back the latest tokens.
func (w *sliding) Refund(s []uint64, now time.Duration, n int64) {
	w.advance(s, now)
	head := s[headWord]
	s[totalWord] -= min(uint64(n), s[totalWord]-w.expired(s, head))
	for back := uint64(1); back < w.span; back++ {
		counted := &s[ringStart+(head+w.span-back)%w.span]
		if *counted <= s[totalWord] {
			break
		}
		*counted = s[totalWord]
	}
}

func (w *sliding) FreshAt(s []uint64) time.Duration { return w.Earliest(s, w.Limit()) }

// Carry replays the old segments, each at the last instant that its tokens can have been taken.
func (w *sliding) Carry(s []uint64, now time.Duration, from Member, old []uint64) {
	was := from.(*sliding)
	was.advance(old, now)
	head := old[headWord]
	counted := was.expired(old, head)
	for back := min(was.segments, head); back > 0; back-- {
		through := old[ringStart+(head-back)%was.span]
		if through > counted {
			w.Charge(s, max(was.start(head-back+1)-1, 0), int64(through-counted))
		}
		counted = through
	}
	if rest := old[totalWord] - counted; rest > 0 {
		at := now
		if was.before(now, head) {
			at = was.start(head+1) - 1
		}
		w.Charge(s, at, int64(rest))
	}
}
