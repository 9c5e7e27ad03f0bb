package limiter

import (
	"context"
	"fmt"
	stdatomic "sync/atomic"
	"time"

	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/clock"
	"github.com/pawl/pawl/internal/latch"
	"github.com/pawl/pawl/internal/line"
	"github.com/pawl/pawl/internal/misuse"
	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/table"
	"github.com/pawl/pawl/internal/tick"
	"github.com/pawl/pawl/shard"
)

// Config is the options of a Limiter.
type Config struct {
	// Plan is nil unless the limiter is sharded.
	Plan *shard.Plan
}

// Limiter is one limit. Where a method has no doc of its own, see pawl.Limiter.
type Limiter struct {
	lazyHub line.LazyHub
	// Config is set before Init.
	Config Config
	rank   rank
	// mu is held by SetPolicy, and by whoever waits for a word that is held.
	mu latch.Mutex
	// The fields that every decision reads come last, next to the first generation.
	clock clock.Clock
	// current is set by Init. After that, only the holder of mu writes it.
	current stdatomic.Pointer[Generation]
	pause   pause
	// line is nil unless somebody waits.
	line stdatomic.Pointer[line.Line]
}

// StartAt has a limiter begin in the past. It comes before Init.
func (l *Limiter) StartAt(t time.Time) { l.clock.StartAt(t) }

func checkStart(clk *clock.Clock) error {
	if clk.Epoch().Unix() < 0 {
		return fmt.Errorf("%w option: the start is before 1970, or is the zero Time", misuse.ErrInvalid)
	}
	return nil
}

// checkLasts refuses a policy that cannot count the time since a start in the past, and a year more.
func checkLasts(p *policy.Compiled, clk *clock.Clock) error {
	until := clk.Now() + 366*24*time.Hour
	if until <= tick.Lifetime || p.Shape == policy.Stateless {
		return nil
	}
	refills := func(at time.Duration) bool {
		s := p.FreshState(0)
		s.Charge(at, p.Limit)
		return s.Earliest(at, 1) != tick.Never
	}
	if refills(0) && !refills(until) {
		return fmt.Errorf("%w policy: it cannot count exactly from the start in %d until now, want a start within the last 24 years",
			misuse.ErrInvalid, clk.Epoch().Year())
	}
	return nil
}

// Init makes a zero Limiter a full one, whose state lies in first. See [Block].
func (l *Limiter) Init(first *Generation, rules policy.Rules) error {
	l.rank = nextRank()
	startsNow := l.clock.Epoch().IsZero()
	if startsNow {
		l.clock.Start()
	} else if err := checkStart(&l.clock); err != nil {
		return err
	}
	if err := l.prepare(first, rules, true); err != nil {
		return err
	}
	l.current.Store(first)
	if startsNow {
		return nil
	}
	return checkLasts(&first.policy, &l.clock)
}

// generation returns the current one. Every verb begins with it, and so refuses a zero Limiter.
func (l *Limiter) generation() *Generation {
	g := l.current.Load()
	if g == nil {
		panic("pawl: the zero Limiter is not usable: make one with pawl.New")
	}
	return g
}

func (l *Limiter) mustBeMade() { l.generation() }

// Policy returns the policy in force.
func (l *Limiter) Policy() *policy.Compiled { return &l.generation().policy }

// Allow takes one token if it is there. It has the first try of takeNow written out, as a call more would cost it up to a half.
func (l *Limiter) Allow() bool {
	v := undecided
	switch g := l.generation(); {
	case l.pause.mayHold(), l.line.Load() != nil: // As mayHoldBack, in fewer instructions.
	case g.stripes != nil:
		if g.stripes.Spend() {
			return true
		}
	case g.policy.Shape == policy.OneWord:
		v = takeFromWord(&g.policy, &g.word, &l.clock, 1, nil)
	case g.policy.Shape == policy.MultiWord:
		v = takeFromMultiWord(&g.policy, &g.word, g.extra, &l.clock, 1, nil)
	default:
		return true
	}
	if v == undecided {
		v = l.takeFromAny(1, nil)
	}
	return v == admitted
}

// Take fills in d, which is zero. A large result is quicker to write in place than to return through two calls.
func (l *Limiter) Take(n int64, d *Decision) {
	if l.takeNow(n, d) == undecided {
		*d = l.takeInTurn(n, 0)
	}
}

// TakeAt is Take at a given time.
func (l *Limiter) TakeAt(now time.Time, n int64) Decision {
	o := op{n: n, hasTime: true, now: sinceEpoch(now, l.clock.Epoch())}
	l.ask(&o)
	return o.Decision
}

// Peek answers as Take(1) would, but takes nothing.
func (l *Limiter) Peek() Decision {
	o := op{verb: Peek, n: 1}
	l.ask(&o)
	return o.Decision
}

// Decide is Take that may book up to maxWait ahead.
func (l *Limiter) Decide(ctx context.Context, n int64, maxWait time.Duration, d *Decision) {
	v := undecided
	// The commonest case is written out, which saves an eighth of the call that every adapter makes.
	switch g := l.generation(); {
	case g.stripes != nil || n <= 0 || l.mayHoldBack():
	case g.policy.Smooth:
		bucket, seen := g.policy.Bucket(), g.word.Load()
		early, late := l.clock.Bounds()
		ticks := bucket.Ticks(early)
		next, ok := bucket.Take(uint64(seen), ticks, n)
		if ok && g.word.CompareAndSwap(seen, atomic.State(next)) {
			d.Allowed, d.Limit, d.Remaining = true, bucket.Burst(), bucket.Left(next, ticks)
			d.ResetAfter = bucket.UntilFull(next, early)
			return
		}
		v = refused
		if !refusesSurely(bucket, seen, early, late, n, d) {
			v = takeFromWordSlow(&g.policy, &g.word, &l.clock, early, late, n, d)
		}
	case g.policy.Shape == policy.OneWord:
		v = takeFromWord(&g.policy, &g.word, &l.clock, n, d)
	}
	if v == undecided {
		v = l.takeNow(n, d)
	}
	if !v.settles(maxWait) {
		*d = l.takeInTurn(n, maxWait)
	}
	if !d.Allowed && line.MayListen() {
		blame(ctx, l, table.ID{}, d.RetryAfter)
	}
}

// Reserve books n tokens that are there within maxWait.
func (l *Limiter) Reserve(n int64, maxWait time.Duration) (Decision, *Booking) {
	o := op{verb: Reserve, n: n, maxWait: maxWait}
	l.ask(&o)
	if o.Delay == 0 {
		return o.Decision, nil
	}
	receipt := o.receipt
	return o.Decision, &Booking{undo: func() { l.cancel(table.ID{}, receipt) }}
}

// WaitN blocks until n tokens are the caller's.
func (l *Limiter) WaitN(ctx context.Context, n int64) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if l.takeNow(n, nil) == admitted {
		return nil
	}
	return finishWait(ctx, n, l.Try("", n), l, table.ID{})
}

// Refund gives n tokens back.
func (l *Limiter) Refund(n int64) {
	if n > 0 {
		l.do(&op{verb: verbRefund, n: n})
		l.wake()
	}
}

// Charge takes n tokens whatever the balance.
func (l *Limiter) Charge(n int64) {
	if n <= 0 {
		return
	}
	o := op{verb: verbCharge, n: n}
	g := l.do(&o)
	if g.stripes != nil && o.Remaining == 0 {
		g.stripes.Drain(l.Refund) // The stripes must not go on spending while the centre is in debt.
	}
}

// PauseUntil admits nothing before t.
func (l *Limiter) PauseUntil(t time.Time) {
	l.mustBeMade()
	l.pause.extend(sinceEpoch(t, l.clock.Epoch()))
	l.wake()
}

// Resume ends a pause now.
func (l *Limiter) Resume() {
	l.mustBeMade()
	l.pause.lift(l.clock.Now())
	l.wake()
}

// wake has the line, if there is one, look at the limit again.
func (l *Limiter) wake() { l.line.Load().Wake() }

// takeNow is the fast path. It is undecided only if n is not positive, or the limiter is paused or has a line.
func (l *Limiter) takeNow(n int64, d *Decision) (v verdict) {
	// The commonest cases come before the loop of takeFromAny, whose variables would cost a tenth of the call.
	if g := l.generation(); n > 0 && g.policy.Shape == policy.OneWord && !l.mayHoldBack() {
		if g.stripes == nil {
			v = takeFromWord(&g.policy, &g.word, &l.clock, n, d)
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
		g := l.generation()
		switch p := &g.policy; {
		case g.stripes != nil && n == 1:
			v = g.takeFromStripes(&l.clock, d)
		case p.Shape == policy.OneWord:
			v = takeFromWord(p, &g.word, &l.clock, n, d)
		case p.Shape == policy.MultiWord:
			v = takeFromMultiWord(p, &g.word, g.extra, &l.clock, n, d)
		default:
			v = takeStateless(p, d)
		}
		if v != undecided {
			return v
		}
		l.getPastSeal(g)
	}
}

// mayHoldBack is false only if the limiter has no pause and no line. Unlike holdsBack, it reads no clock.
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
	o.askInTurn(waiting, func(o op) op {
		l.do(&o)
		return o
	})
}

// do runs o on the current state, and returns the generation that had it.
func (l *Limiter) do(o *op) *Generation {
	for {
		g := l.generation()
		if g.policy.Shape == policy.OneWord {
			o.pausedUntil = l.pause.until()
			if o.runOnWord(&g.policy, &g.word, &l.clock, g.noteBooking) {
				return g
			}
		} else if h, ok := l.tryHoldIn(g); ok {
			o.readClock(&l.clock)
			o.runOnHeld(&h)
			if o.hasBooked() {
				g.noteBooking(o.now + o.Delay)
			}
			h.release()
			return g
		}
		l.getPastSeal(g)
	}
}
