package pawl

import "github.com/pawl/pawl/internal/policy"

// ParsePolicy reads a valid policy from text such as:
//
//	100/s
//	100 per second, burst=20
//	sliding-window 1000/min segments 20 and 50/s
//	10k/day, 10_000/hour; 100/s
//	calendar 1000/month in Europe/Berlin
//
// A rule is an optional kind (see [Kind.String]; the default is GCRA), a rate, and the kind's parameter by name.
// Rules are parted by "and", a comma or a semicolon. A count may end in k or M, for thousands or millions.
// A burst, capacity or queue defaults to the count rounded up, and segments to 10. Case and spacing do not matter,
// except that a capital M is refused as a unit of time, as it may mean a minute or a month.
// The text may have up to 8 KiB. The error wraps [ErrInvalid] and names the cause.
func ParsePolicy(s string) (Policy, error) {
	rules, err := policy.Parse(s)
	if err == nil {
		err = Policy{rules}.Validate()
	}
	if err != nil {
		return Policy{}, err
	}
	return Policy{rules}, nil
}

// String returns the text that [ParsePolicy] turns back into p, if p is valid. It is empty for the zero Policy.
func (p Policy) String() string { return p.rules.String() }

// MarshalText returns the text form, which is also the policy's JSON string. It refuses an invalid policy.
func (p Policy) MarshalText() ([]byte, error) {
	if err := p.Validate(); err != nil {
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
