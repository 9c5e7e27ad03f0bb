//go:build unix

package bench

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
	"time"

	"github.com/go-chi/httprate"
	ulule "github.com/ulule/limiter/v3"
	ululehttp "github.com/ulule/limiter/v3/drivers/middleware/stdlib"
	ululememory "github.com/ulule/limiter/v3/drivers/store/memory"
	"golang.org/x/time/rate"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlhttp"
	"github.com/pawl/pawl/internal/testkit/check"
)

// headerWriter is a response that costs nothing but its header.
type headerWriter http.Header

func (w headerWriter) Header() http.Header       { return http.Header(w) }
func (headerWriter) Write(p []byte) (int, error) { return len(p), nil }
func (headerWriter) WriteHeader(int)             {}

// serveAll measures a middleware that admits requests from so many callers, and sends so many fields.
func serveAll(b *testing.B, name string, callers, fields int, build func() func(http.Handler) http.Handler) {
	impl(b, name, func(b *testing.B) {
		var served int64
		h := build()(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { served++ }))
		requests := keysOf(func(i int) *http.Request {
			r, c := httptest.NewRequest(http.MethodGet, "/v1/items", nil), callerOf(i)
			r.RemoteAddr, r.Header = c.address+":4711", http.Header{"X-User": {c.user}, "X-Team": {c.team}}
			return r
		}, callers)
		w := headerWriter{}
		b.ReportAllocs()
		for i := 0; b.Loop(); i++ {
			clear(w)
			h.ServeHTTP(w, requests[i%len(requests)])
		}
		check.Equal(b, "fields", len(w), fields)
		perItem(b, served, 1, "admitted/op")
	})
}

func httprateByAddress() func(http.Handler) http.Handler {
	return httprate.LimitBy(perKey, time.Hour, func(r *http.Request) (string, error) {
		host, _, err := net.SplitHostPort(r.RemoteAddr)
		return httprate.CanonicalizeIP(host), err
	})
}

// BenchmarkRulesOnHTTP has the rules and the callers of BenchmarkThreeRules. The peer is three middlewares, without conditions.
func BenchmarkRulesOnHTTP(b *testing.B) {
	ours := func(fields pawlhttp.Fields) func() func(http.Handler) http.Handler {
		return func() func(http.Handler) http.Handler { return pawlhttp.Rules(threeRules(), pawlhttp.Headers(fields)) }
	}
	serveAll(b, "pawl", warm, 3, ours(pawlhttp.XRateLimit))
	serveAll(b, "pawl-ietf", warm, 2, ours(pawlhttp.RateLimit))
	serveAll(b, "httprate", warm, 3, func() func(http.Handler) http.Handler {
		by := func(header string) func(http.Handler) http.Handler {
			return httprate.LimitBy(perKey, time.Hour, func(r *http.Request) (string, error) { return r.Header.Get(header), nil })
		}
		return func(h http.Handler) http.Handler { return httprateByAddress()(by("X-User")(by("X-Team")(h))) }
	})
}

// clientKey is where a peer leaves its handler the least that it needs to settle: the client's key.
type clientKey struct{}

// BenchmarkMiddleware admits requests from a thousand addresses. All but "pawl-ietf" and "none" send the three X-RateLimit fields.
func BenchmarkMiddleware(b *testing.B) {
	serve := func(name string, fields int, build func() func(http.Handler) http.Handler) {
		serveAll(b, name, 1000, fields, build)
	}
	ours := func(opts ...pawlhttp.Option) func() func(http.Handler) http.Handler {
		return func() func(http.Handler) http.Handler {
			return pawlhttp.Middleware(pawl.KeyedGate(check.Must(pawl.NewKeyed[string](keyPolicy))), opts...)
		}
	}
	serve("pawl", 3, ours(pawlhttp.Headers(pawlhttp.XRateLimit)))
	serve("pawl-named", 3, ours(pawlhttp.Headers(pawlhttp.XRateLimit), pawlhttp.Name("api")))
	serve("pawl-ietf", 2, ours(pawlhttp.Headers(pawlhttp.RateLimit)))
	serve("httprate", 3, httprateByAddress)
	serve("httprate-named", 3, func() func(http.Handler) http.Handler {
		return func(h http.Handler) http.Handler {
			return httprateByAddress()(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				h.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), clientKey{}, r.RemoteAddr)))
			}))
		}
	})
	serve("ulule", 3, func() func(http.Handler) http.Handler {
		return ululehttp.NewMiddleware(ulule.New(ululememory.NewStore(), ulule.Rate{Period: time.Hour, Limit: perKey})).Handler
	})
	serve("none", 0, func() func(http.Handler) http.Handler { return func(h http.Handler) http.Handler { return h } })
}

type transportFunc func(*http.Request) (*http.Response, error)

func (f transportFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// BenchmarkTransport sends requests to a thousand hosts that answer at once, with OpenAI's fields. The peer has a limiter for each host in a map.
func BenchmarkTransport(b *testing.B) {
	response := &http.Response{StatusCode: http.StatusOK, Header: http.Header{}}
	for _, unit := range []string{"requests", "tokens"} {
		for field, value := range map[string]string{"limit": "1000000", "remaining": "999000", "reset": "60ms"} {
			response.Header.Set("x-ratelimit-"+field+"-"+unit, value)
		}
	}
	base := transportFunc(func(*http.Request) (*http.Response, error) { return response, nil })
	requests := keysOf(func(i int) *http.Request {
		return httptest.NewRequest(http.MethodGet, fmt.Sprint("https://api", i, ".example.com/v1/items"), nil)
	}, 1000)
	send := func(name string, transport http.RoundTripper) {
		i := 0
		allow(b, name, 1, func() bool {
			i++
			_, err := transport.RoundTrip(requests[i%len(requests)]) //nolint:bodyclose // It has none.
			return err == nil
		})
	}
	ours := func(opts ...pawlhttp.TransportOption) http.RoundTripper {
		return check.Must(pawlhttp.NewTransport(base, pawl.KeyedGate(check.Must(pawl.NewKeyed[string](keyPolicy))), opts...))
	}
	send("pawl", ours())
	send("pawl-following", ours(pawlhttp.FollowHeaders()))
	hosts := newLimiterMap(10, perKey)
	send("xtime", transportFunc(func(r *http.Request) (*http.Response, error) {
		if err := hosts.of(r.URL.Host).Wait(r.Context()); err != nil {
			return nil, err
		}
		return base(r)
	}))
	send("xtime-following", following(base))
}

// following is what a client of one API would write: a limiter for each host and unit, which takes on what each answer says.
func following(base http.RoundTripper) transportFunc {
	type budget struct {
		hosts                   *limiterMap
		limit, remaining, reset string
	}
	budgets := keysOf(func(i int) budget {
		unit := []string{"Requests", "Tokens"}[i]
		return budget{newLimiterMap(plenty, plenty), "X-Ratelimit-Limit-" + unit, "X-Ratelimit-Remaining-" + unit, "X-Ratelimit-Reset-" + unit}
	}, 2)
	return func(r *http.Request) (*http.Response, error) {
		var limiters [2]*rate.Limiter
		for i := range budgets {
			limiters[i] = budgets[i].hosts.of(r.URL.Host)
			check.Must(0, limiters[i].Wait(r.Context()))
		}
		response, now := check.Must(base.RoundTrip(r)), time.Now()
		for i, b := range budgets {
			limit, remaining := check.Must(strconv.Atoi(response.Header.Get(b.limit))), check.Must(strconv.Atoi(response.Header.Get(b.remaining)))
			limiters[i].SetBurstAt(now, limit)
			limiters[i].SetLimitAt(now, rate.Limit(float64(limit-remaining)/check.Must(time.ParseDuration(response.Header.Get(b.reset))).Seconds()))
			limiters[i].AllowN(now, int(limiters[i].TokensAt(now))-remaining)
		}
		return response, nil
	}
}
