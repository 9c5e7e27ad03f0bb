package clock_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl/executor"
	"github.com/pawl/pawl/internal/clock"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/internal/wheel"
)

func TestBoundsHoldThePresent(t *testing.T) {
	c := clock.Warm(t)
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for range check.Size(300_000) {
				before := c.Now()
				early, late := c.Bounds()
				if after := c.Now(); late < before || early > after || late < early || late-early > clock.Slack {
					t.Errorf("the bounds %v and %v were read between %v and %v", early, late, before, after)
					return
				}
			}
		})
	}
	wg.Wait()
}

func TestClockThatIsReadOnceUsesTheAnchorOfOthers(t *testing.T) {
	clock.Warm(t)
	clocks := make([]clock.Clock, 10_000)
	for i := range clocks {
		clocks[i].Start()
	}
	for i := range clocks {
		if early, late := clocks[i].Bounds(); early != late {
			return
		}
	}
	clock.Warm(t) // The counter may have been distrusted for a moment.
	for i := range clocks {
		if early, late := clocks[i].Bounds(); early != late {
			return
		}
	}
	t.Error("every clock read the system clock")
}

func TestSimulatedTimeIsExact(t *testing.T) {
	clock.Warm(t)
	synctest.Test(t, func(t *testing.T) {
		var c clock.Clock
		c.Start()
		for i := range time.Duration(1000) {
			early, late := c.Bounds()
			check.Same(t, "bounds", []time.Duration{early, late}, i, i)
			time.Sleep(time.Nanosecond)
		}
	})
}

const chronySlew = 83_333

func TestDeadlineIsNotEarlyWhenASlewBegins(t *testing.T) {
	clock.Warm(t)
	defer clock.Slew(0)
	for _, tick := range []time.Duration{time.Microsecond, time.Millisecond} {
		c := check.Must(wheel.NewClock(tick))
		for i := range 100_000 {
			if i%2000 == 0 {
				clock.Slew(-2 * chronySlew)
			}
			due := c.Now() + time.Second
			if _, at := c.After(time.Second); at < due {
				t.Fatalf("with a tick of %v, a deadline is %v early", tick, due-at)
			}
		}
	}
}

// The executor's workers fire timers too, and they go by the counter.
func TestTaskIsNotEarlyWhenASlewBegins(t *testing.T) {
	clock.Warm(t)
	defer clock.Slew(0)
	e := check.Must(executor.New(executor.Config{Tick: time.Microsecond, Workers: 1}))
	var early atomic.Int64
	for range 100 {
		var timed sync.WaitGroup
		var over atomic.Bool
		var busy executor.Task
		busy = func(context.Context) error {
			if !over.Load() {
				check.Must(e.Submit(busy))
			}
			return nil
		}
		check.Must(e.Submit(busy))
		for i := range time.Duration(20) {
			delay := 500*time.Microsecond + i*10*time.Microsecond
			due := time.Now().Add(delay)
			timed.Add(1)
			check.Must(e.After(delay, func(context.Context) error {
				defer timed.Done()
				if i == 0 {
					clock.Slew(2 * chronySlew)
				}
				if time.Now().Before(due) {
					early.Add(1)
				}
				return nil
			}))
		}
		timed.Wait()
		over.Store(true)
	}
	check.Is(t, e.Wait(t.Context()), nil)
	check.Equal(t, "early tasks", early.Load(), 0)
}
