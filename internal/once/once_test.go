package once

import (
	"sync"
	"sync/atomic"
	"testing"

	"github.com/pawl/pawl/internal/testkit/check"
)

// Flags of every count fill many blocks, so they lie across words and at the ends of blocks.
func TestEachFlagIsRaisedOnceAndAlone(t *testing.T) {
	const goroutines, each = 4, 640
	made := make([][]Flags, goroutines)
	var wg sync.WaitGroup
	for g := range made {
		wg.Go(func() {
			for i := range each {
				made[g] = append(made[g], New(1+i%64))
			}
		})
	}
	wg.Wait()
	var raised atomic.Int64
	for range goroutines {
		wg.Go(func() {
			for _, some := range made {
				for i, flags := range some {
					for flag := range 1 + i%64 {
						if flags.Raise(flag) {
							raised.Add(1)
						}
					}
				}
			}
		})
	}
	wg.Wait()
	check.Equal(t, "raised", raised.Load(), goroutines*each/64*(64*65/2))
}

func TestFlagsSeldomAllocate(t *testing.T) {
	check.Equal(t, "allocations", testing.AllocsPerRun(1000, func() { New(3).Raise(2) }), 0)
}
