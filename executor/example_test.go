package executor_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/executor"
)

func ExampleQueue() {
	limiter, _ := pawl.New(pawl.GCRA(pawl.PerSecond(1000), 1))
	e, _ := executor.New(executor.Config{})
	q, _ := e.NewQueue(executor.QueueConfig{Gate: limiter, Concurrency: 1})
	for i := range 3 {
		if _, err := q.Submit(func(context.Context) error { fmt.Println("task", i); return nil }); err != nil {
			log.Fatal(err)
		}
	}
	if err := errors.Join(e.Wait(context.Background()), e.Shutdown(context.Background())); err != nil {
		log.Fatal(err)
	}
	// Output:
	// task 0
	// task 1
	// task 2
}

func ExampleMap() {
	parse := func(_ context.Context, text string) (int, error) { return strconv.Atoi(text) }
	fmt.Println(executor.Map(context.Background(), []string{"3", "1", "2"}, parse, executor.MapConfig{Workers: 2}))
	// Output: [3 1 2] <nil>
}

func ExampleExecutor_After() {
	e, err := executor.New(executor.Config{})
	if err != nil {
		log.Fatal(err)
	}
	attempts := 0
	flaky := func(context.Context) error {
		attempts++
		if attempts < 3 {
			return errors.New("not yet")
		}
		return nil
	}
	handle, err := e.After(time.Millisecond, flaky, executor.Retry(executor.Backoff{Attempts: 5, Base: time.Millisecond}))
	if err != nil {
		log.Fatal(err)
	}
	err = handle.Wait(context.Background())
	fmt.Println(err, "after", attempts, "attempts")
	if err := e.Shutdown(context.Background()); err != nil {
		log.Fatal(err)
	}
	// Output: <nil> after 3 attempts
}

func ExampleExecutor_Every() {
	e, err := executor.New(executor.Config{})
	if err != nil {
		log.Fatal(err)
	}
	var runs atomic.Int64
	third := make(chan struct{})
	handle, err := e.Every(time.Millisecond, func(context.Context) error {
		if runs.Add(1) == 3 {
			close(third)
		}
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	<-third
	handle.Cancel()
	fmt.Println("it has run three times;", e.Shutdown(context.Background()))
	// Output: it has run three times; <nil>
}
