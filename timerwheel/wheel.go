// Package timerwheel keeps millions of timers at 32 bytes each, and arms, moves and stops one in constant time.
//
// [Scheduler] is the ready-made replacement for time.AfterFunc. [Wheel] is the same structure without a clock or a lock,
// for programs that have an event loop and a clock of their own. For callbacks that block, use package executor.
package timerwheel

import "github.com/pawl/pawl/internal/wheel"

// Never is the tick that does not come.
const Never int64 = wheel.Never

// Wheel holds values until their deadlines, which are ticks of the caller's choosing from 0 up.
// No call does more than a fixed amount of work, however many timers share a slot.
//
// It has no clock, lock or goroutine, and is not safe for concurrent use.
// The zero Wheel is empty and at tick 0. It must not be copied after first use.
type Wheel[T any] struct {
	core wheel.Wheel[entry[T], struct{}]
	last serial
}

// serial tells apart the timers that have used one node. It is not kept per node, as freed memory would forget it.
type serial uint64

type entry[T any] struct {
	value  T
	serial serial
}

// Handle names a timer in the [Wheel] that issued it. A zero or stale one is harmless.
type Handle struct {
	serial serial
	index  wheel.Index
}

func pending[T any](w *wheel.Wheel[entry[T], struct{}], h Handle) bool {
	return h.serial != 0 && w.Value(h.index).serial == h.serial
}

// Add arms a timer. A deadline that has passed counts as the wheel's current tick.
// It panics if the wheel already holds 2^31-1 timers.
func (w *Wheel[T]) Add(deadline int64, value T) Handle {
	if w.core.Len() == wheel.MaxLen {
		panic("timerwheel: the wheel holds 2^31-1 timers and cannot take another")
	}
	w.last++
	return Handle{w.last, w.core.Add(deadline, entry[T]{value, w.last})}
}

// Remove disarms a timer and returns its value. It reports false if the timer had fired or been removed.
func (w *Wheel[T]) Remove(h Handle) (value T, ok bool) {
	if !pending(&w.core, h) {
		return value, false
	}
	return w.core.Remove(h.index).value, true
}

// Reschedule gives a timer a new deadline. It reports false if the timer had fired or been removed.
func (w *Wheel[T]) Reschedule(h Handle, deadline int64) bool {
	if !pending(&w.core, h) {
		return false
	}
	w.core.Move(h.index, deadline)
	return true
}

// Advance removes and returns the earliest timer that is due at now. Timers of one tick come in no promised order.
// A now that is earlier than a previous one does not turn the wheel back.
//
// It may spend its share of work on moving timers and return none, so loop on [Wheel.Next]:
//
//	for w.Next() <= now {
//		if value, ok := w.Advance(now); ok {
//			// value is due.
//		}
//	}
func (w *Wheel[T]) Advance(now int64) (value T, ok bool) {
	due, ok := w.core.Advance(now)
	return due.value, ok
}

// Next returns the tick until which the caller may sleep, or [Never] if the wheel is empty.
// It is no later than any deadline. A distant timer makes it come early about once for each factor of 64 in its distance.
func (w *Wheel[T]) Next() int64 { return w.core.Next() }

// Len returns the number of pending timers.
func (w *Wheel[T]) Len() int { return w.core.Len() }
