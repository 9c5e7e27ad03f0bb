package rules

import (
	"fmt"
	"strings"
	"time"

	"github.com/pawl/pawl"
)

// Config is some rules. [Parse] reads one from a file.
type Config struct {
	Limits []Limit
	// Exempt frees a request from all the limits if it meets any of these.
	Exempt []Condition
	// IPv6Prefix is how many bits of an IPv6 address make the key of a client. The default is 56.
	IPv6Prefix int

	origin
}

// Limit is one limit for each key. It has a Policy or an InFlight.
type Limit struct {
	// Name is in metrics and response fields. A limit keeps its use for as long as its name stays.
	Name string
	// The limit applies to a request that meets any of When, or to all if that is empty, but not to one that meets any of Unless.
	When, Unless []Condition
	// Key is the attributes that make the key. With none, all requests share one. Those that lack an attribute share its empty value.
	Key []string
	// Cost is the attribute that has a request's cost, or a number. The default is 1, as it is for a request that lacks the attribute.
	Cost   string
	Policy pawl.Policy
	// InFlight is the most requests under way at once.
	InFlight int
	// Overrides give some requests another Policy or InFlight. The first that matches wins.
	Overrides []Override
	// Shadow has the limit counted and reported, and never enforced.
	Shadow bool

	origin
}

// Override applies to a request that meets any of When. It has a Policy or an InFlight, as its limit does.
//
// It is a plan, as in [pawl.WithPolicy], unless it tests the method, the path, the host or a query.NAME that is no
// part of the limit's key. Those tests are its route, and it counts apart: its requests are not charged to the rest
// of the limit, nor the rest to it. Overrides of one limit that have the same route are plans of each other.
type Override struct {
	When     []Condition
	Policy   pawl.Policy
	InFlight int
	// Until, unless it is the zero Time, is when the override ends.
	Until time.Time

	origin
}

// Condition is met if each of its attributes matches one of its patterns. A pattern is one of these:
//
//   - An IP address, or a range such as 10.0.0.0/8.
//   - Text in which * stands for any, slashes too. On its own, * matches any request that has the attribute.
//   - Any other text, exactly. The empty one matches a request that lacks the attribute.
//
// A request that can be read in several ways must pass the limits of each reading. A method, a host or a path may be read in any case,
// HEAD as GET, a path without doubled slashes and with or without a final one, and a repeated header as any of its values.
// So any reading makes a limit or an override apply, and only all together meet an Unless or an Exempt.
type Condition map[string][]string

// origin is where in a file something stands. It is zero for a Go value.
type origin struct {
	line int
	// fields has the line of each field, and policyText is that one as it was written.
	fields     map[string]int
	policyText string
}

// at returns the words that begin a message about a field.
func (o *origin) at(field, what string) string {
	if line := max(o.fields[field], o.line); line > 0 {
		return fmt.Sprintf("line %d: %s", line, what)
	}
	return what
}

func (l *Limit) title() string { return fmt.Sprintf("limit %.40q", l.Name) }

// fault is the error for bad rules.
type fault struct{ message string }

func faultf(format string, args ...any) error {
	return &fault{strings.ReplaceAll(fmt.Sprintf(format, args...), pawl.ErrInvalid.Error()+" ", "")}
}

func (f *fault) Error() string { return f.message }

func (f *fault) Unwrap() error { return pawl.ErrInvalid }
