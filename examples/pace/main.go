// Pace submits a million tasks at once, and lets a limiter start them at a steady rate.
//
//	go run ./examples/pace -tasks 1000 -limit "200/s burst 1"
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"runtime"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/executor"
)

func main() {
	policy := pawl.GCRA(pawl.PerSecond(100_000), 1000)
	flag.Var(&policy, "limit", "the `policy` that paces the tasks")
	tasks := flag.Uint("tasks", 1_000_000, "how many tasks to submit")
	flag.Parse()
	if err := pace(policy, *tasks); err != nil {
		log.Fatal(err)
	}
}

func pace(policy pawl.Policy, tasks uint) error {
	limiter, err := pawl.New(policy)
	if err != nil {
		return err
	}
	e, err := executor.New(executor.Config{})
	if err != nil {
		return err
	}
	queue, err := e.NewQueue(executor.QueueConfig{Gate: limiter})
	if err != nil {
		return err
	}

	start := time.Now()
	for range tasks {
		if _, err := queue.Submit(func(context.Context) error { return nil }); err != nil {
			return err
		}
	}
	fmt.Printf("submitted %d tasks in %v, paced at %v\n", tasks, time.Since(start).Round(time.Millisecond), policy)

	_, err = e.Every(time.Second, func(context.Context) error {
		var memory runtime.MemStats
		runtime.ReadMemStats(&memory)
		stats := queue.Stats()
		fmt.Printf("%4.0fs %9d done %9d waiting %4d goroutines %5d MB\n",
			time.Since(start).Seconds(), stats.Succeeded, stats.Pending, runtime.NumGoroutine(), memory.HeapAlloc>>20)
		return nil
	})
	if err != nil {
		return err
	}

	interrupt, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if e.Wait(interrupt) != nil {
		fmt.Println("interrupted: dropping the tasks that still wait")
	}
	elapsed := time.Since(start)
	if _, err := e.Stop(context.Background()); err != nil {
		return err
	}
	stats := queue.Stats()
	fmt.Printf("ran %d and dropped %d in %v: %.0f a second\n",
		stats.Succeeded, stats.Dropped, elapsed.Round(time.Millisecond), float64(stats.Succeeded)/elapsed.Seconds())
	return nil
}
