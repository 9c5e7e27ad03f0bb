package recipes

import (
	"math"
	"time"

	"github.com/pawl/pawl"
)

// WorkqueueLimiter stands for client-go's workqueue.TypedBucketRateLimiter, whose limiter is one of x/time/rate.
type WorkqueueLimiter[T comparable] struct{ Limiter *pawl.Limiter }

// When books a permit, and returns how long the item must wait for it.
func (w WorkqueueLimiter[T]) When(T) time.Duration {
	if r := w.Limiter.Reserve(1, math.MaxInt64); r.Allowed {
		return r.Delay
	}
	return math.MaxInt64 // No permit will come, as at a rate of 0.
}

// NumRequeues is 0, as the limit is not the item's own.
func (WorkqueueLimiter[T]) NumRequeues(T) int { return 0 }

// Forget has nothing to forget.
func (WorkqueueLimiter[T]) Forget(T) {}
