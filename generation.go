package pawl

import (
	stdatomic "sync/atomic"
	"time"

	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/clock"
	"github.com/pawl/pawl/shard"
)

// generation is a limiter's state under one policy.
//
// A word moves to its successor without a lock. SetPolicy publishes the successor with its word Unset.
// Whoever meets that seals the old word, converts it and offers the result by CAS. All of them convert the same
// sealed value, so any winner is right, and a debit lands either before the seal or in the successor.
type generation struct {
	shape   shape
	stripes *shard.Stripes // Nil unless sharded.
	locked  *lockedCell    // For shapeLocked. A successor of the same shape shares it.
	kernel  *kernel
	// previous is set until the word has moved here.
	previous stdatomic.Pointer[generation]
	counter  atomic.Counter // For shapeWord.
}

// newGeneration prepares the state for p, to follow old if that is not nil. It changes nothing.
func (l *Limiter) newGeneration(p Policy, old *generation) (*generation, error) {
	k, err := compile(p, l.clock.Epoch())
	if err == nil && old != nil {
		err = k.succeed(old.kernel)
	}
	if err != nil {
		return nil, err
	}
	g := &generation{shape: k.shape, kernel: k}
	inherits := old != nil && old.shape == k.shape
	if l.plan != nil {
		if err := g.addStripes(*l.plan, !inherits, l.clock.Epoch()); err != nil {
			return nil, err
		}
	}
	g.counter.Meter = k.meter
	switch {
	case k.shape == shapeWord && inherits:
		g.counter.Word.Store(atomic.Unset)
		g.previous.Store(old)
	case k.shape == shapeLocked && inherits:
		g.locked = old.locked
	case k.shape == shapeLocked:
		g.locked = newLockedCell(k)
	}
	return g, nil
}

// SetPolicy changes the policy under traffic, also for those who are waiting. Tokens in use carry over, debt included;
// earlier bookings and a pause stand. On an error the old policy stays in force.
//
// GCRA, TokenBucket, IntervalBucket, LeakyBucket and FixedWindow can follow one another. Their bookings count as debt,
// so a faster policy may book new permits among the old. For the others, the change takes effect at the last booked permit,
// and the rules must pair up, a SlidingWindow with a SlidingWindow and a WarmUp with a WarmUp, or the error wraps
// [errors.ErrUnsupported]. Any policy can follow or precede Unlimited, which forgets all use.
func (l *Limiter) SetPolicy(p Policy) error {
	defer l.wake() // After the unlock, as the line holds the limiter to look at it.
	l.mu.Lock()
	defer l.mu.Unlock()
	old := l.current.Load()
	if p == old.kernel.policy {
		return nil
	}
	g, err := l.newGeneration(p, old)
	if err != nil {
		return err
	}
	if g.shape == shapeLocked && old.shape == shapeLocked {
		g.locked.mu.Lock()
		defer g.locked.mu.Unlock()
		g.locked.carry(g.kernel, l.clock.Now())
	}
	l.current.Store(g)
	old.seal()
	g.inherit(&l.clock, &l.pause)
	return nil
}

// seal ends the generation, and returns its word and the tokens that its stripes lack. Every caller gets the same answer.
func (g *generation) seal() (word atomic.State, spent int64) {
	// The word goes first: whoever finds a stripe sealed must find the word so, or it would refuse falsely.
	word = g.counter.Word.Seal()
	if g.stripes != nil {
		spent = g.stripes.Reserve() - g.stripes.Seal()
	}
	return word, spent
}

// inherit finishes the move from the previous generation, if one is under way.
func (g *generation) inherit(clk *clock.Clock, p *pause) {
	old := g.previous.Load()
	if old == nil {
		return
	}
	word, spent := old.seal()
	// The clock is read after the seal, so that no debit is later than now.
	now, meter := carryTime(&old.counter.Meter, word, clk.Now(), p.until()), &g.counter.Meter
	var reserve int64
	if g.stripes != nil {
		reserve = g.stripes.Reserve()
	}
	word = meter.Carry(word, now, &old.counter.Meter)
	// Nobody knows when the stripes' tokens went, so they may empty the new bucket, but not put it in debt.
	word = meter.Charge(word, now, min(spent, meter.Remaining(word, now)+reserve))
	word = meter.Refund(word, now, reserve) // New stripes start empty, which accounts for that much use.
	g.counter.Word.CompareAndSwap(atomic.Unset, word)
	g.previous.Store(nil)
}

// carryTime returns the time as of which a word passes to another policy.
// Permits booked behind a pause are tokens in use from its end, and the wait for it is none.
func carryTime(meter *atomic.Meter, word atomic.State, now, pausedUntil time.Duration) time.Duration {
	if meter.FullAt(word) > pausedUntil {
		return max(now, pausedUntil)
	}
	return now
}

// passSeal does what it takes for a verb that found g's word sealed to make progress on its next try.
func (l *Limiter) passSeal(g *generation) {
	g.inherit(&l.clock, &l.pause)
	// A word that has arrived is sealed by SetPolicy only after its successor is current. So this one is held by a Joint.
	if g.counter.Word.Load().Sealed() && l.current.Load() == g {
		l.mu.Lock()
		defer l.mu.Unlock()
	}
}
