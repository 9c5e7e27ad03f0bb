package recipes

import (
	"bufio"
	"context"
	"encoding/base64"
	"fmt"
	"iter"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	"github.com/go-chi/chi/v5/middleware"

	"github.com/pawl/pawl/adapter/pawlhttp"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/rules"
)

const siteRules = `
exempt: {method: [GET, HEAD], path: /healthz}
limits:
  - name: site
    policy: 1000/day
    unless: {method: [GET, HEAD], path: /static/*}
    overrides:
      - {when: {method: POST, path: /login}, policy: 5/day}
      - {when: {method: [GET, HEAD], path: /status}, policy: unlimited}
  - name: chat
    when: {method: POST, path: /v1/chat/*}
    key: header.authorization
    policy: 100/day
    overrides:
      - {when: {header.x-plan: free}, policy: 10/day}
      - {when: {header.x-plan: pro}, policy: 200/day}
  - name: search
    when: {method: GET, path: /search}
    unless: {query.cached: "yes"}
    key: query.account
    policy: 100/day
  - {name: orders, when: {method: POST, path: /items/*/buy}, key: host, policy: 100/day}
  - {name: admin, when: {host: admin.example.com}, policy: 100/day}
  - {name: exports, when: {header.x-mode: export}, policy: 100/day}
`

// route has a pattern in the syntax of ServeMux, and a path that it serves.
type route struct{ name, method, pattern, example string }

var siteRoutes = []route{
	{"health", "GET", "/healthz", "/healthz"},
	{"static", "GET", "/static/{rest...}", "/static/app.js"},
	{"status", "GET", "/status", "/status"},
	{"login", "POST", "/login", "/login"},
	{"chat", "POST", "/v1/chat/{rest...}", "/v1/chat/new"},
	{"search", "GET", "/search", "/search"},
	{"buy", "POST", "/items/{id}/buy", "/items/7/buy"},
}

const catchAll = "other"

// charge is a token at a gate, under a policy of at most so many a day.
type charge struct {
	gate, key string
	perDay    int64
}

// owed is siteRules as a handler understands them. If a value is repeated, a handler may read any.
func owed(route string, r *http.Request) (charges []charge) {
	orNone := func(values []string) []string { return append(values, "")[:max(len(values), 1)] }
	host := strings.ToLower(strings.TrimSuffix((&url.URL{Host: r.Host}).Hostname(), "."))
	switch route {
	case "health":
		return nil
	case "static", "status":
	case "login":
		charges = append(charges, charge{`site when method="POST" path="/login"`, "", 5})
	default:
		charges = append(charges, charge{"site", "", 1000})
	}
	switch query := r.URL.Query(); route {
	case "chat":
		perDay := int64(200)
		for _, plan := range orNone(r.Header.Values("X-Plan")) {
			own, isKnown := map[string]int64{"free": 10, "pro": 200}[plan]
			if !isKnown {
				own = 100
			}
			perDay = min(perDay, own)
		}
		for _, value := range orNone(r.Header.Values("Authorization")) {
			if key, ok := credentials(value); ok {
				charges = append(charges, charge{"chat", key, perDay})
			}
		}
	case "search":
		if slices.ContainsFunc(orNone(query["cached"]), func(value string) bool { return value != "yes" }) {
			for _, account := range orNone(query["account"]) {
				charges = append(charges, charge{"search", strings.TrimSpace(account), 100})
			}
		}
	case "buy":
		if host == "example.com" || host == "admin.example.com" || host == "::1" {
			charges = append(charges, charge{"orders", host, 100})
		}
	}
	if host == "admin.example.com" {
		charges = append(charges, charge{"admin", "", 100})
	}
	if slices.Contains(r.Header.Values("X-Mode"), "export") {
		charges = append(charges, charge{"exports", "", 100})
	}
	return charges
}

// credentials returns the key of those that a handler would accept.
func credentials(value string) (key string, ok bool) {
	if user, password, ok := (&http.Request{Header: http.Header{"Authorization": {value}}}).BasicAuth(); ok {
		return "Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"+password)), true
	}
	if words := strings.Fields(value); len(words) == 2 && strings.EqualFold(words[0], "bearer") && strings.ContainsRune(" \t", rune(value[6])) {
		return "Bearer " + words[1], true
	}
	return "", value == ""
}

// visit is what a handler has seen.
type visit struct {
	route    string
	owed     []charge
	chatPlan int64
}

type visitKey struct{}

func visited(route string) http.HandlerFunc {
	return func(_ http.ResponseWriter, r *http.Request) {
		chat, _ := pawlhttp.OutcomeOf(r.Context(), "chat")
		*r.Context().Value(visitKey{}).(*visit) = visit{route, owed(route, r), chat.Limit}
	}
}

// siteRouters returns each router as it comes, and with the options that make it forgive most.
func siteRouters() map[string]http.Handler {
	mux, plainChi, tidyChi, plainGin, rawGin := http.NewServeMux(), chi.NewRouter(), chi.NewRouter(), gin.New(), gin.New()
	tidyChi.Use(middleware.CleanPath, middleware.GetHead)
	rawGin.UseRawPath, rawGin.RemoveExtraSlash, rawGin.RedirectTrailingSlash = true, true, false
	mux.Handle("/", visited(catchAll))
	for _, r := range siteRoutes {
		mux.Handle(r.method+" "+r.pattern, visited(r.name))
	}
	for _, router := range []*chi.Mux{plainChi, tidyChi} {
		router.NotFound(visited(catchAll))
		router.MethodNotAllowed(visited(catchAll))
		for _, r := range siteRoutes {
			router.Method(r.method, strings.Replace(r.pattern, "{rest...}", "*", 1), visited(r.name))
			if r.method == http.MethodGet {
				router.Head(strings.Replace(r.pattern, "{rest...}", "*", 1), visited(r.name))
			}
		}
	}
	for _, router := range []*gin.Engine{plainGin, rawGin} {
		router.NoRoute(gin.WrapF(visited(catchAll)))
		for _, r := range siteRoutes {
			methods := map[string][]string{"GET": {"GET", "HEAD"}, "POST": {"POST"}}[r.method]
			router.Match(methods, strings.NewReplacer("{rest...}", "*rest", "{id}", ":id").Replace(r.pattern), gin.WrapF(visited(r.name)))
		}
	}
	return map[string]http.Handler{"ServeMux": mux, "chi": plainChi, "chi with CleanPath": tidyChi, "gin": plainGin, "gin with UseRawPath": rawGin}
}

// speller writes a request by a list of choices. Those beyond its end are 0, which is the usual spelling.
type speller struct {
	choices []byte
	// text is a piece of the fuzzer's own.
	text  string
	isOdd bool
}

func (s *speller) choose(n int) (choice int) {
	if len(s.choices) > 0 {
		choice, s.choices = int(s.choices[0])%n, s.choices[1:]
	}
	return choice
}

func (s *speller) oneOf(texts ...string) string { return texts[s.choose(len(texts))] }

// rarely is true once in n times, and makes the request odd.
func (s *speller) rarely(n int) bool {
	chosen := s.choose(n) == n-1
	s.isOdd = s.isOdd || chosen
	return chosen
}

func (s *speller) mostly(usual string, odd ...string) string {
	if s.rarely(8) {
		return s.oneOf(odd...)
	}
	return usual
}

func (s *speller) path(p string) string {
	other := siteRoutes[s.choose(len(siteRoutes))].example
	at := 1 + s.choose(len(p)-1)
	slash := strings.LastIndexByte(p[:at], '/')
	piece := s.oneOf("/", "//", ".", "..", "/.", "/..", "%2e", "%2E%2e", "%2F", "%2f", "%252F", ";", ";a=b", "%3B", `\`, "%5C", "%20", "%09",
		"%00", "%0A", "%3F", "#", "*", "%C5%BF", "%FF", "\u212a", ".json", s.text)
	return s.oneOf(
		strings.ToUpper(p),
		p[:at]+strings.ToUpper(p[at:at+1])+p[at+1:],
		fmt.Sprintf("%s%%%02x%s", p[:at], p[at], p[at+1:]),
		p+"/", p+piece, p[:at]+piece+p[at:], p[:slash]+"/"+p[slash:], p[:slash]+piece+p[slash:], p[:slash+1]+piece+p[slash:],
		p[:slash]+s.oneOf("%2F", `\`, "%5c")+p[slash+1:],
		p[:strings.LastIndexByte(p, '/')+1]+piece,
		p+strings.Repeat(s.oneOf("/..", "/%2e%2e", "%2F..", "/..;", `\..`), strings.Count(p, "/"))+other,
		p+piece+other,
	)
}

func (s *speller) request() string {
	r := append(siteRoutes[:len(siteRoutes):len(siteRoutes)], route{catchAll, "GET", "", "/about"})[s.choose(len(siteRoutes)+1)]
	method, target := s.mostly(r.method, "HEAD", "HEAD", "head", strings.ToLower(r.method), "Post", "PUT", "GET", "POST"), r.example
	for i := 0; i < 3 && len(target) > 1 && target[0] == '/' && s.rarely(2); i++ {
		target = s.path(target)
	}
	query := func() string {
		return s.mostly(s.oneOf("account=a", "account=b", "cached=yes", "cached=no"),
			"%61ccount=%62", "Account=c", "account=a;cached=yes", "cached=yes;", "cached=%zz", "cached=YES", "cached=yes+", "cached", "account=", s.text)
	}
	target += "?" + query()
	for i := 0; i < 3 && s.rarely(4); i++ {
		target += s.mostly("&", ";", "&&") + query()
	}
	host := func() string {
		name := s.oneOf("example.com", "admin.example.com")
		return s.mostly(name, strings.ToUpper(name), name+".", name+":80", name+":", name+".:0443", "["+name+"]", "[::1]:80", name+s.text)
	}
	if s.rarely(16) {
		target = "http://" + host() + target
	}
	text := method + " " + target + " HTTP/1.1\r\nHost: " + host() + "\r\n"
	header := func(name string, value func() string) {
		for i := 0; i == 0 && s.choose(4) > 0 || i > 0 && i < 4 && s.rarely(6); i++ {
			text += s.mostly(name+": ", strings.ToLower(name)+":", strings.ToUpper(name)+":\t ", name+":\r\n ") + value() + "\r\n"
		}
	}
	header("Authorization", func() string {
		token := s.oneOf("ann", "bob")
		return s.mostly("Bearer "+token, "bearer "+token, "BEARER  "+token, "Bearer\t"+token+" ", "Bearer\r\n "+token, "",
			"Basic YTpiYw==", "basic YTpiYx==", "Bearer "+s.text, s.text)
	})
	header("X-Plan", func() string {
		return s.mostly(s.oneOf("free", "pro", "team"), "PRO", "pro, free", "", "free ", s.text)
	})
	header("X-Mode", func() string {
		return s.mostly(s.oneOf("view", "export"), "Export", "view, export", "", "export\t", s.text)
	})
	return text + "\r\n"
}

// checkCharges sends a request to a router behind fresh limits, and returns the route that has served it, if any has.
func checkCharges(t *testing.T, config rules.Config, name string, router http.Handler, text string, isClean bool) string {
	r, err := http.ReadRequest(bufio.NewReader(strings.NewReader(text)))
	if err != nil {
		check.Equal(t, "a request that does not parse is clean", isClean, false)
		return ""
	}
	gates, w, seen := tables{}, httptest.NewRecorder(), new(visit)
	set := check.Must(rules.New(config, rules.Options{NewGate: gates.newGate}))
	pawlhttp.Rules(set)(router).ServeHTTP(w, r.WithContext(context.WithValue(t.Context(), visitKey{}, seen)))
	for _, c := range seen.owed {
		if gates.used(c.gate, c.key) == 0 || c.gate == "chat" && seen.chatPlan > c.perDay {
			t.Errorf("%s ran the handler %s without the charge %+v for %q", name, seen.route, c, text)
		}
		if isClean && c.gate == "chat" && seen.chatPlan != c.perDay {
			t.Errorf("%s had a plan of %d, want %d, for %q", name, seen.chatPlan, c.perDay, text)
		}
	}
	keys := 0
	for _, gate := range gates {
		keys += gate.Len()
	}
	if isClean && (seen.route == "" || keys != len(seen.owed)) {
		t.Errorf("%s answered %d and charged %d keys, want only %+v, for the clean %q", name, w.Code, keys, seen.owed, text)
	}
	return seen.route
}

// seeds yields the same choices and pieces of text each time.
func seeds(count int) iter.Seq2[[]byte, string] {
	pieces := []string{"%", ",", ":", "=", "\t", "+", "@", "\u00a0", "%C2%A0", "%00", ";", "."}
	return func(yield func([]byte, string) bool) {
		random := rand.NewChaCha8([32]byte{})
		for i := range count {
			choices := make([]byte, 96)
			_, _ = random.Read(choices)
			if !yield(choices, pieces[i%len(pieces)]) {
				return
			}
		}
	}
}

// Whichever handler runs, the limits of its route have been charged. A clean request is served, and charged at no others.
func FuzzSpellings(f *testing.F) {
	for choices, piece := range seeds(30) { // The fuzzer is slow to measure each seed, so TestSpellings has the rest.
		f.Add(choices, piece)
	}
	config, all := check.Must(rules.Parse([]byte(siteRules))), siteRouters()
	f.Fuzz(func(t *testing.T, choices []byte, piece string) {
		s := speller{choices: choices, text: piece}
		text := s.request()
		for name, router := range all {
			checkCharges(t, config, name, router, text, !s.isOdd)
		}
	})
}

func TestSpellings(t *testing.T) {
	config := check.Must(rules.Parse([]byte(siteRules)))
	for name, router := range siteRouters() {
		reached := map[string]bool{}
		for choices, piece := range seeds(3000) {
			s := speller{choices: choices, text: piece}
			text := s.request()
			if route := checkCharges(t, config, name, router, text, !s.isOdd); route != "" {
				reached[fmt.Sprint(route, s.isOdd)] = true
			}
		}
		check.Equal(t, name+"'s routes, reached by clean requests and by odd ones", len(reached), 2*(len(siteRoutes)+1))
	}
}

// A router that drops the final slash serves /static, which /static/* does not match.
func TestAFinalSlashLiftsNoLimit(t *testing.T) {
	set, gates := load("limits: {name: site, policy: 10/day, unless: {path: /static/*}}")
	router := Chi(set)
	router.Use(middleware.StripSlashes)
	router.Get("/static", func(http.ResponseWriter, *http.Request) {})
	w := httptest.NewRecorder()
	router.ServeHTTP(w, newGet(t.Context(), "/static/"))
	check.Equal(t, "status", w.Code, 200)
	check.Equal(t, "tokens", gates.used("site", ""), 1)
}
