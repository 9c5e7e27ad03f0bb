package timerwheel_test

import (
	"fmt"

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
