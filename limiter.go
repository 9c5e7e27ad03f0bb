package pawl

import (
	"context"
	"sync"
	stdatomic "sync/atomic"
	"time"

	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/clock"
	"github.com/pawl/pawl/internal/latch"
	"github.com/pawl/pawl/internal/line"
	"github.com/pawl/pawl/shard"
)

// Limiter enforces one [Policy] for any number of goroutines. It never exceeds the policy, and never refuses
// because of contention. Make one with [New]. It starts full, owns no goroutine and needs no closing.
//
// It is lock-free under GCRA, TokenBucket, IntervalBucket, LeakyBucket, FixedWindow and Unlimited, unless it is a part of a [Joint].
// SlidingWindow, WarmUp and All take a short lock. A decision costs a clock reading or two and, unless it books ahead, no allocation.
//
// While anyone waits for it, in [Limiter.WaitN] or in a queue, its tokens are theirs: Allow and Take are refused,
// with a RetryAfter that counts those who wait.
type Limiter struct {
	hub line.LazyHub
	limiterConfig
	rank rank
	// mu is held by SetPolicy, and by whoever waits for a word that is held.
	mu sync.Mutex
	// The fields that every decision reads come last, next to the first generation.
	clock clock.Clock
	// current is never nil. Only the holder of mu writes it.
	current stdatomic.Pointer[generation]
	pause   pause
	// line is nil unless somebody waits.
	line stdatomic.Pointer[line.Line]
}

// Option configures a [Limiter].
type Option func(*limiterConfig)

type limiterConfig struct {
	// plan is nil unless the limiter is sharded.
	plan *shard.Plan
}

// New returns a full limiter. Its error wraps [ErrInvalid], or [errors.ErrUnsupported] for an option that the policy does not offer.
func New(p Policy, opts ...Option) (*Limiter, error) {
	block := new(limiterBlock)
	l := &block.limiter
	for _, apply := range opts {
		if apply == nil {
			return nil, errNilOption
		}
		apply(&l.limiterConfig)
	}
	l.rank = nextRank()
	l.clock.Start()
	if err := l.prepare(&block.generation, p, false); err != nil {
		return nil, err
	}
	l.current.Store(&block.generation)
	return l, nil
}

// Policy returns the policy in force.
func (l *Limiter) Policy() Policy { return l.current.Load().kernel.policy }

// Allow takes one token if it is there. It is the fastest verb.
func (l *Limiter) Allow() bool { return l.takeNow(1, nil) == admitted }

// Take takes n tokens if they are all there. Taking 0 is free and always allowed.
func (l *Limiter) Take(n int64) (d Decision) {
	if l.takeNow(n, &d) == undecided {
		d = l.takeInTurn(n, 0)
	}
	return d
}

// TakeAt is Take at a time of the caller's choosing. Times may come in any order, and an old one mints no tokens.
// A time before [New] counts as the time of New.
func (l *Limiter) TakeAt(now time.Time, n int64) Decision {
	o := op{n: n, stamped: true, now: sinceEpoch(now, l.clock.Epoch())}
	l.ask(&o)
	return o.Decision
}

// Peek answers as Take(1) would, but takes nothing: Remaining is as it stands.
func (l *Limiter) Peek() Decision {
	o := op{verb: verbPeek, n: 1}
	l.ask(&o)
	return o.Decision
}

// Decide makes the limiter a [Gate]. It ignores the request's Key and the end of ctx, and its error is always nil.
func (l *Limiter) Decide(ctx context.Context, r Request) (d Decision, _ error) {
	n, v := r.cost(), undecided
	// The commonest case is written out, which saves an eighth of the call that every adapter makes.
	if g := l.current.Load(); g.kernel.smooth && g.stripes == nil && n > 0 && !l.mayHoldBack() {
		bucket, seen := g.kernel.bucket(), g.word.Load()
		early, late := l.clock.Bounds()
		ticks := bucket.Ticks(early)
		if next, ok := bucket.Take(uint64(seen), ticks, n); ok && g.word.CompareAndSwap(seen, atomic.State(next)) {
			return Decision{Allowed: true, Limit: bucket.Burst(), Remaining: bucket.Left(next, ticks), ResetAfter: bucket.UntilFull(next, early)}, nil
		}
		v = g.kernel.settleWord(&g.word, seen, &l.clock, early, late, n, &d)
	}
	if v == undecided {
		v = l.takeNow(n, &d)
	}
	if !v.settles(r.MaxWait) {
		d = l.takeInTurn(n, r.MaxWait)
	}
	if !d.Allowed {
		blame(ctx, l, "", d.RetryAfter)
	}
	return d, nil
}

// Reserve books n tokens that are there within maxWait. If the result is allowed, act after its Delay, or cancel it.
//
// If others are waiting, maxWait must cover their turns too. The booking is then placed behind the first of them.
func (l *Limiter) Reserve(n int64, maxWait time.Duration) Reservation {
	o := op{verb: verbReserve, n: n, maxWait: maxWait}
	l.ask(&o)
	if o.Delay == 0 {
		return Reservation{Decision: o.Decision}
	}
	receipt := o.receipt
	return booked(o.Decision, func() { l.cancel("", receipt) })
}

// Wait is WaitN(ctx, 1).
func (l *Limiter) Wait(ctx context.Context) error { return l.WaitN(ctx, 1) }

// WaitN blocks until n tokens are the caller's. Waiters are served in the order in which they came, and are charged only then:
// if ctx ends first, WaitN returns ctx's error and has cost nobody anything.
//
// It fails at once with [ErrNever] if the tokens cannot come, [context.DeadlineExceeded] if, counting those ahead,
// they would come after ctx's deadline, or [ErrFull] if a leaky bucket's queue is full.
func (l *Limiter) WaitN(ctx context.Context, n int64) error {
	if err := ctx.Err(); err != nil || l.takeNow(n, nil) == admitted {
		return err
	}
	return waitN(ctx, n, l.try("", n), l.limit(""))
}

// Refund gives n tokens back on the caller's word, up to a full limiter. It does nothing if n is not positive.
func (l *Limiter) Refund(n int64) {
	if n > 0 {
		l.do(&op{verb: verbRefund, n: n})
		l.wake()
	}
}

// Charge takes n tokens whatever the balance. Later requests wait until the debt is repaid.
// It does nothing if n is not positive.
func (l *Limiter) Charge(n int64) {
	if n <= 0 {
		return
	}
	o := op{verb: verbCharge, n: n}
	if g := l.do(&o); g.stripes != nil && o.Remaining == 0 {
		g.stripes.Drain(l.Refund) // The stripes must not go on spending while the centre is in debt.
	}
}

// PauseUntil admits nothing before t, as when an upstream has said 429. It never shortens a pause: [Limiter.Resume] does.
//
// Tokens accrue meanwhile, and permits can be booked from t on. Goroutines and queues wait the pause out, unless their deadline
// comes first; permits already handed out by Reserve or Decide stand.
func (l *Limiter) PauseUntil(t time.Time) {
	l.pause.extend(sinceEpoch(t, l.clock.Epoch()))
	l.wake()
}

// Resume ends a pause now, and those who wait go on at the policy's pace. So a far PauseUntil halts the limiter until further notice.
// A permit that Reserve or Decide has booked behind the pause stands, and later requests come after it.
func (l *Limiter) Resume() {
	l.pause.lift(l.clock.Now())
	l.wake()
}

func (l *Limiter) wake() { l.line.Load().Wake() }

// takeNow is the fast path. It is undecided only if n is not positive, or the limiter is paused or has a line.
func (l *Limiter) takeNow(n int64, d *Decision) (v verdict) {
	// The commonest cases come before the loop, whose variables would cost a tenth of the call.
	if g := l.current.Load(); n > 0 && g.kernel.shape == shapeWord && !l.mayHoldBack() {
		if g.stripes == nil {
			v = g.kernel.takeFromWord(&g.word, &l.clock, n, d)
		} else if n == 1 && g.stripes.Spend() {
			v = admitted
			if d != nil {
				g.describeCentre(&l.clock, d)
			}
		}
		if v != undecided {
			return v
		}
	}
	return l.takeFromAny(n, d)
}

func (l *Limiter) takeFromAny(n int64, d *Decision) (v verdict) {
	if n <= 0 || l.mayHoldBack() && l.holdsBack() {
		return undecided
	}
	for {
		g := l.current.Load()
		switch k := &g.kernel; {
		case g.stripes != nil && n == 1:
			v = g.takeOne(&l.clock, d)
		case k.shape == shapeWord:
			v = k.takeFromWord(&g.word, &l.clock, n, d)
		case k.shape == shapeWide:
			v = k.takeFromWide(&g.word, g.words, &l.clock, n, d)
		default:
			v = k.takeUnlimited(d)
		}
		if v != undecided {
			return v
		}
		l.passSeal(g)
	}
}

// mayHoldBack is false only if the limiter has no pause and no line.
func (l *Limiter) mayHoldBack() bool { return l.pause.mayHold() || l.line.Load() != nil }

func (l *Limiter) holdsBack() bool { return l.pause.holds(&l.clock) || l.line.Load().Backlog() > 0 }

// takeInTurn is the general path of a take.
func (l *Limiter) takeInTurn(n int64, maxWait time.Duration) Decision {
	o := op{n: n, maxWait: maxWait}
	l.ask(&o)
	return o.Decision
}

// ask runs a take, a reservation or a peek, without overtaking the line.
func (l *Limiter) ask(o *op) {
	waiting := l.line.Load()
	if waiting.Backlog() == 0 || o.n <= 0 {
		l.do(o)
		return
	}
	*o = askBehind(*o, []*line.Line{waiting}, func(o op, ahead aheadOfParts) op {
		o.ahead = ahead[0]
		l.do(&o)
		return o
	})
}

// do runs o on the current state, and returns the generation that held it.
func (l *Limiter) do(o *op) *generation {
	for {
		g := l.current.Load()
		o.pausedUntil = l.pause.until()
		switch k := &g.kernel; k.shape {
		case shapeWord:
			if o.runOnWord(k, &g.word, &l.clock) {
				return g
			}
		case shapeWide:
			if word, ok := latch.Try(&g.word); ok {
				g.word.Store(o.runOnHeld(cell{k, word, g.words}, &l.clock))
				return g
			}
		default:
			o.runOnHeld(cell{kernel: k}, &l.clock)
			return g
		}
		l.passSeal(g)
	}
}
