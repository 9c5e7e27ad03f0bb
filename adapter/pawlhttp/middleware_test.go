package pawlhttp_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlhttp"
	"github.com/pawl/pawl/internal/testkit/check"
)

// answer gives the status and the headers that the middleware is responsible for.
func answer(h http.Handler, headers ...string) string {
	w := get(h, headers...)
	parts := []string{fmt.Sprint(w.Code)}
	for _, name := range []string{"Retry-After", "RateLimit", "RateLimit-Policy", "X-RateLimit-Limit", "X-RateLimit-Remaining", "X-RateLimit-Reset"} {
		if values := w.Header().Values(name); values != nil {
			parts = append(parts, name+": "+strings.Join(values, ", "))
		}
	}
	return strings.Join(parts, " | ")
}

func TestFieldsFollowTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := check.Must(pawl.New(policy("2/min")))
		h := limited(l, pawlhttp.Name("api"))
		check.Equal(t, "first", answer(h), `204 | RateLimit: "api";a=1;w=30;r=1;t=30 | RateLimit-Policy: "api";q=2;w=60`)
		check.Equal(t, "second", answer(h), `204 | RateLimit: "api";a=0;w=30;r=0;t=30 | RateLimit-Policy: "api";q=2;w=60`)
		time.Sleep(10 * time.Second)
		check.Equal(t, "refused", answer(h), `429 | Retry-After: 20 | RateLimit: "api";a=0;w=20;r=0;t=20 | RateLimit-Policy: "api";q=2;w=60`)
		time.Sleep(19800 * ms)
		check.Equal(t, "200 ms to go", get(h).Header().Get("Retry-After"), "1")
		check.Is(t, l.SetPolicy(policy("5/min")), nil)
		check.Equal(t, "after a change", get(h).Header().Get("RateLimit-Policy"), `"api";q=5;w=60`)
	})
}

// Any option that calls a function, even one that changes nothing, takes a request off the short path.
func TestPlainMiddlewareAnswersAsAnyOther(t *testing.T) {
	for _, text := range []string{"2/min", "0/s burst 1", "fixed-window 2/min", "sliding-window 2/min", "1/s and 2/min", "unlimited"} {
		synctest.Test(t, func(t *testing.T) {
			fields := pawlhttp.Headers(pawlhttp.RateLimit, pawlhttp.XRateLimit)
			plain, other := limited(keyed(text), fields), limited(keyed(text), fields, pawlhttp.Skip(func(*http.Request) bool { return false }))
			peers := []string{"192.0.2.1:1", "[::ffff:192.0.2.1]:2", "[2001:db8::1]:1", "[2001:db8:0:1::2]:1", "@", "", "192.0.2.2"}
			for i := range 100 {
				from := func(h http.Handler) http.Handler {
					return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
						r.RemoteAddr = peers[i%len(peers)]
						h.ServeHTTP(w, r)
					})
				}
				check.Equal(t, text, answer(from(plain)), answer(from(other)))
				time.Sleep(time.Duration(i%4) * 900 * ms)
			}
		})
	}
}

func TestPolicyFieldIsInWholeSeconds(t *testing.T) {
	for text, want := range map[string]string{
		"10/100ms":                       `"default";q=100;w=1`,
		"3/1500ms":                       `"default";q=4;w=2`,
		"0/s burst 5":                    `"default";q=0;w=1`,
		"10/s and fixed-window 1000/day": `"default";q=10;w=1, "default-2";q=1000;w=86400`,
		"1000000000000000/1000h":         `"default";q=999999999999999;w=3600000`,
		"unlimited":                      ``,
	} {
		check.Equal(t, text, get(limited(keyed(text))).Header().Get("RateLimit-Policy"), want)
	}
}

func TestHeadersChoosesTheFields(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := limited(keyed("200/h"), pawlhttp.Headers(pawlhttp.XRateLimit))
		check.Equal(t, "old", answer(h), "204 | X-RateLimit-Limit: 200 | X-RateLimit-Remaining: 199 | X-RateLimit-Reset: 18")
		check.Equal(t, "both", len(get(limited(keyed("1/s"), pawlhttp.Headers(pawlhttp.RateLimit, pawlhttp.XRateLimit))).Header()), 5)
		h = limited(keyed("1/h"), pawlhttp.Headers())
		check.Same(t, "none", []string{answer(h), answer(h)}, "204", "429 | Retry-After: 3600")
	})
}

func TestStackedLimitsEachHaveTheirSay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := pawlhttp.Middleware(keyed("9/s"), pawlhttp.Name("all"))(limited(keyed("1/s"), pawlhttp.Name("one")))
		check.Equal(t, "answer", answer(h),
			`204 | RateLimit: "all";a=8;w=1;r=8;t=1, "one";a=0;w=1;r=0;t=1 | RateLimit-Policy: "all";q=9;w=1, "one";q=1;w=1`)
	})
}

func TestNameStaysText(t *testing.T) {
	h := limited(keyed("1/s"), pawlhttp.Name("a\"b\\\r\nSet-Cookie: é\xff"))
	check.Equal(t, "field", get(h).Header().Get("RateLimit-Policy"), `"a\"b\\%0D%0ASet-Cookie: %C3%A9%FF";q=1;w=1`)
}

func TestCostAndSkip(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		has := func(name string) pawlhttp.Option {
			return pawlhttp.Skip(func(r *http.Request) bool { return r.Header.Get(name) != "" })
		}
		h := limited(keyed("4/h"), has("A"), has("B"), pawlhttp.Cost(func(r *http.Request) int64 { return int64(len(r.Header.Get("Cost"))) }))
		check.Equal(t, "hopeless", answer(h, "Cost", "xxxxx"), `429 | RateLimit: "default";a=4;r=4 | RateLimit-Policy: "default";q=4;w=3600`)
		check.Same(t, "statuses", []int{get(h, "Cost", "xxx").Code, get(h, "Cost", "xx").Code, get(h).Code, get(h).Code}, 204, 429, 204, 429)
		check.Same(t, "skipped", []string{answer(h, "A", "1"), answer(h, "B", "1")}, "204", "204")
	})
}

func TestMaxWaitHoldsWhatCanPassInTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, start := limited(keyed("10/s burst 1"), pawlhttp.MaxWait(250*ms)), time.Now()
		outcomes := make(chan string)
		for range 4 {
			go func() { outcomes <- fmt.Sprint(get(h).Code, " at ", time.Since(start)) }()
			synctest.Wait()
		}
		check.Same(t, "outcomes", []string{<-outcomes, <-outcomes, <-outcomes, <-outcomes}, "204 at 0s", "429 at 0s", "204 at 100ms", "204 at 200ms")

		ctx, leave := context.WithCancel(t.Context())
		time.AfterFunc(ms, leave)
		check.Equal(t, "a client that left", serve(h, request("192.0.2.1:1").WithContext(ctx)).Code, http.StatusServiceUnavailable)
	})
}

func TestDryRunOnlyReports(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var reports []string
		start, dryRun := time.Now(), pawlhttp.DryRun(func(_ *http.Request, key string, d pawl.Decision) {
			reports = append(reports, fmt.Sprint(key, " ", d.RetryAfter))
		})
		h := limited(keyed("1/s"), dryRun, pawlhttp.MaxWait(time.Second))
		check.Same(t, "answers", []string{answer(h), answer(h), answer(h)}, "204", "204", "204")
		check.Same(t, "reports", reports, "192.0.2.1 1s")
		check.Equal(t, "time", time.Since(start), 0)
		captureLog(t)
		check.Equal(t, "on an error", answer(limited(down, dryRun)), "204")
	})
}

var (
	errDown = errors.New("down\nfor \"now\"")
	down    = gateFunc(func(pawl.Request) (pawl.Decision, error) { return pawl.Decision{}, errDown })
)

func captureLog(t *testing.T) *strings.Builder {
	log, usual := new(strings.Builder), slog.Default()
	slog.SetDefault(slog.New(slog.NewTextHandler(log, nil)))
	t.Cleanup(func() { slog.SetDefault(usual) })
	return log
}

func TestGateErrorIs503AndOneLogLine(t *testing.T) {
	log, h := captureLog(t), limited(down, pawlhttp.Name("a\nb\xff"))
	for range 100 {
		check.Equal(t, "answer", answer(h), "503 | Retry-After: 1")
	}
	check.Equal(t, "body", get(h).Body.String(), "Service Unavailable\n")
	check.Equal(t, "lines", strings.Count(log.String(), "\n"), 1)
}

func TestOwnHandlers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		opts := []pawlhttp.Option{
			pawlhttp.Headers(),
			pawlhttp.OnRefusal(func(w http.ResponseWriter, _ *http.Request, d pawl.Decision) { w.WriteHeader(400 + int(d.Limit)) }),
			pawlhttp.OnError(func(w http.ResponseWriter, _ *http.Request, err error) {
				check.Is(t, err, errDown)
				w.WriteHeader(http.StatusBadGateway)
			}),
		}
		h := limited(keyed("1/min"), opts...)
		check.Same(t, "answers", []string{answer(h), answer(h), answer(limited(down, opts...))}, "204", "401 | Retry-After: 60", "502")
	})
}

func TestBadOptionFailsWhenBuilt(t *testing.T) {
	for word, opts := range map[string][]pawlhttp.Option{
		"nil": {nil}, "Name": {pawlhttp.Name(" ")}, "129": {pawlhttp.Name(strings.Repeat("n", 129))}, "Headers": {pawlhttp.Headers(4)},
		"Cost": {pawlhttp.Cost(nil)}, "Skip": {pawlhttp.Skip(nil)}, "MaxWait": {pawlhttp.MaxWait(-1)}, "DryRun": {pawlhttp.DryRun(nil)},
		"OnRefusal": {pawlhttp.OnRefusal(nil)}, "OnError": {pawlhttp.OnError(nil)}, "KeyBy": {pawlhttp.KeyBy(nil)},
		"API Key": {pawlhttp.KeyByHeader("API Key")}, "more than one": {pawlhttp.KeyByHeader("a"), pawlhttp.KeyByHeader("b")},
		"no proxy": {pawlhttp.TrustProxies(" ")}, "10.0.0.0/33": {pawlhttp.TrustProxies("10.0.0.0/33")}, "localhost": {pawlhttp.TrustProxies("localhost")},
		"without TrustProxies": {pawlhttp.ProxyHeader("X-Real-IP")},
	} {
		check.Is(t, check.Error(pawlhttp.NewMiddleware(down, opts...)), pawl.ErrInvalid, word)
	}
	for _, g := range []pawl.Gate{nil, (*pawl.Limiter)(nil), pawl.KeyedGate[string](nil)} {
		check.Is(t, check.Error(pawlhttp.NewMiddleware(g)), pawl.ErrInvalid, "gate")
		check.Is(t, check.Error(pawlhttp.NewTransport(nil, g)), pawl.ErrInvalid, "gate")
	}
	check.Is(t, check.Error(pawlhttp.NewTransport(nil, down, pawlhttp.MaxPause(-1))), pawl.ErrInvalid, "MaxPause")
	defer func() { check.Is(t, recover().(error), pawl.ErrInvalid) }()
	pawlhttp.Middleware(nil)
}

func TestRequestThatRanOutOfTimeIsNotServed(t *testing.T) {
	ctx, leave := context.WithCancel(t.Context())
	failsOpen := gateFunc(func(pawl.Request) (pawl.Decision, error) {
		leave()
		return pawl.Decision{Allowed: true}, nil
	})
	check.Equal(t, "status", serve(limited(failsOpen), request("").WithContext(ctx)).Code, http.StatusServiceUnavailable)
}

func TestClientsWhoHangUpLeaveTheRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := limited(keyed("10/s burst 20"), pawlhttp.MaxWait(time.Minute))
		var served atomic.Int64
		var clients sync.WaitGroup
		for range 1000 {
			ctx, leave := context.WithCancel(t.Context())
			time.AfterFunc(2*time.Second, leave)
			clients.Go(func() {
				if serve(h, request("192.0.2.1:1").WithContext(ctx)).Code == http.StatusNoContent {
					served.Add(1)
				}
			})
			time.Sleep(10*ms + 1)
		}
		clients.Wait()
		check.Equal(t, "served in 12 s", served.Load(), 20+119)
	})
}

func TestDegradedDecisionSendsNoFields(t *testing.T) {
	for d, want := range map[pawl.Decision]string{
		{Allowed: true, Degraded: true, Limit: 10}:                   "204 [] ",
		{Full: true, Degraded: true, RetryAfter: 50 * ms, Limit: 10}: "429 [1] Too Many Requests: the limit could not be checked\n",
	} {
		w := get(limited(gateFunc(func(pawl.Request) (pawl.Decision, error) { return d, nil }), pawlhttp.Headers(pawlhttp.RateLimit, pawlhttp.XRateLimit)))
		check.Equal(t, "the response", fmt.Sprint(w.Code, " ", w.Header()["Retry-After"], " ", w.Body), want)
		check.Equal(t, "the fields", w.Header().Get("RateLimit")+w.Header().Get("X-RateLimit-Remaining"), "")
	}
}
