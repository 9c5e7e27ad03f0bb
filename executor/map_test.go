package executor_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/executor"
	"github.com/pawl/pawl/internal/testkit/check"
)

func sleepFor(ctx context.Context, d time.Duration) (time.Duration, error) {
	if d < 0 {
		time.Sleep(-d)
		panic(errBoom)
	}
	select {
	case <-time.After(d):
		return d, nil
	case <-ctx.Done():
		time.Sleep(ms) // Cleaning up takes a while.
		return 0, ctx.Err()
	}
}

func TestMapKeepsOrderAndWorksInWaves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		items := []time.Duration{5500, 4500, 5200, 4800, 5000, 4600, 5400, 5100, 4900, 5300}
		for i := range items {
			items[i] *= ms
		}
		var progress []int
		start := time.Now()
		results := check.Must(executor.Map(t.Context(), items, sleepFor, executor.MapConfig{
			Workers: 5, Progress: func(done int) { progress = append(progress, done) },
		}))
		check.Same(t, "results", results, items...)
		check.Same(t, "progress", progress, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10)
		check.Equal(t, "elapsed", time.Since(start), 10800*ms)
	})
}

func TestMapIsPaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		check.Must(executor.Map(t.Context(), make([]time.Duration, 11), sleepFor, executor.MapConfig{Gate: limiter("10/s burst 1")}))
		check.Equal(t, "elapsed", time.Since(start), time.Second)
	})
}

func TestMapStopsAtTheFirstFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		items := []time.Duration{ms, time.Hour, -10 * ms, ms, ms, ms, ms, ms}
		results, err := executor.Map(t.Context(), items, sleepFor, executor.MapConfig{Workers: 2})
		check.Is(t, err, errBoom)
		failure, _ := errors.AsType[*executor.TaskError](err)
		check.Equal(t, "index", failure.Tag, 2)
		check.Same(t, "results", results, ms)
		check.Equal(t, "it waited for the cancelled call", time.Since(start), 12*ms)
	})
}

func TestMapOfAnEndlessIteratorStopsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 2500*ms)
		defer cancel()
		read := 0
		results, err := executor.MapSeq(ctx, func(yield func(time.Duration) bool) {
			for more := true; more; more = yield(time.Second) {
				read++
			}
		}, sleepFor, executor.MapConfig{Workers: 3})
		check.Equal(t, "error", err, context.DeadlineExceeded)
		check.Same(t, "results and items read", []int{len(results), read}, 6, 13)
	})
}

func TestMapRefusesBadInput(t *testing.T) {
	check.Is(t, check.Error(executor.Map[int, int](t.Context(), nil, nil, executor.MapConfig{})), pawl.ErrInvalid, "nil")
	check.Is(t, check.Error(executor.Map(t.Context(), nil, sleepFor, executor.MapConfig{Workers: -1})), pawl.ErrInvalid, "Workers")
	check.Is(t, check.Error(executor.Map(t.Context(), nil, sleepFor, executor.MapConfig{Retry: executor.Backoff{Base: ms}})), pawl.ErrInvalid, "Attempts")
	negative := executor.MapConfig{Cost: func(int) int64 { return -1 }}
	check.Is(t, check.Error(executor.Map(t.Context(), []time.Duration{0}, sleepFor, negative)), pawl.ErrInvalid, "Cost")
}

func TestMapSeqWhoseSourceEndsWithItsContextIsNotTakenForWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		results, err := executor.MapSeq(ctx, func(yield func(time.Duration) bool) {
			yield(0)
			synctest.Wait()
			cancel()
		}, sleepFor, executor.MapConfig{})
		check.Equal(t, "results", len(results), 1)
		check.Is(t, err, context.Canceled)
	})
}

func TestMapHasAsManyWorkersAsItsGateNeeds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		check.Must(executor.Map(t.Context(), slices.Repeat([]time.Duration{200 * ms}, 501), sleepFor, executor.MapConfig{Gate: limiter("100/s burst 1")}))
		check.Equal(t, "elapsed", time.Since(start), 5200*ms)
	})
}

func TestMapItemsHaveCostsRetriesAndTimeouts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limit, calls := limiter("0/s burst 100"), 0
		results, err := executor.Map(t.Context(), []time.Duration{ms, time.Hour}, func(ctx context.Context, d time.Duration) (time.Duration, error) {
			calls++
			return sleepFor(ctx, d)
		}, executor.MapConfig{
			Workers: 1, Gate: limit, Cost: func(index int) int64 { return int64(1 + 9*index) }, Retry: executor.Backoff{Attempts: 3}, Timeout: time.Second,
		})
		check.Is(t, err, context.DeadlineExceeded)
		check.Same(t, "results, calls and tokens", []int{len(results), calls, int(limit.Peek().Remaining)}, 1, 4, 69)
	})
}

func TestMapKeepsItsRateWhileItemsWaitForARetry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		items, start := make([]*bool, 1000), time.Now()
		for i := range items {
			items[i] = new(i%10 == 0)
		}
		_, err := executor.Map(t.Context(), items, func(_ context.Context, fails *bool) (int, error) {
			if *fails {
				*fails = false
				return 0, after(5 * time.Second)
			}
			return 0, nil
		}, executor.MapConfig{Gate: limiter("100/s burst 1"), Retry: executor.Backoff{Attempts: 2}})
		check.Is(t, err, nil)
		if took := time.Since(start); took > 16*time.Second {
			t.Errorf("took %v, want 11 s for the permits and at most 5 s for the last retry", took)
		}
	})
}

func TestItemThatIsPutBackTakesNoWorker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, wasPutBack := time.Now(), false
		ends := check.Must(executor.Map(t.Context(), []bool{true, false}, func(_ context.Context, waits bool) (time.Duration, error) {
			if waits && !wasPutBack {
				wasPutBack = true
				return 0, executor.PutBack(time.Second)
			}
			return time.Since(start), nil
		}, executor.MapConfig{Workers: 1}))
		check.Same(t, "ends", ends, time.Second, 0)
	})
}
