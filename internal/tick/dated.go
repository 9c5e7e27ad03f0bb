package tick

import (
	"time"

	"github.com/pawl/pawl/internal/calendar"
)

// This file is the scales whose steps are the windows of a calendar. Their ticks count from the calendar's first window.

const (
	second = uint64(time.Second)
	// datedYears is how far the windows are worked out. That is beyond any Duration after an epoch of this century.
	datedYears = 450
)

// Dated returns the scale on which count tokens land as each window of a calendar begins. It reports false as Smooth does.
// The epoch is not before 1970.
func Dated(count int64, id calendar.ID, epoch time.Time) (Scale, bool) {
	s := Scale{Cost: 1, ticks: uint64(count), nanos: uint64(id.Calendar().Unit), phase: uint64(epoch.UnixNano()), stepped: true, calendar: id}
	return s, s.fit(count)
}

// betweenDates is Between for a span that begins at now.
func (s *Scale) betweenDates(now uint64, span time.Duration) (ticks uint64, same bool) {
	window := s.steps(now)
	return window * s.ticks, (now+s.phase)%second+uint64(span) < second || s.steps(now+uint64(span)) == window
}

// dateOf returns when a window begins, or the epoch if that is later.
func (s *Scale) dateOf(window uint64) time.Duration {
	if window > datedYears*365*uint64(calendar.Day)/s.nanos {
		return Never
	}
	start := uint64(max(s.calendar.Calendar().Start(int64(window)), 0)) * second
	return Duration(max(start, s.phase) - s.phase)
}
