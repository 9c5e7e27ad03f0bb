package layered

import (
	"math"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
)

// Settlement is a timeline that a gate under a policy must follow. Its clock starts at midnight UTC.
type Settlement struct {
	Name, Policy string
	FitsAQuota   bool
	play         func(*player)
}

type player struct {
	t     *testing.T
	gate  pawl.Gate
	sleep func(time.Duration)
}

// Run plays the timeline on a new gate.
func (s Settlement) Run(t *testing.T, g pawl.Gate, sleep func(time.Duration)) {
	s.play(&player{t, g, sleep})
}

func (p *player) ask(cost int64) *pawl.Ticket {
	return new(check.Must(pawl.DecideAll(p.t.Context(), pawl.Check{Gate: p.gate, Key: "key", Cost: cost})))
}

func (p *player) take(cost int64) *pawl.Ticket {
	p.t.Helper()
	ticket := p.ask(cost)
	check.Equal(p.t, "admitted", ticket.Allowed, true)
	return ticket
}

// settle also checks what is left afterwards.
func (p *player) settle(ticket *pawl.Ticket, actual, left int64) {
	p.t.Helper()
	check.Is(p.t, ticket.Settle(p.t.Context(), 0, actual), nil)
	d := check.Must(p.gate.Decide(p.t.Context(), pawl.Request{Key: "key", Cost: math.MaxInt32}))
	if d.Remaining != left && (left > 0 || p.ask(1).Allowed) {
		p.t.Errorf("%d are left, want %d", d.Remaining, left)
	}
}

func lateRefund(window time.Duration) func(*player) {
	return func(p *player) {
		first, second := p.take(600), p.take(400)
		p.sleep(window / 2)
		p.settle(second, 100, 300)
		p.sleep(2 * window)
		p.take(1000)
		p.settle(first, 0, 0)
	}
}

// longCalls has a bucket of 100 a second that stays in use while it regains far more than one call costs.
func longCalls(p *player) {
	p.take(900)
	ticket := p.take(100)
	p.sleep(5 * time.Second)
	p.settle(ticket, 10, 590)
}

// Settlements are the timelines.
var Settlements = []Settlement{
	{"a refund stays in its window", "fixed-window 1000/min", true, lateRefund(time.Minute)},
	{"a refund stays in its day", "calendar 1000/day in UTC", true, lateRefund(24 * time.Hour)},
	{"a refund stays in its sliding window", "sliding-window 1000/min", false, lateRefund(time.Minute)},
	{"a refund outlasts the tokens before it", "100/s burst 1000", true, longCalls},
	{"so it does under several rules", "1000000/day and 100/s burst 1000", false, longCalls},
	{"regained tokens stay", "100/s burst 1000", true, func(p *player) {
		ticket := p.take(1000)
		p.sleep(7 * time.Second)
		p.take(700)
		p.settle(ticket, 0, 300)
	}},
	{"an earlier refund brings the later tokens forward", "100/s burst 1000", true, func(p *player) {
		first, second := p.take(500), p.take(500)
		p.settle(first, 0, 500)
		p.sleep(4 * time.Second)
		p.take(900)
		p.settle(second, 0, 100)
	}},
	{"a later refund does not", "100/s burst 1000", true, func(p *player) {
		first, second := p.take(500), p.take(500)
		p.settle(second, 0, 500)
		p.settle(first, 0, 1000)
	}},
	{"a key that was idle remembers its refunds", "1/s burst 1000", true, func(p *player) {
		first, second := p.take(900), p.take(100)
		p.settle(first, 0, 900)
		p.sleep(5 * time.Minute)
		p.take(1000)
		p.settle(second, 0, 0)
	}},
	{"a higher cost is debt", "100/s burst 1000", true, func(p *player) {
		p.settle(p.take(100), 1500, 0)
		check.Equal(p.t, "the wait", p.ask(100).RetryAfter, 6*time.Second)
	}},
	{"a refund under debt", "sliding-window 1000/min", false, func(p *player) {
		first, second := p.take(800), p.take(100)
		p.sleep(30 * time.Second)
		p.settle(second, 500, 0)
		p.settle(first, 100, 400)
		p.sleep(40 * time.Second)
		p.settle(p.take(1), 0, 600)
	}},
}
