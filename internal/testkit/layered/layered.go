// Package layered plays layers and settlements against a naive model, wherever the limits keep their state.
package layered

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/internal/testkit/choice"
)

// Subject is where the limits are. Its clock starts at midnight UTC, and moves only by Sleep.
type Subject struct {
	NewGate func(name string, p pawl.Policy) pawl.Gate
	Sleep   func(time.Duration)
	// Decide stands in for pawl.DecideAll, unless it is nil.
	Decide func(context.Context, ...pawl.Check) (pawl.Ticket, error)
}

// key is one key of one limit, with all that has happened to it.
type key struct {
	name    string
	gate    pawl.Gate
	policy  pawl.Policy
	history []*event
}

type ticket struct {
	pawl.Ticket
	keys  []*key
	takes []*event
}

type game struct {
	t       *testing.T
	s       *choice.Script
	ask     func(context.Context, ...pawl.Check) (pawl.Ticket, error)
	now     time.Duration
	keys    []*key
	tickets []*ticket
	log     []string
}

// Play returns a log of all that the subject has answered, which is the same for any two that are right.
func Play(t *testing.T, s choice.Script, subject Subject) []string {
	g := &game{t: t, s: &s, ask: subject.Decide}
	if g.ask == nil {
		g.ask = pawl.DecideAll
	}
	for _, name := range []string{"a", "b", "c"} {
		p := g.policy()
		gate := subject.NewGate(name, p)
		g.keys = append(g.keys, &key{name: name + "1", gate: gate, policy: p}, &key{name: name + "2", gate: gate, policy: p})
		g.note("%s: %v", name, p)
	}
	for s.More() {
		sleep := choice.OneOf(&s, 0, 0, 0, 1, time.Duration(s.Scaled(64)), time.Duration(s.Scaled(1500))) * grain
		if s.Below(64) == 63 {
			sleep += 24 * time.Hour
		}
		g.now += sleep
		subject.Sleep(sleep)
		if len(g.tickets) > 0 && s.Below(5) < 2 {
			g.settle()
		} else {
			g.decide()
		}
	}
	return g.log
}

// policy returns one with a short rule, and perhaps a long one.
func (g *game) policy() pawl.Policy {
	s, rate := g.s, pawl.Rate{Count: 1 << g.s.Below(4), Per: 64 * grain}
	long := pawl.Rate{Count: 10 + s.Below(40), Per: 1024 * grain}
	return pawl.All(
		choice.OneOf(s, pawl.GCRA(rate, 1+s.Below(12)), pawl.GCRA(rate, 12), pawl.FixedWindow(rate),
			pawl.IntervalBucket(rate, 9), pawl.SlidingWindow(rate, 4)),
		choice.OneOf(s, pawl.Unlimited(), pawl.Unlimited(), pawl.FixedWindow(long),
			pawl.CalendarWindow(long.Count, pawl.Day, "UTC")),
	)
}

func (g *game) note(format string, args ...any) {
	g.log = append(g.log, fmt.Sprint(g.now, " ")+fmt.Sprintf(format, args...))
}

func (g *game) fail(format string, args ...any) {
	g.t.Fatalf("%s\n%s", strings.Join(g.log, "\n"), fmt.Sprintf(format, args...))
}

func (g *game) decide() {
	tk := new(ticket)
	var checks []pawl.Check
	for range 1 + g.s.Below(3) {
		k := choice.OneOf(g.s, g.keys...)
		if slices.Contains(tk.keys, k) {
			continue
		}
		take := &event{at: g.now, cost: g.s.Scaled(12)}
		checks = append(checks, pawl.Check{Gate: k.gate, Key: k.name, Cost: take.cost})
		tk.keys, tk.takes = append(tk.keys, k), append(tk.takes, take)
	}
	tk.Ticket = check.Must(g.ask(g.t.Context(), checks...))
	g.note("refuser %d: %+v", tk.Refuser, tk.Decision)
	all := true
	for i, k := range tk.keys {
		d, _ := tk.DecisionOf(i)
		g.note("  %d of %s: %+v", checks[i].Cost, k.name, d)
		all = all && d.Allowed
		g.compare(k, checks[i].Cost, d, tk.Allowed)
		if tk.Allowed {
			k.history = append(k.history, tk.takes[i])
		} else if i == tk.Refuser && d != tk.Decision {
			g.fail("the ticket does not have its refuser's decision")
		}
	}
	if all != tk.Allowed || all != (tk.Refuser == -1) {
		g.fail("the ticket does not agree with its checks")
	}
	if tk.Allowed {
		g.tickets = append(g.tickets, tk)
	}
}

// compare checks that a key has no more tokens than at the true costs, and no fewer than the most cautious refunds would leave.
func (g *game) compare(k *key, cost int64, d pawl.Decision, charged bool) {
	most, modelled := remaining(k.policy, k.history, g.now, true)
	least, _ := remaining(k.policy, k.history, g.now, false)
	had := d.Remaining
	if charged {
		had += cost
	}
	if modelled && (had > most || had < least) || d.Allowed != (had >= cost) {
		g.fail("%s had %d, want %d to %d, and an admission only if that covers the cost", k.name, had, least, most)
	}
}

func (g *game) settle() {
	tk := g.tickets[len(g.tickets)-int(g.s.Scaled(int64(len(g.tickets))))]
	i := int(g.s.Below(int64(len(tk.keys))))
	k, take := tk.keys[i], tk.takes[i]
	actual := choice.OneOf(g.s, 0, g.s.Below(take.cost+1), g.s.Below(take.cost+1), g.s.Scaled(30))
	err := tk.Settle(g.t.Context(), i, actual)
	g.note("settle %d of %s, taken at %v, as %d: %v", take.cost, k.name, take.at, actual, err)
	switch {
	case take.settled != (err != nil):
		g.fail("want an error for a second settlement, and no other")
	case take.settled:
	case actual > take.cost:
		k.history = append(k.history, &event{at: g.now, cost: actual - take.cost})
	case actual < take.cost:
		take.refund = take.cost - actual
		k.history = append(k.history, &event{at: g.now, refunds: take})
	}
	take.settled = true
}
