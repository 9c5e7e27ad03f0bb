// Soak runs limiters, keys, timers, queues and overloaded lines together under load on the real clock.
// It fails if a promise is broken, or if the heap or the goroutines grow.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/pawl/pawl/internal/testkit/check"
)

const (
	samples = 30
	// The median of the last third may exceed that of the first by a quarter and by this much.
	heapSlack, goroutineSlack = 4 << 20, 32
)

// A load runs until ctx ends, and returns what it did. It calls broken for each promise that is.
type load func(ctx context.Context, broken func(format string, args ...any)) string

func main() {
	span := flag.Duration("for", 2*time.Minute, "how long to run")
	flag.Parse()
	log.SetFlags(0)
	if err := soak(*span, limiters, keys, timers, tasks, orderedTasks, overload); err != nil {
		log.Fatal(err)
	}
	fmt.Println("all promises held")
}

func soak(span time.Duration, loads ...load) error {
	idle := runtime.NumGoroutine()
	ctx, stop := context.WithCancelCause(context.Background())
	defer stop(nil)
	var once sync.Once
	var fault error
	broken := func(format string, args ...any) {
		once.Do(func() { fault = fmt.Errorf(format, args...) })
		stop(nil)
	}
	var running sync.WaitGroup
	for _, l := range loads {
		running.Go(func() { fmt.Println(l(ctx, broken)) })
	}
	var heap, goroutines []int64
	for start := time.Now(); len(heap) < samples && ctx.Err() == nil; {
		time.Sleep(span / samples)
		heap, goroutines = append(heap, check.Heap()), append(goroutines, int64(runtime.NumGoroutine()))
		fmt.Printf("%5.0fs %6.1f MB %4d goroutines\n", time.Since(start).Seconds(), float64(heap[len(heap)-1])/1e6, goroutines[len(heap)-1])
	}
	stop(nil)
	running.Wait()
	if fault != nil {
		return fault
	}
	time.Sleep(time.Second)
	if left := runtime.NumGoroutine() - idle; left > 0 {
		return fmt.Errorf("%d goroutines outlived their owners", left)
	}
	return errors.Join(flat("heap", heap, heapSlack), flat("goroutines", goroutines, goroutineSlack))
}

func flat(what string, values []int64, slack int64) error {
	median := func(third []int64) int64 { return slices.Sorted(slices.Values(third))[len(third)/2] }
	if first, last := median(values[:samples/3]), median(values[2*samples/3:]); last > first+first/4+slack {
		return fmt.Errorf("%s grew from %d to %d", what, first, last)
	}
	return nil
}

const callers = 3

// hammer has several goroutines repeat a step until ctx ends. They rest now and then, so that every load gets its turn.
func hammer(ctx context.Context, step func()) {
	var wg sync.WaitGroup
	for range callers {
		wg.Go(func() {
			for ctx.Err() == nil {
				for range 200 {
					step()
				}
				time.Sleep(time.Millisecond)
			}
		})
	}
	wg.Wait()
}
