package rules_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/inflight"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/rules"
)

const logins = `
limits:
  - name: api
    key: user
    policy: 100/s
    overrides:
      - {when: {path: /login, plan: pro}, policy: 20/min}
      - {when: {path: /login}, policy: 5/min}
`

// withOverrides returns one limit for each user.
func withOverrides(overrides string) string {
	return "limits: {name: api, key: user, policy: 100/h, overrides: [" + overrides + "]}"
}

// gateNames returns the names that the makers are called with.
func gateNames(file string) (names []string) {
	check.Must(rules.New(parse(file), rules.Options{
		NewGate: func(name string, p pawl.Policy) (pawl.Gate, error) {
			names = append(names, name)
			return pawl.KeyedGate(check.Must(pawl.NewKeyed[string](p))), nil
		},
		NewInFlight: func(name string, limit int) (inflight.Gate, error) {
			names = append(names, name)
			return inflight.NewKeyed(inflight.Config{Limit: limit})
		},
	}))
	return names
}

func TestRequestWithoutItsPlanDoesNotWipeTheMonthsCap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSet(`limits: {name: tokens, key: org, cost: tokens, policy: 40000/min,
  overrides: {when: {plan: pro}, policy: 200000/min and calendar 50000000/month in UTC}}`)
		asPro := func(minutes int) (spent int) {
			for range minutes {
				spent += 200_000 * admitted(s, 1, "org", "o", "plan", "pro", "tokens", "200000")
				time.Sleep(time.Minute)
			}
			return spent
		}
		check.Equal(t, "the month's tokens", asPro(300), 50_000_000)
		check.Equal(t, "admitted without the plan", admitted(s, 1, "org", "o"), 1)
		time.Sleep(time.Hour)
		check.Equal(t, "tokens after the detour", asPro(300), 0)
		time.Sleep(31 * 24 * time.Hour)
		check.Equal(t, "the next month's tokens", asPro(300), 50_000_000)
	})
}

func TestDowngradeByReloadLocksNobodyOut(t *testing.T) {
	for policy, wait := range map[string]time.Duration{
		"1000/day": 86400 * time.Millisecond, "60/min": time.Second, "5/s burst 1": 200 * time.Millisecond,
	} {
		synctest.Test(t, func(t *testing.T) {
			s := newSet("limits: {name: api, key: user, cost: n, policy: 100000/day}")
			check.Equal(t, "spent", admitted(s, 1, "n", "60000"), 1)
			check.Is(t, s.Reload(parse("limits: {name: api, key: user, cost: n, policy: "+policy+"}")), nil)
			check.Equal(t, "the wait under "+policy, decide(s).RetryAfter, wait)
			time.Sleep(wait)
			check.Equal(t, "admitted after it", admitted(s, 5), 1)
			for range 20 {
				time.Sleep(5 * time.Minute)
				check.Equal(t, "admitted 5 minutes later", admitted(s, 1), 1)
			}
		})
	}
}

func TestLoginsAndPageViewsCountApart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSet(logins)
		var guesses, views, honestLogins int
		for i := range 3000 { // Ten minutes.
			guesses += admitted(s, 1, "user", "eve", "path", "/login")
			views += admitted(s, 1, "user", "eve", "path", "/") + admitted(s, 10, "user", "ann", "path", "/")
			if i%300 == 299 {
				honestLogins += admitted(s, 1, "user", "ann", "path", "/login")
			}
			time.Sleep(200 * time.Millisecond)
		}
		check.Equal(t, "logins of one who keeps trying", guesses, 54)
		check.Equal(t, "logins of one who tries each minute", honestLogins, 10)
		check.Equal(t, "page views", views, 33_000)
		check.Equal(t, "counts", counts(s), "api allowed 33064, api refused 2946")
	})
}

func TestOverridesOnOneRouteArePlansOfEachOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSet(logins)
		check.Equal(t, "logins", admitted(s, 30, "user", "ann", "path", "/login"), 5)
		v := decide(s, "user", "ann", "path", "/login")
		check.Equal(t, "the refuser and its key", v.Refuser+" "+v.Key, "api ann")
		var outcomes []string
		for o := range v.Outcomes {
			outcomes = append(outcomes, fmt.Sprint(o.Name, " ", o.Key, " ", o.Limit))
		}
		check.Same(t, "outcomes", outcomes, "api ann 5")
		check.Equal(t, "logins after an upgrade", admitted(s, 30, "user", "ann", "path", "/login", "plan", "pro"), 15)
	})
}

func TestRouteKeepsItsUseAcrossReloads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSet("limits: []")
		for _, c := range []struct {
			overrides string
			want      int
		}{
			{"{when: {path: [/a, /b]}, policy: 5/h}, {when: {path: /c}, policy: 9/h}", 5},
			{"{when: {path: /c}, policy: 9/h}, {when: {Path: [/b/, /a]}, policy: 5/h}", 0},
			{"{when: {path: [/a, /b]}, policy: unlimited}", 20},
			{"{when: {path: [/a, /b]}, policy: 8/h}", 3},
			{"{when: {path: /a}, policy: 8/h}", 8},
		} {
			check.Is(t, s.Reload(parse(withOverrides(c.overrides))), nil)
			check.Equal(t, c.overrides, admitted(s, 20, "path", "/a"), c.want)
		}
		check.Equal(t, "on other paths", admitted(s, 200), 100)
	})
}

func TestWorkInFlightOnARouteCountsApart(t *testing.T) {
	const file = "limits: {name: api, in_flight: 3, overrides: {when: {path: /export}, in_flight: %d}}"
	s := newSet(fmt.Sprintf(file, 1))
	check.Equal(t, "other work", admitted(s, 2), 2)
	export := decide(s, "path", "/export")
	check.Equal(t, "an export, and a second", fmt.Sprint(export.Allowed, admitted(s, 1, "path", "/export")), "true 0")
	check.Equal(t, "more other work", admitted(s, 5), 1)
	check.Is(t, s.Reload(parse(fmt.Sprintf(file, 2))), nil)
	check.Equal(t, "exports after a reload", admitted(s, 5, "path", "/export"), 1)
	export.Done()
	check.Equal(t, "exports after one has ended", admitted(s, 5, "path", "/export"), 1)
	check.Same(t, "gates", gateNames(fmt.Sprintf(file, 1)), "api", `api when path="/export"`)
}

// The names are pinned, as Redis stores keys under them.
func TestGateIsNamedByItsRoute(t *testing.T) {
	for when, route := range map[string]string{
		"{plan: pro, client: 10.0.0.0/8, header.a: b}":                  "",
		"{path: //login/, plan: pro}":                                   `path="/login"`,
		"{Path: [/b, /a/*, /b], method: post}":                          `method="POST" path="/a/*","/b"`,
		"[{path: /b}, {host: 'A.example:80'}, {path: /b, plan: pro}]":   `host="a.example" or path="/b"`,
		"[{path: /b}, {plan: pro}]":                                     `any or path="/b"`,
		"{host: '0::1'}":                                                `host="::1/128"`,
		`{query.a b: "\"é\tx"}`:                                         `query.a+b="\"\u00e9\tx"`,
		"{path: /" + strings.Repeat("long", 40) + ", method: [PUT, x]}": "#b2feada04277f81fd7d3ed260b249de3",
	} {
		want := []string{"api"}
		if route != "" {
			want = append(want, "api when "+route)
		}
		check.Same(t, when, gateNames(withOverrides("{when: "+when+", policy: 1/s}")), want...)
	}
	check.Same(t, "two plans of a route", gateNames(logins), "api", `api when path="/login"`)
	check.Same(t, "an exemption", gateNames(withOverrides("{when: {path: /a}, policy: unlimited}")), "api")
	check.Same(t, "a path in the key",
		gateNames("limits: {name: api, key: path, policy: 1/s, overrides: {when: {path: /a}, policy: 2/s}}"), "api")
}

func TestLimitCannotTakeTheNameOfARoute(t *testing.T) {
	file := logins + `  - {name: 'api when path="/login"', policy: 1/s}`
	check.Is(t, check.Error(rules.Parse([]byte(file))), pawl.ErrInvalid, "line 9", `"api"`, "renamed")
}

func TestRouteDoesNotAllocate(t *testing.T) {
	check.NeedsFullSize(t)
	synctest.Test(t, func(t *testing.T) {
		s, ctx := newSet(logins), t.Context()
		free, pro := request("user", "ann", "path", "/login"), request("user", "bob", "path", "/login", "plan", "pro")
		check.Equal(t, "allocations", testing.AllocsPerRun(200, func() {
			check.Must(s.Decide(ctx, free))
			check.Must(s.Decide(ctx, pro))
		}), 0)
	})
}
