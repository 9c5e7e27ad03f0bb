package logs

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// layouts has each spelling of a time with each of a zone, and with none. A fraction may follow the seconds.
var layouts = func() (all []string) {
	for _, start := range []string{
		"2006-01-02T15:04:05", "02/Jan/2006:15:04:05", "2006-01-02 15:04:05", "2006/01/02 15:04:05", "2006-01-02T15:04", "2006-01-02 15:04",
		"2006/01/02 15:04", "2006-01-02 3:04:05 PM", "20060102T150405", "20060102150405", "2.1.2006 15:04:05", "2.1.2006 15:04",
		"Jan 2, 2006 @ 15:04:05", "Jan 2, 2006 15:04:05", "Jan 2, 2006 3:04:05 PM", "Jan 2, 2006, 3:04:05 PM", "January 2, 2006 15:04:05",
		"Mon, 2 Jan 2006 15:04:05", "Mon Jan _2 15:04:05 2006", "2 Jan 2006 15:04:05", "2-Jan-2006 15:04:05", "02/Jan/2006 15:04:05",
	} {
		// The name of any other zone is ambiguous, and time.Parse would take it for UTC.
		for _, zone := range []string{"Z07:00", " Z0700", "", "Z0700", "Z07", " Z07:00", " Z07", " UTC", " GMT", " -0700 MST"} {
			all = append(all, start+zone)
		}
	}
	return append(all, "Mon Jan _2 15:04:05 UTC 2006")
}()

var (
	dayOrMonthFirst = regexp.MustCompile(`^\d\d?[/-]\d\d?[/-]\d\d`)
	zoneName        = regexp.MustCompile(`\d [A-Z]{3,5}$`)
	exponent        = regexp.MustCompile(`^(\d)[.,]?(\d*)[eE]\+?(\d\d?)$`)
)

// timeParser remembers the last time, which most lines of a busy log repeat, and its layout.
type timeParser struct {
	last             string
	nanos            int64
	layout           int
	zoneless, coarse bool
}

func (p *timeParser) parse(text string) (nanos int64, err error) {
	switch text {
	case "", "-":
		return 0, errors.New("it has no time: name its field with -field time=NAME")
	case p.last:
		return p.nanos, nil
	}
	nanos, ok := parseUnix(text)
	if !ok {
		nanos, err = p.parseDate(text)
	}
	if err == nil {
		p.last, p.nanos = text, nanos
	}
	return nanos, err
}

// parseUnix tells seconds from milliseconds, microseconds and nanoseconds by their digits. A decimal comma is read only where it cannot mark thousands.
func parseUnix(text string) (nanos int64, ok bool) {
	digits := 0
	for digits < len(text) && isDigit(text[digits]) {
		digits++
	}
	whole, fraction := text[:digits], text[digits:]
	if digits == 0 || fraction != "" && fraction[0] != '.' && (fraction[0] != ',' || digits <= 3 && len(fraction) == len(",000")) {
		return 0, false
	}
	count, err := strconv.ParseInt(whole, 10, 64)
	unit := int64(time.Second)
	for least := int64(1e11); count >= least && unit > 1; least *= 1000 {
		unit /= 1000
	}
	if err != nil || count >= math.MaxInt64/unit {
		return 0, false
	}
	nanos = count * unit
	for i := 1; i < len(fraction); i++ {
		if !isDigit(fraction[i]) {
			return 0, false
		}
		unit /= 10
		nanos += int64(fraction[i]-'0') * unit
	}
	return nanos, true
}

func (p *timeParser) parseDate(text string) (int64, error) {
	plain, _, _ := strings.Cut(strings.Trim(text, "[]"), " m=") // Go prints a monotonic reading there.
	t, err := time.ParseInLocation(layouts[p.layout], plain, time.UTC)
	if err != nil {
		if parts := exponent.FindStringSubmatch(text); parts != nil {
			return parseExponent(text, parts[1]+parts[2], parts[3])
		}
		if dayOrMonthFirst.MatchString(text) {
			return 0, fmt.Errorf("the time %.40q is ambiguous, as the day or the month may come first: want one such as 2026-01-31T12:00:00Z", text)
		}
		t, err = p.findLayout(strings.ToUpper(plain))
	}
	switch {
	case err != nil && zoneName.MatchString(text):
		return 0, fmt.Errorf("the time %.40q has a zone's name, which is ambiguous: want an offset such as +01:00", text)
	case err != nil:
		return 0, fmt.Errorf("the time %.40q is not RFC 3339, Unix time, or another usual spelling of a date with its time of day", text)
	case t.Unix() < 0 || t.Year() >= 2200:
		return 0, fmt.Errorf("the time %.40q is not from 1970 to 2199", text)
	}
	return t.UnixNano(), nil
}

func (p *timeParser) findLayout(text string) (t time.Time, err error) {
	for i, layout := range layouts {
		t, err = time.ParseInLocation(layout, text, time.UTC)
		if err == nil {
			isZoned := strings.Contains(layout, "07") || strings.Contains(layout, "UTC") || strings.Contains(layout, "GMT")
			p.layout, p.zoneless, p.coarse = i, p.zoneless || !isZoned, p.coarse || !strings.Contains(layout, "05")
			break
		}
	}
	return t, err
}

// parseExponent reads Unix time as in 1.7724420001e+09, if its digits reach to the seconds.
func parseExponent(text, digits, exponent string) (int64, error) {
	const digitsOfSeconds = 10
	power, _ := strconv.Atoi(exponent) // It has two digits at most.
	padded := digits + strings.Repeat("0", max(power+1-len(digits), 0))
	nanos, ok := parseUnix(padded[:power+1] + "." + padded[power+1:])
	if !ok || len(digits) < digitsOfSeconds {
		return 0, fmt.Errorf("the time %.40q may have lost digits: want the column formatted as a whole number", text)
	}
	return nanos, nil
}
