//go:build unix

package bench

import (
	"context"
	"fmt"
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
