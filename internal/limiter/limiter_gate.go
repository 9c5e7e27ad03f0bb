package limiter

import (
	"time"
	"unsafe"

	"github.com/pawl/pawl/internal/clock"
	"github.com/pawl/pawl/internal/latch"
	"github.com/pawl/pawl/internal/line"
	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/table"
)

// This file makes a Limiter a Gate and a Store.

// Try is as in [Gate].
func (l *Limiter) Try(_ string, n int64) (d Decision) {
	if l.takeNow(n, &d) == undecided && n <= 0 {
		return l.takeInTurn(n, 0)
	}
	return d
}

// Layers is as in [Gate].
func (l *Limiter) Layers(storage []Layer, _ string, n int64) []Layer {
	return one(storage, l, keyless, n)
}

// Limits is as in [Gate].
func (l *Limiter) Limits(string) line.Limits { return oneLimit(l, table.ID{}) }

// Adjust is as in [Store].
func (l *Limiter) Adjust(_ table.ID, n int64) error {
	l.Charge(n)
	l.Refund(-n)
	return nil
}

// Reset is as in [Store].
func (l *Limiter) Reset(table.ID) {
	g, h := l.holdCurrent()
	clear(h.Extra)
	h.Word = 0
	g.resets.Add(1)
	g.bookedUntil.Store(0)
	h.release()
	l.Resume()
}

func (g *Generation) returns() Returns {
	return Returns{Series: g.resets.Load()*2 + 1, Total: g.returned.Load()}
}

func (l *Limiter) order() rank { return l.rank }

func (l *Limiter) timeBase() *clock.Clock {
	l.mustBeMade()
	return &l.clock
}

func (l *Limiter) find(_ table.ID, ticketed bool) (s spot, r Returns, _ int64) {
	g := l.generation()
	if l.mayHoldBack() && l.holdsBack() {
		return s, r, 0
	}
	if ticketed {
		r = g.returns()
	}
	s = spot{policy: &g.policy, clock: &l.clock, extra: unsafe.SliceData(g.extra)}
	if g.policy.Shape != policy.Stateless {
		s.word = &g.word
	}
	return s, r, 0
}

func (l *Limiter) hold(table.ID, access, time.Duration) held {
	_, h := l.holdCurrent()
	return h
}

func (l *Limiter) holdCurrent() (*Generation, held) {
	for {
		g := l.generation()
		if h, ok := l.tryHoldIn(g); ok {
			return g, h
		}
		l.getPastSeal(g)
	}
}

func (l *Limiter) tryHold(table.ID, access) (held, bool) { return l.tryHoldIn(l.generation()) }

func (l *Limiter) tryHoldIn(g *Generation) (h held, ok bool) {
	h = held{State: policy.State{Policy: &g.policy, Extra: g.extra}, pausedUntil: l.pause.until()}
	if g.policy.Shape == policy.Stateless {
		return h, true
	}
	h.word = &g.word
	h.Word, ok = latch.Try(&g.word)
	return h, ok
}

func (*Limiter) forgetIfUnused(table.ID) {}

func (l *Limiter) cancel(_ table.ID, r *receipt) {
	l.do(&op{verb: verbCancel, receipt: r})
	l.wake()
}

func (l *Limiter) returnsOf(table.ID) Returns { return l.generation().returns() }

func (*Limiter) voidTickets(table.ID, time.Duration) {}

func (l *Limiter) noteBooking(_ table.ID, due time.Duration) { l.generation().noteBooking(due) }

func (g *Generation) noteBooking(due time.Duration) {
	for seen := g.bookedUntil.Load(); seen < int64(due) && !g.bookedUntil.CompareAndSwap(seen, int64(due)); {
		seen = g.bookedUntil.Load()
	}
}

func (l *Limiter) giveBack(taken Layer, n int64) error {
	g, h := l.holdCurrent()
	g.returned.Add(uint64(taken.giveBackTo(&h.State, g.returns(), l.clock.Now(), time.Duration(g.bookedUntil.Load()), n)))
	h.release()
	l.wake()
	return nil
}

func (l *Limiter) hub() *line.Hub { return l.lazyHub.Get() }

func (l *Limiter) lineOf(table.ID) *line.Line { return l.line.Load() }

func (l *Limiter) setLine(_ table.ID, waiting *line.Line) { l.line.Store(waiting) }

func (l *Limiter) paused(table.ID) bool { return l.pause.holds(&l.clock) }

func (l *Limiter) limitID(table.ID) line.LimitID { return line.LimitID{Owner: unsafe.Pointer(l)} }

func (*Limiter) planName() policy.Rules { return "" }
