package multiword

import (
	"fmt"
	"time"

	"github.com/pawl/pawl/internal/tick"
)

const (
	longestWarmUp = 366 * 24 * time.Hour
	// coldIntervals is the spacing of a cold limiter, in intervals of the full rate. It is also the idle time
	// that does not cool: otherwise a caller who polls a little slower than the rate never warms it.
	coldIntervals = 3
)

// The words of a warm-up.
const (
	// nextWord is the tick of the next permit.
	nextWord = iota
	// warmthWord gains a token's ticks with each permit and loses one for each idle tick, within 0 to 2*ramp.
	warmthWord
)

// warmUp spaces permits by three intervals when cold, falling linearly to one as warmth reaches ramp.
// The ramp's permits take twice their ticks in all, so ramp is half the warm-up time.
type warmUp struct {
	scale tick.Scale
	ramp  uint64
}

// WarmUp returns a pacer that reaches count permits every per after over of use.
func WarmUp(count int64, per, over time.Duration) (Member, error) {
	if err := tick.CheckRate(count, per); err != nil {
		return nil, err
	}
	if count < 1 {
		return nil, fmt.Errorf("rate count is %d, want at least 1", count)
	}
	if over <= 0 || over > longestWarmUp {
		return nil, fmt.Errorf("warm-up time is %v, want more than 0 and at most a year", over)
	}
	scale, _ := tick.Smooth(count, per, coldIntervals) // So small a burst fits at every valid rate.
	return &warmUp{scale: scale, ramp: max(scale.At(over)/2, 1)}, nil
}

func (*warmUp) Size() int { return 2 }

func (*warmUp) Limit() int64 { return 1 }

// slowness returns the ticks by which the rest of the ramp is slower than the full rate.
func (w *warmUp) slowness(warmth uint64) uint64 {
	if warmth >= w.ramp {
		return 0
	}
	return tick.MulDiv(w.ramp-warmth, w.ramp-warmth, w.ramp)
}

// warmthAt returns the warmth that idling has left.
func (w *warmUp) warmthAt(s []uint64, ticks uint64) uint64 {
	idle := ticks - min(ticks, s[nextWord]+coldIntervals*w.scale.Cost)
	return s[warmthWord] - min(s[warmthWord], idle)
}

func (w *warmUp) Reset(s []uint64, floor time.Duration) { s[nextWord] = w.scale.At(floor) }

func (w *warmUp) Admits(s []uint64, early, late time.Duration, n int64) bool {
	return early == late && n == 1 && s[nextWord] <= w.scale.At(early)
}

func (w *warmUp) Remaining(s []uint64, now time.Duration) int64 {
	if w.scale.At(now) < s[nextWord] {
		return 0
	}
	return 1
}

func (w *warmUp) Earliest(s []uint64, n int64) time.Duration {
	if n > 1 {
		return tick.Never
	}
	return w.scale.When(s[nextWord])
}

func (w *warmUp) Book(s []uint64, now, act time.Duration, n int64) {
	if act > now && w.scale.At(act-1) < s[nextWord] {
		act-- // The permit fell due within the last nanosecond. Counting from its end would round the interval up.
	}
	w.Charge(s, act, n)
}

func (w *warmUp) Charge(s []uint64, now time.Duration, n int64) {
	ticks, cost := w.scale.At(now), tick.Mul(uint64(n), w.scale.Cost)
	before := w.warmthAt(s, ticks)
	after := min(before+cost, 2*w.ramp)
	spacing := min(cost+w.slowness(before)-w.slowness(after), tick.Max)
	s[nextWord], s[warmthWord] = min(max(s[nextWord], ticks)+spacing, tick.Max), after
}

func (w *warmUp) Drain(s []uint64, now time.Duration, n int64) { drainWhole(w, s, now, n) }

// Refund undoes the spacing and the warming of the latest permits, as far as they still hold up the next.
func (w *warmUp) Refund(s []uint64, now time.Duration, n int64) {
	ticks := w.scale.At(now)
	if s[nextWord] <= ticks {
		return
	}
	owed := s[nextWord] - ticks
	cost := min(tick.Mul(uint64(n), w.scale.Cost), owed)
	colder := s[warmthWord] - min(s[warmthWord], cost)
	s[nextWord] -= min(cost+w.slowness(colder)-w.slowness(s[warmthWord]), owed)
	s[warmthWord] = colder
}

// GiveBack refunds a permit only if it is still the latest.
func (w *warmUp) GiveBack(s []uint64, mark uint64, now time.Duration, _ tick.Take, n int64) int64 {
	if s[nextWord] != mark {
		return 0
	}
	w.Refund(s, now, n)
	return n
}

func (w *warmUp) InUse(s []uint64, now time.Duration) int64 {
	ticks := w.scale.At(now)
	return int64(tick.MulDivUp(max(s[nextWord], ticks)-ticks, 1, w.scale.Cost))
}

func (w *warmUp) FreshAt(s []uint64) time.Duration {
	if s[warmthWord] == 0 {
		return w.scale.When(s[nextWord])
	}
	return w.scale.When(min(s[nextWord]+coldIntervals*w.scale.Cost+s[warmthWord], tick.Max+1))
}

// Carry keeps the permits owed and the share of the warm-up that is done.
func (w *warmUp) Carry(s []uint64, now time.Duration, from Member, old []uint64, keepsDebt bool) {
	was, ok := from.(*warmUp)
	if !ok {
		carryTokens(w, s, now, from, old, keepsDebt)
		return
	}
	ticks := was.scale.At(now)
	owed := tick.MulDivUp(old[nextWord]-min(old[nextWord], ticks), w.scale.Cost, was.scale.Cost)
	owed -= tick.Surplus(owed, w.scale.Cost, w.scale.Cost, keepsDebt)
	s[nextWord] = min(w.scale.At(now)+owed, tick.Max)
	s[warmthWord] = tick.MulDiv(was.warmthAt(old, ticks), 2*w.ramp, 2*was.ramp)
}
