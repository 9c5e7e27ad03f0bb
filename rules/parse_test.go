package rules_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/rules"
)

const clean = `limits:
  - name: login
    when: {path: /login, method: POST}
    key: [client]
    policy: 2/hour
  - name: slow
    in_flight: 3
`

func inUTF16(text string) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		data = append(data, byte(unit), byte(unit>>8))
	}
	return string(data)
}

func TestEveryWayOfSavingReadsTheSame(t *testing.T) {
	describe := func(c rules.Config) (text string) {
		s := check.Must(rules.New(c, rules.Options{}))
		admitted(s, 3, "path", "/login", "method", "POST", "client", "a")
		admitted(s, 3, "path", "/login", "method", "POST", "client", "b")
		return counts(s)
	}
	const want = "login allowed 3, login refused 1, slow allowed 3, slow refused 2"
	for _, text := range []string{
		clean, "\ufeff" + clean, strings.ReplaceAll(clean, "\n", "\r\n"), inUTF16(clean), "---\n# A comment.\n" + clean + "\n\n---\n", strings.TrimSpace(clean),
		strings.NewReplacer("name", "Name", "in_flight", "InFlight", "client", "' Client '", "2/hour", "2 PER HOUR", "POST", "post").Replace(clean),
		"{\n\t\"limits\": [\n\t\t" + `{"name": "login", "when": {"path": "/login", "method": ["POST"]}, "key": "client", "policy": "2/h"}, {"name": "slow", "in-flight": "3"}]}`,
		"limits: [{<<: &usual {key: client, name: x}, name: login, when: {path: /login}, policy: 2/h}, {name: slow, in_flight: 3}]",
	} {
		check.Equal(t, text, describe(parse(text)), want)
	}
}

func TestFaultHasItsLineAndItsMend(t *testing.T) {
	for _, c := range []struct{ from, to, want string }{
		{"policy:", "polcy:", `line 5|"polcy"|policy`},
		{"2/hour", "2/month", "line 5|calendar"},
		{"2/hour", "2/M", "line 5|min|month"},
		{"2/hour", "2/h burst 0", "line 5|burst"},
		{"2/hour", "", "line 5|no value"},
		{"    policy: 2/hour\n", "", "line 2|policy|in_flight"},
		{"name: slow", "name: login", "line 6|another limit"},
		{"  - name: slow", "    name: slow", "line 6|twice"},
		{"in_flight: 3", "in_flight: 0", "line 7|from 1"},
		{"in_flight: 3", "in_flight: 3\n    cost: 2", "line 8|cost"},
		{"in_flight: 3", "in_flight: 3\n    shadow: maybe", "line 8|true or false"},
		{"in_flight: 3", "in_flight: 3\n    overrides:\n    - {when: {a: b}, policy: 1/s}", "line 9|override 1|in_flight"},
		{"in_flight: 3", "in_flight: 3\n    overrides:\n    - {in_flight: 4}", "line 9|when"},
		{"[client]", "client, user", "line 4|brackets"},
		{"path: /login", "client: 10.0.0.0/33", "line 3|10.0.0.0/8"},
		{"path: /login", "host: *.example.com", "line 3|quote"},
		{"{path: /login, method: POST}", "/login", "line 3|{name: value}"},
		{"{path: /login, method: POST}", "{}", "line 3|empty"},
		{"method: POST", "method: !POST ", "line 3|tag"},
		{"    key", "\tkey", "line 4|spaces"},
		{"in_flight: 3", "in_flight: 3\n---\nlimits: []", "line 8|second document"},
		{clean, "# Nothing.", "empty|limits: []"},
	} {
		check.Is(t, check.Error(rules.Parse([]byte(strings.Replace(clean, c.from, c.to, 1)))), pawl.ErrInvalid, strings.Split(c.want, "|")...)
	}
}

func TestHugeFilesAreRefused(t *testing.T) {
	check.Is(t, check.Error(rules.Parse(make([]byte, 4<<20+1))), pawl.ErrInvalid, "4 MiB")
	bomb := "limits:\n- &l {name: a, policy: 1/s, when: [&c {a: [" + strings.Repeat("x, ", 200) + "x]}" + strings.Repeat(", *c", 200) + "]}\n" + strings.Repeat("- *l\n", 200)
	check.Is(t, check.Error(rules.Parse([]byte(bomb))), pawl.ErrInvalid, "aliases")
	merges := "limits:\n- &l0 {name: a, policy: 1/s}\n"
	for i := range 12 {
		merges += fmt.Sprintf("- &l%d {<<: [%s]}\n", i+1, strings.Repeat(fmt.Sprintf("*l%d, ", i), 9))
	}
	check.Is(t, check.Error(rules.Parse([]byte(merges))), pawl.ErrInvalid, "aliases")
	check.Is(t, check.Error(rules.Parse([]byte("limits: &l {<<: *l}"))), pawl.ErrInvalid, "line 1")
}

func TestWarnings(t *testing.T) {
	for fields, want := range map[string]string{
		"policy: 500m/s":                                                            "million",
		"policy: 0/s burst 5":                                                       "rate is 0",
		"policy: 5/s, cost: 6":                                                      "nothing can pass",
		"policy: 1/s, key: header.*":                                                "not special",
		"policy: 1/s, key: ip":                                                      `unlike "client"`,
		"policy: 1/s, when: {header.user-agent: 'curl.*'}":                          "no regular expression",
		"policy: 1/s, when: {header.user-agent: 'Mozilla.*Chrome.*'}":               "no regular expression",
		"policy: 1/s, when: {path: '/users/{id}'}":                                  "plain text",
		"policy: 1/s, when: {method: 'GET, POST'}":                                  "brackets",
		"policy: 1/s, when: {client: 10.1.2.3/8}":                                   "all of 10.0.0.0/8",
		"policy: 1/s, when: {client: localhost}":                                    "no address",
		"policy: 1/s, when: {plan: []}":                                             "matches nothing",
		"policy: 1/s, when: {path: /a/b/*, x: y}, unless: {path: /a/*}":             "never applies",
		"policy: 1/s, key: k, overrides: {when: {client: ::1}, policy: 2/s}":        "each other",
		"policy: 1/s, key: k, when: {k: a}, overrides: {when: {k: b}, policy: 2/s}": "does not apply to those",
		"policy: 1/s, key: client, overrides: [{when: {client: 10.0.0.0/8}, policy: 2/s}, {when: {client: 10.1.0.0/16}, policy: 3/s}]": "earlier override",
	} {
		check.Mentions(t, errors.New(strings.Join(parse("\nlimits: {name: it, "+fields+"}").Warnings(), "\n")), "line 2", `"it"`, want)
	}
	check.Same(t, "warnings about good rules", append(parse(gateway).Warnings(), parse(clean).Warnings()...))
	check.Same(t, "warnings about a route", parse(logins).Warnings())
	check.Same(t, "warnings about a dot that is meant", parse("limits: {name: it, policy: 1/s, when: {header.accept: 'application/vnd.*'}}").Warnings())
}

func FuzzParse(f *testing.F) {
	f.Add(clean, "/login")
	f.Add(gateway, "10.0.0.1")
	f.Fuzz(func(t *testing.T, text, value string) {
		c, err := rules.Parse([]byte(text))
		if err != nil {
			check.Is(t, err, pawl.ErrInvalid)
			return
		}
		c.Warnings()
		r := rules.Attributes{}
		for _, name := range c.Attributes() {
			r[name] = value
		}
		if _, err := check.Must(rules.New(c, rules.Options{})).Decide(t.Context(), r); err != nil {
			check.Is(t, err, pipeline.ErrMalformed)
		}
	})
}

// FuzzChoice wants the same limits from the index as from each limit on its own.
func FuzzChoice(f *testing.F) {
	f.Add("/a/* /a/b* /ab *b */b/ /a/*/c /a * /a/b/ *a*", "/a/b/")
	f.Add("10.0.0.0/8 10.1.0.0/16 10.1.2.3 ::/0 10.* *.3 é* è*", "10.1.2.3")
	f.Fuzz(func(t *testing.T, patterns, value string) {
		for _, attribute := range []string{"path", "client", "other"} {
			applied := func(limits ...rules.Limit) (names []string) {
				if s, err := rules.New(rules.Config{Limits: limits}, rules.Options{}); err == nil {
					v, err := s.Decide(t.Context(), rules.Attributes{attribute: value})
					if err != nil {
						check.Is(t, err, pawl.ErrInvalid, "its path")
					}
					for o := range v.Outcomes {
						names = append(names, o.Name)
					}
				}
				return names
			}
			var all []rules.Limit
			var want []string
			for i, pattern := range strings.Fields(patterns[:min(len(patterns), 200)]) {
				l := rules.Limit{Name: fmt.Sprint(i), When: []rules.Condition{{attribute: {pattern}}}, InFlight: 1}
				if (rules.Config{Limits: []rules.Limit{l}}).Attributes() != nil {
					all, want = append(all, l), append(want, applied(l)...)
				}
			}
			check.Same(t, attribute, applied(all...), want...)
		}
	})
}
