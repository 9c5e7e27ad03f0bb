//go:build unix

package bench

import (
	"context"
	"strconv"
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
