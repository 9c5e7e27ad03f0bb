//go:build unix

package bench

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/failsafe-go/failsafe-go/bulkhead"
	"golang.org/x/sync/semaphore"

	"github.com/pawl/pawl/bench/internal/peer"
	"github.com/pawl/pawl/inflight"
	"github.com/pawl/pawl/internal/testkit/check"
)

func acquireAndEnd(l *inflight.Limiter) func() bool {
	ctx := context.Background()
	return func() bool {
		p, err := l.Acquire(ctx)
		p.Done()
		return err == nil
	}
}

// BenchmarkInFlight takes a place that is free, and gives it back.
func BenchmarkInFlight(b *testing.B) {
	for _, goroutines := range []int{1, 2} {
		b.Run("goroutines="+strconv.Itoa(goroutines), func(b *testing.B) {
			ctx, weighted, head := context.Background(), semaphore.NewWeighted(100), bulkhead.New[struct{}](100)
			allow(b, "pawl", goroutines, acquireAndEnd(check.Must(inflight.New(inflight.Config{Limit: 100}))))
			busy := check.Must(inflight.New(inflight.Config{Limit: 100}))
			check.Must(busy.Acquire(ctx)) // Beside other work, a permit needs a record from the pool.
			allow(b, "pawl-busy", goroutines, acquireAndEnd(busy))
			keyed := check.Must(inflight.NewKeyed(inflight.Config{Limit: 100}))
			allow(b, "pawl-keyed", goroutines, func() bool {
				p, err := keyed.Admit(ctx, inflight.Request{Key: "192.0.2.1"})
				p.Done()
				return err == nil
			})
			allow(b, "semaphore", goroutines, func() bool {
				err := weighted.Acquire(ctx, 1)
				weighted.Release(1)
				return err == nil
			})
			allow(b, "failsafe", goroutines, func() bool {
				err := head.AcquirePermit(ctx)
				head.ReleasePermit()
				return err == nil
			})
		})
	}
}

// placesPerKey is more than the goroutines of a benchmark, so that nobody is refused.
const placesPerKey = 4

func pawlByKey() func(key string) bool {
	ctx := context.Background()
	keyed := check.Must(inflight.NewKeyed(inflight.Config{Limit: placesPerKey, MaxKeys: million}))
	return func(key string) bool {
		p, err := keyed.Admit(ctx, inflight.Request{Key: key})
		p.Done()
		return err == nil
	}
}

// semaphoreByKey is a map with a read lock. It never forgets a key, and TryAcquire spares it a context.
func semaphoreByKey() func(key string) bool {
	var mu sync.RWMutex
	semaphores := map[string]*semaphore.Weighted{}
	add := func(key string) *semaphore.Weighted {
		mu.Lock()
		defer mu.Unlock()
		if semaphores[key] == nil {
			semaphores[key] = semaphore.NewWeighted(placesPerKey)
		}
		return semaphores[key]
	}
	return func(key string) bool {
		mu.RLock()
		s := semaphores[key]
		mu.RUnlock()
		if s == nil {
			s = add(key)
		}
		ok := s.TryAcquire(1)
		if ok {
			s.Release(1)
		}
		return ok
	}
}

func placesByKey(b *testing.B, name string, count, goroutines int, newTable func() (takeAndEnd func(key string) bool)) {
	impl(b, name, func(b *testing.B) {
		takeAndEnd, keys := newTable(), keysOf(uuid, count)
		for _, key := range keys {
			takeAndEnd(strings.Clone(key)) // A request's key never shares its bytes with the table's.
		}
		// Each goroutine starts at a key of its own, so that they do not move in step.
		requests := max(count, 1<<16)
		inTurn := keysOf(func(i int) string { return keys[(i+i/requests*count/goroutines)%count] }, requests*goroutines)
		replay(b, inTurn, goroutines, func(keys []string) (admitted int64) {
			for _, key := range keys {
				if takeAndEnd(key) {
					admitted++
				}
			}
			return admitted
		})
	})
}

// BenchmarkInFlightByKey takes a place for each of some known UUIDs in turn, and gives it back before the next.
// pawl times the first 16 permits of a key, so on a million keys a run of usual length measures timed permits.
func BenchmarkInFlightByKey(b *testing.B) {
	for _, count := range []int{1, 4096, million} {
		for _, goroutines := range []int{1, 2} {
			b.Run(fmt.Sprintf("keys=%d/goroutines=%d", count, goroutines), func(b *testing.B) {
				placesByKey(b, "pawl", count, goroutines, pawlByKey)
				placesByKey(b, "semaphore", count, goroutines, semaphoreByKey)
			})
		}
	}
}

func BenchmarkAdaptive(b *testing.B) {
	ctx, failsafe, vegas := context.Background(), peer.NewFailsafe(), peer.NewVegas()
	allow(b, "pawl", 1, acquireAndEnd(check.Must(inflight.New(inflight.Config{}))))
	allow(b, "failsafe", 1, func() bool {
		p, err := failsafe.AcquirePermit(ctx)
		p.Record()
		return err == nil
	})
	allow(b, "vegas", 1, func() bool {
		listener, ok := vegas.Acquire(ctx)
		listener.OnSuccess()
		return ok
	})
}
