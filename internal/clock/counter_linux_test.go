//go:build (amd64 || arm64) && !purego

package clock

import (
	"math"
	"testing"
	"time"
)

// The counter's twin is the system clock. An emulator has a counter too, though the kernel does not vouch for it.
func TestCounterKeepsPaceWithTheSystemClock(t *testing.T) {
	narrowest := func() sample {
		best := takeSample()
		for range 100 {
			s := takeSample()
			if s.after < s.before || s.before < best.before {
				t.Fatalf("the counter ran backward: %+v after %+v", s, best)
			}
			if s.after-s.before < best.after-best.before {
				best = s
			}
		}
		return best
	}
	hertz := func() float64 {
		first := narrowest()
		time.Sleep(span)
		last := narrowest()
		return float64(last.after-first.after) / (last.time - first.time).Seconds()
	}
	if first, second := hertz(), hertz(); first < 1e6 || math.Abs(second/first-1) > 0.1 {
		t.Errorf("the counter ran at %.0f Hz, and then at %.0f Hz", first, second)
	}
}
