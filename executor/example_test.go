package executor_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"strconv"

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
