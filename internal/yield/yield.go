// Package yield marks the points at which a test may switch from one goroutine to another, so that it can choose their interleaving.
//
// The points exist only under the race detector. Guard each with [Enabled], and other builds contain no trace of it.
// Package testkit/interleave is the scheduler.
package yield

import "sync/atomic"

// Scheduler is called at each point. If waiting is set, the caller can make no progress until another goroutine has.
type Scheduler func(waiting bool)

var scheduler atomic.Pointer[Scheduler]

// Install sets the scheduler of the whole process, or removes it if s is nil.
func Install(s *Scheduler) { scheduler.Store(s) }

// Point comes before an access to shared memory.
func Point() {
	if s := scheduler.Load(); s != nil {
		(*s)(false)
	}
}

// Waiting is for a caller who has to wait for another goroutine. It reports false, having done nothing, if there is no scheduler.
func Waiting() bool {
	s := scheduler.Load()
	if s != nil {
		(*s)(true)
	}
	return s != nil
}
