package policy

import (
	"cmp"
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/pawl/pawl/internal/calendar"
	"github.com/pawl/pawl/internal/misuse"
	"github.com/pawl/pawl/internal/tick"
)

const maxText = 8 << 10

var (
	// clausePattern finds the kind, the count, the period and the rest, leniently: each has its own check and error.
	clausePattern = regexp.MustCompile(`^([a-z](?:[a-z _-]*[a-z])?)?[ :]*([^/]*?) ?(?:requests?|reqs?|r)? ?(?:/|per|every| an? ) ?` +
		`((?:[-+\d.,]+ ?)?\pL*(?:[\d.]+\pL+)*)[ ,]*(.*)$`)
	paramPattern    = regexp.MustCompile(`^([a-z]+) ?[=:]? ?(.*)$`)
	quantityPattern = regexp.MustCompile(`^([-+\d.,]*) ?(\pL*) ?(.*)$`)
	decimalPattern  = regexp.MustCompile(`^(\d+|\d*\.\d+)$`)
	// countPattern finds the digits of a count, which may be grouped by '_', and its multiplier.
	countPattern = regexp.MustCompile(`^(\d{1,3}(?:_\d{3})+|[^_]*?) ?([kmM]?)$`)
	// shorthand turns "rps" into "/s".
	shorthand = regexp.MustCompile(`(\d ?[kmM]? ?)[rq]p([smh])\b`)
	// conjunction always stands between rules. A comma does if a rate follows, unless it lies between digits.
	conjunction = regexp.MustCompile(`(?i) and |;`)
	comma       = regexp.MustCompile(`\D,|,\D`)
	// datedPattern parts a calendar window from its time zone.
	datedPattern = regexp.MustCompile(`(?i)^calendar(?:[ _-]?window)?(.*?)(?:,? in (.*))?$`)
	zonePattern  = regexp.MustCompile(`(?i)^ ?in `)
	wordPattern  = regexp.MustCompile(`\pL+`)
	separators   = strings.NewReplacer(" ", "", "-", "", "_", "")
)

// Parse reads the text that pawl.ParsePolicy describes. The rules that it returns may still be invalid.
func Parse(text string) (Rules, error) {
	if len(text) > maxText {
		return "", fmt.Errorf("%w policy: the text has %d bytes, want at most %d", misuse.ErrInvalid, len(text), maxText)
	}
	var lists []Rules
	for _, clause := range splitClauses(strings.Join(strings.Fields(text), " ")) {
		rule, err := parseRule(strings.Trim(clause, ", "))
		if err != nil {
			return "", fmt.Errorf("%w policy %q: %w", misuse.ErrInvalid, foldCase(clause), err)
		}
		lists = append(lists, One(rule))
	}
	return Join(lists), nil
}

// splitClauses returns the text of each rule.
func splitClauses(text string) (clauses []string) {
	for _, clause := range conjunction.Split(strings.TrimRight(text, "; "), -1) {
		start, commas := 0, comma.FindAllStringIndex(clause, -1)
		for i, match := range commas {
			at, end := match[0]+strings.IndexByte(clause[match[0]:], ','), len(clause)
			if i+1 < len(commas) {
				end = commas[i+1][0] + strings.IndexByte(clause[commas[i+1][0]:], ',')
			}
			if !zonePattern.MatchString(clause[at+1:end]) && matchRate(clause[at+1:end]) != nil && matchRate(clause[start:at]) != nil {
				clauses, start = append(clauses, clause[start:at]), at+1
			}
		}
		clauses = append(clauses, clause[start:])
	}
	return clauses
}

// matchRate returns the groups of clausePattern, or nil.
func matchRate(clause string) []string {
	return clausePattern.FindStringSubmatch(shorthand.ReplaceAllString(foldCase(strings.TrimSpace(clause)), "$1/$2"))
}

// foldCase returns text in lower case, but for an M that is a word of its own, or is joined only to "per" or "every".
// As a count's suffix that is a million. As a unit it is refused.
func foldCase(text string) string {
	return wordPattern.ReplaceAllStringFunc(text, func(word string) string {
		lower := strings.ToLower(word)
		stem, endsInM := strings.TrimSuffix(lower, "m"), strings.HasSuffix(word, "M")
		if endsInM && (stem == "" || strings.HasSuffix(stem, "per") || strings.HasSuffix(stem, "every")) {
			return stem + "M"
		}
		return lower
	})
}

// errCapitalM refuses a unit that is a month to some programs, and a minute to those that ignore case.
var errCapitalM = errors.New(
	`a capital M may mean a minute or a month, want "min", or a rule such as "calendar 1000/month in UTC"`)

func parseRule(clause string) (Rule, error) {
	for kind := range Kinds {
		if kind.Stateless && strings.EqualFold(clause, kind.Name) {
			return Rule{Kind: kind}, nil
		}
	}
	var zone string
	if dated := datedPattern.FindStringSubmatch(clause); dated != nil {
		clause, zone = "calendar"+dated[1], dated[2]
	}
	match := matchRate(clause)
	if match == nil {
		return Rule{}, errors.New(`it has no rate, want one such as "100/s", or "unlimited"`)
	}
	kind, err := parseKind(match[1])
	if err != nil {
		return Rule{}, err
	}
	count, err := parseCount("count", match[2])
	if err != nil {
		return Rule{}, err
	}
	if kind.Stepped && !count.IsInt() {
		return Rule{}, fmt.Errorf("count is %s, want a whole number for a %s", match[2], kind.Name)
	}
	period, err := parsePeriod(kind, match[3])
	if err != nil {
		return Rule{}, err
	}
	// A fraction becomes a whole count over a longer period: 0.5/s is 1/2s.
	per := new(big.Int).Mul(count.Denom(), big.NewInt(int64(period)))
	if !count.Num().IsInt64() || !per.IsInt64() {
		return Rule{}, fmt.Errorf("count %s is too large or has too many digits", match[2])
	}
	roundedUp := int64(tick.MulDivUp(count.Num().Uint64(), 1, count.Denom().Uint64()))
	param, err := parseParam(kind, match[4], roundedUp)
	if kind.Dated && err == nil {
		param, err = parseZone(zone, period)
	}
	return Rule{Kind: kind, Count: count.Num().Int64(), Per: time.Duration(per.Int64()), Param: param}, err
}

func parsePeriod(kind *Kind, text string) (time.Duration, error) {
	if !kind.Dated {
		return parseDuration("period", text, "1")
	}
	word := strings.TrimSpace(strings.TrimPrefix(text, "1"))
	if word == "M" {
		return 0, errCapitalM
	}
	for unit, name := range calendarUnits {
		if word == name || word == map[string]string{"day": "d", "week": "w", "month": "mo"}[name] {
			return unit, nil
		}
	}
	return 0, fmt.Errorf("period is %q, want day, week or month", text)
}

func parseZone(name string, unit time.Duration) (param int64, err error) {
	if name == "" {
		return 0, errors.New(`the time zone is missing, want one after the rate, such as "in Europe/Berlin" or "in UTC"`)
	}
	id, err := calendar.Find(name, unit)
	return int64(id), err
}

func parseKind(name string) (*Kind, error) {
	var known []string
	for kind := range Kinds {
		if kind.Stateless {
			continue
		}
		if name == "" && kind.Implied || separators.Replace(name) == separators.Replace(kind.Name) {
			return kind, nil
		}
		known = append(known, kind.Name)
	}
	return nil, fmt.Errorf("%q is not a kind that takes a rate, want one of %s", name, strings.Join(known, ", "))
}

func parseParam(kind *Kind, text string, count int64) (int64, error) {
	want := kind.Param
	switch {
	case want.Name == "" && text != "":
		return 0, fmt.Errorf("%s takes nothing after its rate, got %q", kind.Name, text)
	case want.Name == "":
		return 0, nil
	case text == "" && want.IsDuration:
		return 0, fmt.Errorf(`the %s time is missing, want one such as "%s 30s"`, kind.Name, want.Name)
	case text == "":
		return cmp.Or(want.Default, count), nil
	}
	match := paramPattern.FindStringSubmatch(text)
	if match == nil || match[1] != want.Name && match[1] != want.Alias {
		return 0, fmt.Errorf(`%q follows the rate, want %q and its value, or "and" and another rule`, text, want.Name)
	}
	if want.IsDuration {
		duration, err := parseDuration(kind.Name+" time", match[2], "")
		return int64(duration), err
	}
	if value, err := strconv.ParseInt(match[2], 10, 64); err == nil { // It may have a sign, and the kind says if that is wrong.
		return value, nil
	}
	value, err := parseCount(match[1], match[2])
	if err != nil || !value.IsInt() || !value.Num().IsInt64() {
		return 0, fmt.Errorf("%s is %q, want one whole number below 2^63, such as 1500, 1_500 or 1.5k", match[1], match[2])
	}
	return value.Num().Int64(), nil
}

// parseCount is parseDecimal that also reads 10_000, 10k and 10M.
func parseCount(name, text string) (*big.Rat, error) {
	match := countPattern.FindStringSubmatch(text)
	if match == nil {
		return parseDecimal(name, text)
	}
	value, err := parseDecimal(name, strings.ReplaceAll(match[1], "_", ""))
	if err != nil {
		return nil, err
	}
	return value.Mul(value, big.NewRat(map[string]int64{"": 1, "k": 1e3, "m": 1e6, "M": 1e6}[match[2]], 1)), nil
}

func parseDecimal(name, text string) (*big.Rat, error) {
	switch {
	case strings.Contains(text, ","):
		return nil, fmt.Errorf("%s %q is ambiguous: a comma may mark decimals or thousands, want a form such as 1.5 or 1500", name, text)
	case strings.HasPrefix(text, "-"):
		return nil, fmt.Errorf("%s is %s, want one that is not negative", name, text)
	case !decimalPattern.MatchString(text):
		return nil, fmt.Errorf("%s is %q, want a number such as 100 or 0.5", name, text)
	}
	value, _ := new(big.Rat).SetString(text) // The pattern admits only decimals.
	return value, nil
}

// parseDuration reads "2.5 seconds" or "1m 30s". A unit on its own stands for `implied` of it.
func parseDuration(name, text, implied string) (time.Duration, error) {
	nanos := new(big.Rat)
	for rest := text; ; implied = "" {
		match := quantityPattern.FindStringSubmatch(rest)
		unit, err := parseUnit(match[2])
		if err != nil {
			return 0, fmt.Errorf("%s is %q: %w", name, text, err)
		}
		count, err := parseDecimal(name, cmp.Or(match[1], implied))
		if err != nil {
			return 0, err
		}
		nanos.Add(nanos, count.Mul(count, big.NewRat(int64(unit), 1)))
		rest = match[3]
		if rest == "" {
			break
		}
	}
	if !nanos.IsInt() || !nanos.Num().IsInt64() {
		return 0, fmt.Errorf("%s is %q, want whole nanoseconds and less than 292 years", name, text)
	}
	return time.Duration(nanos.Num().Int64()), nil
}

func parseUnit(word string) (time.Duration, error) {
	if len([]rune(word)) > 2 && !strings.HasSuffix(word, "ss") {
		word = strings.TrimSuffix(word, "s")
	}
	switch word {
	case "ns", "nanosecond":
		return time.Nanosecond, nil
	case "us", "µs", "μs", "microsecond":
		return time.Microsecond, nil
	case "ms", "msec", "millisecond":
		return time.Millisecond, nil
	case "s", "sec", "second":
		return time.Second, nil
	case "m", "min", "minute":
		return time.Minute, nil
	case "M":
		return 0, errCapitalM
	case "h", "hr", "hour":
		return time.Hour, nil
	case "d", "day":
		return calendar.Day, nil
	case "w", "week":
		return calendar.Week, nil
	case "mo", "month", "y", "yr", "year":
		return 0, errors.New(`months and years differ in length, want days, such as 30d, or a rule such as "calendar 1000/month in UTC"`)
	}
	return 0, errors.New("want a unit such as ms, s, min, h or day")
}
