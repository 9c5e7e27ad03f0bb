package limiter

import (
	"time"
	"unsafe"

	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/clock"
	"github.com/pawl/pawl/internal/latch"
	"github.com/pawl/pawl/internal/line"
	"github.com/pawl/pawl/internal/policy"
)

// This file makes a Limiter a Joinable and a localLimit.

// Try is as in [Gate].
func (l *Limiter) Try(_ string, n int64) (d Decision) {
	if l.takeNow(n, &d) == undecided && n <= 0 {
		return l.takeInTurn(n, 0)
	}
	return d
}

// Taker is as in [Gate].
func (l *Limiter) Taker() func(string, int64) bool {
	l.mustBeMade()
	return func(_ string, n int64) bool { return l.takeNow(n, nil) == admitted }
}

// Limits is as in [Gate].
func (l *Limiter) Limits(string) line.Limits { return oneLimit(l) }

func (l *Limiter) order() rank { return l.rank }

func (l *Limiter) timeBase() *clock.Clock {
	l.mustBeMade()
	return &l.clock
}

func (l *Limiter) hold(string, time.Duration) heldState { return l.holdState() }

func (l *Limiter) holdAt(time.Duration) heldState { return l.holdState() }

func (l *Limiter) holdState() heldState {
	for {
		g := l.generation()
		if h, held := l.tryHoldIn(g); held {
			return h
		}
		l.getPastSeal(g)
	}
}

func (l *Limiter) tryHold(string) (heldState, bool) { return l.tryHoldIn(l.generation()) }

func (l *Limiter) tryHoldIn(g *Generation) (h heldState, held bool) {
	h = heldState{state: policy.State{Policy: &g.policy, Extra: g.extra}, pausedUntil: l.pause.until()}
	if g.policy.Shape == policy.Stateless {
		return h, true
	}
	h.word = &g.word
	h.state.Word, held = latch.Try(&g.word)
	return h, held
}

func (l *Limiter) beginTicket(string) (Returns, *clock.Clock) {
	return Returns{Total: l.generation().returned.Load()}, &l.clock
}

func (l *Limiter) giveBackTo(_ string, r Receipt, cost, n int64) {
	h := l.holdState()
	if g := l.generation(); &g.policy == h.state.Policy { // Otherwise the policy is just changing.
		g.returned.Add(uint64(r.giveBack(&h.state, Returns{Total: g.returned.Load()}, l.clock.Now(), cost, n)))
	}
	h.release(true)
	l.wake()
}

func (l *Limiter) forgetIfUnused(string, policy.State) {}

func (l *Limiter) find(string) (*policy.Compiled, *atomic.Word, []uint64) {
	switch g := l.current.Load(); {
	case l.mayHoldBack() && l.holdsBack():
		return nil, nil, nil
	case g.policy.Shape == policy.Stateless:
		return &g.policy, nil, nil
	default:
		return &g.policy, &g.word, g.extra
	}
}

func (l *Limiter) cancel(_ string, r *receipt) {
	l.do(&op{verb: verbCancel, receipt: r})
	l.wake()
}

// Adjust is as in [Gate].
func (l *Limiter) Adjust(_ string, n int64) {
	l.Charge(n)
	l.Refund(-n)
}

func (l *Limiter) limit(string) localLimit { return l }

func (l *Limiter) lineOf(string) *line.Line { return l.line.Load() }

func (*Limiter) planName() policy.Rules { return "" }

// Hub is as in line.Limit.
func (l *Limiter) Hub() *line.Hub { return l.hub.Get() }

// Line is as in line.Limit.
func (l *Limiter) Line() *line.Line { return l.line.Load() }

// SetLine is as in line.Limit.
func (l *Limiter) SetLine(waiting *line.Line) { l.line.Store(waiting) }

// Refill is as in line.Limit.
func (l *Limiter) Refill(tokens int64) time.Duration { return l.Policy().Rules.RefillTime(tokens) }

// ID is as in line.Limit.
func (l *Limiter) ID() line.LimitID { return line.LimitID{Owner: unsafe.Pointer(l)} }

// Respent is as in line.Limit.
func (l *Limiter) Respent(since time.Duration) (tokens, limit int64) { return respent(l, since) }

// Paused is as in line.Limit.
func (l *Limiter) Paused() bool { return l.pause.holds(&l.clock) }
