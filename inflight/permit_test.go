package inflight_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl/inflight"
	"github.com/pawl/pawl/internal/testkit/check"
)

// ends has each way to end a permit. Each takes a copy.
var ends = []func(inflight.Permit){
	func(p inflight.Permit) { p.Done() },
	func(p inflight.Permit) { p.Overloaded() },
	func(p inflight.Permit) { p.Release() },
}

type countedGate interface {
	inflight.Gate
	Stats() inflight.Stats
}

// otherGate makes its permits with NewPermit, as leases do. It has 4 places, and no line.
type otherGate struct{ inFlight atomic.Int64 }

func (g *otherGate) Admit(context.Context, inflight.Request) (inflight.Permit, error) {
	if g.inFlight.Add(1) > 4 {
		g.inFlight.Add(-1)
		return inflight.Permit{}, inflight.ErrRefused
	}
	return inflight.NewPermit(func() { g.inFlight.Add(-1) }), nil
}

func (g *otherGate) Stats() inflight.Stats { return inflight.Stats{InFlight: int(g.inFlight.Load())} }

// onGatesOfFour runs a test on each kind of gate, with a limit of 4.
func onGatesOfFour(t *testing.T, test func(t *testing.T, g countedGate)) {
	fixed, adaptive := inflight.Config{Limit: 4}, inflight.Config{Min: 4, Max: 4}
	for name, newGate := range map[string]func() countedGate{
		"fixed":          func() countedGate { return limiter(fixed) },
		"adaptive":       func() countedGate { return limiter(adaptive) },
		"keyed":          func() countedGate { return check.Must(inflight.NewKeyed(fixed)) },
		"keyed adaptive": func() countedGate { return check.Must(inflight.NewKeyed(adaptive)) },
		"other":          func() countedGate { return new(otherGate) },
	} {
		t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, newGate()) }) })
	}
}

// admitAll takes every free place.
func admitAll(g inflight.Gate) (permits []inflight.Permit) {
	for {
		p, err := g.Admit(context.Background(), inflight.Request{})
		if err != nil {
			return permits
		}
		permits = append(permits, p)
	}
}

func TestCopiesOfAPermitShareOneEnd(t *testing.T) {
	onGatesOfFour(t, func(t *testing.T, g countedGate) {
		running := admitAll(g)
		for i := range 90 {
			ends[i%3](running[0])
			ends[i/3%3](running[0])
			running = append(running[1:], admitAll(g)...)
		}
		check.Equal(t, "running at once", len(running), 4)
	})
}

func TestCopiesThatRaceShareOneEnd(t *testing.T) {
	onGatesOfFour(t, func(t *testing.T, g countedGate) {
		var running atomic.Int64
		var callers sync.WaitGroup
		for range 6 {
			callers.Go(func() {
				for range check.Size(2000) {
					p, err := g.Admit(t.Context(), inflight.Request{MaxWait: time.Hour})
					if err != nil {
						continue
					}
					if running.Add(1) > 4 {
						t.Error("over the limit")
					}
					running.Add(-1)
					for _, end := range ends {
						callers.Go(func() { end(p) })
					}
				}
			})
		}
		callers.Wait()
		check.Equal(t, "in flight", g.Stats().InFlight, 0)
		check.Equal(t, "places", len(admitAll(g)), 4)
	})
}

func TestStaleCopyEndsNoLaterPermit(t *testing.T) {
	onGatesOfFour(t, func(t *testing.T, g countedGate) {
		var stale []inflight.Permit
		for range 2 {
			for range 300 {
				for _, p := range admitAll(g) {
					p.Done()
					stale = append(stale, p)
				}
			}
			running := admitAll(g)
			for i, p := range stale {
				ends[i%3](p)
			}
			check.Equal(t, "in flight", g.Stats().InFlight, 4)
			check.Equal(t, "overloads", g.Stats().Overloads, 0)
			for _, p := range running {
				p.Done()
			}
			check.Equal(t, "in flight at the end", g.Stats().InFlight, 0)
			time.Sleep(time.Hour) // A table forgets the key.
		}
	})
}

func TestCopyDoesNotEndThePermitOfTheNextInLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := limiter(inflight.Config{Limit: 1})
		first, served := check.Must(l.Acquire(t.Context())), make(chan inflight.Permit, 2)
		for range 2 {
			go func() { served <- check.Must(l.Acquire(t.Context())) }()
		}
		synctest.Wait()
		for _, end := range ends {
			end(first)
		}
		second := <-served
		check.Equal(t, "after the first", l.Stats(), inflight.Stats{Limit: 1, InFlight: 1, Waiting: 1})
		ends[1](second)
		ends[1](second)
		check.Equal(t, "after the second", l.Stats(), inflight.Stats{Limit: 1, InFlight: 1, Overloads: 1})
	})
}

func TestUntimedWorkInheritsNoStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := limiter(inflight.Config{Limit: 1})
		learn(l, ms)
		time.Sleep(30 * time.Second)
		learn(l, ms) // These are not timed. With the start of the last that was, each would seem to take 30 s.
		time.AfterFunc(ms, fill(l)[0].Done)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		check.Is(t, check.Error(l.Acquire(ctx)), nil)
	})
}

func TestPermitWithoutAReleaseIsHarmless(t *testing.T) {
	for _, end := range ends {
		check.Equal(t, "the panic", check.Panic(func() { end(inflight.NewPermit(nil)) }), "")
	}
}

func TestPermitsBesideOthersDoNotAllocate(t *testing.T) {
	l := limiter(inflight.Config{Limit: 2})
	check.Must(l.Acquire(t.Context()))
	check.Equal(t, "of a limiter", testing.AllocsPerRun(1000, func() { ends[0](check.Must(l.Acquire(t.Context()))) }), 0)
	check.Equal(t, "of another gate", testing.AllocsPerRun(1000, func() { ends[0](inflight.NewPermit(func() {})) }), 0)
}
