package rules_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/rules"
)

func explained(s *rules.Set, pairs ...string) string {
	var lines []string
	for _, o := range check.Must(s.Explain(context.Background(), request(pairs...))) {
		line := fmt.Sprintf("%s %v: %d", o.Name, o.Policy, o.Remaining)
		if o.InFlight {
			line = fmt.Sprintf("%s: %d of %d", o.Name, o.Remaining, o.Limit)
		}
		if !o.Allowed {
			line += fmt.Sprint(" refuses for ", o.RetryAfter)
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, ", ")
}

const onCall = `limits:
- {name: exports, when: {path: /export}, key: org, in_flight: 1}
- name: tokens
  key: org
  cost: tokens
  policy: 60/min
  overrides:
  - {when: {path: /login}, policy: 1/h}
  - {when: {plan: pro}, policy: 600/min and fixed-window 5000/day}
- {name: all, policy: 10/h}`

func TestExplainHasEachRuleAndChargesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, pro := newSet(onCall), []string{"org", "acme", "plan", "pro", "tokens", "500", "path", "/export"}
		decide(s, pro...).Done()
		time.Sleep(time.Minute)
		running := decide(s, pro...)
		for range 2 {
			check.Equal(t, "while it runs", explained(s, pro...),
				"exports: 0 of 1 refuses for 0s, tokens 600/min: 100 refuses for 40s, tokens fixed-window 5000/day: 4000, all 10/h: 8")
		}
		running.Done()
		check.Equal(t, "a stranger", explained(s, "org", "other", "path", "/export"), "exports: 1 of 1, tokens 60/min: 60, all 10/h: 8")
		check.Equal(t, "counts", counts(s), "exports allowed 2, tokens allowed 2, all allowed 2")
		check.Is(t, check.Error(s.Explain(t.Context(), request("path", "/a/../b"))), pawl.ErrInvalid, `".."`)
	})
}

func TestResetStartsAKeyAfreshUnderEveryOverride(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSet(onCall)
		for _, org := range []string{"acme", "other"} {
			decide(s, "org", org, "path", "/login")
			decide(s, "org", org, "tokens", "60")
		}
		acme := request("org", "acme")
		check.Is(t, s.Reset(t.Context(), acme, "tokens", "tokns"), pawl.ErrInvalid, "tokns")
		check.Is(t, s.Reset(t.Context(), acme, "tokens", "exports"), pawl.ErrInvalid, "in flight")
		check.Equal(t, "after the errors", explained(s, "org", "acme"), "tokens 60/min: 0 refuses for 1s, all 10/h: 6")
		check.Is(t, s.Reset(t.Context(), acme, "tokens"), nil)
		check.Equal(t, "by name", explained(s, "org", "acme"), "tokens 60/min: 60, all 10/h: 6")
		check.Equal(t, "its logins", admitted(s, 2, "org", "acme", "path", "/login"), 1)
		check.Equal(t, "another key", admitted(s, 1, "org", "other"), 0)
		check.Is(t, s.Reset(t.Context(), request("org", "other", "path", "/export")), nil)
		check.Equal(t, "at all that apply", explained(s, "org", "other"), "tokens 60/min: 60, all 10/h: 10")
	})
}

func TestOverrideEndsAtItsTime(t *testing.T) {
	file := func(until string) []byte {
		return []byte("limits:\n- name: it\n  key: org\n  policy: 2/min\n  overrides:\n  - {when: {org: acme}, policy: 9/min, until: " + until + "}\n" +
			"  - {when: {org: acme}, policy: 4/min}")
	}
	for _, until := range []string{"2000-01-01T01:00:00Z", "2000-01-01 02:00:00+01:00", "2000-01-01t01:00z", "2000-01-01 01:00 UTC", `"2000-01-01T01:00:00.0Z"`} {
		synctest.Test(t, func(t *testing.T) {
			config := check.Must(rules.Parse(file(until)))
			s := check.Must(rules.New(config, rules.Options{}))
			check.Same(t, "warnings", config.Warnings())
			time.Sleep(time.Hour - 1)
			check.Equal(t, "before "+until, admitted(s, 20, "org", "acme"), 9)
			time.Sleep(time.Hour)
			check.Equal(t, "after "+until, admitted(s, 20, "org", "acme"), 4)
			check.Equal(t, "warnings", strings.Contains(fmt.Sprint(config.Warnings()), "ended"), true)
		})
	}
	for _, until := range []string{"2027-03-01", "2027-03-01T12:00:00", "tomorrow", "01/03/2027 12:00 UTC", "2027-03-1 12:00Z", "2027-03-2T10:00:00Z"} {
		check.Is(t, check.Error(rules.Parse(file(until))), pawl.ErrInvalid, "line 6", "zone")
	}
}

func TestPanicOfAHookKeepsNoPlace(t *testing.T) {
	panics := true
	s := check.Must(rules.New(parse("limits: [{name: places, in_flight: 2}, {name: rate, policy: 9/h}]"), rules.Options{
		NewGate: func(_ string, p pawl.Policy) (pawl.Gate, error) {
			return pawl.Wrap(pawl.KeyedGate(check.Must(pawl.NewKeyed[string](p))), pawl.Hooks{Observe: func(context.Context, pawl.Request, pawl.Decision, error) {
				if panics {
					panic("boom")
				}
			}}), nil
		},
	}))
	for range 2 {
		check.Equal(t, "the panic", check.Panic(func() { decide(s) }), "boom")
	}
	panics = false
	check.Equal(t, "admitted afterwards", admitted(s, 3), 2)
}

func TestCopiesOfAVerdictShareOneEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSet("limits: [{name: places, in_flight: 2}, {name: a, policy: 100/h, cost: n}, {name: b, policy: 100/h, cost: n, shadow: true}]")
		first, _ := decide(s, "n", "10"), decide(s, "n", "10")
		second := *first
		check.Is(t, first.Settle(t.Context(), "n", 5), nil)
		check.Is(t, second.Settle(t.Context(), "n", 5), pawl.ErrInvalid, "already")
		first.Done()
		second.Done()
		check.Equal(t, "left", explained(s), "places: 1 of 2, a 100/h: 85, b 100/h: 85")
	})
}

func TestFilesThatAreValidAreReadWhole(t *testing.T) {
	const limit = `{"limits": [{"name": "a\ud83d\ude00\\ud83d\\ude00", "policy": "1/s"}]}`
	check.Equal(t, "a surrogate pair", parse(limit).Limits[0].Name, "a\U0001F600\\ud83d\\ude00")
	check.Equal(t, "YAML 1.2", len(parse("%YAML 1.2\n---\nlimits: {name: a, policy: 1/s}").Limits), 1)
	check.Equal(t, "after an empty document", len(parse("---\n---\nlimits: {name: a, policy: 1/s}\n---\n").Limits), 1)
	check.Is(t, check.Error(rules.Parse([]byte("limits: []\n---\n---\nlimits: {name: a, policy: 1/s}"))), pawl.ErrInvalid, "line 3", "second document")
}
