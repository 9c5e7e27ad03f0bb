package cron

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/pawl/pawl/internal/calendar"
	"github.com/pawl/pawl/internal/misuse"
)

const maxText = 1024

var zonePrefix = regexp.MustCompile(`(?i)^\s*(?:CRON_)?TZ\s*=\s*["']?([^\s"']+)["']?`)

// The fields, in the order in which they are written.
const (
	seconds = iota
	minutes
	hours
	days
	months
	weekdays
	fieldCount
)

type field struct {
	name        string
	least, most int
	// words names the values from least on.
	words []string
}

// sunday is the second number of that day.
const sunday = 7

var (
	fields = [fieldCount]field{
		{"second", 0, 59, nil}, {"minute", 0, 59, nil}, {"hour", 0, 23, nil}, {"day of the month", 1, 31, nil},
		{"month", 1, 12, strings.Fields("january february march april may june july august september october november december")},
		{"day of the week", 0, sunday, strings.Fields("sunday monday tuesday wednesday thursday friday saturday")},
	}
	shorthands = map[string]string{
		"@yearly": "0 0 1 1 *", "@annually": "0 0 1 1 *", "@monthly": "0 0 1 * *", "@weekly": "0 0 * * 0",
		"@daily": "0 0 * * *", "@midnight": "0 0 * * *", "@hourly": "0 * * * *",
	}
	// spacedSign does not match one that may be a typo, and would join two fields, as in "0 -5" and "1, *".
	spacedSign = regexp.MustCompile(` ([/-]) | ?(,) ?\b`)
)

// Parse reads an expression, in any case, for the clocks of a time zone. A nil one means UTC. The error names the field, and wraps pawl.ErrInvalid.
//
// The fields are minute, hour, day of the month, month and day of the week. With six, the first is the second. Each is a list, with commas, of:
//
//   - A number, or for a month or a day of the week a name of three letters or more. Sunday is 0 and 7.
//   - A range such as 9-17 or mon-fri, or * for all. For either day, ? is the same.
//   - One of those with a step: */15, 0-30/10, or 5/20 for 5, 25 and 45.
//
// If neither of the two days begins with a star, a match of either suffices. An expression that can never match, such as 30 February, is an error.
//
// @yearly, @annually, @monthly, @weekly, @daily, @midnight and @hourly stand for the start of each.
//
// An expression that begins as in "CRON_TZ=Europe/Berlin 0 6 * * *", or with TZ=, is for that zone whatever loc is.
func Parse(spec string, loc *time.Location) (Schedule, error) {
	if len(spec) > maxText {
		return Schedule{}, fmt.Errorf("%w cron expression: it has %d bytes, want at most %d", misuse.ErrInvalid, len(spec), maxText)
	}
	rest, prefix := spec, ""
	if found := zonePrefix.FindStringSubmatch(spec); found != nil {
		loc = calendar.Load(found[1])
		if loc == nil {
			return Schedule{}, fmt.Errorf("%w cron expression: the time zone %.60q is not in this machine's database", misuse.ErrInvalid, found[1])
		}
		rest, prefix = spec[len(found[0]):], "CRON_TZ="+loc.String()+" "
	}
	s := Schedule{zone: cmp.Or(loc, time.UTC), text: spacedSign.ReplaceAllString(strings.Join(strings.Fields(strings.ToLower(rest)), " "), "$1$2")}
	if err := s.parse(strings.Fields(cmp.Or(shorthands[s.text], s.text))); err != nil {
		return Schedule{}, fmt.Errorf("%w cron expression %q: %w", misuse.ErrInvalid, spec, err)
	}
	s.text = prefix + s.text
	return s, nil
}

func (s *Schedule) parse(texts []string) (err error) {
	switch {
	case strings.HasPrefix(s.text, "@") && shorthands[s.text] == "":
		return errors.New("want @yearly, @monthly, @weekly, @daily or @hourly, or for a fixed period the executor's Every")
	case strings.Contains(s.text, "tz="):
		return errors.New("it names a time zone after its start, want that first")
	case len(texts) == fieldCount-1:
		texts = append([]string{"0"}, texts...)
	case len(texts) != fieldCount:
		return fmt.Errorf("it has %d fields, want minute, hour, day of the month, month and day of the week, and perhaps the second before them", len(texts))
	}
	for _, i := range []int{days, weekdays} { // Anywhere else, it shows a form that has the year last and no second.
		texts[i] = strings.ReplaceAll(texts[i], "?", "*")
	}
	for i, text := range texts {
		s.sets[i], err = fields[i].parse(text)
		if err != nil {
			return fmt.Errorf("the %s: %w", fields[i].name, err)
		}
	}
	s.sets[weekdays] |= s.sets[weekdays] >> sunday
	s.eitherDay, s.keepsRealTime = texts[days][0] != '*' && texts[weekdays][0] != '*', texts[hours][0] == '*'
	if _, ok := s.matchFrom(0); !ok {
		return fmt.Errorf("the day of the month: it can never match, as the month %s has no day %s", texts[months], texts[days])
	}
	return nil
}

func (f *field) parse(text string) (values set, _ error) {
	for item := range strings.SplitSeq(text, ",") {
		span, stepText, hasStep := strings.Cut(item, "/")
		first, last, err := f.parseSpan(span, hasStep)
		if err != nil {
			return 0, err
		}
		step := 1
		if hasStep {
			step, err = parseDigits(stepText)
		}
		if most := f.most - f.least + 1; err != nil || step < 1 || step > most {
			return 0, fmt.Errorf("the step is %q, want 1 to %d: a step does not carry over into the next field", stepText, most)
		}
		for value := first; value <= last; value += step {
			values |= 1 << value
		}
	}
	return values, nil
}

func (f *field) parseSpan(span string, hasStep bool) (first, last int, err error) {
	if span == "*" {
		return f.least, f.most, nil
	}
	from, to, isRange := strings.Cut(span, "-")
	first, err = f.parseValue(from)
	switch {
	case err != nil || !isRange && !hasStep:
		return first, first, err
	case !isRange && f.most == sunday: // A step must not reach the second Sunday.
		return first, max(first, sunday-1), nil
	case !isRange:
		return first, f.most, nil
	}
	last, err = f.parseValue(to)
	if last == 0 && first > 0 && f.most == sunday {
		last = sunday
	}
	if err == nil && last < first {
		err = fmt.Errorf("the range %s runs backwards, want two, as in %d-%d,%d-%d", span, first, f.most, f.least, last)
	}
	return first, last, err
}

func (f *field) parseValue(text string) (int, error) {
	for i, word := range f.words {
		if len(text) >= 3 && strings.HasPrefix(word, text) {
			return f.least + i, nil
		}
	}
	value, err := parseDigits(text)
	if err == nil && value >= f.least && value <= f.most {
		return value, nil
	}
	switch {
	case text == "?":
		return 0, errors.New("it has ?, which is only for the two days: of six fields, the first is the second, and none is the year")
	case strings.Contains(text, "#") || strings.HasSuffix(text, "l") || strings.HasSuffix(text, "w"):
		return 0, fmt.Errorf("it has %q, and L, W and # are not supported", text)
	case f.words != nil:
		return 0, fmt.Errorf("it has %q, want %d to %d, or a name such as %.3s", text, f.least, f.most, f.words[1])
	}
	return 0, fmt.Errorf("it has %q, want %d to %d", text, f.least, f.most)
}

// parseDigits takes no sign, unlike strconv.Atoi.
func parseDigits(text string) (int, error) {
	value, err := strconv.ParseUint(text, 10, 16)
	return int(value), err
}
