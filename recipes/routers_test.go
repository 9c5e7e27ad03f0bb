package recipes

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/gofiber/fiber/v3"
	recovery "github.com/gofiber/fiber/v3/middleware/recover"
	"github.com/labstack/echo/v5"

	"github.com/pawl/pawl/adapter/pawlhttp"
	"github.com/pawl/pawl/inflight"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/rules"
)

// app is what a router serves: work at /work/*, and at /stream an event for each time that more is true.
type app struct {
	work func(context.Context)
	more func(context.Context) bool
}

const event = "data: more\n\n"

func (a app) stream(w http.ResponseWriter, r *http.Request) {
	for r.Context().Err() == nil && a.more(r.Context()) {
		_, _ = io.WriteString(w, event)
		w.(http.Flusher).Flush()
	}
}

type starter func(*testing.T, *rules.Set, app) *http.Client

// These tests use the real clock, as fasthttp has goroutines that never end.
var routers = map[string]starter{
	"chi": func(t *testing.T, set *rules.Set, a app) *http.Client {
		router := Chi(set)
		router.Get("/work/*", func(_ http.ResponseWriter, r *http.Request) { a.work(r.Context()) })
		router.Get("/stream", a.stream)
		return serve(t, router)
	},
	"gin": func(t *testing.T, set *rules.Set, a app) *http.Client {
		router := gin.New()
		router.Use(Gin(pawlhttp.Rules(set)))
		return serve(t, ginRoutes(router, a))
	},
	"around gin": func(t *testing.T, set *rules.Set, a app) *http.Client {
		return serve(t, pawlhttp.Rules(set)(ginRoutes(gin.New(), a)))
	},
	"echo": func(t *testing.T, set *rules.Set, a app) *http.Client {
		router := echo.New()
		router.Use(Echo(pawlhttp.Rules(set)))
		router.GET("/work/*", func(c *echo.Context) error {
			a.work(c.Request().Context())
			return c.NoContent(http.StatusOK)
		})
		router.GET("/stream", func(c *echo.Context) error {
			a.stream(c.Response(), c.Request())
			return nil
		})
		return serve(t, router)
	},
	"fiber": func(t *testing.T, set *rules.Set, a app) *http.Client {
		router := fiber.New()
		router.Use(recovery.New(), check.Must(Fiber(set)))
		router.Get("/work/*", func(c fiber.Ctx) error {
			a.work(c.Context())
			return nil
		})
		router.Get("/stream", func(c fiber.Ctx) error {
			ctx := c.Context()
			return c.SendStreamWriter(func(w *bufio.Writer) {
				for w.Flush() == nil && a.more(ctx) {
					_, _ = w.WriteString(event)
				}
			})
		})
		listener := check.Must(net.Listen("tcp", "127.0.0.1:0"))
		go func() { _ = router.Listener(listener, fiber.ListenConfig{DisableStartupMessage: true}) }()
		t.Cleanup(func() { _ = listener.Close() })
		return clientOf(t, func(context.Context, string, string) (net.Conn, error) {
			return net.Dial("tcp", listener.Addr().String())
		})
	},
}

func ginRoutes(router *gin.Engine, a app) http.Handler {
	router.GET("/work/*rest", func(c *gin.Context) { a.work(c.Request.Context()) })
	router.GET("/stream", func(c *gin.Context) {
		c.Stream(func(io.Writer) bool {
			more := a.more(c.Request.Context())
			if more {
				c.SSEvent("", "more")
			}
			return more
		})
	})
	return router
}

func eachRouter(t *testing.T, test func(*testing.T, starter)) {
	for name, start := range routers {
		t.Run(name, func(t *testing.T) { test(t, start) })
	}
}

const (
	twoADay    = "limits: {name: rate, key: header.x-user, policy: 2/day}"
	oneAtATime = "limits: {name: place, in_flight: 1}"
	tokens     = "limits: {name: tokens, cost: 10, policy: 100/day}"
)

func nothing(context.Context) {}

// becomesFree waits for a place, which a server can free after its client has had the answer.
func becomesFree(t *testing.T, client *http.Client) {
	t.Helper()
	check.Eventually(t, func() error {
		if status := get(t.Context(), client, "/work/").status; status != http.StatusOK {
			return fmt.Errorf("the status is %d, want 200", status)
		}
		return nil
	})
}

func TestRoutersHoldARate(t *testing.T) {
	eachRouter(t, func(t *testing.T, start starter) {
		var ran atomic.Int64
		set, _ := load(twoADay)
		client := start(t, set, app{work: func(context.Context) { ran.Add(1) }})
		for _, want := range []int{200, 200, 429} {
			for _, user := range []string{"ann", "bob", "cat"} {
				got := get(t.Context(), client, "/work/", "X-User", user)
				check.Equal(t, user, got.status, want)
				check.Equal(t, "has Retry-After", got.header.Get("Retry-After") != "", want == 429)
			}
		}
		check.Equal(t, "a spent user's second", get(t.Context(), client, "/work/", "X-User", "dan", "X-User", "ann").status, 429)
		check.Equal(t, "handlers", ran.Load(), 6)
	})
}

func TestRoutersGiveEachAttribute(t *testing.T) {
	eachRouter(t, func(t *testing.T, start starter) {
		set, gates := load("limits: {name: rate, key: [method, host, path, query.q, header.x-a.b], policy: 2/day}")
		get(t.Context(), start(t, set, app{work: nothing}), "/work/%61?q=x&q=%79", "X-A.b", "z")
		for _, key := range []string{"GET|pawl.test|/work/a|x|z", "GET|pawl.test|/work/a|y|z"} {
			check.Equal(t, key, gates.used("rate", key), 1)
		}
	})
}

func TestRoutersRefuseDots(t *testing.T) {
	eachRouter(t, func(t *testing.T, start starter) {
		set, _ := load("exempt: {path: /healthz}\n" + twoADay)
		client := start(t, set, app{work: nothing})
		for _, path := range []string{"/work/../healthz", "/work/%2e%2e/healthz"} {
			check.Equal(t, path, get(t.Context(), client, path).status, 400)
		}
	})
}

func TestRoutersRunOneOfFive(t *testing.T) {
	eachRouter(t, func(t *testing.T, start starter) {
		// Each request reports once before the work ends: 0 from its handler, or the status of its refusal.
		reports, end := make(chan int, 64), make(chan struct{})
		set, _ := load(oneAtATime)
		client := start(t, set, app{work: func(context.Context) {
			reports <- 0
			<-end
		}})
		for range 5 {
			go func() { reports <- get(t.Context(), client, "/work/").status }()
		}
		counts := map[int]int{}
		for range 5 {
			counts[<-reports]++
		}
		close(end)
		check.Equal(t, "handlers", counts[0], 1)
		check.Equal(t, "refusals", counts[429], 4)
		check.Equal(t, "the one's status", <-reports, 200)
		becomesFree(t, client)
	})
}

func TestRoutersFreeThePlaceOfAPanic(t *testing.T) {
	eachRouter(t, func(t *testing.T, start starter) {
		var panicked atomic.Bool
		set, _ := load(oneAtATime)
		client := start(t, set, app{work: func(context.Context) {
			if !panicked.Swap(true) {
				panic("in the handler")
			}
		}})
		get(t.Context(), client, "/work/")
		becomesFree(t, client)
	})
}

func TestRoutersSettle(t *testing.T) {
	eachRouter(t, func(t *testing.T, start starter) {
		set, gates := load(tokens)
		settle := func(ctx context.Context) { check.Is(t, pipeline.Settle(ctx, "tokens", 30), nil) }
		client := start(t, set, app{settle, func(ctx context.Context) bool {
			settle(ctx)
			return false
		}})
		get(t.Context(), client, "/work/")
		check.Equal(t, "after a handler", gates.used("tokens", ""), 30)
		get(t.Context(), client, "/stream")
		check.Equal(t, "after a stream too", gates.used("tokens", ""), 60)
	})
}

// The users share a connection, and under fiber the buffer that their names are read into.
func TestRoutersSettleAtTheKeyOfAnEarlierRequest(t *testing.T) {
	eachRouter(t, func(t *testing.T, start starter) {
		contexts := make(chan context.Context, 2)
		set, gates := load("limits: {name: tokens, key: header.x-user, policy: 100/day}")
		client := start(t, set, app{work: func(ctx context.Context) { contexts <- ctx }})
		get(t.Context(), client, "/work/", "X-User", "ann")
		get(t.Context(), client, "/work/", "X-User", "bob")
		ann := <-contexts
		outcome, _ := pipeline.OutcomeOf(ann, "tokens")
		check.Equal(t, "the key", outcome.Key, "ann")
		check.Is(t, pipeline.Settle(ann, "tokens", 30), nil)
		check.Equal(t, "tokens of ann and bob", [2]int64{gates.used("tokens", "ann"), gates.used("tokens", "bob")}, [2]int64{30, 1})
	})
}

func TestRoutersHoldAPlaceForAsLongAsAStream(t *testing.T) {
	eachRouter(t, func(t *testing.T, start starter) {
		for _, hangsUp := range []bool{false, true} {
			var ended atomic.Bool
			defer ended.Store(true)
			// With a key, the place is not lent out if a busy machine makes the client seem slow.
			set, _ := load("limits: {name: place, key: host, in_flight: 1}")
			client := start(t, set, app{nothing, func(context.Context) bool {
				time.Sleep(time.Millisecond)
				return !ended.Load()
			}})
			stream := begin(t, client, "/stream")
			check.Equal(t, "beside the stream", get(t.Context(), client, "/work/").status, 429)
			if hangsUp {
				check.Is(t, stream.Close(), nil)
			} else {
				ended.Store(true)
				check.Is(t, check.Error(io.ReadAll(stream)), nil)
			}
			becomesFree(t, client)
		}
	})
}

func TestRoutersReportOverloads(t *testing.T) {
	for name, route := range map[string]func(func(http.Handler) http.Handler) http.Handler{
		"gin": func(limit func(http.Handler) http.Handler) http.Handler {
			router := gin.New()
			router.GET("/", Gin(limit), func(c *gin.Context) { c.String(http.StatusServiceUnavailable, "busy") })
			return router
		},
		"echo": func(limit func(http.Handler) http.Handler) http.Handler {
			router := echo.New()
			router.GET("/", func(*echo.Context) error { return echo.ErrServiceUnavailable }, Echo(limit))
			return router
		},
	} {
		places, w := check.Must(inflight.New(inflight.Config{})), httptest.NewRecorder()
		route(pawlhttp.InFlight(places)).ServeHTTP(w, newGet(t.Context(), "/"))
		check.Equal(t, name+"'s status", w.Code, 503)
		check.Equal(t, name+"'s overloads", places.Stats().Overloads, 1)
	}
}
