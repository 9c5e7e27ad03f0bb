package pawl

import (
	"strconv"
	"strings"
	"time"
)

// String returns the text that [ParsePolicy] turns back into p, if p is valid. It is empty for the zero Policy.
func (p Policy) String() string {
	var clauses []string
	for _, rule := range p.Rules() {
		clauses = append(clauses, formatRule(rule))
	}
	return strings.Join(clauses, " and ")
}

func formatRule(r Rule) string {
	spec := kinds[r.Kind]
	words := []string{spec.name, r.Rate.String(), spec.param, strconv.FormatInt(r.Param, 10)}
	switch {
	case r.Kind == KindUnlimited:
		words = words[:1]
	case r.Kind == KindGCRA && r.Param == r.Rate.Count:
		words = words[1:2]
	case r.Kind == KindGCRA:
		words = words[1:]
	case r.Kind == KindWarmUp:
		words[3] = formatDuration(time.Duration(r.Param))
	case spec.param == "":
		words = words[:2]
	}
	return strings.Join(words, " ")
}

// MarshalText returns the text form, which is also the policy's JSON string. It refuses an invalid policy.
func (p Policy) MarshalText() ([]byte, error) {
	if _, err := compile(p, time.Now()); err != nil {
		return nil, err
	}
	return []byte(p.String()), nil
}

// UnmarshalText is [Policy.Set] for decoders.
func (p *Policy) UnmarshalText(text []byte) error { return p.Set(string(text)) }

// Set replaces the policy with [ParsePolicy] of s, which makes a *Policy a flag.Value. On an error it changes nothing.
func (p *Policy) Set(s string) error {
	parsed, err := ParsePolicy(s)
	if err == nil {
		*p = parsed
	}
	return err
}
