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

const accessLayout = "02/Jan/2006:15:04:05 -0700"

var (
	zonedLayouts    = []string{time.RFC3339, "2006-01-02T15:04:05Z0700", "2006-01-02T15:04:05 Z0700", "2006-01-02T15:04:05Z07", "2006-01-02T15:04:05 Z07:00"}
	zonelessLayouts = []string{"2006-01-02T15:04:05", "2006/01/02T15:04:05"}
	dayOrMonthFirst = regexp.MustCompile(`^\d\d?[/.-]\d\d?[/.-]\d\d`)
	exponent        = regexp.MustCompile(`^[\d.,]+[eE]\+?\d+$`)
)

// timeParser remembers the last time, which most lines of a busy log repeat.
type timeParser struct {
	last     string
	nanos    int64
	zoneless bool
}

func (p *timeParser) parse(text string) (nanos int64, err error) {
	text = strings.TrimSpace(text)
	switch text {
	case "":
		return 0, errors.New("it has no time")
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
	for digits < len(text) && text[digits]-'0' <= 9 {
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
		if fraction[i]-'0' > 9 {
			return 0, false
		}
		unit /= 10
		nanos += int64(fraction[i]-'0') * unit
	}
	return nanos, true
}

func (p *timeParser) parseDate(text string) (int64, error) {
	t, err := p.tryLayouts(text)
	switch {
	case err == nil && t.Unix() >= 0 && t.Year() < 2200:
		return t.UnixNano(), nil
	case err == nil:
		return 0, fmt.Errorf("the time %.40q is not from 1970 to 2199", text)
	case dayOrMonthFirst.MatchString(text):
		return 0, fmt.Errorf("the time %.40q is ambiguous, as the day or the month may come first: want one such as 2026-01-31T12:00:00Z", text)
	case exponent.MatchString(text):
		return 0, fmt.Errorf("the time %.40q may have lost digits: want the column formatted as a whole number", text)
	}
	return 0, fmt.Errorf("the time %.40q is not RFC 3339, Unix time, or as in an access log", text)
}

func (p *timeParser) tryLayouts(text string) (t time.Time, err error) {
	const dateSize = len("2006-01-02")
	text = strings.Trim(text, "[]")
	if len(text) > dateSize && text[2] == '/' {
		return time.Parse(accessLayout, text)
	}
	if len(text) > dateSize && text[dateSize] == ' ' {
		text = text[:dateSize] + "T" + text[dateSize+1:]
	}
	text = strings.ToUpper(text)
	if plain, ok := strings.CutSuffix(text, " UTC"); ok {
		text = strings.TrimSuffix(plain, " +0000") + "Z"
	}
	for _, layout := range zonedLayouts {
		if t, err := time.Parse(layout, text); err == nil {
			return t, nil
		}
	}
	for _, layout := range zonelessLayouts {
		t, err = time.Parse(layout, text)
		if err == nil {
			p.zoneless = true
			break
		}
	}
	return t, err
}
