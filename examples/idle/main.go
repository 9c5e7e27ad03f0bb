// Idle keeps an idle timeout for each of a million simulated connections. Half of them keep talking, and the others are closed.
package main

import (
	"flag"
	"fmt"
	"log"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl/timerwheel"
)

const timeout = 2 * time.Second

type connection struct {
	idle   timerwheel.Timer
	closed atomic.Bool
}

// close runs on the wheel's goroutine, so it must not block. On a real net.Conn, SetDeadline(time.Now()) wakes the reader to close it.
func (c *connection) close() { c.closed.Store(true) }

// received is called for each message. It reports false if the timeout came first.
func (c *connection) received() bool { return c.idle.Reschedule(timeout) }

func main() {
	count := flag.Uint("connections", 1_000_000, "how many connections to keep")
	flag.Parse()
	if err := serve(make([]connection, *count)); err != nil {
		log.Fatal(err)
	}
}

func serve(connections []connection) error {
	wheel, err := timerwheel.NewScheduler(timerwheel.Config{Tick: 10 * time.Millisecond})
	if err != nil {
		return err
	}
	defer wheel.Close()
	start := time.Now()
	for i := range connections {
		c := &connections[i]
		c.idle, err = wheel.AfterFunc(timeout, c.close)
		if err != nil {
			return err
		}
	}
	for range 6 {
		time.Sleep(timeout / 4)
		messages, closed := 0, 0
		for i := range connections {
			if c := &connections[i]; i%2 == 0 && c.received() {
				messages++
			} else if c.closed.Load() {
				closed++
			}
		}
		var memory runtime.MemStats
		runtime.ReadMemStats(&memory)
		fmt.Printf("%4.1fs %8d messages %8d open %8d closed %4d MB\n", time.Since(start).Seconds(), messages, wheel.Len(), closed, memory.HeapAlloc>>20)
	}
	return nil
}
