//go:build !linux

package precise

import "time"

// Alarm does nothing here: only Linux has timerfd.
type Alarm struct{}

// Set does nothing.
func (*Alarm) Set(time.Duration) {}

// Release does nothing.
func (*Alarm) Release() {}
