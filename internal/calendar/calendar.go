// Package calendar numbers the days, weeks or months of a time zone. Times are Unix seconds.
package calendar

import (
	"sync/atomic"
	"time"
)

// The units of a calendar are known by their usual lengths.
const (
	Day   = 24 * time.Hour
	Week  = 7 * Day
	Month = 30 * Day
)

const (
	secondsInDay = int64(Day / time.Second)
	// meanMonth is the seconds in a month of the Gregorian calendar.
	meanMonth = 2_629_746
	// Window 0 is the month, the week or the day of Monday, 29 December 1969. So no time since 1970 has a negative number, in any zone.
	firstYear, firstMonth, firstDay = 1969, time.December, 29

	cacheSize = 64
	tagBits   = 25
)

// Calendar divides time into windows, each of which begins when a zone's clocks first show its date. It is safe for concurrent use.
type Calendar struct {
	Zone *time.Location
	Unit time.Duration
	// starts has the recent results of Start, each above the tag of its window.
	starts [cacheSize]atomic.Int64
}

// Window returns the number of the window that a time lies in.
func (c *Calendar) Window(at int64) int64 {
	length := int64(c.Unit / time.Second)
	if c.Unit == Month {
		length = meanMonth
	}
	window := at / length
	for c.Start(window) > at {
		window--
	}
	for c.Start(window+1) <= at {
		window++
	}
	return window
}

// Start returns the first second of a window. For a day that the zone has skipped, that is the start of the next.
func (c *Calendar) Start(window int64) int64 {
	const tagMask = 1<<tagBits - 1
	slot, tag := &c.starts[window&(cacheSize-1)], (window<<1|1)&tagMask // No tag is 0, as that of an empty slot is.
	if cached := slot.Load(); cached&tagMask == tag {
		return cached >> tagBits
	}
	date := time.Date(firstYear, firstMonth, firstDay+int(window)*int(c.Unit/Day), 0, 0, 0, 0, time.UTC)
	if c.Unit == Month {
		date = time.Date(firstYear, firstMonth+time.Month(window), 1, 0, 0, 0, 0, time.UTC)
	}
	start := FirstShowing(c.Zone, date.Unix())
	slot.Store(start<<tagBits | tag)
	return start
}

// FirstShowing returns the first time at which a zone's clocks have reached a reading, which they may skip or repeat.
// time.Date leaves the answer open in those cases. A reading counts its seconds as if it were in UTC.
func FirstShowing(zone *time.Location, reading int64) int64 {
	for at := reading - secondsInDay; ; {
		offset, end := Offset(zone, at)
		if reached := max(at, reading-offset); reached < end {
			return reached
		}
		at = end
	}
}

// Offset returns how far a zone's clocks are ahead of UTC at a time, and a later time before which that does not change.
func Offset(zone *time.Location, at int64) (offset, until int64) {
	t := time.Unix(at, 0).In(zone)
	_, ahead := t.Zone()
	// ZoneBounds gives no end for the last offset of a zone, and on the last day of a leap year can give one that has passed.
	if _, change := t.ZoneBounds(); change.After(t) {
		return int64(ahead), change.Unix()
	}
	return int64(ahead), at + secondsInDay
}
