//go:build unix

package bench

import (
	"context"
	"fmt"
	"net/netip"
	"path"
	"strconv"
	"strings"
	"testing"

	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/rules"
)

// manyRules has one limit for all, and so many others and overrides, half each. They match by wildcard, exactly and by range.
func manyRules(count int) *rules.Set {
	var file strings.Builder
	file.WriteString("limits:\n- {name: all, key: client, policy: 1000M/s, overrides: [\n")
	for i := range count / 2 {
		fmt.Fprintf(&file, "  {when: %s, policy: %dM/s},\n", []string{fmt.Sprint("{org: org", i, "}"), fmt.Sprint("{client: 10.", i/256, ".", i%256, ".0/24}")}[i%2], 100+i)
	}
	file.WriteString("  ]}\n")
	for i := range count / 2 {
		fmt.Fprintf(&file, "- {name: route%d, when: {method: GET, path: /v1/service%d/%s}, key: [org, client], policy: 1000M/s}\n", i, i, []string{"*", "items"}[i%2])
	}
	return check.Must(rules.New(check.Must(rules.Parse([]byte(file.String()))), rules.Options{}))
}

// BenchmarkRules has requests that two limits and one override apply to. Each size has the same five of them, so that it times the choice, and not the cache.
func BenchmarkRules(b *testing.B) {
	var requests []rules.Attributes
	for i := range 5 {
		requests = append(requests, rules.Attributes{
			"client": fmt.Sprint("10.0.", i, ".7"), "org": fmt.Sprint("org", i), "method": "GET", "path": fmt.Sprint("/v1/service", i, "/items"),
		})
	}
	for _, count := range []int{10, 1000} {
		b.Run(fmt.Sprint("rules=", count), func(b *testing.B) {
			set, ctx, next := manyRules(count), context.Background(), 0
			allow(b, "pawl", 1, func() bool {
				next++
				v, err := set.Decide(ctx, requests[next%len(requests)])
				return v.Allowed && err == nil
			})
		})
	}
}

// threeRules has a range, a path and an override.
func threeRules() *rules.Set {
	return check.Must(rules.New(check.Must(rules.Parse([]byte(`limits:
- {name: address, key: client, policy: 36000/h burst 100M, unless: {client: 172.16.0.0/12}}
- {name: user, key: header.x-user, policy: 36000/h burst 100M, when: {path: /v1/*}}
- {name: team, key: header.x-team, policy: 36000/h burst 100M, overrides: {when: {header.x-team: team-7}, policy: 72000/h burst 100M}}`))), rules.Options{}))
}

// caller is a request as a program would have it.
type caller struct{ address, user, team string }

func callerOf(i int) caller { return caller{address(i), uuid(i), "team-" + strconv.Itoa(i%50)} }

func (c *caller) Attribute(name string) string {
	switch name {
	case "client":
		return c.address
	case "path":
		return "/v1/items"
	case "header.x-user":
		return c.user
	}
	return c.team
}

// BenchmarkThreeRules has the callers of BenchmarkLayers. One peer has the same conditions as code, and the other only asks three maps.
func BenchmarkThreeRules(b *testing.B) {
	set, ctx, callers := threeRules(), context.Background(), keysOf(callerOf, warm)
	eachInTurn(b, "pawl", callers, func(c *caller) bool {
		v, err := set.Decide(ctx, c)
		v.Done()
		return v.Allowed && err == nil
	})
	threeMaps(b, callers)
	exempt := netip.MustParsePrefix("172.16.0.0/12")
	addresses, users, teams, overridden := newLimiterMap(plenty, plenty), newLimiterMap(plenty, plenty), newLimiterMap(plenty, plenty), newLimiterMap(plenty, plenty)
	eachInTurn(b, "conditions", callers, func(c *caller) bool {
		client, err := netip.ParseAddr(c.address)
		ofTeam := teams
		if c.team == "team-7" {
			ofTeam = overridden
		}
		return (err == nil && exempt.Contains(client) || addresses.allow(c.address)) &&
			(!strings.HasPrefix(path.Clean(c.Attribute("path")), "/v1/") || users.allow(c.user)) && ofTeam.allow(c.team)
	})
}

// BenchmarkPatterns has one limit with many patterns that no index tells apart, beside four others.
func BenchmarkPatterns(b *testing.B) {
	for _, count := range []int{1000, 10_000} {
		b.Run(fmt.Sprint("patterns=", count), func(b *testing.B) {
			config := rules.Config{}
			for i := range 5 {
				when := rules.Condition{"path": {fmt.Sprint("/", i)}}
				config.Limits = append(config.Limits, rules.Limit{Name: strconv.Itoa(i), When: []rules.Condition{when}, Policy: keyPolicy})
			}
			config.Limits[0].When[0] = rules.Condition{"header.user-agent": keysOf(func(i int) string { return fmt.Sprint("*bot", i, "/*") }, count)}
			set, request := check.Must(rules.New(config, rules.Options{})), rules.Attributes{"path": "/1", "header.user-agent": "Mozilla/5.0 (X11; Linux x86_64)"}
			allow(b, "pawl", 1, func() bool { return check.Must(set.Decide(context.Background(), request)).Allowed })
		})
	}
}
