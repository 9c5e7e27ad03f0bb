package recipes

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/client-go/util/workqueue"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
)

// reconcile has 300 items each fail twice under a controller's usual pair of limiters, and returns the times of all their runs in a minute.
func reconcile(t *testing.T, overall func() workqueue.TypedRateLimiter[int]) (runs []time.Duration) {
	synctest.Test(t, func(*testing.T) {
		backoff := workqueue.NewTypedItemExponentialFailureRateLimiter[int](5*time.Millisecond, 1000*time.Second)
		queue, start := workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedMaxOfRateLimiter(backoff, overall())), time.Now()
		time.AfterFunc(time.Minute+time.Millisecond, queue.ShutDown)
		for item := range 300 {
			queue.Add(item)
		}
		for item, ended := queue.Get(); !ended; item, ended = queue.Get() {
			runs = append(runs, time.Since(start).Round(time.Microsecond)) // x/time/rate has floats.
			if queue.NumRequeues(item) < 2 {
				queue.AddRateLimited(item)
			} else {
				queue.Forget(item)
			}
			queue.Done(item)
		}
	})
	return runs
}

func TestWorkqueueRunsAtTheTimesOfItsOwnLimiter(t *testing.T) {
	for _, c := range []struct {
		perSecond float64
		runs      int
	}{{10, 900}, {0.5, 430}, {0, 400}} {
		ours := reconcile(t, func() workqueue.TypedRateLimiter[int] {
			return WorkqueueLimiter[int]{check.Must(pawl.New(pawl.GCRA(check.Must(pawl.FloatRate(c.perSecond)), 100)))}
		})
		theirs := reconcile(t, func() workqueue.TypedRateLimiter[int] {
			return &workqueue.TypedBucketRateLimiter[int]{Limiter: rate.NewLimiter(rate.Limit(c.perSecond), 100)}
		})
		check.Equal(t, fmt.Sprint("runs at ", c.perSecond), len(ours), c.runs)
		check.Same(t, fmt.Sprint("times at ", c.perSecond), ours, theirs...)
	}
}
