package pawlhttp_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlhttp"
	"github.com/pawl/pawl/inflight"
	"github.com/pawl/pawl/internal/testkit/check"
)

func onePlace() *inflight.Limiter { return check.Must(inflight.New(inflight.Config{Limit: 1})) }

var takesASecond = http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(time.Second) })

func TestInFlightRefusesAsTheServersOrTheClientsLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for want, g := range map[string]inflight.Gate{"503 1 503": onePlace(), "429 1 200": check.Must(inflight.NewKeyed(inflight.Config{Limit: 1}))} {
			h := pawlhttp.InFlight(g, pawlhttp.KeyByHeader("User"))(takesASecond)
			go get(h, "User", "ann")
			synctest.Wait()
			w := get(h, "User", "ann")
			check.Equal(t, "ann and bob", fmt.Sprint(w.Code, " ", w.Header().Get("Retry-After"), " ", get(h, "User", "bob").Code), want)
			time.Sleep(2 * time.Second)
			check.Equal(t, "later", get(h, "User", "ann").Code, http.StatusOK)
		}
	})
}

func TestInFlightServesItsLineByPriority(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := pawlhttp.InFlight(onePlace(), pawlhttp.MaxWait(1500*ms), pawlhttp.Priority(func(r *http.Request) int { return len(r.Header["Vip"]) }),
			pawlhttp.OnRefusal(func(w http.ResponseWriter, r *http.Request, _ pawl.Decision) {
				o, _ := pawlhttp.Refusal(r.Context())
				check.Equal(t, "the layer", o.Layer, "default")
				w.WriteHeader(http.StatusTeapot)
			}))(takesASecond)
		answers := make(chan string)
		for _, name := range []string{"First", "Plain", "Vip"} {
			go func() { answers <- fmt.Sprint(name, get(h, name, "yes").Code) }()
			synctest.Wait()
		}
		check.Equal(t, "answers", <-answers+" "+<-answers+" "+<-answers, "First200 Plain418 Vip200")
	})
}

func TestInFlightReportsOverloads(t *testing.T) {
	l := onePlace()
	for _, status := range []int{200, 404, 429, 500, 503, 504} {
		get(pawlhttp.InFlight(l)(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) })))
	}
	check.Equal(t, "stats", l.Stats(), inflight.Stats{Limit: 1, Overloads: 2})
}

func TestPlaceIsFreeAfterAPanicAHijackOrAHangUp(t *testing.T) {
	l, over := onePlace(), make(chan struct{})
	entered := make(chan string, 10)
	server := httptest.NewServer(pawlhttp.InFlight(l, pawlhttp.MaxWait(time.Minute))(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		entered <- r.URL.Path
		switch r.URL.Path {
		case "/panic":
			panic(http.ErrAbortHandler)
		case "/hijack":
			conn, _, err := w.(http.Hijacker).Hijack()
			check.Is(t, err, nil)
			<-over
			check.Is(t, conn.Close(), nil)
		default:
			w.(http.Flusher).Flush()
			check.Is(t, http.NewResponseController(w).SetWriteDeadline(time.Time{}), nil)
			<-r.Context().Done()
		}
	})))
	defer server.Close()
	defer close(over)
	send := func(path string) net.Conn {
		conn := check.Must(net.Dial("tcp", server.Listener.Addr().String()))
		check.Must(fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: test\r\n\r\n", path))
		t.Cleanup(func() { _ = conn.Close() }) // It may be closed already.
		return conn
	}
	becomes := func(inFlight, waiting int) {
		check.Eventually(t, func() error {
			if s := l.Stats(); s.InFlight != inFlight || s.Waiting != waiting {
				return fmt.Errorf("got %+v, want %d in flight and %d waiting", s, inFlight, waiting)
			}
			return nil
		})
	}
	for _, path := range []string{"/panic", "/hijack"} {
		send(path)
		check.Equal(t, "served", <-entered, path)
		becomes(0, 0)
	}
	running := send("/stream")
	<-entered
	waiting := send("/never")
	becomes(1, 1)
	check.Is(t, waiting.Close(), nil)
	becomes(1, 0)
	check.Is(t, running.Close(), nil)
	becomes(0, 0)
	check.Equal(t, "served after its client left", len(entered), 0)
}

func TestTransportHoldsItsPlaceUntilTheBodyEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hosts := check.Must(inflight.NewKeyed(inflight.Config{Limit: 1}))
		transport := check.Must(pawlhttp.NewInFlightTransport(transportFunc(func(r *http.Request) (*http.Response, error) {
			if r.URL.Path == "/timeout" {
				return nil, context.DeadlineExceeded
			}
			status := map[bool]int{false: http.StatusOK, true: http.StatusTooManyRequests}[r.URL.Path == "/busy"]
			return &http.Response{StatusCode: status, Body: io.NopCloser(strings.NewReader("text"))}, nil
		}), hosts))
		open := func(ctx context.Context, url string) (io.ReadCloser, error) {
			response, err := transport.RoundTrip(check.Must(http.NewRequestWithContext(ctx, http.MethodGet, url, nil)))
			if err != nil {
				return nil, err
			}
			return response.Body, nil
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		body := check.Must(open(t.Context(), "http://a/"))
		check.Is(t, check.Must(open(ctx, "http://b/")).Close(), nil)
		check.Is(t, check.Error(open(ctx, "http://a/")), context.DeadlineExceeded)
		check.Must(io.ReadAll(body))
		check.Must(open(t.Context(), "http://a/busy"))
		check.Is(t, check.Error(open(t.Context(), "http://a/timeout")), context.DeadlineExceeded)
		ctx, cancel = context.WithCancel(t.Context())
		check.Must(open(ctx, "http://a/forgotten"))
		cancel()
		synctest.Wait()
		check.Equal(t, "stats", hosts.Stats(), inflight.Stats{Limit: 1, Refused: 1, Overloads: 2})
	})
}

func TestBadOptionsInFlight(t *testing.T) {
	rank := pawlhttp.Priority(func(*http.Request) int { return 0 })
	check.Is(t, check.Error(pawlhttp.NewInFlight(nil)), pawl.ErrInvalid, "nil")
	check.Is(t, check.Error(pawlhttp.NewInFlight(onePlace(), rank)), pawl.ErrInvalid, "MaxWait")
	check.Is(t, check.Error(pawlhttp.NewInFlight(onePlace(), pawlhttp.Headers())), pawl.ErrInvalid, "Headers")
	check.Is(t, check.Error(pawlhttp.NewMiddleware(keyed("1/s"), rank)), pawl.ErrInvalid, "InFlight")
	check.Is(t, check.Error(pawlhttp.NewInFlightTransport(nil, onePlace(), pawlhttp.FindRate())), pawl.ErrInvalid, "Classify")
}
