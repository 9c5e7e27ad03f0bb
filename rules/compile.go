package rules

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/pipeline"
)

const (
	maxLimits = 10_000
	maxName   = 128
	// maxInFlight is that of package inflight.
	maxInFlight = 1 << 26
)

// book is a Config that is ready for requests. It does not change once a Set has it.
type book struct {
	limits          []*limit
	applies, exempt selector
	attributes      map[string]*attribute
	// path is always among those, as every request is checked for dots.
	path *attribute
	// subscriber makes the key of a client. where begins a message about what is being compiled.
	subscriber pipeline.Prefixes
	where      string
}

type limit struct {
	name   string
	shadow bool
	// unless and overrides choose among the terms: the first are the limit's own, and the others those of its overrides.
	unless, overrides selector
	terms             []terms
	key               []*attribute
	// cost is nil if every request costs fixedCost.
	cost      *attribute
	fixedCost int64
	// The rest is nil until a Set has the book. It passes to the next book for as long as the limit's name stays.
	counts *pipeline.Counts
	// stores is by terms.gateName.
	stores map[string]*store
	// usual has the limit's own terms, unless they limit nothing.
	usual []*terms
}

// terms has a policy, or places.
type terms struct {
	policy pawl.Policy
	places int
	// until is the zero Time unless an override ends.
	until time.Time
	// gateName is the same for terms that share their keys' use.
	gateName string
	// The rest is set once a Set has the book. gate has the store's keys under the policy, and is nil for places and under no limit.
	store   *store
	gate    pawl.Gate
	claimed pipeline.Limit
}

func (t *terms) isUnlimited() bool { return t.gate == nil && t.places == 0 }

func (l *limit) isCap() bool { return l.terms[0].places > 0 }

// compile validates a Config.
func compile(c *Config) (*book, error) {
	if len(c.Limits) > maxLimits {
		return nil, faultf("%s: there are %d, want at most %d, and overrides for the rest", c.at("limits", "limits"), len(c.Limits), maxLimits)
	}
	b, gateOwners := &book{attributes: map[string]*attribute{}}, map[string]*limit{}
	b.subscriber = pipeline.Subscriber()
	b.subscriber.IPv6 = cmp.Or(c.IPv6Prefix, b.subscriber.IPv6)
	if c.IPv6Prefix < 0 || c.IPv6Prefix > 128 {
		return nil, faultf("%s: it is %d, want 1 to 128", c.at("ipv6_prefix", "ipv6_prefix"), c.IPv6Prefix)
	}
	b.path, _ = b.attribute("path") // That name is valid.
	b.where = c.at("exempt", "exempt")
	exempt, err := b.conditions(c.Exempt, 0)
	if err != nil {
		return nil, faultf("%s: %v", c.at("exempt", "exempt"), err)
	}
	var applies []condition
	for i := range c.Limits {
		source := &c.Limits[i]
		b.where = source.at("when", source.title())
		when, err := b.conditions(source.When, i)
		if err != nil {
			return nil, faultf("%s: when: %v", source.at("when", source.title()), err)
		}
		l, err := b.limit(source)
		if err != nil {
			return nil, err
		}
		if err := l.claimGates(gateOwners); err != nil {
			return nil, faultf("%s: %v", source.at("name", source.title()), err)
		}
		if when == nil {
			when = []condition{{owner: int32(i)}}
		}
		b.limits, applies = append(b.limits, l), append(applies, when...)
	}
	b.applies, b.exempt = newSelector(applies), newSelector(exempt)
	return b, nil
}

func (b *book) limit(source *Limit) (*limit, error) {
	fail := func(o *origin, field string, err error) (*limit, error) {
		return nil, faultf("%s: %s: %v", o.at(field, source.title()), field, err)
	}
	l, own := &limit{name: strings.TrimSpace(source.Name), shadow: source.Shadow}, &source.origin
	if l.name == "" || len(l.name) > maxName || !utf8.ValidString(l.name) || strings.ContainsFunc(l.name, unicode.IsControl) {
		return fail(own, "name", fmt.Errorf("want one line of 1 to %d bytes", maxName))
	}
	l.terms = []terms{{policy: source.Policy, places: source.InFlight, gateName: l.name}}
	if err := l.terms[0].check(); err != nil {
		return fail(own, "policy", err)
	}
	b.where = own.at("unless", source.title())
	unless, err := b.conditions(source.Unless, 0)
	if err != nil {
		return fail(own, "unless", err)
	}
	b.where = own.at("key", source.title())
	for _, name := range source.Key {
		a, err := b.attribute(name)
		if err != nil {
			return fail(own, "key", err)
		}
		l.key = append(l.key, a)
	}
	b.where = own.at("cost", source.title())
	if err := b.price(l, strings.TrimSpace(source.Cost)); err != nil {
		return fail(own, "cost", err)
	}
	var overrides []condition
	for i := range source.Overrides {
		o := &source.Overrides[i]
		t := terms{policy: o.Policy, places: o.InFlight, until: o.Until}
		b.where = o.at("when", source.title())
		when, err := b.conditions(o.When, len(l.terms))
		err = cmp.Or(err, t.check())
		switch {
		case err != nil:
		case when == nil:
			err = errors.New("it has no when, want the requests that it is for")
		case t.places > 0 != l.isCap():
			err = errors.New("want a policy if the limit has one, or else in_flight")
		}
		if err != nil {
			return fail(&o.origin, fmt.Sprint("override ", i+1), err)
		}
		t.gateName = l.gateName(when)
		l.terms, overrides = append(l.terms, t), append(overrides, when...)
	}
	l.unless, l.overrides = newSelector(unless), newSelector(overrides)
	return l, nil
}

func (t *terms) check() error {
	switch hasPolicy := t.policy != (pawl.Policy{}); {
	case hasPolicy == (t.places != 0):
		return errors.New(`want either a policy, such as "100/min", or in_flight`)
	case hasPolicy:
		return t.policy.Validate()
	case t.places < 0 || t.places > maxInFlight:
		return fmt.Errorf("in_flight is %d, want 1 to %d", t.places, maxInFlight)
	}
	return nil
}

func (b *book) price(l *limit, cost string) (err error) {
	switch {
	case cost != "" && l.isCap():
		return errors.New("a limit with in_flight has none")
	case cost != "" && strings.Trim(cost, "0.") == "":
		return errors.New("it is 0, want unless for requests that are free")
	case l.isCap():
	case cost == "" || strings.ContainsAny(cost[:1], "0123456789+-."):
		l.fixedCost, err = pipeline.ParseCost(cmp.Or(cost, "1"))
	default:
		l.cost, err = b.attribute(cost)
	}
	return err
}

func (b *book) attribute(text string) (*attribute, error) {
	name, err := attributeName(text)
	if err != nil {
		return nil, err
	}
	a := b.attributes[name]
	if a == nil {
		a = &attribute{name: name, source: name, kind: kindOf(name), id: len(b.attributes), prefixes: b.subscriber}
		const odd = "a B:1" // Hosts and credentials have other spellings of it.
		a.isVerbatim = (a.kind == plainKind || a.kind == clientKind) && pipeline.Canonical(name, odd) == odd
		if name == networkName {
			a.source, a.prefixes = "client", pipeline.Network()
		}
		b.attributes[name] = a
	}
	a.firstUse = cmp.Or(a.firstUse, b.where)
	return a, nil
}

func (b *book) conditions(sources []Condition, owner int) (all []condition, err error) {
	for _, source := range sources {
		if len(source) == 0 {
			return nil, errors.New("a condition is empty, want an attribute and its patterns, as in {path: /login}")
		}
		c := condition{owner: int32(owner)}
		for _, name := range slices.Sorted(maps.Keys(source)) {
			t, err := b.test(name, source[name])
			if err != nil {
				return nil, err
			}
			c.tests = append(c.tests, t)
		}
		all = append(all, c)
	}
	return all, nil
}

func (b *book) test(name string, patterns []string) (t test, err error) {
	t.attribute, err = b.attribute(name)
	if err != nil {
		return t, err
	}
	patterns = t.attribute.withSchemes(patterns)
	if len(patterns) > fewPatterns {
		t.index = new(index)
	}
	for i, text := range patterns {
		p, err := parsePattern(t.attribute, text)
		if err != nil {
			return t, err
		}
		t.patterns = append(t.patterns, p)
		if t.index != nil {
			t.index.add(&p, int32(i))
		}
	}
	return t, nil
}
