package pawl_test

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
)

// These tests press on one narrow race each, on the real clock. interleaving_test.go has those that can be scheduled.

// together runs a function on several goroutines, which all start at once.
func together(goroutines int, run func(i int)) {
	var ready atomic.Int64
	var wg sync.WaitGroup
	for i := range goroutines {
		wg.Go(func() {
			for ready.Add(1); ready.Load() < int64(goroutines); {
				runtime.Gosched()
			}
			run(i)
		})
	}
	wg.Wait()
}

// The bucket refills in 10 ns, so the loser of a race holds a reading at which it is empty.
func TestLoserOfARaceIsNotRefusedOnItsOldReading(t *testing.T) {
	same, last := 0, time.Now()
	for range 1000 {
		if now := time.Now(); now.Sub(last) > 0 {
			last = now
		} else {
			same++
		}
	}
	if same > 900 {
		t.Skip("this system's clock stands still for long enough to empty the bucket")
	}
	l := check.Must(pawl.New(pawl.GCRA(pawl.PerSecond(1e10), 100)))
	var refused atomic.Int64
	together(4, func(int) {
		for range check.Size(80_000) {
			if !l.Allow() {
				refused.Add(1)
			}
		}
	})
	check.Equal(t, "refused", refused.Load(), 0)
}

func TestShardsThatRaceForTheLastPlaceKeepToMaxKeys(t *testing.T) {
	const maxKeys = 12_000
	k := check.Must(pawl.NewKeyed[int](pawl.GCRA(pawl.PerHour(1), 1), pawl.MaxKeys(maxKeys)))
	for key := range maxKeys - 1 {
		k.Allow(key)
	}
	var over atomic.Int64
	together(4, func(i int) {
		for try := range check.Size(30_000) {
			if key := -1 - i - 4*(try%16); k.Allow(key) {
				if k.Len() > maxKeys {
					over.Add(1)
				}
				k.Reset(key)
			}
		}
	})
	check.Equal(t, "times above MaxKeys", over.Load(), 0)
}
