package atomic

import (
	"fmt"
	"time"

	"github.com/pawl/pawl/internal/tick"
)

// Never is the time that a [Meter] gives for what will not happen.
const Never = tick.Never

// Meter is the arithmetic of one bucket: immutable, without floats, and exact for 25 years after the epoch.
// Its methods are pure. They take states that are not sealed.
type Meter tick.Bucket

func (m *Meter) scale() *tick.Scale { return (*tick.Bucket)(m).Scale() }

func (m *Meter) depth() uint64 { return (*tick.Bucket)(m).Depth() }

// GCRA returns the meter of a bucket that holds burst tokens and regains count of them, evenly, every per.
// Over any span d it admits at most burst + (d+2ns)*count/per.
//
// The rate must be 0, or from one a year to 10^10 a second.
func GCRA(count int64, per time.Duration, burst int64) (Meter, error) {
	if err := check(count, per, "burst", burst); err != nil {
		return Meter{}, err
	}
	scale, fits := tick.Smooth(count, per, burst)
	if !fits {
		return Meter{}, tooDeep(count, per, "burst", burst)
	}
	return Meter(tick.NewBucket(scale, burst)), nil
}

// Stepped returns the meter of a bucket that holds capacity tokens and regains count of them, together, every per.
// The epoch lies phase after a step. The rate has the range of [GCRA]'s.
func Stepped(count int64, per time.Duration, capacity int64, phase time.Duration) (Meter, error) {
	if err := check(count, per, "capacity", capacity); err != nil {
		return Meter{}, err
	}
	phase %= per
	if phase < 0 {
		phase += per
	}
	scale, fits := tick.Stepped(count, per, phase, capacity)
	if !fits {
		return Meter{}, tooDeep(count, per, "capacity", capacity)
	}
	return Meter(tick.NewBucket(scale, capacity)), nil
}

func check(count int64, per time.Duration, sizeName string, size int64) error {
	if err := tick.CheckRate(count, per); err != nil {
		return err
	}
	if size < 1 {
		return fmt.Errorf("%s is %d, want at least 1", sizeName, size)
	}
	return nil
}

func tooDeep(count int64, per time.Duration, sizeName string, size int64) error {
	return fmt.Errorf("%s is %d, too large to count exactly for 25 years at a rate of %d per %v", sizeName, size, count, per)
}

// Limit returns the most tokens that can be taken at once.
func (m *Meter) Limit() int64 { return (*tick.Bucket)(m).Burst() }

// Take returns the state after n tokens are taken at now, and whether they were there to take.
// It refuses a sealed state, and a negative n.
func (m *Meter) Take(s State, now time.Duration, n int64) (State, bool) {
	next, ok := (*tick.Bucket)(m).Take(uint64(s), m.scale().At(now), n)
	return State(next), ok
}

// Earliest returns the least time at which Take admits n tokens, or [Never].
func (m *Meter) Earliest(s State, n int64) time.Duration {
	return (*tick.Bucket)(m).Earliest(uint64(s), n)
}

// Book returns the state after n tokens are promised at now for the time act, which precedes neither now nor Earliest.
// They are charged when they act: charged any sooner, they would be forgotten too soon.
func (m *Meter) Book(s State, now, act time.Duration, n int64) State {
	if act > now && !m.scale().IsStepped() {
		if _, couldGoSooner := m.Take(s, act-1, n); !couldGoSooner {
			// The tokens accrued within the last nanosecond. Charging from its end would round the interval up.
			return s + State(uint64(n)*m.scale().Cost)
		}
	}
	next, _ := m.Take(s, act, n)
	return next
}

// Charge returns the state after n tokens are taken whatever the balance.
// Debt stops growing where the meter's ticks end, at least 25 years after the epoch.
func (m *Meter) Charge(s State, now time.Duration, n int64) State {
	if n <= 0 {
		return s
	}
	return m.owe(max(uint64(s), m.scale().At(now)), tick.Mul(uint64(n), m.scale().Cost))
}

func (m *Meter) owe(from, ticks uint64) State {
	deepest := m.scale().At(Never)
	if deepest == 0 {
		deepest = tick.Max // Time repays nothing, so only a refund can: remember all that is owed.
	}
	// An ordinary take can go a burst further than that, and a charge must never cost less.
	return State(max(min(from+ticks, deepest), min(from+min(ticks, m.depth()), tick.Max)))
}

// Refund returns the state after n tokens are given back, up to a full bucket.
func (m *Meter) Refund(s State, now time.Duration, n int64) State {
	return s - State(min(m.used(s, now), tick.Mul(uint64(max(n, 0)), m.scale().Cost)))
}

// Carry converts a state of the meter from into one of m that has as many tokens in use at now, debt included.
func (m *Meter) Carry(s State, now time.Duration, from *Meter) State {
	// Round up: a change may cost part of a token, never mint one.
	return m.owe(m.scale().At(now), tick.MulDivUp(from.used(s, now), m.scale().Cost, from.scale().Cost))
}

// Remaining returns the whole tokens that can be taken at now.
func (m *Meter) Remaining(s State, now time.Duration) int64 {
	return (*tick.Bucket)(m).Remaining(uint64(s), now)
}

// FullAt returns the least time at which the bucket is full, or [Never].
func (m *Meter) FullAt(s State) time.Duration { return m.scale().When(uint64(s)) }

// used returns the ticks missing from a full bucket.
func (m *Meter) used(s State, now time.Duration) uint64 {
	return uint64(s) - min(uint64(s), m.scale().At(now))
}
