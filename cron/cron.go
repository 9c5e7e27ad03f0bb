// Package cron turns a calendar expression into the times at which it is due. It has no clock and no goroutine.
//
//	nightly, err := cron.Parse("30 2 * * mon-fri", berlin)
//	...
//	handle, err := e.On(nightly, backUp) // e is an executor.
//
// When the clocks change, a time that they skip is due right after the gap, and one that they repeat only the first time, as in classic cron.
// A schedule whose hour begins with * keeps real time instead: it is due whenever the clocks show a match.
package cron

import (
	"math/bits"
	"time"

	"github.com/pawl/pawl/internal/calendar"
)

const (
	secondsInDay = 24 * 60 * 60
	// horizon is over the longest gap between two matches: 40 years, for a 29 February on a given day of the week.
	horizon = 50 * 366 * secondsInDay
	// farthest is a billion years from 1970, in seconds. Much further out, the arithmetic would overflow.
	farthest = 1 << 55
)

// Schedule is an expression in a time zone. Make one with [Parse]. The zero Schedule is never due.
type Schedule struct {
	text string
	zone *time.Location
	// sets has the values of each field.
	sets [fieldCount]set
	// eitherDay is set if a match of the day of the month or of the week suffices, and keepsRealTime if the hour begins with a star.
	eitherDay, keepsRealTime bool
}

// set has a bit for each value.
type set uint64

func (s set) has(value int) bool { return s>>value&1 != 0 }

// from returns the least value that is at least the given one, or 64 or more if there is none.
func (s set) from(value int) int { return value + bits.TrailingZeros64(uint64(s>>value)) }

// String returns the expression, with single spaces, and in lower case but for a zone that it names.
func (s Schedule) String() string { return s.text }

// Next returns the first time after the given one at which the schedule is due, in its zone. It is the zero Time if there is none within 50 years.
func (s Schedule) Next(after time.Time) time.Time {
	if s.zone == nil || after.Unix() < -farthest || after.Unix() > farthest {
		return time.Time{}
	}
	find := s.nextByTheCalendar
	if s.keepsRealTime {
		find = s.nextInRealTime
	}
	if at, ok := find(after.Unix()); ok {
		return time.Unix(at, 0).In(s.zone)
	}
	return time.Time{}
}

// nextByTheCalendar finds the first match that the clocks have yet to reach. Times are Unix seconds.
func (s *Schedule) nextByTheCalendar(after int64) (int64, bool) {
	reached := after - 2*secondsInDay
	for at := reached; at <= after; { // They may have been set back lately.
		offset, until := calendar.Offset(s.zone, at)
		reached, at = max(reached, min(until-1, after)+offset), until
	}
	reading, ok := s.matchFrom(reached + 1)
	return calendar.FirstShowing(s.zone, reading), ok
}

// nextInRealTime looks for a match in each stretch of time in which the clocks do not change.
func (s *Schedule) nextInRealTime(after int64) (int64, bool) {
	for at := after + 1; at-after < horizon; {
		offset, until := calendar.Offset(s.zone, at)
		reading, ok := s.matchFrom(at + offset)
		if !ok || reading-offset < until {
			return reading - offset, ok
		}
		at = max(until, reading-offset-2*secondsInDay) // No change of the clocks brings a match nearer than that.
	}
	return 0, false
}

// matchFrom returns the first reading of the clocks that matches, from a given one on. A reading counts its seconds as if it were in UTC.
func (s *Schedule) matchFrom(reading int64) (int64, bool) {
	for t := time.Unix(reading, 0).UTC(); t.Unix()-reading < horizon; {
		year, month, day := t.Date()
		hour, minute, second := t.Clock()
		switch {
		case !s.sets[months].has(int(month)):
			month, day, hour, minute, second = month+1, 1, 0, 0, 0
		case !s.hasDay(day, t.Weekday()):
			day, hour, minute, second = day+1, 0, 0, 0
		case !s.sets[hours].has(hour):
			hour, minute, second = min(s.sets[hours].from(hour), 24), 0, 0
		case !s.sets[minutes].has(minute):
			minute, second = min(s.sets[minutes].from(minute), 60), 0
		case !s.sets[seconds].has(second):
			second = min(s.sets[seconds].from(second), 60)
		default:
			return t.Unix(), true
		}
		t = time.Date(year, month, day, hour, minute, second, 0, time.UTC)
	}
	return 0, false
}

func (s *Schedule) hasDay(day int, weekday time.Weekday) bool {
	if s.eitherDay {
		return s.sets[days].has(day) || s.sets[weekdays].has(int(weekday))
	}
	return s.sets[days].has(day) && s.sets[weekdays].has(int(weekday))
}
