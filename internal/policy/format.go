package policy

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/pawl/pawl/internal/calendar"
)

var calendarUnits = map[time.Duration]string{calendar.Day: "day", calendar.Week: "week", calendar.Month: "month"}

// String returns the text that [Parse] turns back into the rules, if they are valid.
func (rs Rules) String() string {
	var clauses []string
	for _, rule := range rs.All {
		clauses = append(clauses, formatRule(rule))
	}
	return strings.Join(clauses, " and ")
}

func formatRule(r Rule) string {
	kind := r.Kind
	words := []string{kind.Name, FormatRate(r.Count, r.Per), kind.Param.Name, strconv.FormatInt(r.Param, 10)}
	switch {
	case kind.Stateless:
		words = words[:1]
	case r.Calendar() != nil:
		return fmt.Sprintf("%s %d/%s in %s", kind.Name, r.Count, calendarUnits[r.Per], r.Calendar().Zone)
	case kind.Implied && r.Param == r.Count:
		words = words[1:2]
	case kind.Implied:
		words = words[1:]
	case kind.Param.IsDuration:
		words[3] = formatDuration(time.Duration(r.Param))
	case kind.Param.Name == "":
		words = words[:2]
	}
	return strings.Join(words, " ")
}

// FormatRate returns text such as "100/s" or "3/250ms".
func FormatRate(count int64, per time.Duration) string {
	period, named := map[time.Duration]string{time.Second: "s", time.Minute: "min", time.Hour: "h", calendar.Day: "day"}[per]
	if !named {
		period = formatDuration(per)
	}
	return fmt.Sprintf("%d/%s", count, period)
}

// formatDuration drops the trailing zero units of "1h0m0s".
func formatDuration(d time.Duration) string {
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.String())
}
