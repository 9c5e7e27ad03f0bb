package pawl

import (
	"fmt"
	"time"

	"github.com/pawl/pawl/internal/policy"
)

// Policy states a limit. It is immutable, and comparable with ==. The zero Policy is invalid.
//
// Constructors such as [GCRA] accept any arguments. [Policy.Validate], [New] and SetPolicy report what is wrong with them.
type Policy struct {
	rules policy.Rules
}

func oneRule(kind *policy.Kind, r Rate, param int64) Policy {
	return Policy{policy.One(policy.Rule{Kind: kind, Count: r.Count, Per: r.Per, Param: param})}
}

// All admits only what every member admits, and charges all of them or none. It takes up to 64 rules.
// Nested members are flattened, and Unlimited ones dropped.
func All(ps ...Policy) Policy {
	lists := make([]policy.Rules, len(ps))
	for i, p := range ps {
		lists[i] = p.rules
	}
	return Policy{policy.Join(lists)}
}

// Validate returns nil if [New] accepts the policy. Otherwise its error wraps [ErrInvalid], and names the cause.
func (p Policy) Validate() error {
	_, err := policy.Compile(p.rules, time.Now())
	return err
}

// Limit returns the most tokens that the policy admits at once, which is the greatest cost that can ever pass.
// It is math.MaxInt64 for [Unlimited], and 0 for a policy that is invalid.
func (p Policy) Limit() int64 {
	compiled, err := policy.Compile(p.rules, time.Now())
	if err != nil {
		return 0
	}
	return compiled.Limit
}

// Rules returns a copy of the members, in order. The zero Policy has none.
func (p Policy) Rules() []Rule {
	rules := make([]Rule, p.rules.Len())
	for i, r := range p.rules.All {
		rules[i] = Rule{Kind: Kind(r.Kind.ID), Rate: Rate{r.Count, r.Per}, Param: r.Param}
		if c := r.Calendar(); c != nil {
			rules[i].Param, rules[i].Zone = 0, c.Zone.String()
		}
	}
	return rules
}

// Split returns each member as a policy of its own, in the order of Rules.
func (p Policy) Split() []Policy {
	members := make([]Policy, p.rules.Len())
	for i, r := range p.rules.All {
		members[i] = Policy{policy.One(r)}
	}
	return members
}

// Rule is one member of a [Policy], for back ends that keep the state elsewhere.
type Rule struct {
	Kind Kind
	Rate Rate
	// Param is the constructor's second argument: the burst, capacity, queue, segments,
	// or warm-up time in nanoseconds. It is 0 for a kind that has none.
	Param int64
	// Zone names the time zone of a [CalendarWindow].
	Zone string
}

// Kind is the algorithm of a [Rule]. There is one for each constructor, and later versions may add more.
type Kind uint8

// String returns the kind's name in the text form, such as "token-bucket".
func (k Kind) String() string {
	if kind := policy.KindOf(uint8(k)); kind != nil {
		return kind.Name
	}
	return fmt.Sprintf("Kind(%d)", uint8(k))
}
