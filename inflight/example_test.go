package inflight_test

import (
	"context"
	"fmt"

	"github.com/pawl/pawl/inflight"
)

func ExampleLimiter() {
	uploads, err := inflight.New(inflight.Config{Limit: 1})
	if err != nil {
		panic(err)
	}
	first, _ := uploads.TryAcquire()
	_, ok := uploads.TryAcquire()
	fmt.Println("a second:", ok)
	first.Done()
	next, err := uploads.Acquire(context.Background())
	defer next.Done()
	fmt.Println("the next:", err)
	// Output:
	// a second: false
	// the next: <nil>
}
