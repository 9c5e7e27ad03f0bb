package rules_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/rules"
)

func parse(text string) rules.Config { return check.Must(rules.Parse([]byte(text))) }

func newSet(text string) *rules.Set { return check.Must(rules.New(parse(text), rules.Options{})) }

// request takes names and values in turn.
func request(pairs ...string) rules.Attributes {
	a := rules.Attributes{}
	for i := 0; i < len(pairs); i += 2 {
		a[pairs[i]] = pairs[i+1]
	}
	return a
}

func decide(s *rules.Set, pairs ...string) *rules.Verdict {
	return new(check.Must(s.Decide(context.Background(), request(pairs...))))
}

func admitted(s *rules.Set, tries int, pairs ...string) (count int) {
	for range tries {
		if decide(s, pairs...).Allowed {
			count++
		}
	}
	return count
}

func counts(s *rules.Set) string {
	var all []string
	s.EachCount(func(limit, outcome string, count int64) {
		if count > 0 {
			all = append(all, fmt.Sprint(limit, " ", outcome, " ", count))
		}
	})
	return strings.Join(all, ", ")
}

func TestPatterns(t *testing.T) {
	for _, c := range []struct{ attribute, pattern, matches, others string }{
		{"plan", "pro", "pro| pro ", "Pro|pro2|"},
		{"plan", `""`, "", "pro"},
		{"plan", `"*"`, "pro", ""},
		{"plan", "a*b*b", "abb|a-b-b|abbb", "ab|abbc"},
		{"method", "post", "POST|Post", "GET"},
		{"Host", `"*.Example.com"`, "a.example.com|A.b.EXAMPLE.com.:443", "example.com|a.example.com.evil"},
		{"host", "::1", "[::1]:80|::1", "::2"},
		{"path", "/login", `/login|/login/|//login|/Login|\login|/login;a=1|login`, "/login/x|/login..|"},
		{"path", "/v1/*", "/v1/|/v1/a/b|/V1//a", "/v1|/v10/a"},
		{"path", `"*.php"`, "/a/b.php|/b.php/", "/b.phpx"},
		{"client", "10.0.0.0/8", "10.1.2.3|::ffff:10.0.0.1|10.0.0.1:443", "11.0.0.1|10|text|"},
		{"client", "192.0.2.128/25", "192.0.2.200|[::ffff:192.0.2.200]|0:0:0:0:0:ffff:c000:2c8", "192.0.2.1|192.0.20.200|192.0.2."},
		{"client", "192.0.2.1", "192.0.2.1|[192.0.2.1]:80", "192.0.2.10|192.0.2.01"},
		{"client", "8.0.0.0/6", "8.0.0.1|11.1.1.1", "12.0.0.1"},
		{"client", "2001:DB8::/32", "2001:db8::1|[2001:db8::1]:80|[2001:db8::1]", "2001:db9::1|32.1.13.184"},
		{"client", `"[::1]"`, "::1|[0::1]:80", "::2"},
		{"path", "/ks", "/KS|/\u212a\u017f", "/kß"},
		{"client", "2001:db8:0::1", "2001:db8::1", "2001:db8::2"},
	} {
		// Many patterns and many limits are looked up, and few are tried in turn.
		for _, padding := range []int{0, 9} {
			file := "limits:\n"
			for i := range padding {
				file += fmt.Sprintf("- {name: other%d, policy: 1/s, when: {%s: [other%[1]d*, 172.16.%[1]d.0/24]}}\n", i, c.attribute)
			}
			s := newSet(file + fmt.Sprintf("- {name: it, policy: 1000/s, when: {%s: [%s %s]}}", c.attribute, strings.Repeat("other, ", padding), c.pattern))
			for want, values := range []string{c.others, c.matches} {
				for value := range strings.SplitSeq(values, "|") {
					applied := 0
					for range decide(s, strings.ToLower(c.attribute), value).Outcomes {
						applied++
					}
					check.Equal(t, fmt.Sprintf("%s with %q", c.pattern, value), applied, want)
				}
			}
		}
	}
}

func TestKeysCannotBeEscapedOrConfused(t *testing.T) {
	s := newSet("limits: {name: it, key: [client, path, a, b], policy: 1/h}")
	for _, c := range []struct {
		pairs []string
		want  int
	}{
		{nil, 1}, {[]string{"a", " "}, 0},
		{[]string{"a", "x|y"}, 1}, {[]string{"a", "x", "b", "y"}, 1}, {[]string{"a", `x\`, "b", "y"}, 1}, {[]string{"a", "x", "b", "y|"}, 1},
		{[]string{"client", "2001:db8::1"}, 1}, {[]string{"client", "2001:db8::2"}, 0},
		{[]string{"path", "/a"}, 1}, {[]string{"path", "//a/"}, 0},
	} {
		check.Equal(t, fmt.Sprint(c.pairs), admitted(s, 2, c.pairs...), c.want)
	}
}

const gateway = `
exempt: {path: /healthz}
limits:
  - {name: user, key: user, policy: 3/h, unless: [{user: root}, {client: 10.0.0.0/8}]}
  - name: tokens
    key: org
    cost: tokens
    policy: 100/h
    overrides:
      - {when: {org: acme}, policy: unlimited}
      - {when: {plan: pro}, policy: 1000/h}
  - {name: trial, policy: 2/h, shadow: true}
  - {name: exports, when: {path: /export}, key: org, in_flight: 1, overrides: {when: {plan: pro}, in_flight: 2}}
`

func TestRequestPassesAllOrIsChargedToNone(t *testing.T) {
	s := newSet(gateway)
	check.Equal(t, "ann", admitted(s, 50, "user", "ann", "org", "o", "tokens", "10"), 3)
	refused := decide(s, "user", "bob", "org", "o", "tokens", "71")
	check.Equal(t, "too much for bob", fmt.Sprint(refused.Allowed, " ", refused.Refuser, " ", refused.Key), "false tokens o")
	check.Equal(t, "what is left", admitted(s, 5, "user", "bob", "org", "o", "tokens", "35"), 2)
	check.Equal(t, "after an upgrade", admitted(s, 50, "user", "root", "org", "o", "plan", "pro", "tokens", "100"), 9)
	check.Equal(t, "the first override", admitted(s, 5, "user", "root", "org", "acme", "plan", "pro", "tokens", "5000"), 5)
	check.Equal(t, "exempt", admitted(s, 5, "user", "ann", "path", "/healthz"), 5)
	check.Is(t, check.Error(s.Decide(t.Context(), request("user", "eve", "tokens", "-1"))), pawl.ErrInvalid, "tokens", "-1")
	check.Equal(t, "counts", counts(s), "user allowed 5, user refused 47, user error 1, tokens allowed 14, tokens refused 45, tokens error 1, trial allowed 2, trial shadow_refused 17, trial error 1")
}

func TestCapHoldsAPlaceOnlyForAnAdmittedRequest(t *testing.T) {
	s := newSet(gateway)
	export := func(pairs ...string) *rules.Verdict { return decide(s, append(pairs, "path", "/export")...) }
	check.Equal(t, "refused by a rate", export("user", "ann", "tokens", "101").Refuser, "tokens")
	first := export("user", "ann")
	check.Equal(t, "the first and a second", fmt.Sprint(first.Allowed, " ", export("user", "bob").Refuser), "true exports")
	check.Is(t, s.Reload(parse(gateway)), nil)
	check.Equal(t, "under a plan", admitted(s, 3, "user", "root", "plan", "pro", "path", "/export"), 1)
	first.Done()
	first.Done()
	check.Equal(t, "after one has ended", admitted(s, 3, "user", "bob", "plan", "pro", "path", "/export"), 1)
}

func TestSettlementGoesByTheLimitOrItsCost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSet("limits: [{name: a, cost: n, policy: 100/h}, {name: b, cost: n, policy: 90/h}, {name: c, cost: n, policy: 80/h, shadow: yes}]")
		v := decide(s, "n", "70")
		check.Is(t, errors.Join(v.Settle(t.Context(), "n", 10), v.Settle(t.Context(), "other", 99)), nil)
		check.Is(t, v.Settle(t.Context(), "a", 10), pawl.ErrInvalid, "already")
		var left []int64
		for o := range decide(s).Outcomes {
			left = append(left, o.Remaining)
		}
		check.Same(t, "left", left, 89, 79, 69)
	})
}

func TestAnyNumberOfLimitsCanApply(t *testing.T) {
	file := "limits:\n"
	for i := range 19 {
		file += fmt.Sprintf("- {name: all%d, cost: n, policy: 10/h}\n", i)
	}
	s := newSet(file + "- {name: user, key: user, policy: 2/h}")
	check.Equal(t, "ann", admitted(s, 50, "user", "ann"), 2)
	check.Is(t, decide(s, "user", "bob", "n", "8").Settle(t.Context(), "n", 7), nil)
	check.Equal(t, "what is left", admitted(s, 5, "user", "eve"), 1)
	v, asked := decide(s, "user", "ann"), 0
	for range v.Outcomes {
		asked++
	}
	check.Equal(t, "the refuser, of all that were asked", fmt.Sprint(v.Refuser, asked), "user20")
}

func TestHooksHearOfNoRefusalOfAnAdmittedRequest(t *testing.T) {
	file := "limits:\n"
	for i := range 9 {
		file += fmt.Sprintf("- {name: rule%d, key: user, policy: 10/h}\n", i)
	}
	var told []bool
	observe := func(_ context.Context, _ pawl.Request, d pawl.Decision, _ error) { told = append(told, d.Allowed) }
	s := check.Must(rules.New(parse(file), rules.Options{NewGate: func(_ string, p pawl.Policy) (pawl.Gate, error) {
		return pawl.Wrap(pawl.KeyedGate(check.Must(pawl.NewKeyed[string](p))), pawl.Hooks{Observe: observe}), nil
	}}))
	check.Equal(t, "allowed", decide(s, "user", "ann").Allowed, true)
	check.Same(t, "told", told, slices.Repeat([]bool{true}, 9)...)
}

func TestReloadKeepsUseAndIsAllOrNothing(t *testing.T) {
	made := 0
	for _, options := range []rules.Options{{}, {NewGate: func(name string, p pawl.Policy) (pawl.Gate, error) {
		made++
		if name == "broken" {
			return nil, errors.New("no server")
		}
		return pawl.KeyedGate(check.Must(pawl.NewKeyed[string](p))), nil
	}}} {
		s := check.Must(rules.New(parse("limits: {name: a, policy: 5/h}"), options))
		for _, c := range []struct {
			file string
			want int
		}{{"{name: a, policy: 5/h}", 5}, {"{name: a, policy: unlimited}", 20}, {"{name: a, policy: fixed-window 8/30d}", 3}, {"{name: b, policy: 2/h}", 2}} {
			check.Is(t, s.Reload(parse("limits: "+c.file)), nil)
			check.Equal(t, c.file, admitted(s, 20), c.want)
		}
		bad := parse("limits: [{name: b, policy: 100/h}, {name: broken, policy: 1/h}]")
		if options.NewGate == nil {
			bad.Limits[1].Policy = pawl.GCRA(pawl.PerSecond(1), 0)
		}
		check.Mentions(t, s.Reload(bad), "broken")
		check.Equal(t, "after a fault", admitted(s, 20), 0)
	}
	check.Equal(t, "gates made", made, 3)
}

func TestReloadsUnderTrafficLoseNoUseAndMintNone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		files := []rules.Config{
			parse("limits: [{name: a, key: k, policy: 0/s burst 900}, {name: b, policy: 1000000/s}]"),
			parse("limits: [{name: c, policy: 1000000/s}, {name: a, key: k, policy: fixed-window 900/day}]"),
			parse("limits: [{name: a, key: k, policy: 1/s, overrides: {when: {k: '*'}, policy: sliding-window 900/day}}]"),
		}
		s := check.Must(rules.New(files[0], rules.Options{}))
		var passed [3]atomic.Int64
		var running sync.WaitGroup
		running.Go(func() {
			for i := range 200 {
				time.Sleep(10 * time.Millisecond)
				check.Is(t, s.Reload(files[i%len(files)]), nil)
			}
		})
		for i := range 6 {
			running.Go(func() {
				for range 200 {
					time.Sleep(10 * time.Millisecond)
					passed[i%3].Add(int64(admitted(s, 3, "k", fmt.Sprint(i%3))))
				}
			})
		}
		running.Wait()
		check.Equal(t, "passed", fmt.Sprint(passed[0].Load(), passed[1].Load(), passed[2].Load()), "900 900 900")
	})
}

func TestKeyKeepsItsPolicyWhenTheDefaultChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSet("limits: {name: a, key: k, policy: 5/h}")
		admitted(s, 5, "k", "x")
		check.Is(t, s.Reload(parse("limits: {name: a, key: k, policy: 100/s, overrides: {when: {k: x}, policy: 5/h}}")), nil)
		time.Sleep(time.Second)
		check.Equal(t, "admitted", admitted(s, 5, "k", "x"), 0)
	})
}

func TestWatchTakesOnlyGoodFiles(t *testing.T) {
	path := filepath.Join(t.TempDir(), "limits.yaml")
	synctest.Test(t, func(t *testing.T) {
		write := func(text string) { check.Is(t, os.WriteFile(path, []byte(text), 0o600), nil) }
		write("limits: {name: a, policy: 1/day}")
		s, reports := check.Must(rules.Load(path, rules.Options{})), make(chan error, 10)
		go s.Watch(t.Context(), path, func(err error) { reports <- err })
		check.Is(t, <-reports, nil)
		write("limits: {name: a, policy: 2/day, brust: 3}")
		check.Is(t, <-reports, pawl.ErrInvalid, "limits.yaml", "line 1", "brust")
		check.Is(t, os.Remove(path), nil)
		check.Is(t, <-reports, os.ErrNotExist)
		check.Equal(t, "under the old rules", admitted(s, 5), 1)
		write("limits: {name: a, policy: 4/day}")
		check.Is(t, <-reports, nil)
		time.Sleep(time.Minute)
		check.Equal(t, "under the new, and further reports", fmt.Sprint(admitted(s, 5), len(reports)), "3 0")
	})
}

func TestDecisionDoesNotAllocate(t *testing.T) {
	check.NeedsFullSize(t)
	s := newSet(strings.NewReplacer("3/h", "1000M/s", "100/h", "1000M/s", "key: org\n", "key: [org, path]\n").Replace(gateway))
	ctx, r := t.Context(), request("user", "ann", "org", "o", "tokens", "10", "client", "192.0.2.1", "path", "/export")
	check.Equal(t, "allocations", testing.AllocsPerRun(200, func() {
		v, _ := s.Decide(ctx, r)
		v.Done()
	}), 0)
}

func TestZeroSetNamesItsConstructor(t *testing.T) {
	check.Mentions(t, errors.New(check.Panic(func() { decide(new(rules.Set)) })), "rules.New")
}
