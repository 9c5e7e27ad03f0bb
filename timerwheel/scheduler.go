package timerwheel

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/pawl/pawl/internal/cacheline"
	"github.com/pawl/pawl/internal/vector"
	"github.com/pawl/pawl/internal/wheel"
	"github.com/pawl/pawl/shard"
)

const defaultMaxPending = 1 << 26

var (
	// ErrClosed means that the scheduler has been closed.
	ErrClosed = errors.New("timerwheel: the scheduler is closed")
	// ErrFull means that the scheduler holds MaxPending timers.
	ErrFull = errors.New("timerwheel: the scheduler is full")

	errNilFunc = errors.New("timerwheel: the function is nil")
)

// Config configures a [Scheduler]. The zero Config is valid.
type Config struct {
	// Tick is the resolution, from 1 µs to 1 h. Deadlines round up to it. The default is 1 ms.
	Tick time.Duration
	// MaxPending is the most timers at once. The default is 1<<26.
	MaxPending int
	// Shards is the number of wheels, from 1 to 1024. The default is that of [shard.CPU.Plan].
	Shards int
}

// Scheduler calls functions after delays: never early, and late by up to a tick plus the time that earlier callbacks take.
//
// Each operation takes a short lock on one of several wheels. A wheel has a goroutine only while it has work,
// and sleeps until its next occupied slot. Make one with [NewScheduler].
type Scheduler struct {
	clock  *wheel.Clock
	shards []wheelShard
	picker cacheline.Picker
}

// wheelShard is a wheel, its driver and its lock.
type wheelShard struct {
	mu     sync.Mutex
	clock  *wheel.Clock
	last   stamp
	limit  int
	driver wheel.Driver[func(), atomic.Uint64]
	_      cacheline.Pad
}

// NewScheduler returns an idle scheduler.
func NewScheduler(c Config) (*Scheduler, error) {
	clock, err := wheel.NewClock(c.Tick)
	plan := shard.Detect().Plan()
	plan.Shards = cmp.Or(c.Shards, plan.Shards)
	err = cmp.Or(err, plan.Validate())
	if err == nil && c.MaxPending < 0 {
		err = fmt.Errorf("its MaxPending is %d, want at least 0", c.MaxPending)
	}
	if err != nil {
		return nil, fmt.Errorf("timerwheel: invalid Config: %w", err)
	}
	s := &Scheduler{clock: clock, shards: make([]wheelShard, plan.Shards)}
	// The limit is dealt out, so that no counter is shared.
	left := min(cmp.Or(c.MaxPending, defaultMaxPending), wheel.MaxLen)
	for i := range s.shards {
		sh := &s.shards[i]
		sh.clock, sh.limit = clock, left/(len(s.shards)-i)
		left -= sh.limit
		sh.driver.Init(clock, &sh.mu, sh.fire)
		sh.driver.Prefetch, sh.driver.Postponed = prefetchClosure, postponed
	}
	return s, nil
}

// AfterFunc calls f once d has passed. f runs on a driver goroutine, where it holds up other timers: it must not block.
// Callbacks may run concurrently. A panic in f ends the program, as it does under time.AfterFunc.
//
// The error is [ErrClosed], [ErrFull], or says that f is nil.
func (s *Scheduler) AfterFunc(d time.Duration, f func()) (Timer, error) {
	if f == nil {
		return Timer{}, errNilFunc
	}
	if s.clock == nil {
		panic("timerwheel: the zero Scheduler is not usable: make one with timerwheel.NewScheduler")
	}
	now, at := s.clock.After(d)
	caller, count := cacheline.Self(), uint32(len(s.shards))
	home := s.picker.Shard(caller, count)
	if !s.shards[home].mu.TryLock() {
		s.picker.Move(caller)
		home = s.picker.Shard(caller, count)
		s.shards[home].mu.Lock()
	}
	for i := home; ; {
		sh := &s.shards[i]
		if sh.driver.Stopped() {
			sh.mu.Unlock()
			return Timer{}, ErrClosed
		}
		if sh.driver.Len() < sh.limit {
			sh.last = sh.last.nextSerial()
			t := Timer{sh, sh.last, sh.driver.Schedule(now, at, f)}
			t.setStamp(d)
			sh.mu.Unlock()
			return t, nil
		}
		sh.mu.Unlock()
		i = (i + 1) % count
		if i == home {
			return Timer{}, ErrFull
		}
		s.picker.Move(caller)
		s.shards[i].mu.Lock()
	}
}

// prefetchClosure relies on a function value being a pointer to its closure, which has gone cold while the timer waited.
func prefetchClosure(f func()) {
	const likelyWords = 4
	vector.Prefetch(*(*unsafe.Pointer)(unsafe.Pointer(&f)), likelyWords)
}

// fire runs a callback without the lock. The timer has left the wheel by then, which is the instant from which Stop is false.
func (sh *wheelShard) fire(callback func()) {
	sh.mu.Unlock()
	defer sh.mu.Lock()
	callback()
}

// Len returns the number of pending timers.
func (s *Scheduler) Len() (total int) {
	for i := range s.shards {
		sh := &s.shards[i]
		sh.mu.Lock()
		total += sh.driver.Len()
		sh.mu.Unlock()
	}
	return total
}

// Close discards the pending timers, which become stale, and waits for running callbacks.
// It may be repeated. Called from a callback, it does not wait.
func (s *Scheduler) Close() {
	for i := range s.shards {
		sh := &s.shards[i]
		sh.mu.Lock()
		sh.driver.Stop()
		sh.mu.Unlock()
	}
	if isInCallback() {
		return
	}
	for i := range s.shards {
		s.shards[i].driver.Wait()
	}
}

// isInCallback reports whether the caller runs under wheelShard.fire. A goroutine has no identity, so only its stack can tell.
func isInCallback() bool {
	var stack [64]uintptr
	for skip := 0; ; skip += len(stack) {
		count := runtime.Callers(skip, stack[:])
		for frames, more := runtime.CallersFrames(stack[:count]), count > 0; more; {
			var frame runtime.Frame
			frame, more = frames.Next()
			if strings.HasSuffix(frame.Function, "/timerwheel.(*wheelShard).fire") {
				return true
			}
		}
		if count < len(stack) {
			return false
		}
	}
}

// Timer names one call of [Scheduler.AfterFunc]. It is a small value, and a zero or stale one is harmless.
type Timer struct {
	shard  *wheelShard
	serial stamp
	index  wheel.Index
}

// stampIfPending returns the timer's word, or nil if it has ended. It needs the shard's lock, under which a timer cannot end.
func (t Timer) stampIfPending() *atomic.Uint64 {
	if word := t.shard.driver.Side(t.index); word != nil && stamp(word.Load()).serial() == t.serial {
		return word
	}
	return nil
}

// isNear reports whether a stamp can hold a deadline so far ahead. With a short tick, a wheel could fall behind by more than it counts.
func (sh *wheelShard) isNear(d time.Duration) bool {
	return sh.clock.Tick >= time.Millisecond/2 && d > 0 && d/nearTicks < sh.clock.Tick
}

// setStamp is for a timer that has just been filed, d ahead. It needs the shard's lock.
func (t Timer) setStamp(d time.Duration) {
	s := t.serial
	deadline, word := t.shard.driver.Pending(t.index)
	if t.shard.isNear(d) {
		s |= isNear | stamp(deadline)&deadlineMask
	}
	word.Store(uint64(s))
}

// Stop reports whether this call kept the function from running. If so, the function is released at once.
func (t Timer) Stop() bool {
	sh := t.shard
	if sh == nil {
		return false
	}
	sh.mu.Lock()
	word := t.stampIfPending()
	if word != nil {
		word.Store(0)
		sh.driver.Remove(t.index)
	}
	sh.mu.Unlock()
	return word != nil
}

// Reschedule moves the deadline to d from now. It reports false if the timer had fired or been stopped, and then it stays so.
// With a Tick of half a millisecond or more, to move it later takes no lock.
func (t Timer) Reschedule(d time.Duration) bool {
	sh := t.shard
	if sh == nil {
		return false
	}
	now, at := sh.clock.After(d)
	if sh.isNear(d) && pushBack(sh.driver.Side(t.index), t.serial, sh.clock.TickOf(at)) {
		return true
	}
	sh.mu.Lock()
	ok := t.stampIfPending() != nil
	if ok {
		sh.driver.Reschedule(t.index, now, at)
		t.setStamp(d)
	}
	sh.mu.Unlock()
	return ok
}
