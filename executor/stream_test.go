package executor_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/executor"
	"github.com/pawl/pawl/internal/testkit/check"
)

// endless yields a value for ever, and counts.
func endless[T any](value T, read *atomic.Int64) iter.Seq[T] {
	return func(yield func(T) bool) {
		for read.Add(1); yield(value); {
			read.Add(1)
		}
	}
}

func TestStreamKeepsOrderAndGoesOnPastErrors(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate := gateFunc(func(_ context.Context, r pawl.Request) (pawl.Decision, error) {
			if r.Key == "down" {
				return pawl.Decision{}, errBoom
			}
			return pawl.Decision{Allowed: r.Key != "never", Never: r.Key == "never"}, nil
		})
		items, wants := []string{"slow", "fails", "panics", "exits", "down", "never", "fast"}, []error{nil, errBoom, errBoom, nil, executor.ErrGate, pawl.ErrNever, nil}
		var results []string
		for result, err := range executor.MapStream(t.Context(), slices.Values(items), func(_ context.Context, item string) (string, error) {
			switch item {
			case "slow":
				time.Sleep(time.Second)
			case "fails":
				return item, errBoom
			case "panics":
				panic(errBoom)
			case "exits":
				runtime.Goexit()
			}
			return item, nil
		}, executor.StreamConfig[string]{Workers: 2, Gate: gate, Key: func(item string) string { return item }}) {
			if failure, ok := errors.AsType[*executor.TaskError](err); ok {
				result += fmt.Sprint(failure.Tag, failure.Key)
			}
			if want := wants[len(results)]; want != nil {
				check.Is(t, err, want)
			}
			results = append(results, result)
		}
		check.Same(t, "results", results, "slow", "1fails", "2panics", "3exits", "4down", "5never", "fast")
	})
}

func TestStreamItemThatWaitsForItsKeyTakesNoWorker(t *testing.T) {
	eachKeyedGate(t, "100/s burst 1", executor.Config{}, func(t *testing.T, r *rig, gate pawl.Gate) {
		var starts []time.Duration
		for at := range executor.MapStream(t.Context(), slices.Values([]string{"a", "a", "a", "b"}), func(context.Context, string) (time.Duration, error) {
			return r.elapsed().Truncate(ms), nil
		}, executor.StreamConfig[string]{Workers: 1, Gate: gate, Key: func(item string) string { return item }}) {
			starts = append(starts, at)
		}
		check.Same(t, "starts", starts, 0, 10*ms, 20*ms, 0)
	})
}

func TestLeavingAStreamStopsItsWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var read, calls atomic.Int64
		start := time.Now()
		for range executor.MapStream(t.Context(), endless(time.Second, &read), func(ctx context.Context, d time.Duration) (time.Duration, error) {
			calls.Add(1)
			return sleepFor(ctx, d)
		}, executor.StreamConfig[time.Duration]{Workers: 2}) {
			time.Sleep(500 * ms)
			break
		}
		check.Same(t, "items read, and calls", []int64{read.Load(), calls.Load()}, 16, 4)
		check.Equal(t, "it waited for the cancelled calls", time.Since(start), 1501*ms)
	})
}

func TestStreamYieldsWhileItsSourceWaitsAndEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		start := time.Now()
		var got []string
		for _, err := range executor.MapStream(ctx, func(yield func(time.Duration) bool) {
			yield(time.Second)
			<-ctx.Done()
		}, sleepFor, executor.StreamConfig[time.Duration]{}) {
			got = append(got, fmt.Sprint(time.Since(start), " ", err))
		}
		check.Same(t, "what came", got, "1s <nil>", "1h0m0s context deadline exceeded")
	})
}

// slowToTell is a context whose end reaches those made from it late.
type slowToTell struct{ context.Context }

func (slowToTell) Value(any) any { return nil }

func (slowToTell) AfterFunc(func()) func() bool { return func() bool { return true } }

func TestStreamWhoseSourceEndsWithItsContextIsNotTakenForWhole(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var last error
	for _, err := range executor.MapStream(slowToTell{ctx}, func(func(time.Duration) bool) { cancel() }, sleepFor, executor.StreamConfig[time.Duration]{}) {
		last = err
	}
	check.Is(t, last, context.Canceled)
}

func TestLeavingAStreamDoesNotHangOnABlockedSource(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, input, wantsMore := time.Now(), make(chan time.Duration), make(chan bool)
		keys := 0
		for range executor.MapStream(t.Context(), func(yield func(time.Duration) bool) {
			yield(0)
			wantsMore <- yield(<-input)
		}, sleepFor, executor.StreamConfig[time.Duration]{Key: func(time.Duration) string { keys++; return "" }}) {
			synctest.Wait()
			break
		}
		check.Equal(t, "the loop's end", time.Since(start) <= 101*ms, true)
		input <- 0
		check.Equal(t, "the source goes on", <-wantsMore, false)
		check.Equal(t, "calls of Key", keys, 1)
	})
}

func TestCancelledStreamSpendsNoPermit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		limit := limiter("1/s burst 1")
		for range executor.MapStream(ctx, endless(time.Duration(0), new(atomic.Int64)), sleepFor, executor.StreamConfig[time.Duration]{Workers: 8, Gate: limit}) {
			cancel()
			time.Sleep(5500 * ms)
			check.Equal(t, "tokens", limit.Peek().Remaining, 1)
		}
	})
}

func TestStreamPassesOnAPanicOfItsSourceAndRefusesBadInput(t *testing.T) {
	first := func(items iter.Seq[time.Duration], workers int) error {
		for _, err := range executor.MapStream(t.Context(), items, sleepFor, executor.StreamConfig[time.Duration]{Workers: workers}) {
			return err
		}
		return nil
	}
	check.Equal(t, "the panic", check.Panic(func() { _ = first(func(func(time.Duration) bool) { panic("torn") }, 0) }), "panic: torn")
	check.Is(t, first(nil, 0), pawl.ErrInvalid, "nil")
	check.Is(t, first(slices.Values([]time.Duration{0}), -1), pawl.ErrInvalid, "Workers")
}

func TestStreamKeepsNoResult(t *testing.T) {
	var read atomic.Int64
	left, before := check.Size(200_000), check.Heap()
	for range executor.MapStream(t.Context(), endless(0, &read), func(context.Context, int) ([]byte, error) { return make([]byte, 100), nil }, executor.StreamConfig[int]{Workers: 8}) {
		left--
		if left == 0 {
			check.Equal(t, "under 1 MB is in use", check.Heap()-before < 1<<20, true)
			break
		}
	}
}

func TestEachItemThatAStreamReadsIsYieldedOrHandedBack(t *testing.T) {
	for _, leaves := range []bool{false, true} {
		for _, given := range []int{5, 100} {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				input, seen := make(chan int, 101), make(chan int, 101)
				for i := range given {
					input <- i
				}
				source := func(yield func(int) bool) {
					for more := true; more; {
						more = yield(<-input)
					}
				}
				for i, err := range executor.MapStream(ctx, source, func(_ context.Context, i int) (int, error) { return i, nil },
					executor.StreamConfig[int]{Workers: 2, Unfinished: func(i int, begun bool) {
						check.Equal(t, "begun", begun, i < given)
						seen <- i
					}}) {
					if err != nil {
						continue
					}
					seen <- i
					synctest.Wait()
					if i == 2 && leaves {
						break
					} else if i == 2 {
						cancel()
					}
				}
				input <- given
				synctest.Wait()
				check.Equal(t, "items seen and unread", len(seen)+len(input), given+1)
				for i := range len(seen) {
					check.Equal(t, "item", <-seen, i)
				}
			})
		}
	}
}

func TestPanicOfASourceHidesNoneOfTheLoop(t *testing.T) {
	check.Equal(t, "the panic", check.Panic(func() {
		for range executor.MapStream(t.Context(), func(yield func(time.Duration) bool) {
			yield(0)
			panic("source")
		}, sleepFor, executor.StreamConfig[time.Duration]{}) {
			panic("body")
		}
	}), "body")
}

func TestStreamHandsBackTheItemWhoseKeyOrCostPanics(t *testing.T) {
	for _, c := range []executor.StreamConfig[int]{
		{Key: func(i int) string { return []string{"a", "b"}[i] }},
		{Cost: func(i int) int64 { return []int64{1, 1}[i] }},
	} {
		synctest.Test(t, func(t *testing.T) {
			var yielded, unfinished []int
			c.Unfinished = func(i int, _ bool) { unfinished = append(unfinished, i) }
			defer func() {
				_, panicked := recover().(*executor.PanicError)
				check.Equal(t, "panicked", panicked, true)
				check.Same(t, "yielded", yielded, 0, 1)
				check.Same(t, "unfinished", unfinished, 2)
			}()
			for i := range executor.MapStream(t.Context(), slices.Values([]int{0, 1, 2, 3}), func(_ context.Context, i int) (int, error) { return i, nil }, c) {
				yielded = append(yielded, i)
			}
		})
	}
}

func TestKeyThatWaitsDoesNotFillAStreamWithDefaultWorkers(t *testing.T) {
	eachKeyedGate(t, "100/s burst 1", executor.Config{}, func(t *testing.T, r *rig, gate pawl.Gate) {
		var lastStart time.Duration
		for at := range executor.MapStream(t.Context(), slices.Values(append(slices.Repeat([]string{"a"}, 2000), "b")), func(context.Context, string) (time.Duration, error) {
			return r.elapsed().Truncate(ms), nil
		}, executor.StreamConfig[string]{Gate: gate, Key: func(item string) string { return item }}) {
			lastStart = at
		}
		check.Equal(t, "the start of b", lastStart, 0)
	})
}
