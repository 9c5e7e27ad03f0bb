package planned

import (
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/internal/testkit/choice"
)

// Subject is where the limits are. Its clock starts at midnight UTC, and moves only by Sleep.
type Subject struct {
	// NewGate returns a gate that pawl.WithPolicy accepts, and the function that resets one of its keys.
	NewGate func(name string, p pawl.Policy) (g pawl.Gate, reset func(key string))
	// Sleep is called between any two requests, if only with 0.
	Sleep func(time.Duration)
	// WarmUp adds that kind to some games. Logs can be compared only if both subjects agree on it.
	WarmUp bool
}

// limit is a gate of the subject, with its own plan.
type limit struct {
	gate  pawl.Gate
	own   *plan
	reset func(key string)
}

type limitsGame struct {
	game
	plans []*plan
	// keys has the busiest key several times.
	keys    []*key
	limitOf map[*key]*limit
}

// request is what is asked of one key.
type request struct {
	key  *key
	plan *plan
	cost int64
}

// Play returns a log of all that the subject has answered, which is the same for any two that are right.
func Play(t *testing.T, s choice.Script, subject Subject) []string {
	g := &limitsGame{game: game{t: t, s: &s, advance: subject.Sleep}}
	g.setUp(subject)
	for s.More() {
		g.rest()
		switch r, verb := g.request(), s.Below(32); {
		case verb < 8:
			g.decide(r, 0)
		case verb < 12:
			g.decide(r, choice.OneOf(&s, g.seconds(64), g.seconds(1500)))
		case verb < 17:
			g.decideAll(r)
		case verb < 21:
			if other := g.request(); other.key != r.key {
				g.decideAll(r, other)
			}
		case verb < 26:
			g.settleOne()
		case verb < 28:
			g.adjust(r.key, r.plan, s.Scaled(maxDebt))
		case verb < 29:
			g.adjust(r.key, r.plan, -r.cost)
		case verb < 30:
			g.note("%s: reset", r.key.name)
			g.limitOf[r.key].reset(r.key.name)
			r.key.reset()
		default:
			g.tour(r.key)
		}
	}
	return g.log
}

func (g *limitsGame) setUp(subject Subject) {
	deal := newDealer(g.s)
	for range deal.howMany() {
		g.plans = append(g.plans, newPlan(deal.policy()))
	}
	if subject.WarmUp && g.s.Below(6) == 5 {
		warming := pawl.WarmUp(deal.shortRate(), g.seconds(64))
		g.plans[1] = newPlan(choice.OneOf(g.s, warming, pawl.All(warming, deal.longBucket())))
	}
	newLimit := func(name string, own *plan) *limit {
		g.note("limit %s has %v", name, own)
		gate, reset := subject.NewGate(name, own.policy)
		return &limit{gate, own, reset}
	}
	a, b := newLimit("a", g.plans[0]), newLimit("b", g.plans[1])
	a1, a2, b1 := &key{name: "a1", audit: audit{}}, &key{name: "a2", audit: audit{}}, &key{name: "b1", audit: audit{}}
	g.keys, g.limitOf = []*key{a1, a1, a1, a2, b1}, map[*key]*limit{a1: a, a2: a, b1: b}
}

func (g *limitsGame) request() request {
	p := choice.OneOf(g.s, g.plans...)
	if g.s.Below(24) == 23 {
		p = newPlan(pawl.Unlimited())
	}
	return request{choice.OneOf(g.s, g.keys...), p, g.cost(p)}
}

// gate returns a key's limit under a plan. Its own policy is named both with and without pawl.WithPolicy.
func (g *limitsGame) gate(k *key, p *plan) pawl.Gate {
	l := g.limitOf[k]
	if p == l.own && g.s.Below(4) < 3 {
		return l.gate
	}
	return check.Must(pawl.WithPolicy(l.gate, p.policy))
}

// name moves a key's model to a plan.
func (g *limitsGame) name(k *key, p *plan) *state {
	k.unmodelled = k.unmodelled || !p.modelled
	return k.model.name(g.now, p)
}

// tour asks under every plan in turn, so that a key has all the states that it can.
func (g *limitsGame) tour(k *key) {
	for _, p := range g.plans {
		g.sleep(0)
		g.ask(request{k, p, 1}, 0, false)
	}
}

func (g *limitsGame) decide(r request, maxWait time.Duration) {
	m := r.key.model.clone()
	if m.earliest(g.now, m.name(g.now, r.plan), r.cost)%time.Second != 0 { // A booking would act between seconds.
		maxWait = 0
	}
	g.obey(g.ask(r, maxWait, false), func() { g.ask(r, maxWait, true) })
}

func (g *limitsGame) ask(r request, maxWait time.Duration, isRetry bool) pawl.Decision {
	got, err := g.gate(r.key, r.plan).Decide(g.t.Context(), pawl.Request{Key: r.key.name, Cost: r.cost, MaxWait: maxWait})
	g.note("%s under %v: take %d within %v: %+v", r.key.name, r.plan, r.cost, maxWait, got)
	g.must(err)
	g.checkRetry(isRetry, got)
	g.judge(r, min(maxWait, r.plan.reach), got, got.Allowed)
	return got
}

// judge audits the answer for one key, and plays its request on the model. It returns nil unless that was charged.
func (g *limitsGame) judge(r request, patience time.Duration, got pawl.Decision, charged bool) (tk *ticket) {
	k, m := r.key, &r.key.model
	g.must(k.audit.checkWait(r.plan, g.now, r.cost, patience, got))
	s := g.name(k, r.plan)
	want := verdict(g.now, m.earliest(g.now, s, r.cost), patience)
	if charged {
		entry, err := k.audit.admit(r.plan, g.now+got.Delay, r.cost)
		g.must(err)
		m.charge(g.now, g.now+want.Delay, s, r.cost)
		tk = &ticket{key: k, plan: r.plan, cost: r.cost, take: m.receipt(g.now, s, r.cost), entry: entry, refunds: k.refunds}
	}
	g.compare(k, got, m.described(want, g.now, s))
	return tk
}

func (g *limitsGame) decideAll(requests ...request) {
	g.obey(g.askAll(requests, false), func() { g.askAll(requests, true) })
}

func (g *limitsGame) askAll(requests []request, isRetry bool) pawl.Decision {
	var checks []pawl.Check
	for _, r := range requests {
		checks = append(checks, pawl.Check{Gate: g.gate(r.key, r.plan), Key: r.key.name, Cost: r.cost})
	}
	whole, err := pawl.DecideAll(g.t.Context(), checks...)
	g.note("all of %d: refuser %d: %+v", len(checks), whole.Refuser, whole.Decision)
	g.must(err)
	g.checkRetry(isRetry, whole.Decision)
	allAdmit := true
	for i, r := range requests {
		got, _ := whole.DecisionOf(i)
		g.note("  %s under %v: take %d: %+v", r.key.name, r.plan, r.cost, got)
		allAdmit = allAdmit && got.Allowed
		if tk := g.judge(r, 0, got, whole.Allowed); tk != nil {
			tk.Ticket, tk.check = &whole, i
			g.tickets = append(g.tickets, tk)
		}
	}
	if allAdmit != whole.Allowed {
		g.fail("the ticket does not agree with its checks")
	}
	return whole.Decision
}

func (g *limitsGame) settleOne() {
	if len(g.tickets) == 0 {
		return
	}
	switch tk, actual := g.drawTicket(); {
	case actual <= tk.cost:
		g.settle(tk, actual)
		g.giveBack(tk, tk.cost-actual)
	case g.mayOwe(tk.key, tk.plan):
		g.settle(tk, actual)
		g.owe(tk.key, tk.plan, actual-tk.cost)
	}
}

func (g *limitsGame) adjust(k *key, p *plan, n int64) {
	if n > 0 && !g.mayOwe(k, p) {
		return
	}
	g.note("%s under %v: adjust by %d", k.name, p, n)
	g.must(pawl.Adjust(g.t.Context(), g.gate(k, p), k.name, n))
	if n > 0 {
		g.owe(k, p, n)
	} else {
		g.refund(k, p, -n)
	}
}

// owe records a charge whatever the balance.
func (g *limitsGame) owe(k *key, p *plan, n int64) {
	k.audit.owe(p, g.now, n)
	k.model.charge(g.now, g.now, g.name(k, p), n)
}
