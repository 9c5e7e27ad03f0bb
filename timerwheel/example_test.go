package timerwheel_test

import (
	"fmt"
	"log"
	"time"

	"github.com/pawl/pawl/timerwheel"
)

func ExampleWheel() {
	var w timerwheel.Wheel[string]
	w.Add(5000, "later")
	w.Add(20, "sooner")
	for w.Len() > 0 {
		now := w.Next() // A real loop would sleep until then.
		if value, ok := w.Advance(now); ok {
			fmt.Println(now, value)
		}
	}
	// Output:
	// 20 sooner
	// 5000 later
}

func ExampleScheduler() {
	s, err := timerwheel.NewScheduler(timerwheel.Config{})
	if err != nil {
		log.Fatal(err)
	}
	fired := make(chan struct{})
	timer, err := s.AfterFunc(time.Hour, func() { close(fired) })
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(timer.Reschedule(time.Millisecond))
	<-fired
	fmt.Println(timer.Stop())
	s.Close()
	// Output:
	// true
	// false
}
