package pawl

import (
	"cmp"
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/pawl/pawl/internal/tick"
)

const (
	maxPolicyText   = 8 << 10
	defaultSegments = 10
)

var (
	// clausePattern finds the kind, the count, the period and the rest, leniently: each has its own check and error.
	clausePattern = regexp.MustCompile(`^([a-z](?:[a-z _-]*[a-z])?)?[ :]*([^/]*?) ?(?:requests?|reqs?|r)? ?(?:/|per|every| an? ) ?` +
		`((?:[-+\d.,]+ ?)?\pL*(?:[\d.]+\pL+)*)[ ,]*(.*)$`)
	paramPattern    = regexp.MustCompile(`^([a-z]+) ?[=:]? ?(.*)$`)
	quantityPattern = regexp.MustCompile(`^([-+\d.,]*) ?(\pL*) ?(.*)$`)
	decimalPattern  = regexp.MustCompile(`^(\d+|\d*\.\d+)$`)
	// shorthand turns "rps" into "/s".
	shorthand  = regexp.MustCompile(`(\d ?)[rq]p([smh])\b`)
	separators = strings.NewReplacer(" ", "", "-", "", "_", "")
)

// ParsePolicy reads a valid policy from text such as:
//
//	100/s
//	100 per second, burst=20
//	sliding-window 1000/min segments 20 and 50/s
//
// A rule is an optional kind (see [Kind.String]; the default is GCRA), a rate, and the kind's parameter by name.
// A burst, capacity or queue defaults to the count rounded up, and segments to 10. Case and spacing do not matter.
// The text may have up to 8 KiB. The error wraps [ErrInvalid] and names the cause.
func ParsePolicy(s string) (Policy, error) {
	if len(s) > maxPolicyText {
		return Policy{}, fmt.Errorf("%w policy: the text has %d bytes, want at most %d", ErrInvalid, len(s), maxPolicyText)
	}
	var members []Policy
	for clause := range strings.SplitSeq(strings.Join(strings.Fields(strings.ToLower(s)), " "), " and ") {
		member, err := parseRule(strings.TrimRight(clause, ", "))
		if err != nil {
			return Policy{}, fmt.Errorf("%w policy %q: %w", ErrInvalid, clause, err)
		}
		members = append(members, member)
	}
	p := All(members...)
	if _, err := compile(p, time.Now()); err != nil {
		return Policy{}, err
	}
	return p, nil
}

func parseRule(clause string) (Policy, error) {
	if clause == kinds[KindUnlimited].name {
		return Unlimited(), nil
	}
	match := clausePattern.FindStringSubmatch(shorthand.ReplaceAllString(clause, "$1/$2"))
	if match == nil {
		return Policy{}, errors.New(`it has no rate, want one such as "100/s", or "unlimited"`)
	}
	kind, err := parseKind(match[1])
	if err != nil {
		return Policy{}, err
	}
	count, err := parseDecimal("count", match[2])
	if err != nil {
		return Policy{}, err
	}
	if kinds[kind].steps && !count.IsInt() {
		return Policy{}, fmt.Errorf("count is %s, want a whole number for a %v", match[2], kind)
	}
	period, err := parseDuration("period", match[3], "1")
	if err != nil {
		return Policy{}, err
	}
	// A fraction becomes a whole count over a longer period: 0.5/s is 1/2s.
	per := new(big.Int).Mul(count.Denom(), big.NewInt(int64(period)))
	if !count.Num().IsInt64() || !per.IsInt64() {
		return Policy{}, fmt.Errorf("count %s is too large or has too many digits", match[2])
	}
	roundedUp := int64(tick.MulDivUp(count.Num().Uint64(), 1, count.Denom().Uint64()))
	param, err := parseParam(kind, match[4], roundedUp)
	return single(kind, Rate{count.Num().Int64(), time.Duration(per.Int64())}, param), err
}

func parseKind(name string) (Kind, error) {
	if name == "" {
		return KindGCRA, nil
	}
	var known []string
	for kind := KindGCRA; kind < KindUnlimited; kind++ {
		if separators.Replace(name) == separators.Replace(kind.String()) {
			return kind, nil
		}
		known = append(known, kind.String())
	}
	return 0, fmt.Errorf("%q is not a kind that takes a rate, want one of %s", name, strings.Join(known, ", "))
}

func parseParam(kind Kind, text string, count int64) (int64, error) {
	want := kinds[kind].param
	switch {
	case want == "" && text != "":
		return 0, fmt.Errorf("%v takes nothing after its rate, got %q", kind, text)
	case want == "":
		return 0, nil
	case text == "" && kind == KindWarmUp:
		return 0, errors.New(`the warm-up time is missing, want one such as "over 30s"`)
	case text == "" && kind == KindSlidingWindow:
		return defaultSegments, nil
	case text == "":
		return count, nil
	}
	match := paramPattern.FindStringSubmatch(text)
	isSize := func(name string) bool { return name == "burst" || name == "capacity" }
	if match == nil || match[1] != want && (!isSize(match[1]) || !isSize(want)) {
		return 0, fmt.Errorf(`%q follows the rate, want %q and its value, or "and" and another rule`, text, want)
	}
	if kind == KindWarmUp {
		over, err := parseDuration("warm-up time", match[2], "")
		return int64(over), err
	}
	value, err := strconv.ParseInt(match[2], 10, 64)
	if err != nil {
		return 0, fmt.Errorf("%s is %q, want one whole number in plain digits, below 2^63", match[1], match[2])
	}
	return value, nil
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
		if rest = match[3]; rest == "" {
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
	case "h", "hr", "hour":
		return time.Hour, nil
	case "d", "day":
		return day, nil
	case "w", "week":
		return 7 * day, nil
	case "mo", "month", "y", "yr", "year":
		return 0, errors.New("months and years differ in length, want days, such as 30d")
	}
	return 0, errors.New("want a unit such as ms, s, min, h or day")
}
