package clock

import (
	"testing"
	"time"
)

// Warm returns a clock that is giving bounds from the counter.
func Warm(t *testing.T) *Clock {
	if !counterIsSound() {
		t.Skip("this system's clock is not kept by a cycle counter")
	}
	c := new(Clock)
	for c.Start(); c.Now() < time.Second; {
		if early, late := c.Bounds(); early != late {
			return c
		}
	}
	t.Skip("the system clock is too slow to read")
	return nil
}

// Slew sets an anchor whose counter is off by so many parts in a million, as it is when the system clock begins to slew.
func Slew(ppm int64) {
	current.mu.Lock()
	defer current.mu.Unlock()
	if a, _ := current.tracker.observe(takeSample()); a.life > 0 {
		a.speed = uint64(int64(a.speed) + int64(a.speed)*ppm/1e6)
		publish(a)
	}
}
