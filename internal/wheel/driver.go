package wheel

import (
	"cmp"
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/pawl/pawl/internal/clock"
	"github.com/pawl/pawl/internal/precise"
	"github.com/pawl/pawl/internal/tick"
)

const (
	// awake stands for the wake-up tick while a goroutine is turning the wheel, or after Stop. No deadline is sooner.
	awake = -1
	// courtesy is how long early spreading keeps a core from other goroutines.
	courtesy = 100 * time.Microsecond
)

// Clock is the time base of a driver.
type Clock struct {
	clock.Clock
	Tick time.Duration
}

// NewClock returns a clock that starts now. A tick of 0 means a millisecond.
func NewClock(tick time.Duration) (*Clock, error) {
	tick = cmp.Or(tick, time.Millisecond)
	if tick < time.Microsecond || tick > time.Hour {
		return nil, fmt.Errorf("its Tick is %v, want 1µs to 1h, or 0 for 1ms", tick)
	}
	c := &Clock{Tick: tick}
	c.Start()
	return c, nil
}

// After returns a time close to the present, and the time at which d will surely have passed.
func (c *Clock) After(d time.Duration) (now, at time.Duration) {
	// The fast clock needs a margin, which must be small beside a tick.
	if d <= 0 || c.Tick < 10*clock.SlewError {
		now = c.Now()
		return now, tick.Add(now, max(d, 0))
	}
	now, late := c.Bounds()
	if late != now {
		late += clock.SlewError
	}
	return now, tick.Add(late, d)
}

// TickOf rounds a time up: a timer may be late, never early.
func (c *Clock) TickOf(at time.Duration) int64 { return int64((at-1)/c.Tick) + 1 }

// Passed reports whether the time at has surely come. recent is a reading of the fast clock, which a slew can put ahead.
func (c *Clock) Passed(at, recent time.Duration) bool {
	return at <= recent && (at <= recent-clock.SlewError || at <= c.Now())
}

// Driver turns a wheel by the clock. It has no goroutine while it waits: one runtime timer is set for the wheel's next work.
// Removing a timer leaves that one set, so a wheel that has been emptied wakes once more at most.
//
// The owner's lock guards every method but Wait.
type Driver[T, S any] struct {
	Wheel[T, S]
	// Prefetch, if set, is shown values shortly before they fire, so that what they point to can be on its way from memory.
	Prefetch func(T)

	clock *Clock
	lock  sync.Locker
	fire  func(T)

	// wakeAt is the tick for which timer is set, Never, or awake.
	wakeAt int64
	// tickEnd is the end of the latest tick that a caller's time has fallen in.
	tickEnd time.Duration
	timer   *time.Timer
	alarm   precise.Alarm
	stopped bool
	// wakeUps counts the calls of run that are to come or under way.
	wakeUps sync.WaitGroup
}

// Init prepares the driver. It will call fire with the lock held, which fire may release for a while.
func (d *Driver[T, S]) Init(clock *Clock, lock sync.Locker, fire func(T)) {
	d.clock, d.lock, d.fire, d.wakeAt = clock, lock, fire, Never
}

// Schedule arms a timer for the time at. It must not be called after Stop.
func (d *Driver[T, S]) Schedule(now, at time.Duration, value T) Index {
	i := d.Add(d.deadline(now, at), value)
	d.wakeBy(d.next)
	return i
}

// Reschedule moves a pending timer to the time at.
func (d *Driver[T, S]) Reschedule(i Index, now, at time.Duration) {
	d.Move(i, d.deadline(now, at))
	d.wakeBy(d.next)
}

// deadline converts a time to a tick. It also brings an idle wheel up to now, so that a near timer lands in a low level.
func (d *Driver[T, S]) deadline(now, at time.Duration) int64 {
	if now >= d.tickEnd {
		current := now / d.clock.Tick
		d.tickEnd = (current + 1) * d.clock.Tick
		// The caller's reading may be older than the wheel's. Advance would then fire, and its timer be lost.
		if max(int64(current), d.now) < d.Next() {
			d.Advance(int64(current))
		}
	}
	if d.clock.Passed(at, now) {
		return int64(now / d.clock.Tick)
	}
	return d.clock.TickOf(at)
}

// Pending returns the tick at which a pending timer is filed, and its side.
func (d *Driver[T, S]) Pending(i Index) (deadline int64, side *S) {
	n := d.node(i)
	return n.deadline, &n.side
}

// Due reports whether the wheel has work at now.
func (d *Driver[T, S]) Due(now time.Duration) bool { return d.len > 0 && d.timeOf(d.next) <= now }

// Reached returns the time up to which the wheel has turned.
func (d *Driver[T, S]) Reached() time.Duration { return d.timeOf(d.now) }

func (d *Driver[T, S]) timeOf(ticks int64) time.Duration {
	return time.Duration(tick.Mul(uint64(ticks), uint64(d.clock.Tick)))
}

// Turn does one bounded step of the work that is due at now, an exact reading. It reports whether the wheel is still behind now.
func (d *Driver[T, S]) Turn(now time.Duration) (behind bool) {
	current := int64(now / d.clock.Tick)
	for i := range batch {
		value, ok := d.Advance(current)
		if !ok {
			return d.now < current
		}
		if i == 0 && d.Prefetch != nil {
			d.preview(d.Prefetch)
		}
		d.fire(value)
	}
	return true
}

func (d *Driver[T, S]) wakeBy(next int64) {
	if next < d.wakeAt {
		d.arm(next)
	}
}

func (d *Driver[T, S]) arm(next int64) {
	d.wakeAt = next
	wait := d.timeOf(next) - d.clock.Now()
	d.wakeUps.Add(1)
	if d.timer == nil {
		d.timer = time.AfterFunc(wait, d.run)
	} else if d.timer.Reset(wait) {
		d.wakeUps.Done()
	}
	d.alarm.Set(wait)
}

func (d *Driver[T, S]) disarm() {
	if d.timer != nil && d.timer.Stop() {
		d.wakeUps.Done()
	}
	d.alarm.Release()
}

func (d *Driver[T, S]) run() {
	defer d.wakeUps.Done()
	d.lock.Lock()
	defer d.lock.Unlock()
	if d.wakeAt == awake {
		return
	}
	d.wakeAt = awake
	defer d.sleep() // Deferred, so that the wheel outlives a runtime.Goexit in fire.
	now := d.clock.Now()
	for yielded := now; d.Due(now); now = d.clock.Now() {
		behind := d.Turn(now)
		if !d.Due(now) {
			continue
		}
		d.lock.Unlock()
		if !behind && now-yielded > courtesy {
			runtime.Gosched()
			yielded = d.clock.Now()
		}
		d.lock.Lock()
	}
}

func (d *Driver[T, S]) sleep() {
	switch {
	case d.stopped:
	case d.len == 0:
		d.wakeAt = Never
		d.disarm()
	default:
		d.arm(d.next)
	}
}

// Stop discards the pending timers, and ends all wake-ups but those already under way. It may be repeated.
func (d *Driver[T, S]) Stop() {
	d.empty(nil)
	d.slots, d.occupied, d.stopped, d.wakeAt = nil, [2 * levels]uint64{}, true, awake
	d.disarm()
}

// Stopped reports whether Stop has been called.
func (d *Driver[T, S]) Stopped() bool { return d.stopped }

// Wait returns when no goroutine of a stopped driver is left. The caller must not hold the lock.
func (d *Driver[T, S]) Wait() { d.wakeUps.Wait() }
