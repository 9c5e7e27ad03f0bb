//go:build unix

package redistest

import (
	"sync"
	"time"
)

// maxRunning keeps a load that the machine cannot serve from using up its memory.
const maxRunning = 150_000

// Offer starts calls at an even rate for a span, each on a goroutine of its own, and waits for them. As with real clients,
// the next call does not wait for an answer. It returns how many it made: fewer if the machine could not start them all in the span.
func Offer(perSecond int, span time.Duration, call func(i int)) (calls int) {
	var running sync.WaitGroup
	defer running.Wait()
	start, room := time.Now(), make(chan struct{}, maxRunning)
	for elapsed := time.Duration(0); elapsed < span; elapsed = time.Since(start) {
		// After a stall, it makes up for 5 ms at most in one go.
		for due := min(int(elapsed.Seconds()*float64(perSecond)), calls+perSecond/200+1); calls < due; calls++ {
			i := calls
			room <- struct{}{}
			running.Go(func() {
				defer func() { <-room }()
				call(i)
			})
		}
		time.Sleep(time.Millisecond)
	}
	return calls
}
