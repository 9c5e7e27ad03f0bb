package pawlhttp

import (
	"cmp"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// This file reads what a response says about its server's budgets.

const (
	// mostReadings bounds the budgets that one response can name, and longestName what counts of a name.
	mostReadings, longestName = 16, 128
	// unknownReset is how long a budget is taken to last if neither its reset nor its window is given.
	unknownReset = time.Second
	// shopifyDrain is the time in which Shopify's bucket, of any size, runs empty.
	shopifyDrain = 20 * time.Second
)

// unit is what a budget counts.
type unit uint8

const (
	// points are requests at most servers, but some charge more for some requests.
	points unit = iota
	requests
	// tokens are any measure of a request's size.
	tokens
)

// budgetName tells a host's budgets apart. Many servers name none, so the limit is a part of it.
type budgetName struct {
	name string
	unit unit
	// limit is 0 if it is not told.
	limit int64
}

// reading is what a response has said of one budget.
type reading struct {
	budgetName
	remaining int64
	reset     reset
	// gap is the time in which the budget's policy regains a token, or 0 if that is not told.
	gap time.Duration
	// depth is how far down the host's routes must at least be told apart.
	depth int
}

// reset is how long a budget has to last.
type reset struct {
	wait time.Duration
	// rounding is how far off that may be.
	rounding time.Duration
	// isDate is set if the wait counts from the answer. Otherwise it may count from the request's arrival.
	isDate bool
}

// fieldSet is the names of the separate fields of one budget, in the form in which a Header has them.
type fieldSet struct {
	name                                string
	unit                                unit
	limit, remaining, reset, resetAfter string
}

func fieldsLike(pattern, name string, u unit) fieldSet {
	field := func(word string) string { return http.CanonicalHeaderKey(strings.Replace(pattern, "*", word, 1)) }
	return fieldSet{name, u, field("limit"), field("remaining"), field("reset"), field("reset-after")}
}

var (
	// plainFields are spellings of one budget. The first that a response has counts.
	plainFields = []fieldSet{fieldsLike("ratelimit-*", "", points), fieldsLike("x-ratelimit-*", "", points), fieldsLike("x-rate-limit-*", "", points)}
	modelFields = []fieldSet{
		fieldsLike("x-ratelimit-*-requests", "requests", requests),
		fieldsLike("x-ratelimit-*-tokens", "tokens", tokens),
		fieldsLike("anthropic-ratelimit-requests-*", "requests", requests),
		fieldsLike("anthropic-ratelimit-tokens-*", "tokens", tokens),
		fieldsLike("anthropic-ratelimit-input-tokens-*", "input", tokens),
		fieldsLike("anthropic-ratelimit-output-tokens-*", "output", tokens),
	}
)

// short copies a name, so that a budget does not keep a whole field.
func short(name string) string { return strings.Clone(name[:min(len(name), longestName)]) }

// first is Header.Get for a name that is in canonical form.
func first(h http.Header, name string) string {
	if values := h[name]; len(values) > 0 {
		return values[0]
	}
	return ""
}

func isCached(h http.Header) bool {
	age, _ := parseNumber(first(h, "Age"), time.Second)
	return age > 0
}

// appendReadings reads the answer to a request for a path. One from a cache tells of the past, and has none.
func appendReadings(all []reading, h http.Header, path string) []reading {
	if isCached(h) {
		return all
	}
	all = appendStandard(all, h)
	for i := 0; i < len(plainFields) && len(all) == 0; i++ {
		if r, ok := plainFields[i].read(h); ok {
			if bucket := first(h, "X-Ratelimit-Bucket"); bucket != "" { // Discord has each bucket once for each channel or guild.
				r.name, r.depth = firstID(path)+" "+bucket, routeDepth
			} else if resource := first(h, "X-Ratelimit-Resource"); resource != "" {
				r.name, r.depth = resource, familyDepth
			}
			r.name = short(r.name)
			all = append(all, r)
		}
	}
	for i := range modelFields {
		if r, ok := modelFields[i].read(h); ok {
			all = append(all, r)
		}
	}
	usedText, sizeText, _ := strings.Cut(first(h, "X-Shopify-Shop-Api-Call-Limit"), "/")
	size, _ := parseCount(sizeText)
	if used, ok := parseCount(usedText); ok && size > 0 {
		drain := time.Duration(min(float64(used)/float64(size), 1) * float64(shopifyDrain))
		all = append(all, reading{budgetName: budgetName{"calls", requests, size}, remaining: max(size-used, 0), reset: reset{wait: drain}})
	}
	return all
}

func (f *fieldSet) read(h http.Header) (r reading, ok bool) {
	remaining := first(h, f.remaining)
	if remaining == "" {
		return r, false
	}
	remaining, window, _ := strings.Cut(remaining, ";w=")
	r.remaining, ok = parseCount(remaining)
	if !ok {
		return r, false
	}
	limit, _, _ := strings.Cut(first(h, f.limit), ",") // Policies may follow.
	limit, _, _ = strings.Cut(limit, ";")
	r.name, r.unit = f.name, f.unit
	r.limit, _ = parseCount(limit)
	r.reset, ok = parseReset(cmp.Or(first(h, f.resetAfter), first(h, f.reset), window), h)
	r.gap = policies(h)[""].gap
	return r, ok
}

// quotaPolicy is an item of RateLimit-Policy.
type quotaPolicy struct {
	window, unit string
	gap          time.Duration
}

func policies(h http.Header) map[string]quotaPolicy {
	if h["Ratelimit-Policy"] == nil {
		return nil
	}
	all := map[string]quotaPolicy{}
	for _, item := range listItems(h, "Ratelimit-Policy") {
		name, params := parseItem(item)
		quota, _ := parseCount(cmp.Or(params["q"], name))
		window, _ := parseNumber(params["w"], time.Second)
		if _, named := params["q"]; !named {
			name = ""
		}
		if _, seen := all[name]; quota >= 1 && !seen {
			all[name] = quotaPolicy{params["w"], strings.Trim(params["qu"], `"`), window / time.Duration(quota)}
		}
	}
	return all
}

// appendStandard reads the RateLimit field of any draft.
func appendStandard(all []reading, h http.Header) []reading {
	if h["Ratelimit"] == nil {
		return all
	}
	items, policies := listItems(h, "Ratelimit"), policies(h)
	add := func(name, remaining, resetText string) {
		policy := policies[name]
		r := reading{budgetName: budgetName{name: short(name)}, gap: policy.gap}
		if policy.unit != "" && policy.unit != "requests" {
			r.unit = tokens
		}
		var hasCount, hasReset bool
		r.remaining, hasCount = parseCount(remaining)
		r.reset, hasReset = parseReset(cmp.Or(resetText, policy.window), h)
		if hasCount && hasReset && policy.unit != "concurrent-requests" {
			all = append(all, r)
		}
	}
	for _, item := range items {
		name, params := parseItem(item)
		add(name, cmp.Or(params["a"], params["r"]), cmp.Or(params["w"], params["t"]))
	}
	if len(all) == 0 { // Draft 7 has one limit, whose items are its parameters.
		_, params := parseItem(";" + strings.Join(items, ";"))
		add("", params["remaining"], params["reset"])
	}
	return all
}

func listItems(h http.Header, field string) []string {
	items := splitOutsideQuotes(strings.Join(h[field], ","), ',')
	return items[:min(len(items), mostReadings)]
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

// parseCount takes no negative number, by which some servers say that they do not count.
func parseCount(text string) (int64, bool) {
	if text == "" {
		return 0, false
	}
	if count, err := strconv.Atoi(text); err == nil {
		return min(int64(count), maxInteger), count >= 0
	}
	count, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
	if err != nil || math.IsNaN(count) || count < 0 {
		return 0, false
	}
	return int64(min(count, maxInteger)), true
}

// parseReset reads the time until a budget has more. No standard fixes its form: it may be seconds, a duration such as 6m0s, or a date.
// A number that is too large for a wait is a Unix time, in seconds or milliseconds.
func parseReset(value string, h http.Header) (r reset, ok bool) {
	const threeYears, dateRounding = 1e8, 2 * time.Second // Both a date and the Date that it counts from are in whole seconds.
	value, r.rounding = strings.TrimSpace(value), time.Second
	if value == "" {
		return reset{wait: unknownReset, rounding: unknownReset}, true
	}
	if strings.Contains(value, ".") || strings.HasSuffix(value, "ms") {
		r.rounding = time.Millisecond
	}
	r.wait, ok = parseNumber(value, time.Second)
	if ok {
		number, _ := strconv.ParseFloat(value, 64)
		if number < threeYears || number >= maxInteger {
			return r, true
		}
		if number < 1000*threeYears {
			number *= 1000
		}
		return reset{waitUntil(time.UnixMilli(int64(number)), h), dateRounding, true}, true
	}
	if strings.IndexByte("smh", value[len(value)-1]) >= 0 {
		wait, err := time.ParseDuration(value)
		return reset{wait: wait, rounding: r.rounding}, err == nil && wait >= 0
	}
	at, err := parseDate(value)
	return reset{waitUntil(at, h), dateRounding, true}, err == nil
}
