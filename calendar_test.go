package pawl_test

import (
	"archive/zip"
	"go/build"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	_ "time/tzdata" // Not every machine has the database.

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
)

func instant(text string) time.Time { return check.Must(time.Parse(time.RFC3339, text)) }

func TestCalendarWindowEndsWhenTheDateChanges(t *testing.T) {
	for _, c := range []struct{ period, from, until string }{
		{"day in Europe/Berlin", "2025-03-30T00:00:00+01:00", "2025-03-31T00:00:00+02:00"},     // 23 hours.
		{"day in Europe/Berlin", "2025-10-26T00:00:00+02:00", "2025-10-27T00:00:00+01:00"},     // 25 hours.
		{"day in America/Sao_Paulo", "2018-11-04T01:00:00-02:00", "2018-11-05T00:00:00-02:00"}, // No midnight.
		{"day in America/Havana", "2025-11-02T00:00:00-04:00", "2025-11-03T00:00:00-05:00"},    // Two of them.
		{"day in Pacific/Apia", "2011-12-29T00:00:00-10:00", "2011-12-31T00:00:00+14:00"},      // No 30 December.
		{"day in America/New_York", "2040-12-31T00:00:00-05:00", "2041-01-01T00:00:00-05:00"},
		{"week in Australia/Lord_Howe", "2025-09-29T00:00:00+10:30", "2025-10-06T00:00:00+11:00"},
		{"month in Asia/Kathmandu", "2024-02-01T00:00:00+05:45", "2024-03-01T00:00:00+05:45"},
		{"month in Europe/Berlin", "2025-03-01T00:00:00+01:00", "2025-04-01T00:00:00+02:00"},
	} {
		synctest.Test(t, func(t *testing.T) {
			from, until := instant(c.from), instant(c.until)
			time.Sleep(time.Until(from) - 1)
			l, k := limiter("calendar 3/"+c.period), table("calendar 3/"+c.period+" and 100/s")
			for _, wait := range []time.Duration{1, until.Sub(from)} {
				check.Equal(t, c.period+" from "+c.from, admitted(1, 5, l.Allow), 3)
				check.Equal(t, "the wait", l.Peek().RetryAfter, wait)
				check.Equal(t, "under two rules", decideAll(at(k, "k", 3)).Allowed && decideAll(at(k, "k", 1)).RetryAfter == wait, true)
				time.Sleep(wait - 1)
				check.Equal(t, "at its last instant", l.Allow(), false)
				time.Sleep(time.Nanosecond)
			}
		})
	}
}

func TestCalendarDebtTakesWholeWindows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := limiter("calendar 10/month in UTC")
		l.Charge(25)
		check.Equal(t, "the wait", l.Peek().RetryAfter, time.Until(instant("2000-03-01T00:00:00Z")))
		check.Is(t, l.WaitN(t.Context(), 6), nil)
		check.Equal(t, "the date", time.Now().UTC(), instant("2000-04-01T00:00:00Z"))
	})
}

func TestEveryZoneIsFoundInAnyCaseAndHasItsDates(t *testing.T) {
	database, err := zip.OpenReader(filepath.Join(build.Default.GOROOT, "lib", "time", "zoneinfo.zip"))
	if err != nil {
		t.Skip("the names of the zones come from the Go installation: ", err)
	}
	defer func() { check.Is(t, database.Close(), nil) }()
	for _, file := range database.File[:check.Size(len(database.File))] {
		rule := policy("calendar 1/day in " + strings.ToLower(file.Name)).Rules()[0]
		check.Equal(t, "the name", rule.Zone, file.Name)
		zone := check.Must(time.LoadLocation(file.Name))
		date := func(t time.Time) string { return t.In(zone).Format(time.DateOnly) }
		for change := instant("2005-01-01T00:00:00Z"); !change.IsZero() && change.Year() < 2030; _, change = change.In(zone).ZoneBounds() {
			start, end := rule.Window(change)
			if start.After(change) || !end.After(change) || date(start.Add(-1)) >= date(start) || date(end.Add(-1)) != date(start) || date(end) <= date(start) {
				t.Errorf("%s: %v lies in a window from %v to %v", file.Name, change, start, end)
			}
		}
	}
}

func TestCalendarPolicyIsComparableAndChecked(t *testing.T) {
	p := pawl.CalendarWindow(1000, pawl.Month, " europe/berlin ")
	check.Equal(t, "as text", p, policy("calendar 1000/month in Europe/Berlin"))
	check.Same(t, "rules", p.Rules(), pawl.Rule{Kind: pawl.KindCalendarWindow, Rate: pawl.Rate{Count: 1000, Per: 720 * time.Hour}, Zone: "Europe/Berlin"})
	check.Is(t, pawl.CalendarWindow(1, pawl.Day, "Europe/Atlantis").Validate(), pawl.ErrInvalid, "time zone")
	check.Is(t, pawl.CalendarWindow(1, pawl.Day, "").Validate(), pawl.ErrInvalid, "time zone")
	check.Is(t, pawl.CalendarWindow(1, pawl.Period(time.Hour), "UTC").Validate(), pawl.ErrInvalid, "Day, Week or Month")
	check.Is(t, pawl.CalendarWindow(1<<60, pawl.Day, "UTC").Validate(), pawl.ErrInvalid, "too large")
}
