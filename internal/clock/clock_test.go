package clock

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl/internal/check"
)

// warm returns a clock that is giving bounds from the counter.
func warm(t *testing.T) *Clock {
	if !counterIsSound() {
		t.Skip("this system's clock is not kept by a cycle counter")
	}
	c := new(Clock)
	for c.Start(); c.Now() < 10*time.Second; {
		if early, late := c.Bounds(); early != late {
			return c
		}
	}
	t.Skip("the system clock is too slow to read, or is being slewed")
	return nil
}

func TestBoundsHoldThePresent(t *testing.T) {
	c := warm(t)
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for range 300_000 {
				before := c.Now()
				early, late := c.Bounds()
				if after := c.Now(); late < before || early > after || late < early || late-early > Slack {
					t.Errorf("the bounds %v and %v were read between %v and %v", early, late, before, after)
					return
				}
			}
		})
	}
	wg.Wait()
}

func TestCounterThatStraysIsGivenUp(t *testing.T) {
	c := warm(t)
	defer nanosPerCycle.Store(nanosPerCycle.Load())
	for tries := 0; tries < 1000 && calibrated(); tries++ {
		early, late := c.offsets()
		c.early.Store(int64(early + time.Millisecond))
		c.late.Store(int64(late + time.Millisecond + Slack))
		c.Bounds()
	}
	for range 1000 {
		early, late := c.Bounds()
		check.Equal(t, "distance between the bounds", late-early, 0)
	}
}

func TestSimulatedTimeIsExact(t *testing.T) {
	warm(t)
	synctest.Test(t, func(t *testing.T) {
		var c Clock
		c.Start()
		for i := range time.Duration(1000) {
			early, late := c.Bounds()
			check.Same(t, "bounds", []time.Duration{early, late}, i, i)
			time.Sleep(time.Nanosecond)
		}
	})
}
