//go:build unix

package bench

import (
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/go-chi/httprate"
	ulule "github.com/ulule/limiter/v3"
	ululehttp "github.com/ulule/limiter/v3/drivers/middleware/stdlib"
	ululememory "github.com/ulule/limiter/v3/drivers/store/memory"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlhttp"
	"github.com/pawl/pawl/internal/testkit/check"
)

// headerWriter is a response that costs nothing but its header.
type headerWriter http.Header

func (w headerWriter) Header() http.Header       { return http.Header(w) }
func (headerWriter) Write(p []byte) (int, error) { return len(p), nil }
func (headerWriter) WriteHeader(int)             {}

// BenchmarkMiddleware admits requests from a thousand addresses. All but "pawl-ietf" and "none" send the three X-RateLimit fields.
func BenchmarkMiddleware(b *testing.B) {
	serve := func(name string, fields int, build func() func(http.Handler) http.Handler) {
		impl(b, name, func(b *testing.B) {
			var served int64
			h := build()(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { served++ }))
			requests := make([]*http.Request, 1000)
			for i := range requests {
				requests[i] = httptest.NewRequest(http.MethodGet, "/", nil)
				requests[i].RemoteAddr = address(i) + ":4711"
			}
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
	ours := func(fields pawlhttp.Fields) func() func(http.Handler) http.Handler {
		return func() func(http.Handler) http.Handler {
			return pawlhttp.Middleware(pawl.KeyedGate(check.Must(pawl.NewKeyed[string](keyPolicy))), pawlhttp.Headers(fields))
		}
	}
	serve("pawl", 3, ours(pawlhttp.XRateLimit))
	serve("pawl-ietf", 2, ours(pawlhttp.RateLimit))
	serve("httprate", 3, func() func(http.Handler) http.Handler {
		return httprate.LimitBy(perKey, time.Hour, func(r *http.Request) (string, error) {
			host, _, err := net.SplitHostPort(r.RemoteAddr)
			return httprate.CanonicalizeIP(host), err
		})
	})
	serve("ulule", 3, func() func(http.Handler) http.Handler {
		return ululehttp.NewMiddleware(ulule.New(ululememory.NewStore(), ulule.Rate{Period: time.Hour, Limit: perKey})).Handler
	})
	serve("none", 0, func() func(http.Handler) http.Handler { return func(h http.Handler) http.Handler { return h } })
}
