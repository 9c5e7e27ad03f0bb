// Package tick maps time to ticks, the unit in which a token costs a whole number.
// Scaling the clock instead of the cost is what keeps a rate exact.
package tick

import (
	"math"
	"math/bits"
	"time"

	"github.com/pawl/pawl/internal/calendar"
)

// Never is the time of an event that does not come.
const Never = time.Duration(math.MaxInt64)

// Lifetime is the uptime for which every accepted scale is exact.
const Lifetime = 25 * 366 * 24 * time.Hour

// Max is the highest tick. It leaves a word's top bit for the seal,
// and the three highest sealed values for markers.
const Max = math.MaxInt64 - 3

// maxWholeSpeed is the most ticks per nanosecond spent on avoiding a fraction.
// At 8, the ticks last 36 years.
const maxWholeSpeed = 8

// Scale is an immutable, monotonic map from time since an epoch to ticks.
type Scale struct {
	// Cost is the ticks in one token.
	Cost uint64
	// Horizon is the last time at which a full burst still fits below Max. Later times count as it.
	Horizon time.Duration

	// whole and frac are ticks/nanos in 64.64 fixed point, rounded up so that At is never behind.
	whole, frac uint64
	// The clock gains `ticks` every `nanos`: evenly, or at once if stepped.
	ticks, nanos uint64
	// phase is how far into its step the epoch lies.
	phase   uint64
	stepped bool
	// isNanoseconds is set if a tick is one, as it is for most rates.
	isNanoseconds bool
	// calendar, unless it is 0, says when the steps are. phase is then the epoch in Unix time.
	calendar calendar.ID
}

// Smooth returns the scale on which count tokens accrue evenly over per.
// It reports false if burst tokens do not fit beside a Lifetime of ticks.
func Smooth(count int64, per time.Duration, burst int64) (Scale, bool) {
	common := GCD(uint64(count), uint64(per))
	tokens, nanos := uint64(count)/common, uint64(per)/common
	if tokens <= maxWholeSpeed {
		// A whole number of ticks per nanosecond: no rounding at all.
		if s := (Scale{Cost: nanos, whole: tokens, ticks: tokens, nanos: 1}); s.fit(burst) {
			return s, true
		}
	}
	return Lasting(count, per, burst)
}

// Lasting is Smooth with as few ticks as can be. Up to 10^9 tokens a second, they last for over 140 years.
func Lasting(count int64, per time.Duration, burst int64) (Scale, bool) {
	common := GCD(uint64(count), uint64(per))
	tokens, nanos := uint64(count)/common, uint64(per)/common
	cost := (nanos-1)/max(tokens, 1) + 1
	s := Scale{Cost: cost, ticks: cost * tokens, nanos: nanos}
	s.whole = s.ticks / nanos
	frac, rest := bits.Div64(s.ticks%nanos, 0, nanos)
	s.frac = frac + min(rest, 1)
	return s, s.fit(burst)
}

// Stepped returns the scale on which count tokens land together every per,
// the first of them at per-phase. It reports false as Smooth does.
func Stepped(count int64, per, phase time.Duration, burst int64) (Scale, bool) {
	s := Scale{Cost: 1, ticks: uint64(count), nanos: uint64(per), phase: uint64(phase), stepped: true}
	return s, s.fit(burst)
}

// fit sets the horizon for a burst, and reports whether it covers a Lifetime.
func (s *Scale) fit(burst int64) bool {
	depth := Mul(uint64(burst), s.Cost)
	if depth >= Max {
		return false
	}
	s.isNanoseconds = s.ticks == s.nanos && !s.stepped
	s.Horizon = s.reach(Max-depth+1) - 1
	return s.Horizon >= Lifetime
}

// IsStepped reports whether ticks arrive in steps.
func (s *Scale) IsStepped() bool { return s.stepped }

// At returns the ticks that have passed by now. A time before the epoch counts as the epoch.
func (s *Scale) At(now time.Duration) uint64 {
	return s.at(uint64(max(min(now, s.Horizon), 0)))
}

// Between returns At(early), and reports whether the scale surely stands still from then until late. Neither time is negative.
func (s *Scale) Between(early, late time.Duration) (ticks uint64, same bool) {
	now := uint64(min(early, s.Horizon))
	switch {
	case !s.stepped:
		return s.at(now), early == late
	case s.calendar != 0:
		return s.betweenDates(now, late-early)
	}
	return (now + s.phase) / s.nanos * s.ticks, (now+s.phase)%s.nanos+uint64(late-early) < s.nanos
}

func (s *Scale) at(now uint64) uint64 {
	if s.stepped {
		return s.steps(now) * s.ticks
	}
	carry, _ := bits.Mul64(now, s.frac)
	return now*s.whole + carry
}

func (s *Scale) steps(now uint64) uint64 {
	if s.calendar != 0 {
		return uint64(s.calendar.Calendar().Window(int64((now + s.phase) / second)))
	}
	return (now + s.phase) / s.nanos
}

// When returns the least time at which At has reached tick, or Never.
func (s *Scale) When(tick uint64) time.Duration {
	if s.isNanoseconds && tick <= uint64(s.Horizon) {
		return time.Duration(tick)
	}
	return s.when(tick)
}

// when is apart from When so that that is inlined.
//
//go:noinline
func (s *Scale) when(tick uint64) time.Duration {
	if when := s.reach(tick); when <= s.Horizon {
		return when
	}
	return Never
}

// reach inverts at, without regard to the horizon.
func (s *Scale) reach(tick uint64) time.Duration {
	switch {
	case tick == 0:
		return 0
	case s.ticks == 0:
		return Never
	case s.calendar != 0:
		return s.dateOf((tick-1)/s.ticks + 1)
	case s.stepped:
		high, end := bits.Mul64((tick-1)/s.ticks+1, s.nanos)
		if high != 0 {
			return Never
		}
		return Duration(end - s.phase)
	case s.ticks == s.nanos:
		return Duration(tick)
	}
	when := MulDivUp(tick, s.nanos, s.ticks)
	// The multiplier is rounded up, so it can arrive a nanosecond before the exact ratio does.
	if s.frac != 0 && s.at(when-1) >= tick {
		when--
	}
	return Duration(when)
}
