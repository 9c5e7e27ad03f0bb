package recipes

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
)

var (
	allFronts  = []front{oneGate, layered, fromFile, inFlight}
	rateFronts = allFronts[:3]
)

// scene is a scenario on one protocol. Its handler works for a second, so a request fills a limit for as long at any front.
type scene struct {
	*testing.T
	protocol
	// limit has room for one request, and is named "limit". outer has room for ten, and is named "outer".
	limit, outer *limit
	// inHandler, unless it is nil, is called first in each handler.
	inHandler func(context.Context)

	call  func(context.Context) result
	ran   atomic.Int64
	calls sync.WaitGroup
}

func (s *scene) mount(limits ...*limit) {
	s.call = s.start(s.T, func(ctx context.Context) {
		s.ran.Add(1)
		if s.inHandler != nil {
			s.inHandler(ctx)
		}
		time.Sleep(time.Second)
	}, limits...)
}

// send begins a call that must have a result after some time, and returns when that has come as far as it can.
func (s *scene) send(ctx context.Context, want result, after time.Duration) {
	began := time.Now()
	s.calls.Go(func() {
		check.Equal(s, "the result", s.call(ctx), want)
		check.Equal(s, "the time of the result "+string(want), time.Since(began).Round(10*time.Millisecond), after)
	})
	pass(0)
}

func (s *scene) serves(after time.Duration) { s.send(s.Context(), served, after) }

func (s *scene) refuses() { s.send(s.Context(), s.limit.refusal(), 0) }

func (s *scene) breaks() { s.send(s.Context(), broken, 0) }

// givesUp returns when the caller has.
func (s *scene) givesUp(after time.Duration) {
	ctx, cancel := context.WithCancel(s.Context())
	s.send(ctx, broken, after)
	pass(after)
	cancel()
	pass(0)
}

// outerHas checks what the outer limit has charged and holds, as far as its front does either.
func (s *scene) outerHas(tokens int64, places int) {
	s.Helper()
	if s.outer.front != inFlight {
		check.Equal(s, "tokens at the outer", s.outer.used(), tokens)
	}
	if s.outer.front == inFlight || s.outer.front == fromFile {
		check.Equal(s, "places at the outer", s.outer.held(), places)
	}
}

func panics() { panic("in a hook") }

// A scenario runs for each of its fronts, inside each of its outer ones. After it, no place may be held.
var scenarios = []struct {
	name           string
	fronts, outers []front
	handlers       int64
	run            func(*scene)
}{
	{"a refusal", allFronts, nil, 2, func(s *scene) {
		s.mount(s.limit)
		s.serves(time.Second)
		s.refuses()
		pass(time.Second)
		s.serves(time.Second)
	}},
	{"a wait within MaxWait", allFronts, nil, 2, func(s *scene) {
		s.limit.maxWait = 1500 * time.Millisecond
		s.mount(s.limit)
		s.serves(time.Second)
		s.serves(2 * time.Second)
	}},
	{"a wait beyond MaxWait", allFronts, nil, 1, func(s *scene) {
		s.limit.maxWait = 500 * time.Millisecond
		s.mount(s.limit)
		s.serves(time.Second)
		if s.limit.front == inFlight { // Only a rate knows ahead that the wait is too long.
			s.send(s.Context(), unavailable, s.limit.maxWait)
		} else {
			s.refuses()
		}
	}},
	{"a caller who gives up delays nobody", allFronts, nil, 2, func(s *scene) {
		s.limit.maxWait = time.Minute
		s.mount(s.limit)
		s.serves(time.Second)
		s.givesUp(500 * time.Millisecond)
		s.serves(1500 * time.Millisecond)
	}},
	{"a caller who gives up on a handler leaves it its place", allFronts, nil, 1, func(s *scene) {
		s.mount(s.limit)
		s.givesUp(500 * time.Millisecond)
		s.refuses()
	}},
	{"OutcomeOf and Settle", rateFronts, nil, 1, func(s *scene) {
		s.limit = newLimit(s.limit.front, "limit", 10)
		s.inHandler = func(ctx context.Context) {
			o, ok := s.outcomeOf(ctx, "limit")
			check.Equal(s, "the outcome", [...]any{ok, o.Name, o.Allowed, o.Cost, o.Remaining}, [...]any{true, "limit", true, int64(1), int64(9)})
			_, ok = s.outcomeOf(ctx, "unknown")
			check.Equal(s, "an unknown name has an outcome", ok, false)
			check.Is(s, s.settle(ctx, "limit", 4), nil)
			check.Is(s, s.settle(ctx, "limit", 7), pawl.ErrInvalid)
		}
		s.mount(s.limit)
		s.serves(time.Second)
		check.Equal(s, "tokens", s.limit.used(), 4)
	}},
	{"OutcomeOf and Settle at the outer", allFronts, rateFronts, 1, func(s *scene) {
		s.inHandler = func(ctx context.Context) {
			o, _ := s.outcomeOf(ctx, "outer")
			check.Equal(s, "remaining at the outer", o.Remaining, 9)
			check.Is(s, s.settle(ctx, "outer", 4), nil)
		}
		s.mount(s.outer, s.limit)
		s.serves(time.Second)
		s.outerHas(4, 1)
		pass(time.Second)
		check.Equal(s, "tokens at the inner", s.limit.used(), 0)
	}},
	{"OutcomeOf and Settle after the handler has returned", allFronts, rateFronts, 2, func(s *scene) {
		contexts := make(chan context.Context, 2)
		s.inHandler = func(ctx context.Context) { contexts <- ctx }
		s.mount(s.outer, s.limit)
		s.serves(time.Second)
		pass(time.Second)
		s.serves(time.Second) // It may reuse the memory of the first.
		ctx := <-contexts
		check.Is(s, ctx.Err(), context.Canceled)
		_, ok := s.outcomeOf(ctx, "outer")
		check.Equal(s, "there is an outcome", ok, true)
		check.Is(s, s.settle(ctx, "outer", 4), nil)
		s.outerHas(1+3, 1)
		check.Is(s, s.settle(<-contexts, "outer", 0), nil)
		s.outerHas(3, 1)
	}},
	{"a dry run", allFronts, nil, 3, func(s *scene) {
		var reports atomic.Int64
		s.limit.dryRun = func() { reports.Add(1) }
		s.mount(s.limit)
		for i := range int64(3) {
			s.serves(time.Second)
			check.Equal(s, "reports", reports.Load(), i)
		}
	}},
	{"a dry run does not wait", allFronts, nil, 2, func(s *scene) {
		s.limit.dryRun, s.limit.maxWait = func() {}, time.Minute
		s.mount(s.limit)
		s.serves(time.Second)
		s.serves(time.Second)
	}},
	{"a dry run refunds nothing at the outer", allFronts, allFronts, 2, func(s *scene) {
		s.limit.dryRun = func() {}
		s.mount(s.outer, s.limit)
		s.serves(time.Second)
		s.serves(time.Second)
		s.outerHas(2, 2)
	}},
	{"a panic in the handler", allFronts, allFronts, 1, func(s *scene) {
		s.inHandler = func(context.Context) { panics() }
		s.mount(s.outer, s.limit)
		s.breaks()
		s.outerHas(1, 0)
	}},
	{"a panic in OnRefusal", allFronts, allFronts, 1, func(s *scene) {
		s.limit.onRefusal = panics
		s.mount(s.outer, s.limit)
		s.serves(time.Second)
		s.breaks()
	}},
	{"a panic in DryRun", allFronts, allFronts, 1, func(s *scene) {
		s.limit.dryRun = panics
		s.mount(s.outer, s.limit)
		s.serves(time.Second)
		s.breaks()
	}},
	{"a panic in a gate's hook", rateFronts, allFronts, 0, func(s *scene) {
		s.limit.observe = panics
		s.mount(s.outer, s.limit)
		s.breaks()
	}},
	{"a refusal directly inside refunds the outer", allFronts, allFronts, 1, func(s *scene) {
		s.mount(s.outer, s.limit)
		s.serves(time.Second)
		s.refuses()
		s.outerHas(1, 1)
		check.Equal(s, "overloads at the outer", s.outer.places.Stats().Overloads, 0)
	}},
	{"a caller who gives up directly inside is refunded at the outer", allFronts, allFronts, 1, func(s *scene) {
		s.limit.maxWait = time.Minute
		s.mount(s.outer, s.limit)
		s.serves(time.Second)
		s.givesUp(100 * time.Millisecond)
		s.outerHas(1, 1)
	}},
	{"a refusal behind other middleware refunds nothing", allFronts, allFronts, 1, func(s *scene) {
		s.mount(s.outer, nil, s.limit)
		s.serves(time.Second)
		s.refuses()
		s.outerHas(2, 1)
	}},
	{"a refund goes as far as other middleware", allFronts, allFronts, 1, func(s *scene) {
		beyond, between := newLimit(oneGate, "beyond", 10), newLimit(layered, "between", 10)
		s.mount(beyond, nil, s.outer, between, s.limit)
		s.serves(time.Second)
		s.refuses()
		s.outerHas(1, 1)
		check.Equal(s, "tokens between and beyond", [2]int64{between.used(), beyond.used()}, [2]int64{1, 2})
	}},
}

func TestScenarios(t *testing.T) {
	for _, c := range scenarios {
		outers := c.outers
		if outers == nil {
			outers = []front{"nothing"}
		}
		for name, p := range protocols {
			for _, inner := range c.fronts {
				for _, outer := range outers {
					bubble(t, c.name+"/"+name+"/"+string(inner+" in "+outer), func(t *testing.T) {
						s := &scene{T: t, protocol: p, limit: newLimit(inner, "limit", 1), outer: newLimit(outer, "outer", 10)}
						c.run(s)
						s.calls.Wait()
						pass(time.Second)
						check.Equal(t, "handlers", s.ran.Load(), c.handlers)
						check.Equal(t, "places that are still held", s.limit.held()+s.outer.held(), 0)
					})
				}
			}
		}
	}
}

// Both limits have the name that each has by default.
func TestALimitInFlightHidesNoRateFromSettle(t *testing.T) {
	for name, p := range protocols {
		bubble(t, name, func(t *testing.T) {
			s := &scene{T: t, protocol: p, limit: newLimit(inFlight, "default", 1), outer: newLimit(oneGate, "default", 10)}
			s.inHandler = func(ctx context.Context) { check.Is(t, s.settle(ctx, "default", 4), nil) }
			s.mount(s.outer, s.limit)
			s.serves(time.Second)
			s.outerHas(4, 0)
			s.calls.Wait()
		})
	}
}
