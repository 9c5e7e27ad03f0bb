package rules_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlhttp"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/rules"
)

// sent makes a request of a line such as "GET /path Name:value Name:value".
func sent(line string) *http.Request {
	fields := strings.Fields(line)
	r := httptest.NewRequest(fields[0], fields[1], nil)
	for _, header := range fields[2:] {
		name, value, _ := strings.Cut(header, ":")
		r.Header.Add(name, strings.ReplaceAll(value, "_", " "))
	}
	return r
}

var nothing = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})

// charged returns the limits and their counts that a request is charged to, or its status if that is not 200.
func charged(s *rules.Set, line string) string {
	w := httptest.NewRecorder()
	pawlhttp.Rules(s)(nothing).ServeHTTP(w, sent(line))
	if w.Code != http.StatusOK {
		return fmt.Sprint(w.Code)
	}
	return strings.NewReplacer(`"`, "", ";w=3600", "", ";q=", " ").Replace(w.Header().Get("RateLimit-Policy"))
}

func TestRequestPassesTheLimitsOfEveryReading(t *testing.T) {
	const file = `
exempt: [{path: [/healthz, /static/*]}, {header.x-inside: "yes"}, {host: inside.test}, {query.free: "1"}]
limits:
- {name: all, policy: 100/h, overrides: [{when: {path: /signin}, policy: 5/h}, {when: {header.x-plan: pro}, policy: 900/h}]}
- {name: reads, when: {method: GET, path: /Reports}, policy: 7/h}
- {name: bots, when: {header.x-kind: bot}, unless: {path: /robots.txt}, policy: 3/h}`
	for line, want := range map[string]string{
		"GET /":                     "all 100",
		"GET /healthz":              "",
		"GET /static/App.JS":        "",
		"GET /static//a":            "",
		"GET /healthz/":             "all 100",
		"GET /HEALTHZ":              "all 100",
		"GET //healthz":             "all 100",
		"GET /healthz%20":           "all 100",
		"GET /%68ealthz":            "all 100",
		"GET /healthz;a":            "all 100",
		"GET /static%2Fa":           "all 100",
		"GET /v1/../healthz":        "400",
		"GET /static/%2e%2e/v1":     "400",
		"GET /static/..;/v1":        "400",
		"GET /static/..%5Cv1":       "400",
		"GET /static/.":             "400",
		"GET /static/.well-known..": "",
		"POST /signin":              "all 5",
		"POST /SignIn":              "all 5, all 100",
		"POST /signin/":             "all 5, all 100",
		"GET /Reports":              "all 100, reads 7",
		"HEAD /Reports":             "all 100, reads 7",
		"get /reports":              "all 100, reads 7",
		"POST /Reports":             "all 100",

		"GET / X-Kind:human X-Kind:bot":  "all 100, bots 3",
		"GET /robots.txt X-Kind:bot":     "all 100",
		"GET /Robots.txt X-Kind:bot":     "all 100, bots 3",
		"GET / X-Inside:yes":             "",
		"GET / X-Inside:yes X-Inside:no": "all 100",
		"GET / X-Plan:pro":               "all 900",
		"GET / X-Plan:pro X-Plan:free":   "all 900, all-2 100",
		"GET http://inside.test:80/":     "",
		"GET http://Inside.test/":        "all 100",
		"GET /?free=1":                   "",
		"GET /?fre%65=%31&a=b;c":         "",
		"GET /?free=1&free=0":            "all 100",
		"GET /?free=1;a=b":               "all 100",
	} {
		check.Equal(t, line, charged(newSet(file), line), want)
	}
}

func TestKeyOfEveryReadingIsCharged(t *testing.T) {
	for key, lines := range map[string][]string{
		"query.account":        {"GET /?account=a", "GET /?account=b&account=a", "GET /?x=1;account=a", "GET /?account=%61+"},
		"header.authorization": {"GET / Authorization:Bearer_x", "GET / Authorization:bearer__x", "GET / Authorization:Bearer_y Authorization:BEARER_x"},
		"path":                 {"GET /a/b", "GET /A//b/", "GET /a;1/b;2", "GET /%61/b"},
		"[method, host]":       {"GET http://a.test/", "HEAD http://A.test.:80/"},
	} {
		s := newSet("limits: {name: it, policy: 1/h, key: " + key + "}")
		for i, line := range lines {
			check.Equal(t, key+" of "+line, charged(s, line), map[bool]string{true: "it 1", false: "429"}[i == 0])
		}
	}
	s := newSet("limits: {name: it, policy: 10/h, key: query.id, cost: query.cost}")
	check.Equal(t, "the greater cost", charged(s, "GET /?cost=1&cost=11"), "429")
	check.Equal(t, "too many keys", charged(s, "GET /?id="+strings.Join(strings.Split("abcdefghijklmnopq", ""), "&id=")), "400")
}

func TestClientIsItsSubscriberAndHasANetwork(t *testing.T) {
	keys := func(top, client string) (all []string) {
		s := newSet(top + "limits: [{name: a, key: client, policy: 9/h}, {name: b, key: client.network, policy: 9/h}]")
		for o := range decide(s, "client", client).Outcomes {
			all = append(all, o.Key)
		}
		return all
	}
	check.Same(t, "IPv4", keys("", "192.0.2.7"), "192.0.2.7", "192.0.2.0/24")
	check.Same(t, "IPv6", keys("", "2001:db8:1:2ff::1"), "2001:db8:1:200::/56", "2001:db8:1::/48")
	check.Same(t, "a longer prefix", keys("ipv6_prefix: 64\n", "2001:db8:1:2ff::1"), "2001:db8:1:2ff::/64", "2001:db8:1::/48")
	check.Is(t, check.Error(rules.Parse([]byte("limits: []\nipv6_prefix: 129"))), pawl.ErrInvalid, "line 2", "128")
}

func TestAttributeThatNothingGivesIsRefused(t *testing.T) {
	const usual = "limits: {name: it, policy: 1/h, key: [client, client.network, header.a, query.b, method, path, host]}"
	const own = "limits:\n- name: it\n  policy: 1/h\n  key: [orgg]"
	give := func(*http.Request) map[string]string { return nil }
	check.Is(t, check.Error(pawlhttp.NewRules(newSet(own))), pawl.ErrInvalid, "line 4", `"orgg"`, "Attributes")
	check.Is(t, check.Error(pawlhttp.NewRules(newSet(own), pawlhttp.Attributes(give, "org"))), pawl.ErrInvalid, `"orgg"`, "org,")
	check.Must(pawlhttp.NewRules(newSet(own), pawlhttp.Attributes(give)))
	s := newSet(usual)
	check.Must(pawlhttp.NewRules(s, pawlhttp.Attributes(give, "org", "plan")))
	check.Is(t, s.Reload(parse(own)), pawl.ErrInvalid, "line 4", `"orgg"`)
	check.Equal(t, "under the old rules", admitted(s, 2), 1)
	check.Is(t, s.Reload(parse(strings.Replace(own, "orgg", "org", 1))), nil)
}

func TestNestedRulesAreEachSettled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		outer := newSet("limits: [{name: all, policy: 100/h, cost: header.tokens}, {name: outer, policy: 100/h}]")
		inner := newSet("limits: {name: each, key: client, policy: 100/h, cost: header.tokens}")
		pawlhttp.Rules(outer)(pawlhttp.Rules(inner)(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			check.Is(t, pawlhttp.Settle(r.Context(), "header.tokens", 30), nil)
			check.Is(t, pawlhttp.Settle(r.Context(), "outer", 20), nil)
			check.Is(t, pawlhttp.Settle(r.Context(), "gone", 20), nil)
		}))).ServeHTTP(httptest.NewRecorder(), sent("GET / Tokens:5"))
		check.Equal(t, "the outer", explained(outer), "all 100/h: 70, outer 100/h: 80")
		check.Equal(t, "the inner", explained(inner, "client", "192.0.2.1"), "each 100/h: 70")
	})
}

func TestThreeRulesOnHTTPAllocateUnder1000Bytes(t *testing.T) {
	check.NeedsFullSize(t)
	h := pawlhttp.Rules(newSet(`limits:
- {name: address, key: client, policy: 1000/s burst 1000000, unless: {client: 10.0.0.0/8}}
- {name: user, key: header.x-user, policy: 1000/s burst 1000000, when: {path: /v1/*}}
- {name: team, key: header.x-team, policy: 1000/s burst 1000000, overrides: {when: {header.x-plan: pro}, policy: 2000/s burst 1000000}}`))(nothing)
	r, w := sent("GET /v1/items X-User:ann X-Team:a X-Plan:pro"), httptest.NewRecorder()
	var before, after runtime.MemStats
	for i := range 10_001 {
		if i == 1 {
			runtime.ReadMemStats(&before)
		}
		clear(w.Header())
		h.ServeHTTP(w, r)
	}
	runtime.ReadMemStats(&after)
	check.Equal(t, "limits", strings.Count(w.Header().Get("RateLimit"), ";a="), 3)
	if bytes := (after.TotalAlloc - before.TotalAlloc) / 10_000; bytes >= 1000 {
		t.Errorf("a request allocates %d bytes", bytes)
	}
}

func TestWildcardsMatchEverySpelling(t *testing.T) {
	for when, lines := range map[string]map[string]string{
		`path: /users/*/posts/`: {"GET /users/1/posts/": "it 1", "GET /users/1/posts": "it 1", "GET /users/1/post": ""},
		`header.authorization: "ApiKey*"`: {
			"GET / Authorization:ApiKey_x": "it 1", "GET / Authorization:APIKEY_x": "it 1", "GET / Authorization:ApiKey1": "it 1",
			"GET / Authorization:Apikey1": "", "GET / Authorization:Bearer_x": "",
		},
	} {
		for _, copies := range []int{1, 5} { // Many conditions are found through an index.
			file := "limits: {name: it, policy: 1/h, when: [" + strings.Repeat("{"+when+"},", copies) + "]}"
			for line, want := range lines {
				check.Equal(t, line, charged(newSet(file), line), want)
			}
		}
	}
}

func TestPortOfAHostIsWarnedOf(t *testing.T) {
	for host, want := range map[string]int{"localhost:9090": 1, "[::1]:9090": 1, "localhost": 0, "::1": 0, "[::1]": 0} {
		config := check.Must(rules.Parse(fmt.Appendf(nil, "exempt: {host: %q}\nlimits: []", host)))
		check.Equal(t, host, len(config.Warnings()), want)
	}
}

func TestPathInAnotherCaseThanItsPatternIsNotExempt(t *testing.T) {
	s := newSet("limits: {name: it, policy: 1/h, unless: {path: /Public/*}}")
	check.Equal(t, "as it is written", admitted(s, 3, "path", "/Public/a"), 3)
	check.Equal(t, "in lower case", admitted(s, 3, "path", "/public/a"), 1)
}

func TestRequestThatMeetsTwoConditionsOfALimitIsChargedOnce(t *testing.T) {
	s := newSet("limits: {name: it, policy: 4/h, when: [{path: /a}, {method: GET}]}")
	check.Equal(t, "admitted", admitted(s, 9, "path", "/a", "method", "GET"), 4)
}
