package pawl

import (
	stdatomic "sync/atomic"

	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/cacheline"
	"github.com/pawl/pawl/internal/clock"
	"github.com/pawl/pawl/internal/latch"
	"github.com/pawl/pawl/shard"
)

// generation is a limiter's state under one policy.
//
// A word moves to its successor without a lock. SetPolicy publishes the successor with its word Unset.
// Whoever meets that seals the old word, converts it and offers the result by CAS. All of them convert the same
// sealed value, so any winner is right, and a debit lands either before the seal or in the successor.
type generation struct {
	stripes *shard.Stripes // Nil unless sharded.
	kernel  kernel
	words   []uint64 // For shapeWide.
	// previous is set until the word has moved here.
	previous stdatomic.Pointer[generation]
	word     atomic.Word
	// described is the word that a sharded limiter's decisions last described, and describedAt the time as of which they did.
	described   atomic.Word
	describedAt stdatomic.Int64
	_           [cacheline.Size - 3*8]byte
}

// limiterBlock is a limiter and a generation in one allocation. With pointers of 64 bits it has three times cacheline.Size,
// to which the allocator aligns it, and so the word has the last cache lines to itself.
type limiterBlock struct {
	limiter    Limiter
	generation generation
}

// prepare makes g a full state for p. Its stripes are empty if they are to follow others.
func (l *Limiter) prepare(g *generation, p Policy, follows bool) error {
	if err := g.kernel.compile(p, l.clock.Epoch()); err != nil {
		return err
	}
	if g.kernel.shape == shapeWide {
		g.words = make([]uint64, g.kernel.Width())
	}
	if l.plan == nil {
		return nil
	}
	return g.addStripes(*l.plan, !follows, l.clock.Epoch())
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
	g := &new(limiterBlock).generation // The block is for its alignment.
	if err := l.prepare(g, p, old.kernel.shape == shapeWord); err != nil {
		return err
	}
	change, err := newChange(&old.kernel, &g.kernel)
	switch {
	case err != nil:
		return err
	case !change.keepsUse():
	case g.kernel.shape == shapeWide: // Those who meet this seal wait for the lock.
		word := latch.Seal(&old.word)
		g.word.Store(change.carry(word, old.words, g.words, l.clock.Now(), 0))
	default:
		g.word.Store(atomic.Unset)
		g.previous.Store(old)
	}
	l.current.Store(g)
	old.seal()
	g.inherit(&l.clock, &l.pause)
	return nil
}

// seal ends the generation, and returns its word and the tokens that its stripes lack. Every caller gets the same answer.
func (g *generation) seal() (word atomic.State, spent int64) {
	// The word goes first: whoever finds a stripe sealed must find the word so, or it would refuse falsely.
	word = latch.Seal(&g.word)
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
	now, meter := carryTime(old.kernel.FreshAt(word, nil), clk.Now(), p.until()), &g.kernel.meter
	var reserve int64
	if g.stripes != nil {
		reserve = g.stripes.Reserve()
	}
	word = (&change{from: &old.kernel, to: &g.kernel}).carry(word, nil, nil, now, 0)
	// Nobody knows when the stripes' tokens went, so they may empty the new bucket, but not put it in debt.
	word = meter.Charge(word, now, min(spent, meter.Remaining(word, now)+reserve))
	word = meter.Refund(word, now, reserve) // New stripes start empty, which accounts for that much use.
	g.word.CompareAndSwap(atomic.Unset, word)
	g.previous.Store(nil)
}

// passSeal does what it takes for a verb that found g's word sealed to make progress on its next try.
func (l *Limiter) passSeal(g *generation) {
	g.inherit(&l.clock, &l.pause)
	// A lone word is sealed by SetPolicy only after its successor is current. So this one is held, or has further words.
	if g.word.Load().Sealed() && l.current.Load() == g {
		l.mu.Lock()
		defer l.mu.Unlock()
		latch.Await(&g.word)
	}
}
