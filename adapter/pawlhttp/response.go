package pawlhttp

import (
	"cmp"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// This file reads what a response says about its server's limits.

// RetryAfter returns the wait that a 429 or 503 asks for, in seconds or as a date. A date counts from the response's own Date,
// if it has one, as the two clocks may differ. ok is false for any other response, or a Retry-After that is missing or malformed.
func RetryAfter(r *http.Response) (wait time.Duration, ok bool) {
	if r == nil || r.StatusCode != http.StatusTooManyRequests && r.StatusCode != http.StatusServiceUnavailable {
		return 0, false
	}
	return parseWait(r.Header.Get("Retry-After"), r.Header)
}

// parseWait reads seconds, or a date.
func parseWait(value string, h http.Header) (wait time.Duration, ok bool) {
	value = strings.TrimSpace(value)
	if strings.Trim(value, "0123456789.") == "" {
		seconds, err := strconv.ParseFloat(value, 64)
		if nanos := math.Ceil(seconds * float64(time.Second)); nanos < math.MaxInt64 {
			return time.Duration(nanos), err == nil
		}
		return math.MaxInt64, true
	}
	until, err := parseDate(value)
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
	text = strings.Replace(strings.ToUpper(text), "UTC", "GMT", 1)
	for _, layout := range []string{"Mon, 2 Jan 2006 15:04:05 GMT", "Mon, 2 Jan 2006 15:04:05 -0700", time.RFC3339} {
		if t, err := time.Parse(layout, text); err == nil {
			return t, nil
		}
	}
	return http.ParseTime(text)
}

// mostStandings bounds the limits that one response can name.
const mostStandings = 16

// standing is what a server has said of one of its limits.
type standing struct {
	remaining int64
	// reset is how long remaining has to last. gap is the time in which the limit regains a token, or 0 if that is not known.
	reset, gap time.Duration
}

// standings reads the RateLimit field of any draft, or failing that the separate fields that came before it.
func standings(h http.Header) (all []standing) {
	gaps := map[string]time.Duration{}
	for _, item := range listItems(h, "Ratelimit-Policy") {
		name, params := parseItem(item)
		quota, _ := strconv.ParseFloat(cmp.Or(params["q"], name), 64)
		window, _ := parseWait(params["w"], h)
		if _, named := params["q"]; !named {
			name = ""
		}
		if quota >= 1 && gaps[name] == 0 {
			gaps[name] = time.Duration(float64(window) / quota)
		}
	}
	add := func(name, remaining, reset string) {
		count, err := strconv.ParseFloat(strings.TrimSpace(remaining), 64)
		if wait, ok := parseReset(reset, h); err == nil && ok && !math.IsNaN(count) {
			all = append(all, standing{int64(min(max(count, 0), maxInteger)), wait, gaps[name]})
		}
	}
	items := listItems(h, "Ratelimit")
	for _, item := range items {
		name, params := parseItem(item)
		add(name, cmp.Or(params["a"], params["r"]), cmp.Or(params["w"], params["t"]))
	}
	if all == nil { // Draft 7 has one limit, whose items are its parameters.
		_, params := parseItem(";" + strings.Join(items, ";"))
		add("", params["remaining"], params["reset"])
	}
	for _, prefix := range []string{"Ratelimit-", "X-Ratelimit-", "X-Rate-Limit-"} {
		if all == nil {
			add("", h.Get(prefix+"Remaining"), cmp.Or(h.Get(prefix+"Reset-After"), h.Get(prefix+"Reset")))
		}
	}
	return all
}

func listItems(h http.Header, field string) []string {
	items := splitOutsideQuotes(strings.Join(h[field], ","), ',')
	return items[:min(len(items), mostStandings)]
}

func parseItem(item string) (name string, params map[string]string) {
	parts, params := splitOutsideQuotes(item, ';'), map[string]string{}
	for _, part := range parts[1:] {
		key, value, _ := strings.Cut(part, "=")
		params[strings.ToLower(strings.TrimSpace(key))] = strings.TrimSpace(value)
	}
	return strings.Trim(parts[0], " \t\""), params
}

func splitOutsideQuotes(text string, separator byte) (parts []string) {
	start, quoted := 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\' && quoted:
			i++
		case c == '"':
			quoted = !quoted
		case c == separator && !quoted:
			parts, start = append(parts, text[start:i]), i+1
		}
	}
	return append(parts, text[start:])
}

// parseReset reads the time until a limit has more. No standard fixes its unit, so a number that is too large for a wait
// is a Unix time, in seconds or milliseconds.
func parseReset(value string, h http.Header) (wait time.Duration, ok bool) {
	const year2001 = 1e9
	switch number, _ := strconv.ParseFloat(strings.TrimSpace(value), 64); {
	case number >= 1000*year2001 && number < maxInteger:
		return waitUntil(time.UnixMilli(int64(number)), h), true
	case number >= year2001 && number < maxInteger:
		return waitUntil(time.UnixMilli(int64(1000*number)), h), true
	}
	return parseWait(value, h)
}
