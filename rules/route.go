package rules

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// This file names the gates of overrides that count apart.
//
// One key's requests go to many routes. If an override on a route were a plan, the key's other requests would be
// charged to it too, and a few page views would use up a strict limit on logins. So it has a gate of its own.

// maxRoute is the most bytes of a route that a gate's name spells out.
const maxRoute = 128

// isRoute reports whether the attribute tells what a request asks for, and not who asks.
func (a *attribute) isRoute() bool {
	return a.kind == methodKind || a.kind == pathKind || a.kind == hostKind || a.kind == queryKind
}

// gateName returns the name of the gate that counts an override's requests. That is the limit's own, unless the
// conditions test a route outside the key. It depends on those tests alone, and not on their order or spelling.
// Gates on Redis store their keys under it, so a change of its form would start them all afresh.
func (l *limit) gateName(when []condition) string {
	var routes []string
	for _, c := range when {
		routes = append(routes, l.routeOf(c))
	}
	switch route := joinSet(routes, " or "); {
	case route == anyRoute:
		return l.name
	case len(route) > maxRoute:
		return fmt.Sprintf("%s when #%.16x", l.name, sha256.Sum256([]byte(route)))
	default:
		return l.name + " when " + route
	}
}

// anyRoute is the route of a condition that tests none.
const anyRoute = "any"

// routeOf returns text such as: method="POST" path="/login","/signin".
func (l *limit) routeOf(c condition) string {
	var tests []string
	for _, t := range c.tests {
		if !t.attribute.isRoute() || slices.Contains(l.key, t.attribute) {
			continue
		}
		var patterns []string
		for _, p := range t.patterns {
			text := p.loose.whole
			if p.network.IsValid() {
				text = p.network.String()
			}
			patterns = append(patterns, strconv.QuoteToASCII(text))
		}
		tests = append(tests, url.QueryEscape(t.attribute.name)+"="+joinSet(patterns, ","))
	}
	if tests == nil {
		return anyRoute
	}
	return joinSet(tests, " ")
}

// joinSet joins texts in order, and each once.
func joinSet(texts []string, separator string) string {
	return strings.Join(slices.Compact(slices.Sorted(slices.Values(texts))), separator)
}

// claimGates records in owners that the limit has its gates' names. It fails if another limit has one of them.
func (l *limit) claimGates(owners map[string]*limit) error {
	for _, t := range l.terms {
		switch owner := owners[t.gateName]; {
		case owner == nil || owner == l:
			owners[t.gateName] = l
		case owner.name == l.name:
			return errors.New("another limit has that name, want each to have its own")
		default:
			return fmt.Errorf("it and the limit %.40q would both count under the name %q, want one of them renamed",
				owner.name, t.gateName)
		}
	}
	return nil
}
