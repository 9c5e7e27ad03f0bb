package atomic_test

import (
	"fmt"
	"log"
	"time"

	"github.com/pawl/pawl/atomic"
)

func ExampleCounter() {
	meter, err := atomic.GCRA(10, time.Second, 2)
	if err != nil {
		log.Fatal(err)
	}
	counter := &atomic.Counter{Meter: meter}
	fmt.Println(counter.Take(0, 2), counter.Take(99*time.Millisecond, 1))
	fmt.Println("the next token comes at", meter.Earliest(counter.Word.Load(), 1))
	// Output:
	// true false
	// the next token comes at 100ms
}
