package pawlhttp_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"mime/multipart"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlhttp"
	"github.com/pawl/pawl/inflight"
	"github.com/pawl/pawl/internal/testkit/check"
)

func passes(h http.Handler, requests ...*http.Request) (count int) {
	for _, r := range requests {
		for range 10 {
			if serve(h, r).Code == http.StatusNoContent {
				count++
			}
		}
	}
	return count
}

func TestOneCallerHasOneKey(t *testing.T) {
	var bearers, basics, networks, neighbours, hosts []*http.Request
	for _, value := range []string{"Bearer x", "bearer x", "BEARER x", "Bearer  x", "bEaReR\tx"} {
		bearers = append(bearers, request("192.0.2.1:1", "Authorization", value))
	}
	for _, value := range []string{"Basic YTpiYw==", "basic YTpiYx==", "Basic YTpiYw"} {
		basics = append(basics, request("192.0.2.1:1", "Authorization", value))
	}
	for i := range 256 {
		networks = append(networks, request(fmt.Sprintf("[2001:db8:0:%x::1]:1", i)))
		neighbours = append(neighbours, request(fmt.Sprintf("192.0.2.%d:1", i)))
	}
	for _, host := range []string{"a.test", "A.test:80", "a.test.:81"} {
		hosts = append(hosts, httptest.NewRequest(http.MethodGet, "http://"+host, nil))
	}
	byToken := pawlhttp.KeyByHeader("Authorization")
	check.Equal(t, "bearers", passes(limited(keyed("10/h"), byToken), bearers...), 10)
	check.Equal(t, "passwords", passes(limited(keyed("10/h"), byToken), basics...), 10)
	check.Equal(t, "hosts", passes(limited(keyed("10/h"), pawlhttp.KeyByHeader("Host")), hosts...), 10)
	check.Equal(t, "a /56", passes(limited(keyed("10/h")), networks...), 10)
	check.Equal(t, "its /64s", passes(limited(keyed("10/h"), pawlhttp.IPv6Prefix(64)), networks...), 2560)
	check.Equal(t, "a /24", passes(limited(keyed("10/h"), pawlhttp.KeyByNetwork()), neighbours...), 10)
}

func TestRepeatedHeaderIsChargedUnderEachValue(t *testing.T) {
	h := limited(keyed("1/h"), pawlhttp.KeyByHeader("User"))
	check.Equal(t, "one value twice", get(h, "User", "ann", "User", "ann").Code, http.StatusNoContent)
	check.Equal(t, "behind a new one", get(h, "User", "new", "User", "ann").Code, http.StatusTooManyRequests)
	check.Equal(t, "which was not charged", get(h, "User", "new").Code, http.StatusNoContent)
	var many []string
	for i := range 17 {
		many = append(many, "User", fmt.Sprint(i))
	}
	check.Equal(t, "too many", get(h, many...).Code, http.StatusBadRequest)
}

func TestFlooderTakesNothingFromTheLimitDirectlyOutside(t *testing.T) {
	between := func(next http.Handler) http.Handler { return http.HandlerFunc(next.ServeHTTP) }
	places := pawlhttp.InFlight(check.Must(inflight.New(inflight.Config{Limit: 9})))
	for name, c := range map[string]struct {
		wrap func(http.Handler) http.Handler
		want int
	}{
		"directly": {func(h http.Handler) http.Handler { return h }, 30}, "through places": {places, 30}, "with work between": {between, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			joint := check.Must(pawl.Join(pawl.Part{Gate: check.Must(pawl.New(policy("50/h"))), Cost: 1}))
			h := pawlhttp.Middleware(joint, pawlhttp.Name("all"))(c.wrap(limited(keyed("10/h"))))
			for range 100 {
				passes(h, request("192.0.2.1:1"))
			}
			check.Equal(t, name, passes(h, request("192.0.2.2:1"), request("192.0.2.3:1"), request("192.0.2.4:1")), c.want)
		})
	}
}

func TestSettlementOutlastsItsHandler(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := keyed("100/h")
		var contexts []context.Context
		h := pawlhttp.Middleware(g, pawlhttp.KeyByHeader("User"), pawlhttp.Cost(func(*http.Request) int64 { return 1 }))(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			contexts = append(contexts, r.Context())
		}))
		get(h, "User", "ann")
		get(h, "User", "bob")
		check.Is(t, pawlhttp.Settle(contexts[0], "default", 40), nil)
		check.Is(t, pawlhttp.Settle(contexts[0], "default", 40), pawl.ErrInvalid, "already")
		check.Is(t, pawlhttp.Settle(contexts[1], "default", 0), nil)
		check.Same(t, "left", []int64{check.Must(pawl.Peek(t.Context(), g, "ann")).Remaining, check.Must(pawl.Peek(t.Context(), g, "bob")).Remaining}, 60, 100)
	})
}

func TestLayersWaitForTheSlowest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := pawlhttp.Layers(pawlhttp.Layer("a", keyed("1/s")), pawlhttp.Layer("b", keyed("1/2s")), pawlhttp.MaxWait(3*time.Second))(noContent)
		start, answers := time.Now(), make(chan string)
		for range 3 {
			go func() {
				w := get(h)
				answers <- fmt.Sprint(w.Code, " at ", time.Since(start))
			}()
			synctest.Wait()
		}
		got := []string{<-answers, <-answers, <-answers}
		check.Same(t, "answers", got, "204 at 0s", "429 at 0s", "204 at 2s")
	})
}

// listen starts a server, and returns a function that sends it text on a new connection.
func listen(t *testing.T, h http.Handler) (server *httptest.Server, send func(text string) net.Conn) {
	server = httptest.NewServer(h)
	t.Cleanup(server.Close)
	return server, func(text string) net.Conn {
		conn := check.Must(net.Dial("tcp", server.Listener.Addr().String()))
		t.Cleanup(func() { _ = conn.Close() }) // It may be closed already.
		check.Must(io.WriteString(conn, text))
		return conn
	}
}

func TestStalledClientsHoldNoSharedPlace(t *testing.T) {
	for name, text := range map[string]string{
		"uploads":          "POST / HTTP/1.1\r\nHost: test\r\nContent-Length: 100\r\n\r\nx",
		"chunked uploads":  "POST / HTTP/1.1\r\nHost: test\r\nTransfer-Encoding: chunked\r\n\r\n",
		"unread uploads":   "POST /close HTTP/1.1\r\nHost: test\r\nContent-Length: 100000\r\n\r\nx",
		"endless download": "GET /endless HTTP/1.1\r\nHost: test\r\n\r\n",
	} {
		t.Run(name, func(t *testing.T) {
			l := check.Must(inflight.New(inflight.Config{Limit: 2}))
			var begun atomic.Int64
			server, send := listen(t, pawlhttp.InFlight(l, pawlhttp.MaxWait(time.Minute))(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				begun.Add(1)
				for err := error(nil); r.URL.Path == "/endless" && err == nil; {
					_, err = w.Write(make([]byte, 1<<20))
				}
				if r.URL.Path != "/close" {
					_, _ = io.Copy(io.Discard, r.Body) // The client hangs up in the end.
				}
				_ = r.Body.Close()
			})))
			// A small body that waits for a place is read meanwhile, and so stalls without one.
			for range 6 {
				send(text)
			}
			check.Eventually(t, func() error {
				if s := l.Stats(); begun.Load() < 2 || s.InFlight+s.Waiting > 0 {
					return fmt.Errorf("%d have begun, and the limit has %+v", begun.Load(), s)
				}
				return nil
			})
			response := check.Must(server.Client().Get(server.URL)) //nolint:bodyclose // Must hides the Close from the linter.
			check.Is(t, response.Body.Close(), nil)
			check.Equal(t, "another's status", response.StatusCode, http.StatusOK)
		})
	}
}

func TestUploadThatGoesOnWaitsForItsPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for want, g := range map[string]inflight.Gate{"200, and 2s": onePlace(), "429, and 1.5s": check.Must(inflight.NewKeyed(inflight.Config{Limit: 1}))} {
			start, resumed := time.Now(), make(chan time.Duration, 1)
			h := pawlhttp.InFlight(g)(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				if r.Method == http.MethodPost {
					check.Equal(t, "the body", string(check.Must(io.ReadAll(r.Body))), "late")
					resumed <- time.Since(start)
				}
				time.Sleep(time.Second)
			}))
			body, client := io.Pipe()
			go serve(h, httptest.NewRequest(http.MethodPost, "/", body))
			time.AfterFunc(1500*ms, func() {
				check.Must(io.WriteString(client, "late"))
				check.Is(t, client.Close(), nil)
			})
			time.Sleep(time.Second)
			check.Equal(t, "another, and when the upload goes on", fmt.Sprint(get(h).Code, ", and ", <-resumed), want)
			time.Sleep(time.Minute)
		}
	})
}

// each has one middleware of each kind that wraps something.
func each() map[string]func(http.Handler) http.Handler {
	return map[string]func(http.Handler) http.Handler{
		"Middleware": pawlhttp.Middleware(keyed("100/s")), "Layers": pawlhttp.Layers(pawlhttp.Layer("a", keyed("100/s"))), "InFlight": pawlhttp.InFlight(onePlace()),
	}
}

func TestUploadLeavesNoFileAndOuterMiddlewareSeesThePattern(t *testing.T) {
	for name, limit := range each() {
		dir := t.TempDir()
		t.Setenv("TMPDIR", dir)
		mux, patterns := http.NewServeMux(), make(chan string, 1)
		mux.HandleFunc("POST /files/{id}", func(_ http.ResponseWriter, r *http.Request) { check.Is(t, r.ParseMultipartForm(1), nil) })
		h := limit(mux)
		server, _ := listen(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			h.ServeHTTP(w, r)
			patterns <- r.Pattern
		}))
		var body bytes.Buffer
		form := multipart.NewWriter(&body)
		check.Must(check.Must(form.CreateFormFile("file", "name")).Write(make([]byte, 1000)))
		check.Is(t, form.Close(), nil)
		check.Is(t, check.Must(server.Client().Post(server.URL+"/files/1", form.FormDataContentType(), &body)).Body.Close(), nil) //nolint:bodyclose // Must hides the Close from the linter.
		check.Equal(t, "the pattern outside "+name, <-patterns, "POST /files/{id}")
		server.Close()
		check.Equal(t, "files left by "+name, len(check.Must(os.ReadDir(dir))), 0)
	}
}

func TestWriterHasTheAbilitiesOfTheServers(t *testing.T) {
	tell := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, flushes := w.(http.Flusher)
		_, hijacks := w.(http.Hijacker)
		_, pushes := w.(http.Pusher)
		_, notifies := w.(interface{ CloseNotify() <-chan bool })
		check.Must(fmt.Fprint(w, flushes, hijacks, pushes, notifies))
	})
	abilities := func(h http.Handler, http2 bool) string {
		server := httptest.NewUnstartedServer(h)
		server.EnableHTTP2 = http2
		server.StartTLS()
		defer server.Close()
		response := check.Must(server.Client().Get(server.URL)) //nolint:bodyclose // Must hides the Close from the linter.
		defer response.Body.Close()                             //nolint:errcheck // It was only read.
		return string(check.Must(io.ReadAll(response.Body)))
	}
	for name, limit := range each() {
		for _, http2 := range []bool{false, true} {
			check.Equal(t, fmt.Sprint(name, " with HTTP/2 ", http2), abilities(limit(tell), http2), abilities(tell, http2))
		}
		check.Equal(t, name+" on a recorder", get(limit(tell)).Body.String(), get(tell).Body.String())
	}
}

func TestFieldsSurviveAContinueThroughAProxy(t *testing.T) {
	backEnd, _ := listen(t, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { check.Must(io.ReadAll(r.Body)) }))
	proxy := httputil.NewSingleHostReverseProxy(check.Must(url.Parse(backEnd.URL)))
	proxy.Transport = &http.Transport{ExpectContinueTimeout: time.Minute, DisableKeepAlives: true}
	server, _ := listen(t, pawlhttp.Middleware(keyed("2/h"), pawlhttp.Name("outer"))(pawlhttp.Middleware(keyed("1/h"), pawlhttp.Name("inner"))(proxy)))
	r := check.Must(http.NewRequest(http.MethodPost, server.URL, strings.NewReader("text")))
	r.Header.Set("Expect", "100-continue")
	response := check.Must(server.Client().Do(r)) //nolint:bodyclose // Must hides the Close from the linter.
	check.Is(t, response.Body.Close(), nil)
	check.Same(t, "policies", response.Header.Values("RateLimit-Policy"), `"outer";q=2;w=3600`, `"inner";q=1;w=3600`)
	check.Equal(t, "standings", len(response.Header.Values("RateLimit")), 2)
}

func TestALimitWithoutANameLeavesTheRequestAsItIs(t *testing.T) {
	request := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil)
	served := false
	pawlhttp.Middleware(keyed("100/h"))(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		served = true
		check.Equal(t, "the request", r, request)
		check.Is(t, pawlhttp.Settle(r.Context(), "default", 2), pawl.ErrInvalid, "option Name")
	})).ServeHTTP(httptest.NewRecorder(), request)
	check.Equal(t, "served", served, true)
}
