package wheel

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl/internal/testkit/check"
)

func TestBigSlotIsSpreadAheadInBoundedSteps(t *testing.T) {
	const count, deadline = 100 * batch, 3 * lapSlots * lapSlots
	var w Wheel[int, struct{}]
	for i := range count {
		w.Add(deadline, i)
	}
	steps := map[int64]int{}
	for w.Next() < deadline {
		now := w.Next()
		steps[now]++
		if steps[now] == 2 {
			w.Add(now, -1)
			probe, _ := w.Advance(now)
			check.Equal(t, "a near timer goes ahead of the spreading", probe, -1)
		}
		w.Advance(now)
	}
	check.Equal(t, "steps a span of level 2 ahead", steps[deadline-lapSlots*lapSlots] >= count/batch, true)
	check.Equal(t, "steps a span of level 1 ahead", steps[deadline-lapSlots] >= count/batch, true)
	for i := range count {
		value, _ := w.Advance(deadline)
		check.Equal(t, "each call at the deadline fires", value, i)
	}
}

// countingLock counts the wake-ups of a driver, which takes the lock once for each.
type countingLock struct {
	sync.Mutex
	wakeUps int
}

func (l *countingLock) Lock() {
	l.Mutex.Lock()
	l.wakeUps++
}

func TestDriverSleepsUntilItHasWork(t *testing.T) {
	for want, arm := range map[int]func(*Driver[int, struct{}]){
		0: func(*Driver[int, struct{}]) {},
		1: func(d *Driver[int, struct{}]) {
			i := d.Schedule(0, time.Hour, 0)
			d.Reschedule(i, 0, 50*time.Millisecond)
			d.Remove(i)
		},
		4: func(d *Driver[int, struct{}]) { d.Schedule(0, time.Hour, 0) },
	} {
		synctest.Test(t, func(t *testing.T) {
			var lock countingLock
			var d Driver[int, struct{}]
			d.Init(check.Must(NewClock(0)), &lock, func(int) {})
			lock.Mutex.Lock()
			arm(&d)
			lock.Unlock()
			time.Sleep(24 * time.Hour)
			synctest.Wait()
			check.Equal(t, "wake-ups", lock.wakeUps, want)
		})
	}
}

func TestStaleReadingLosesNoTimer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var lock sync.Mutex
		var d Driver[int, struct{}]
		var fired []int
		d.Init(check.Must(NewClock(0)), &lock, func(value int) {
			fired = append(fired, value)
			if value == 1 {
				d.Schedule(9*time.Millisecond, 11*time.Millisecond, 3) // This caller read the clock a tick ago.
			}
		})
		lock.Lock()
		d.Schedule(0, 10*time.Millisecond, 1)
		d.Schedule(0, 10*time.Millisecond, 2)
		lock.Unlock()
		time.Sleep(time.Second)
		synctest.Wait()
		check.Same(t, "fired", fired, 1, 2, 3)
	})
}
