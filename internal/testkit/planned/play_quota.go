package planned

import (
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/choice"
	"github.com/pawl/pawl/quota"
)

// QuotaSubject is where the accounts are. Its clock is as that of a [Subject].
type QuotaSubject struct {
	// NewQuota is given a Config without a Store.
	NewQuota func(quota.Config) *quota.Quota
	Sleep    func(time.Duration)
}

const defaultTier = "t0"

type account struct {
	key
	// tier may be one that is not in force.
	tier   string
	credit credit
}

type quotaGame struct {
	game
	deal  dealer
	quota *quota.Quota
	// tiers are those in force, and the first is the default.
	tiers     []quota.Tier
	accountOf map[*key]*account
}

// PlayQuota is [Play] for a quota.
func PlayQuota(t *testing.T, s choice.Script, subject QuotaSubject) []string {
	g := &quotaGame{game: game{t: t, s: &s, advance: subject.Sleep}, deal: newDealer(&s)}
	for i := range g.deal.howMany() {
		g.tiers = append(g.tiers, quota.Tier{Name: fmt.Sprint("t", i), Allowance: g.deal.allowance()})
	}
	g.note("tiers %v", g.tiers)
	g.quota = subject.NewQuota(quota.Config{Tiers: g.tiers, Default: defaultTier})
	busy := &account{key: key{name: "a", audit: audit{}}, tier: defaultTier}
	other := &account{key: key{name: "b", audit: audit{}}, tier: defaultTier}
	g.accountOf = map[*key]*account{&busy.key: busy, &other.key: other}
	for s.More() {
		g.rest()
		a := choice.OneOf(&s, busy, busy, busy, other)
		g.step(a)
		g.checkBalance(a)
	}
	return g.log
}

func (g *quotaGame) step(a *account) {
	ctx := g.t.Context()
	switch n, verb := g.cost(g.allowance(a))+choice.OneOf(g.s, 0, 0, g.s.Below(8)), g.s.Below(32); {
	case verb < 13:
		withTicket := verb >= 6
		g.obey(g.ask(a, n, withTicket, false), func() { g.ask(a, n, withTicket, true) })
	case verb < 18:
		g.move(a, choice.OneOf(g.s, g.tiers...).Name)
	case verb < 22:
		g.settleOne()
	case verb < 24:
		g.note("%s: top up %d", a.name, n)
		g.must(g.quota.TopUp(ctx, a.name, n, ""))
		a.credit.balance += n
	case verb < 26:
		n = min(n, maxDebt)
		g.charge(a, n, func() {
			g.note("%s: charge %d", a.name, n)
			g.must(g.quota.Charge(ctx, a.name, n))
		})
	case verb < 28:
		g.note("%s: refund %d", a.name, n)
		g.must(g.quota.Refund(ctx, a.name, n))
		g.refund(&a.key, g.allowance(a), a.credit.refund(g.now, n))
	case verb < 29:
		g.note("%s: reset", a.name)
		g.must(g.quota.Reset(ctx, a.name))
		a.reset()
		a.credit.forgive(g.now)
	case verb < 31:
		g.changeTiers()
	default: // Give the account all the states that it can have.
		for _, tier := range g.tiers {
			g.move(a, tier.Name)
			g.sleep(0)
			g.ask(a, 1, false, false)
		}
	}
}

// servedAs returns the tier that is in force for an account.
func (g *quotaGame) servedAs(a *account) quota.Tier {
	for _, tier := range g.tiers {
		if tier.Name == a.tier {
			return tier
		}
	}
	return g.tiers[0]
}

func (g *quotaGame) allowance(a *account) *plan { return newPlan(g.servedAs(a).Allowance) }

func (g *quotaGame) move(a *account, tier string) {
	g.note("%s: move to %s", a.name, tier)
	g.must(g.quota.Move(g.t.Context(), a.name, tier))
	a.tier = tier
	a.model.name(g.now, g.allowance(a))
}

// changeTiers removes the last tier, adds one, which may have been there before, or changes an allowance.
func (g *quotaGame) changeTiers() {
	tiers := slices.Clone(g.tiers)
	switch change := g.s.Below(4); {
	case change == 3 && len(tiers) > 1:
		tiers = tiers[:len(tiers)-1]
	case change == 2 && len(tiers) < 2*maxStates:
		tiers = append(tiers, quota.Tier{Name: fmt.Sprint("t", len(tiers)), Allowance: g.deal.allowance()})
	default:
		tiers[g.s.Below(int64(len(tiers)))].Allowance = g.deal.allowance()
	}
	g.tiers = tiers
	g.note("tiers %v", tiers)
	g.must(g.quota.SetTiers(tiers...))
}

func (g *quotaGame) balance(a *account) quota.Balance {
	b, err := g.quota.Balance(g.t.Context(), a.name)
	g.must(err)
	return b
}

func (g *quotaGame) checkBalance(a *account) {
	got, allowance := g.balance(a), a.model.clone().name(g.now, g.allowance(a)).remaining(g.now)
	g.note("  %s has %+v", a.name, got)
	if want := (quota.Balance{Tier: g.servedAs(a).Name, Allowance: allowance, Credit: a.credit.balance}); got != want {
		g.fail("the balance differs from the model's: want %+v", want)
	}
}

func (g *quotaGame) ask(a *account, cost int64, withTicket, isRetry bool) pawl.Decision {
	p, creditBefore := g.allowance(a), g.balance(a).Credit
	var whole pawl.Ticket
	var err error
	if withTicket {
		whole, err = pawl.DecideAll(g.t.Context(), pawl.Check{Gate: g.quota, Key: a.name, Cost: cost})
	} else {
		whole.Decision, err = g.quota.Decide(g.t.Context(), pawl.Request{Key: a.name, Cost: cost})
	}
	got := whole.Decision
	g.note("%s under %v: take %d, ticket %t: %+v", a.name, p, cost, withTicket, got)
	g.must(err)
	g.checkRetry(isRetry, got)
	g.must(a.audit.checkWait(p, g.now, max(cost-max(creditBefore, 0), 0), 0, got))
	tk := &ticket{Ticket: &whole, key: &a.key, plan: p, cost: cost, refunds: a.refunds}
	if share := cost - (creditBefore - g.balance(a).Credit); got.Allowed && share > 0 {
		tk.entry, err = a.audit.admit(p, g.now, share)
		g.must(err)
	}

	s := a.model.name(g.now, p)
	want := verdict(g.now, a.model.earliest(g.now, s, cost-a.credit.spendable()), 0)
	if want.Allowed {
		tk.credit = g.debit(a, s, cost)
		tk.take = a.model.receipt(g.now, s, cost-tk.credit)
	}
	want = a.model.described(want, g.now, s)
	want.Limit += min(a.credit.spendable(), math.MaxInt64-want.Limit)
	want.Remaining += min(a.credit.spendable(), math.MaxInt64-want.Remaining)
	g.compare(&a.key, got, want)
	if got.Allowed && withTicket {
		g.tickets = append(g.tickets, tk)
	}
	return got
}

// debit takes a cost from the model's allowance, then from its credit, and returns the credit's share.
// Any rest is a debt of the allowance, or of the credit in a tier that has none.
func (g *quotaGame) debit(a *account, s *state, cost int64) (fromCredit int64) {
	fromCredit = max(cost-s.remaining(g.now), 0)
	if s.plan.counts() {
		fromCredit = min(fromCredit, a.credit.spendable())
	}
	a.credit.spend(g.now, fromCredit)
	a.model.charge(g.now, g.now, s, cost-fromCredit)
	return fromCredit
}

// charge has send take n tokens whatever the balance, unless the account is deep in debt already.
func (g *quotaGame) charge(a *account, n int64, send func()) {
	p, creditBefore := g.allowance(a), g.balance(a).Credit
	if g.mayOwe(&a.key, p) {
		send()
		a.audit.owe(p, g.now, n-(creditBefore-g.balance(a).Credit))
		g.debit(a, a.model.name(g.now, p), n)
	}
}

func (g *quotaGame) settleOne() {
	if len(g.tickets) == 0 {
		return
	}
	tk, actual := g.drawTicket()
	a := g.accountOf[tk.key]
	if actual > tk.cost {
		g.charge(a, actual-tk.cost, func() { g.settle(tk, actual) })
	} else {
		g.settle(tk, actual)
		toCredit := min(tk.cost-actual, tk.credit)
		a.credit.giveBack(g.now, tk.take.at, toCredit)
		g.giveBack(tk, tk.cost-actual-toCredit)
	}
	g.checkBalance(a)
}
