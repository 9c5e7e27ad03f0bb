package pawlhttp

import (
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// This file reads the pause that a response asks for.

// statusOverloaded is what model APIs send in place of 503.
const statusOverloaded = 529

// RetryAfter returns the wait that a 429, 503 or 529 asks for: by Retry-After-Ms, or else by Retry-After, in seconds or as a date.
// A date counts from the response's own Date, if it has one, as the two clocks may differ.
// ok is false for any other response, or if the fields are missing or malformed.
func RetryAfter(r *http.Response) (wait time.Duration, ok bool) {
	if r == nil || !asksToSlowDown(r.StatusCode) {
		return 0, false
	}
	return askedWait(r.Header)
}

func asksToSlowDown(status int) bool {
	return status == http.StatusTooManyRequests || status == http.StatusServiceUnavailable || status == statusOverloaded
}

func askedWait(h http.Header) (wait time.Duration, ok bool) {
	if wait, ok := parseNumber(h.Get("Retry-After-Ms"), time.Millisecond); ok {
		return wait, true
	}
	return parseWait(h.Get("Retry-After"), h)
}

// parseNumber reads a decimal number of units.
func parseNumber(value string, unit time.Duration) (wait time.Duration, ok bool) {
	value = strings.TrimSpace(value)
	if value == "" || strings.ContainsFunc(value, func(r rune) bool { return (r < '0' || r > '9') && r != '.' }) {
		return 0, false
	}
	units, err := strconv.ParseFloat(value, 64)
	if nanos := math.Ceil(units * float64(unit)); nanos < math.MaxInt64 {
		return time.Duration(nanos), err == nil
	}
	return math.MaxInt64, true
}

// parseWait reads seconds, or a date.
func parseWait(value string, h http.Header) (wait time.Duration, ok bool) {
	if wait, ok := parseNumber(value, time.Second); ok {
		return wait, true
	}
	until, err := parseDate(strings.TrimSpace(value))
	if err != nil {
		return 0, false
	}
	return waitUntil(until, h), true
}

func waitUntil(t time.Time, h http.Header) time.Duration {
	now, err := parseDate(h.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	return max(t.Sub(now), 0)
}

// parseDate also reads the dates that servers write against the standard: those that end in UTC or an offset, and RFC 3339's.
func parseDate(text string) (time.Time, error) {
	if text == "" {
		return time.Time{}, strconv.ErrSyntax
	}
	text = strings.Replace(strings.ToUpper(text), "UTC", "GMT", 1)
	for _, layout := range []string{"Mon, 2 Jan 2006 15:04:05 GMT", "Mon, 2 Jan 2006 15:04:05 -0700", time.RFC3339} {
		if t, err := time.Parse(layout, text); err == nil {
			return t, nil
		}
	}
	return http.ParseTime(text)
}
