package limiter

import (
	stdatomic "sync/atomic"

	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/cacheline"
	"github.com/pawl/pawl/internal/clock"
	"github.com/pawl/pawl/internal/latch"
	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/shard"
)

// Generation is a limiter's state under one policy. SetPolicy makes a new one, and moves the word to it by a seal (see package latch):
//
//  1. It publishes the new generation with the word Unset, and with a pointer to the previous one.
//  2. Whoever then finds either word sealed calls inherit. That seals the old word, converts its value to the new policy,
//     and offers the result to the new word by a compare-and-swap from Unset.
//
// So a take that raced with the change either landed before the seal, and is in the value that is converted, or fails and tries again
// on the new word. Nobody waits for SetPolicy, as anyone can finish its work.
//
// Extra words, old or new, cannot be converted by several goroutines at once. SetPolicy converts those itself, and others wait for Limiter.mu meanwhile.
type Generation struct {
	// stripes is nil unless the limiter is sharded.
	stripes *shard.Stripes
	policy  policy.Compiled
	extra   []uint64
	// previous is set until the word has moved here.
	previous stdatomic.Pointer[Generation]
	word     atomic.Word
	// described is the word that a sharded limiter's decisions last described, and describedAt the time as of which they did.
	described   atomic.Word
	describedAt stdatomic.Int64
	// returned counts the tokens that tickets have given back, and resets what has voided them. Only the holder of the word adds to them.
	returned stdatomic.Uint64
	// bookedUntil is when the latest booking is due.
	bookedUntil stdatomic.Int64
	resets      stdatomic.Uint32
	_           [cacheline.Size - 5*8 - 4]byte
}

// Block is a limiter and its first generation in one allocation. Owner is a [Limiter], or a struct of only that.
// With pointers of 64 bits it has three times cacheline.Size, to which the allocator aligns it, so the word has the last lines to itself.
type Block[Owner any] struct {
	Owner Owner
	First Generation
}

// prepare makes g a full state under some rules. If it is sharded, its stripes start filled or empty.
func (l *Limiter) prepare(g *Generation, rules policy.Rules, filled bool) error {
	if err := g.policy.Init(rules, l.clock.Epoch()); err != nil {
		return err
	}
	if g.policy.Shape == policy.MultiWord {
		g.extra = make([]uint64, g.policy.Width())
	}
	if l.Config.Plan == nil {
		return nil
	}
	return g.addStripes(*l.Config.Plan, filled, l.clock.Epoch())
}

// SetPolicy changes the policy, or nothing if it returns an error.
func (l *Limiter) SetPolicy(rules policy.Rules) error {
	defer l.wake() // After the unlock, as the line may need mu to look at the limiter.
	l.mu.Lock()
	defer l.mu.Unlock()
	old := l.generation()
	if rules == old.policy.Rules {
		return nil
	}
	g := &new(Block[Limiter]).First // The block is for its alignment.
	if err := l.prepare(g, rules, old.policy.Shape != policy.OneWord); err != nil {
		return err
	}
	if err := checkLasts(&g.policy, &l.clock); err != nil {
		return err
	}
	switch change := policy.NewChange(&old.policy, &g.policy); {
	case !change.KeepsUse():
	case !change.IsWordToWord():
		word := latch.Seal(&old.word)
		g.word.Store(change.Convert(word, old.extra, g.extra, l.clock.Now(), l.pause.until()))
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
func (g *Generation) seal() (word atomic.State, spent int64) {
	// The word goes first: whoever finds a stripe sealed must find the word sealed too, or it would refuse falsely.
	word = latch.Seal(&g.word)
	if g.stripes != nil {
		spent = g.stripes.Reserve() - g.stripes.Seal()
	}
	return word, spent
}

// inherit finishes the move from the previous generation, if one is under way.
func (g *Generation) inherit(clk *clock.Clock, p *pause) {
	old := g.previous.Load()
	if old == nil {
		return
	}
	word, spent := old.seal()
	// The clock is read after the seal, so that no take is later than now.
	now, meter := policy.ConversionTime(old.policy.FreshAt(word, nil), clk.Now(), p.until()), &g.policy.Meter
	var reserve int64
	if g.stripes != nil {
		reserve = g.stripes.Reserve()
	}
	word = (&policy.Change{From: &old.policy, To: &g.policy}).Convert(word, nil, nil, now, 0)
	// Nobody knows when the stripes' tokens were spent, so they may empty the new bucket, but not put it in debt.
	word = meter.Charge(word, now, min(spent, meter.Remaining(word, now)+reserve))
	word = meter.Refund(word, now, reserve) // New stripes start empty, which accounts for that much use.
	g.word.CompareAndSwap(atomic.Unset, word)
	g.previous.Store(nil)
}

// getPastSeal is for a verb that has found g's word sealed. It does what it takes for the next try to make progress.
func (l *Limiter) getPastSeal(g *Generation) {
	g.inherit(&l.clock, &l.pause)
	// SetPolicy seals a lone word only after its successor is current. So if g still is, its word is held, or has extra words on the move.
	if g.word.Load().Sealed() && l.current.Load() == g {
		l.mu.Lock()
		defer l.mu.Unlock()
		latch.Await(&g.word)
	}
}
