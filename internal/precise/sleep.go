// Package precise makes runtime timers fire on time below a millisecond.
//
// An idle Go process on Linux sleeps in whole milliseconds. The runtime timer stays the wake-up, so
// testing/synctest works as usual; a kernel timer set for the same instant only rouses the poller.
package precise

import (
	"context"
	"time"
)

// Sleep waits for d, or until ctx ends. It reports whether d passed.
func Sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	var alarm Alarm
	alarm.Set(d)
	defer alarm.Release()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}
