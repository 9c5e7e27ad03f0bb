package cron_test

import (
	"archive/zip"
	"errors"
	"fmt"
	"io"
	"math"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/cron"
	"github.com/pawl/pawl/internal/testkit/check"
)

func Example() {
	berlin, err := time.LoadLocation("Europe/Berlin")
	if err != nil {
		panic(err)
	}
	nightly, err := cron.Parse("30 2 * * *", berlin)
	if err != nil {
		panic(err)
	}
	at := time.Date(2026, time.March, 28, 0, 0, 0, 0, berlin)
	for range 3 {
		at = nightly.Next(at)
		fmt.Println(at.Format("Jan 2 15:04 MST"))
	}
	// Output:
	// Mar 28 02:30 CET
	// Mar 29 03:00 CEST
	// Mar 30 02:30 CEST
}

func TestExpressions(t *testing.T) {
	for spec, want := range map[string]string{
		"* * * * *":                "Thu 2026-01-01 00:01:00, Thu 2026-01-01 00:02:00",
		"*/20 * * * * *":           "Thu 2026-01-01 00:00:20, Thu 2026-01-01 00:00:40",
		"5/40 9-17/8 * * *":        "Thu 2026-01-01 09:05:00, Thu 2026-01-01 09:45:00, Thu 2026-01-01 17:05:00",
		" 0\t0  ? * SAT - Sunday ": "Sat 2026-01-03 00:00:00, Sun 2026-01-04 00:00:00, Sat 2026-01-10 00:00:00",
		"0 0 * * 7":                "Sun 2026-01-04 00:00:00, Sun 2026-01-11 00:00:00",
		"0 0 * * 5/2":              "Fri 2026-01-02 00:00:00, Fri 2026-01-09 00:00:00",
		"0 0 3 * mon":              "Sat 2026-01-03 00:00:00, Mon 2026-01-05 00:00:00",
		"0 0 */10 * mon":           "Mon 2026-05-11 00:00:00, Mon 2026-06-01 00:00:00",
		"0 0 31 feb, Mar *":        "Tue 2026-03-31 00:00:00, Wed 2027-03-31 00:00:00",
		"0 0 30 2 fri":             "Fri 2026-02-06 00:00:00",
		"0 0 29 2 */7":             "Sun 2032-02-29 00:00:00, Sun 2060-02-29 00:00:00, Sun 2088-02-29 00:00:00, Sun 2128-02-29 00:00:00",
		"0 */24 29 2 *":            "Tue 2028-02-29 00:00:00",
		"@Weekly":                  "Sun 2026-01-04 00:00:00",
		"@yearly":                  "Fri 2027-01-01 00:00:00",
	} {
		s, at := check.Must(cron.Parse(spec, nil)), time.Date(2026, 1, 1, 0, 0, 0, 1, time.UTC)
		for next := range strings.SplitSeq(want, ", ") {
			at = s.Next(at)
			check.Equal(t, spec, at.Format("Mon "+time.DateTime), next)
		}
	}
	check.Equal(t, "the zero Schedule", cron.Schedule{}.Next(time.Now()).IsZero(), true)
	for _, far := range []int64{math.MinInt64, math.MaxInt64, math.MaxInt64 - 62135596800} {
		check.Equal(t, "at the end of time", check.Must(cron.Parse("@daily", nil)).Next(time.Unix(far, 0)).IsZero(), true)
	}
}

func TestBadExpressionNamesItsField(t *testing.T) {
	for spec, want := range map[string]string{
		"": "0 fields", "* * * * * * 2026": "7 fields", "60 * * * * *": "the second", "*/90 * * * *": "the minute: the step", "*/0 * * * *": "the minute",
		"0 24 * * *": "the hour", "0 22-2 * * *": "22-23,0-2", "0 0 0 * *": "the day of the month", "0 0 L * *": "not supported", "0 0 * 13 *": "the month",
		"0 0 * * mo": "the day of the week", "0 0 * * 1#2": "the day of the week", "1,,2 * * * *": "the minute", "0 0 30 2 *": "never", "0 0 31 apr,jun *": "never",
		"0 12 * * ? *": "the month: it has ?", "0 -5 * * * *": "the minute", "0 0 1, * * *": "the hour", "5 4 * * -1": "the day of the week",
		"0 0 * * 1--0": "the day of the week", "*/+5 * * * *": "the minute", "@every 5m": "Every", "CRON_TZ=Mars/Olympus 0 0 * * *": "time zone", "0 0 * * * TZ=UTC": "first", strings.Repeat("1,", 600): "1024",
	} {
		check.Is(t, check.Error(cron.Parse(spec, time.UTC)), pawl.ErrInvalid, want)
	}
}

// models has expressions, and for each a test of the hour and the minute. Those with a star for the hour keep real time.
var models = map[string]func(hour, minute int) bool{
	"30 2 * * *":         func(h, m int) bool { return h == 2 && m == 30 },
	"0 0 * * *":          func(h, m int) bool { return h == 0 && m == 0 },
	"15,45 0-3,23 * * *": func(h, m int) bool { return (h <= 3 || h == 23) && m%30 == 15 },
	"10 * * * *":         func(_, m int) bool { return m == 10 },
	"*/25 */2 * * *":     func(h, m int) bool { return h%2 == 0 && m%25 == 0 },
}

// compareAround steps through the minutes around a change of the clocks, and asks for the next time from each of them, or from some.
func compareAround(t *testing.T, zone *time.Location, change time.Time) {
	const margin = 27 * 60
	start := change.Truncate(time.Minute).Add(-margin * time.Minute)
	var readings [2 * margin]int64 // They count minutes.
	for i := range readings {
		at := start.Add(time.Duration(i) * time.Minute)
		_, offset := at.In(zone).Zone()
		readings[i] = (at.Unix() + int64(offset)) / 60
	}
	for spec, test := range models {
		s, matches := check.Must(cron.Parse(spec, zone)), func(reading int64) bool { return test(int(reading/60%24), int(reading%60)) }
		keepsRealTime, reached, last := strings.Fields(spec)[1][0] == '*', readings[0], 0
		for i := 1; i < len(readings); i++ {
			due := keepsRealTime && matches(readings[i])
			for ; reached < readings[i]; reached++ {
				due = due || !keepsRealTime && matches(reached+1)
			}
			if !due {
				continue
			}
			for _, from := range []int{last, (last + i) / 2, i - 1, min(max(margin, last), i-1)} {
				after := start.Add(time.Duration(from) * time.Minute)
				if got, want := s.Next(after), start.Add(time.Duration(i)*time.Minute); !got.Equal(want) {
					t.Fatalf("%s in %v after %v: got %v, want %v", spec, zone, after.In(zone), got, want.In(zone))
				}
			}
			last = i
		}
	}
}

func TestEveryChangeOfEveryZoneIsAsMinuteByMinute(t *testing.T) {
	root := strings.TrimSpace(string(check.Must(exec.CommandContext(t.Context(), "go", "env", "GOROOT").Output())))
	database, err := zip.OpenReader(filepath.Join(root, "lib", "time", "zoneinfo.zip"))
	if err != nil {
		t.Skip("this Go has no list of zones:", err)
	}
	defer func() { check.Is(t, database.Close(), nil) }()
	// Zones that change at the same time between the same offsets, and not again for days, behave alike.
	seen, changes := map[[3]int64]bool{}, 0
	for _, file := range database.File[:check.Size(len(database.File))] {
		zone := check.Must(time.LoadLocationFromTZData(file.Name, check.Must(io.ReadAll(check.Must(file.Open())))))
		for at := time.Date(2010, 1, 1, 0, 0, 0, 0, zone); at.Year() <= 2030; {
			_, before := at.Zone()
			_, change := at.ZoneBounds()
			if !change.After(at) {
				at = at.AddDate(0, 0, 7)
				continue
			}
			_, after := change.Zone()
			_, next := change.ZoneBounds()
			if key := [3]int64{change.Unix(), int64(before), int64(after)}; before != after && (!seen[key] || change.Sub(at) < 72*time.Hour || next.Sub(change).Abs() < 72*time.Hour) {
				compareAround(t, zone, change)
				seen[key], changes = true, changes+1
			}
			at = change
		}
	}
	t.Log(changes, "different changes")
	check.Equal(t, "there were changes", changes > 20, true)
}

func FuzzParse(f *testing.F) {
	for spec := range models {
		f.Add(spec, int32(1_325_116_800))
	}
	apia := check.Must(time.LoadLocation("Pacific/Apia"))
	f.Fuzz(func(t *testing.T, spec string, second int32) {
		s, err := cron.Parse(spec, apia)
		if err != nil {
			check.Equal(t, "it is invalid", errors.Is(err, pawl.ErrInvalid), true)
			return
		}
		after := time.Unix(int64(second), 0)
		next := s.Next(after)
		check.Equal(t, "later, and the same just before", next.After(after) && s.Next(next.Add(-1)).Equal(next), true)
		check.Equal(t, "read again", check.Must(cron.Parse(s.String(), apia)), s)
	})
}

func TestExpressionCanNameItsZone(t *testing.T) {
	for _, spec := range []string{"CRON_TZ=Europe/Berlin 0 6 * * *", " tz = europe/berlin  0 6 * * *", `TZ="Europe/Berlin" 0 6 * * *`} {
		s := check.Must(cron.Parse(spec, time.UTC))
		check.Equal(t, spec, s.Next(time.Date(2027, 7, 1, 0, 0, 0, 0, time.UTC)).UTC().Hour(), 4)
		check.Equal(t, "as text", s.String(), "CRON_TZ=Europe/Berlin 0 6 * * *")
	}
}
