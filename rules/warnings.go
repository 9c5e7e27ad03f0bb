package rules

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/pipeline"
)

// mostComparisons bounds the search for conditions that hide others, which would grow with the square of their number.
const mostComparisons = 20_000_000

var (
	smallM = regexp.MustCompile(`^[^/]*\d ?m ?(/|per )`)
	// foreignSyntax is that of regular expressions and of routers.
	foreignSyntax = regexp.MustCompile(`^\^|\$$|(^|/)\.[*+]|[?|]|\{\w+\}|/:\w`)
	// usualNames has what people write for the attributes that the adapters give.
	usualNames = map[string]string{"ip": "client", "addr": "client", "address": "client", "remote_addr": "client", "url": "path", "uri": "path", "verb": "method"}
)

// Warnings describes what in valid rules can never apply or never pass, or is easily misread. It returns none for rules with a fault.
func (c Config) Warnings() []string {
	b, err := compile(&c)
	if err != nil {
		return nil
	}
	w := new(warner)
	w.patterns(c.at("exempt", "exempt"), c.Exempt)
	when := make([][]condition, len(b.limits))
	for _, own := range b.applies.conditions {
		when[own.owner] = append(when[own.owner], own)
	}
	for i, l := range b.limits {
		w.limit(&c.Limits[i], l, when[i], b.exempt.conditions)
	}
	return w.warnings
}

type warner struct {
	warnings    []string
	comparisons int
}

func (w *warner) add(where, format string, args ...any) {
	w.warnings = append(w.warnings, where+": "+fmt.Sprintf(format, args...))
}

func (w *warner) limit(source *Limit, l *limit, when, exempt []condition) {
	at := func(field string) string { return source.at(field, source.title()) }
	w.patterns(at("when"), source.When)
	w.patterns(at("unless"), source.Unless)
	for _, a := range l.key {
		w.name(at("key"), a.name)
	}
	w.policy(at("policy"), source.policyText, l, &l.terms[0])
	if w.allHidden(when, l.unless.conditions, exempt) {
		w.add(at("when"), "it never applies: unless or exempt covers all that it is for")
	}
	var lasting []condition
	for i, start := 0, 0; i < len(source.Overrides); i++ {
		o, all := &source.Overrides[i], l.overrides.conditions
		where, own := o.at("", fmt.Sprintf("%s: override %d", source.title(), i+1)), all[start:start+len(o.When)]
		w.patterns(where, o.When)
		w.policy(where, o.policyText, l, &l.terms[i+1])
		switch {
		case !o.Until.IsZero() && o.Until.Before(time.Now()):
			w.add(where, "it has ended, and can be taken out")
		case w.allHidden(own, lasting):
			w.add(where, "it never applies: an earlier override matches first. Put the narrower one before it")
		case w.allHidden(own, l.unless.conditions, exempt) || w.allApart(own, when):
			w.add(where, "it never applies: the limit does not apply to those requests")
		case l.terms[i+1].policy != pawl.Unlimited() && slices.ContainsFunc(own, func(c condition) bool { return variesWithinKey(c, l.key) }):
			w.add(where, "requests that share a key can differ in this condition, "+
				"and then count against each other's terms. Want a limit of its own")
		}
		start += len(own)
		if o.Until.IsZero() {
			lasting = append(lasting, own...)
		}
	}
}

// variesWithinKey leaves out the application's own attributes, which may follow from the key, as a plan does from a user.
// It also leaves out routes, which count apart.
func variesWithinKey(c condition, key []*attribute) bool {
	return slices.ContainsFunc(c.tests, func(t test) bool {
		a := t.attribute
		return !a.isRoute() && !slices.Contains(key, a) && (key == nil || a.kind == clientKind)
	})
}

func (w *warner) name(where, name string) {
	if strings.Contains(name, "*") {
		w.add(where, "the attribute %q is one name, in which * is not special", name)
	}
	if usual := usualNames[strings.ToLower(name)]; usual != "" {
		w.add(where, "the attribute %q is not one that the adapters give, unlike %q", name, usual)
	}
}

func (w *warner) policy(where, text string, l *limit, t *terms) {
	if t.places > 0 {
		return
	}
	if smallM.MatchString(text) {
		w.add(where, "m is a million in %q, and not a thousandth", text)
	}
	if slices.ContainsFunc(t.policy.Rules(), func(r pawl.Rule) bool { return r.Rate.Count == 0 && r.Rate.Per != 0 }) {
		w.add(where, "its rate is 0: once a key has used its burst, nothing passes again")
	}
	if limiter, err := pawl.New(t.policy); err == nil && l.fixedCost > limiter.Peek().Limit {
		w.add(where, "nothing can pass: the cost is %d, and the policy admits at most %d at once", l.fixedCost, limiter.Peek().Limit)
	}
}

func (w *warner) patterns(where string, conditions []Condition) {
	for _, c := range conditions {
		for _, written := range slices.Sorted(maps.Keys(c)) {
			name, _ := attributeName(written) // The rules are valid.
			w.name(where, name)
			if len(c[written]) == 0 {
				w.add(where, "the list for %q is empty, and matches nothing", name)
			}
			for _, text := range c[written] {
				w.pattern(where, &attribute{name: name, kind: kindOf(name)}, text)
			}
		}
	}
}

func (w *warner) pattern(where string, a *attribute, text string) {
	p, _ := parsePattern(a, text)
	k := a.kind
	if k == queryKind {
		k = plainKind
	}
	switch start, _, _ := strings.Cut(text, "/"); {
	case p.network.IsValid() && pipeline.ParseAddress(start) != p.network.Addr():
		w.add(where, "%q stands for all of %v", text, p.network)
	case p.network.IsValid():
	case (k == hostKind || k == pathKind) && strings.Contains(text, "://") || k == pathKind && strings.Contains(text, "%"):
		w.add(where, "%.60q is as in a URL. A host has no scheme, and a path no host and no escapes", text)
	case k == hostKind && pipeline.WithoutPort(text) != text:
		w.add(where, "%.60q stands for that host on every port, as a request's host has none", text)
	case foreignSyntax.MatchString(text) && k != hostKind && k != clientKind:
		w.add(where, "%.60q is matched as plain text, in which only * is special. A path has no query", text)
	case strings.HasSuffix(text, ".*") && k != pathKind && k != hostKind && k != clientKind && !strings.ContainsAny(strings.ReplaceAll(text, ".*", ""), "./0123456789"):
		w.add(where, "%.60q is no regular expression, and matches only where that dot follows. For any ending, want * alone", text)
	case strings.Contains(text, ",") && k != plainKind || k == methodKind && strings.Contains(text, " "):
		w.add(where, "%.60q is one pattern. For several, want a list in brackets", text)
	case k == clientKind && p.loose.pieces == nil && text != "":
		w.add(where, "%.60q is no address, and the adapters give a client as one", text)
	}
}

// allHidden reports whether every request that meets one of some conditions surely meets one of the others.
func (w *warner) allHidden(conditions []condition, others ...[]condition) bool {
	return w.comparisons < mostComparisons && !slices.ContainsFunc(conditions, func(c condition) bool {
		hides := func(other condition) bool { return w.implies(c, other) }
		return !slices.ContainsFunc(others, func(list []condition) bool { return slices.ContainsFunc(list, hides) })
	})
}

func (w *warner) mayCompare(a, b *test) bool {
	w.comparisons += len(a.patterns) * len(b.patterns)
	return w.comparisons < mostComparisons
}

func (w *warner) implies(c, other condition) bool {
	w.comparisons++
	return w.comparisons < mostComparisons && !slices.ContainsFunc(other.tests, func(wide test) bool {
		return !slices.ContainsFunc(c.tests, func(narrow test) bool {
			return narrow.attribute == wide.attribute && w.mayCompare(&narrow, &wide) &&
				!slices.ContainsFunc(narrow.patterns, func(p pattern) bool { return !wide.covers(&p) })
		})
	})
}

// covers reports whether a test passes all that a pattern matches. A star of the pattern can only be taken by one of the test's.
func (t *test) covers(p *pattern) bool {
	return slices.ContainsFunc(t.patterns, func(wide pattern) bool {
		if p.network.IsValid() {
			return wide.loose.whole == "*" || wide.network.Contains(p.network.Addr()) && wide.network.Bits() <= p.network.Bits()
		}
		return wide.match(t.attribute.kind, &reading{text: p.text.whole, loose: p.loose.whole}) != no
	})
}

// allApart reports whether surely no request meets one of each: they want different values of one attribute.
func (w *warner) allApart(conditions, others []condition) bool {
	excludes := func(a, b *test) bool {
		return a.attribute == b.attribute && w.mayCompare(a, b) &&
			!slices.ContainsFunc(a.patterns, func(p pattern) bool {
				return p.loose.pieces != nil || p.network.IsValid() || b.covers(&p) || b.covers(&pattern{loose: glob{whole: p.loose.whole + "/"}})
			})
	}
	for _, c := range conditions {
		for _, other := range others {
			w.comparisons++
			if w.comparisons >= mostComparisons || !slices.ContainsFunc(c.tests, func(a test) bool {
				return slices.ContainsFunc(other.tests, func(b test) bool { return excludes(&a, &b) || excludes(&b, &a) })
			}) {
				return false
			}
		}
	}
	return true
}
