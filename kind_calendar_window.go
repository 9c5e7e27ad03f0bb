package pawl

import (
	"errors"
	"fmt"
	"time"

	"github.com/pawl/pawl/internal/calendar"
	"github.com/pawl/pawl/internal/policy"
)

// KindCalendarWindow is the kind of [CalendarWindow].
const KindCalendarWindow Kind = 9

// Period is the unit of a [CalendarWindow].
type Period time.Duration

// A week begins on Monday. The values are the usual lengths, which a [Rule] has as the Per of its Rate.
const (
	Day   = Period(calendar.Day)
	Week  = Period(calendar.Week)
	Month = Period(calendar.Month)
)

// CalendarWindow admits count in each day, week or month of a time zone, such as "Europe/Berlin" or "UTC".
// A window begins when the zone's clocks first show its date, so a day can have 23 or 25 hours. Twice the count can pass around a boundary.
//
// On a machine that has no time zone database, import time/tzdata.
func CalendarWindow(count int64, per Period, zone string) Policy {
	var id calendar.ID
	if per.isValid() {
		id, _ = calendar.Find(zone, time.Duration(per)) // Validate reports a rule that has no calendar.
	}
	return oneRule(calendarWindow, Rate{count, time.Duration(per)}, int64(id))
}

func (p Period) isValid() bool { return p == Day || p == Week || p == Month }

var calendarWindow = policy.Define(policy.Kind{
	ID: uint8(KindCalendarWindow), Name: "calendar", Stepped: true, Dated: true,
	Burst: policy.BurstIsCount,
	Check: func(r policy.Rule) error {
		switch {
		case r.Count < 1:
			return fmt.Errorf("count is %d, want at least 1", r.Count)
		case !Period(r.Per).isValid():
			return fmt.Errorf("the period is %v, want Day, Week or Month", r.Per)
		case r.Calendar() == nil:
			return errors.New(`the time zone is "Local", or not in this machine's database, want a name such as "Europe/Berlin" or "UTC"`)
		}
		return nil
	},
})

// Window returns the start and the end of the window of a [CalendarWindow] that t lies in. For any other rule, both are zero.
func (r Rule) Window(t time.Time) (start, end time.Time) {
	if r.Kind != KindCalendarWindow {
		return start, end
	}
	c := CalendarWindow(1, Period(r.Rate.Per), r.Zone).rules.At(0).Calendar()
	if c == nil {
		return start, end
	}
	window := c.Window(t.Unix())
	return time.Unix(c.Start(window), 0).In(c.Zone), time.Unix(c.Start(window+1), 0).In(c.Zone)
}
