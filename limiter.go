package pawl

import (
	"context"
	"time"

	"github.com/pawl/pawl/internal/limiter"
)

// Limiter enforces one [Policy] for any number of goroutines. It never exceeds the policy, and never refuses
// because of contention. Make one with [New]. It starts full, owns no goroutine and needs no closing.
//
// It is lock-free under GCRA, TokenBucket, IntervalBucket, LeakyBucket, FixedWindow, CalendarWindow and Unlimited,
// unless it is a part of a [Joint] or of [DecideAll].
// SlidingWindow, WarmUp and All take a short lock. A decision costs a clock reading or two and, unless it books ahead, no allocation.
//
// While anyone waits for it, in [Limiter.WaitN] or in a queue, its tokens are theirs: Allow and Take are refused,
// with a RetryAfter that counts those who wait.
type Limiter struct {
	core limiter.Limiter
}

// Option configures a [Limiter].
type Option func(*limiterConfig)

// limiterConfig is a limiter that is being made.
type limiterConfig Limiter

// StartAt has the limiter begin at a time in the past, from 1970 on, so that [Limiter.TakeAt] and [DecideAllAt] can replay a log.
// A later time counts as now. Every policy is exact for 25 years from the start and most for longer; one that would not last
// until a year from now is an error. The limiter reads the system clock, which is slower.
func StartAt(t time.Time) Option { return func(c *limiterConfig) { c.core.StartAt(t) } }

// New returns a full limiter. Its error wraps [ErrInvalid], or [errors.ErrUnsupported] for an option that the policy does not offer.
func New(p Policy, opts ...Option) (*Limiter, error) {
	block := new(limiter.Block[Limiter])
	l := &block.Owner
	for _, apply := range opts {
		if apply == nil {
			return nil, errNilOption
		}
		apply((*limiterConfig)(l))
	}
	if err := l.core.Init(&block.First, p.rules); err != nil {
		return nil, err
	}
	return l, nil
}

// Policy returns the policy in force.
func (l *Limiter) Policy() Policy { return Policy{l.core.Policy().Rules} }

// Allow takes one token if it is there. It is the fastest verb.
func (l *Limiter) Allow() bool { return l.core.Allow() }

// Take takes n tokens if they are all there. Taking 0 is free and always allowed.
func (l *Limiter) Take(n int64) (d Decision) {
	l.core.Take(n, (*limiter.Decision)(&d))
	return d
}

// TakeAt is Take at a time of the caller's choosing. Give times in order. One that is out of order never admits too much,
// but may be refused, as the tokens that were taken at later times count against it. A time before the limiter's start counts as that start,
// which is the time of [New] or of [StartAt].
func (l *Limiter) TakeAt(now time.Time, n int64) Decision { return Decision(l.core.TakeAt(now, n)) }

// Peek answers as Take(1) would, but takes nothing: Remaining is as it stands.
func (l *Limiter) Peek() Decision { return Decision(l.core.Peek()) }

// Decide makes the limiter a [Gate]. It ignores the request's Key and the end of ctx, and its error is always nil.
func (l *Limiter) Decide(ctx context.Context, r Request) (d Decision, _ error) {
	l.core.Decide(ctx, r.cost(), r.MaxWait, (*limiter.Decision)(&d))
	return d, nil
}

// Reserve books n tokens that are there within maxWait. If the result is allowed, act after its Delay, or cancel it.
//
// If others are waiting, maxWait must cover their turns too. The booking is then placed behind the first of them.
func (l *Limiter) Reserve(n int64, maxWait time.Duration) Reservation {
	return newReservation(l.core.Reserve(n, maxWait))
}

// Wait is WaitN(ctx, 1).
func (l *Limiter) Wait(ctx context.Context) error { return l.WaitN(ctx, 1) }

// WaitN blocks until n tokens are the caller's. Waiters are served in the order in which they came, and are charged only then:
// if ctx ends first, WaitN returns ctx's error and has cost nobody anything.
//
// It fails at once with [ErrNever] if the tokens cannot come, [context.DeadlineExceeded] if, counting those ahead,
// they would come after ctx's deadline, or [ErrFull] if a leaky bucket's queue is full.
func (l *Limiter) WaitN(ctx context.Context, n int64) error { return l.core.WaitN(ctx, n) }

// Refund gives n tokens back on the caller's word, up to a full limiter. It does nothing if n is not positive.
func (l *Limiter) Refund(n int64) { l.core.Refund(n) }

// Charge takes n tokens whatever the balance. Later requests wait until the debt is repaid.
// It does nothing if n is not positive.
func (l *Limiter) Charge(n int64) { l.core.Charge(n) }

// PauseUntil admits nothing before t, as when an upstream has said 429. It never shortens a pause: [Limiter.Resume] does.
//
// Tokens accrue meanwhile, and permits can be booked from t on. Goroutines and queues wait the pause out, unless their deadline
// comes first; permits already handed out by Reserve or Decide stand.
func (l *Limiter) PauseUntil(t time.Time) { l.core.PauseUntil(t) }

// Resume ends a pause now, and those who wait go on at the policy's pace. So a far PauseUntil halts the limiter until further notice.
// A permit that Reserve or Decide has booked behind the pause stands, and later requests come after it.
func (l *Limiter) Resume() { l.core.Resume() }

// SetPolicy changes the policy under traffic, also for those who are waiting. Tokens in use carry over, but no more than the new limit holds.
// Debt, earlier bookings and a pause stand. On an error the old policy stays in force.
//
// Any policy can follow any other. Each new rule takes over from the old one that is the same, or else nearest in period.
// One that is left over starts with the use of a rule that remembers up to twice as long, if there is one. Unlimited forgets all use.
//
// Between lock-free policies, bookings count as debt, so a faster one may book new permits among the old.
// After any other, the change takes effect at the last booked permit.
func (l *Limiter) SetPolicy(p Policy) error { return l.core.SetPolicy(p.rules) }
