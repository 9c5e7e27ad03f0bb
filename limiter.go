package pawl

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl/internal/clock"
	"github.com/pawl/pawl/shard"
)

// Limiter enforces one [Policy] for any number of goroutines. It never exceeds the policy, and never refuses
// because of contention. Make one with [New]. It starts full, owns no goroutine and needs no closing.
//
// It is lock-free under GCRA, TokenBucket, IntervalBucket, LeakyBucket, FixedWindow and Unlimited, unless it is a part of a [Joint].
// SlidingWindow, WarmUp and All take a short lock. A decision costs one clock reading and, unless it books ahead, no allocation.
type Limiter struct {
	clock clock.Clock
	// current is never nil. Only the holder of mu writes it.
	current atomic.Pointer[generation]
	pause   pause
	// plan is nil unless the limiter is sharded.
	plan *shard.Plan
	rank rank
	// mu is held by whoever seals the current word: SetPolicy, or a Joint.
	mu sync.Mutex
}

// Option configures a [Limiter].
type Option func(*limiterConfig)

type limiterConfig struct {
	plan *shard.Plan
}

// New returns a full limiter. Its error wraps [ErrInvalid], or [errors.ErrUnsupported] for an option that the policy does not offer.
func New(p Policy, opts ...Option) (*Limiter, error) {
	var config limiterConfig
	for _, apply := range opts {
		if apply == nil {
			return nil, errNilOption
		}
		apply(&config)
	}
	l := &Limiter{plan: config.plan, rank: nextRank()}
	l.clock.Start()
	g, err := l.newGeneration(p, nil)
	if err != nil {
		return nil, err
	}
	l.current.Store(g)
	return l, nil
}

// Policy returns the policy in force.
func (l *Limiter) Policy() Policy { return l.current.Load().kernel.policy }

// Allow takes one token if it is there. It is the fastest verb.
func (l *Limiter) Allow() bool {
	if l.pause.mayHold() && l.pause.holds(&l.clock) {
		return false
	}
	for {
		g := l.current.Load()
		switch {
		case g.stripes != nil:
			if g.stripes.Spend() {
				return true
			}
			if allowed, sealed := g.allowFromCentre(&l.clock); !sealed {
				return allowed
			}
		case g.shape == shapeWord:
			if allowed, sealed := allowOnWord(g.kernel, &g.counter.Word, &l.clock); !sealed {
				return allowed
			}
		case g.shape == shapeLocked:
			allowed, _ := g.locked.allow(&l.clock)
			return allowed
		default:
			return true
		}
		l.passSeal(g)
	}
}

// Take takes n tokens if they are all there. Taking 0 is free and always allowed.
func (l *Limiter) Take(n int64) Decision {
	o := op{n: n}
	l.do(&o)
	return o.Decision
}

// TakeAt is Take at a time of the caller's choosing. Times may come in any order, and an old one mints no tokens.
// A time before [New] counts as the time of New.
func (l *Limiter) TakeAt(now time.Time, n int64) Decision {
	o := op{n: n, stamped: true, now: sinceEpoch(now, l.clock.Epoch())}
	l.do(&o)
	return o.Decision
}

// Peek answers as Take(1) would, but takes nothing: Remaining is as it stands.
func (l *Limiter) Peek() Decision {
	o := op{verb: verbPeek, n: 1}
	l.do(&o)
	return o.Decision
}

// Decide makes the limiter a [Gate]. It ignores ctx and the request's Key, and its error is always nil.
func (l *Limiter) Decide(_ context.Context, r Request) (Decision, error) {
	o := op{n: r.cost(), maxWait: r.MaxWait}
	l.do(&o)
	return o.Decision, nil
}

// Reserve books n tokens that are there within maxWait. If the result is allowed, act after its Delay, or cancel it.
func (l *Limiter) Reserve(n int64, maxWait time.Duration) Reservation {
	o := op{verb: verbReserve, n: n, maxWait: maxWait}
	return l.reserve(&o)
}

func (l *Limiter) reserve(o *op) Reservation {
	if l.do(o); o.Delay == 0 {
		return Reservation{Decision: o.Decision}
	}
	receipt := o.receipt
	return booked(o.Decision, func() { l.cancel("", receipt) })
}

// Wait is WaitN(ctx, 1).
func (l *Limiter) Wait(ctx context.Context) error { return l.WaitN(ctx, 1) }

// WaitN blocks until n tokens are the caller's. Waiters are served in the order in which they came,
// but one whose permit falls due in a pause books again, behind the others.
//
// It fails at once, uncharged, with [ErrNever] if the tokens cannot come, [context.DeadlineExceeded] if they would come
// after ctx's deadline, or [ErrFull] if a leaky bucket's queue is full. If ctx ends during the wait, it cancels the booking
// and returns ctx's error.
func (l *Limiter) WaitN(ctx context.Context, n int64) error {
	return waitLocally(ctx, func(maxWait time.Duration) (Reservation, error) {
		o := op{verb: verbReserve, n: n, maxWait: maxWait}
		r := l.reserve(&o)
		return r, o.waitError()
	}, func() bool { return l.paused("") })
}

// Refund gives n tokens back on the caller's word, up to a full limiter. It does nothing if n is not positive.
func (l *Limiter) Refund(n int64) {
	if n > 0 {
		l.do(&op{verb: verbRefund, n: n})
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

// PauseUntil admits nothing before t, as when an upstream has said 429. It never shortens a pause.
//
// Tokens accrue meanwhile, and permits can be booked from t on. Goroutines in WaitN wait the pause out;
// permits already handed out by Reserve or Decide stand.
func (l *Limiter) PauseUntil(t time.Time) { l.pause.extend(sinceEpoch(t, l.clock.Epoch())) }

// do runs o on the current state, and returns the generation that held it.
func (l *Limiter) do(o *op) *generation {
	for {
		g := l.current.Load()
		o.pausedUntil = l.pause.until()
		switch g.shape {
		case shapeWord:
			if o.runOnWord(g.kernel, &g.counter.Word, &l.clock) {
				return g
			}
			l.passSeal(g)
		case shapeLocked:
			g.locked.run(o, &l.clock)
			return g
		default:
			o.readClock(&l.clock)
			o.run(&cell{kernel: g.kernel})
			return g
		}
	}
}
