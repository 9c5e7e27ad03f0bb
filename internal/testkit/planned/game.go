package planned

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/choice"
)

// game is what Play and PlayQuota share: the script, the clock and the log.
type game struct {
	t       *testing.T
	s       *choice.Script
	advance func(time.Duration)
	now     time.Duration
	log     []string
	// tickets are those that have not been settled.
	tickets []*ticket
}

// key is one key of a limit, or one account.
type key struct {
	name  string
	model model
	audit audit
	// unmodelled is set from a warm-up until a reset. Meanwhile the key is only audited.
	unmodelled bool
	// refunds counts the refunds on the caller's word.
	refunds int
}

// ticket is one check of an admitted request.
type ticket struct {
	*pawl.Ticket
	check int
	key   *key
	plan  *plan
	// credit is the share of the cost that an account's credit has paid. take and entry have the rest.
	cost, credit int64
	take         *take
	entry        *entry
	// refunds is the key's count at the time of the request.
	refunds int
}

func (g *game) note(format string, args ...any) {
	g.log = append(g.log, fmt.Sprint(g.now, " ")+fmt.Sprintf(format, args...))
}

func (g *game) fail(format string, args ...any) {
	g.t.Fatalf("%s\n%s", strings.Join(g.log, "\n"), fmt.Sprintf(format, args...))
}

func (g *game) must(err error) {
	if err != nil {
		g.fail("%v", err)
	}
}

// sleep rounds up to a whole second.
func (g *game) sleep(d time.Duration) {
	d = divideUp(d, time.Second) * time.Second
	g.now += d
	g.advance(d)
}

func (g *game) rest() {
	switch g.s.Below(32) {
	case 31:
		g.sleep(choice.OneOf(g.s, time.Hour, 22*time.Hour, day-time.Hour, day, day+time.Hour, 40*day))
	case 29, 30:
		g.sleep(g.seconds(1500))
	case 20, 21, 22, 23, 24, 25, 26, 27, 28:
		g.sleep(g.seconds(32))
	default:
		g.sleep(0)
	}
}

func (g *game) seconds(most int64) time.Duration {
	return time.Duration(g.s.Scaled(most)) * time.Second
}

// cost returns one that mostly fits a plan, and often spends much of it.
func (g *game) cost(p *plan) int64 {
	limit := min(max(p.limit, 1), 40)
	return choice.OneOf(g.s, 1, 1, limit, 1+g.s.Below(limit), 1+g.s.Below(limit+1))
}

// compare checks an answer against the model's.
func (g *game) compare(k *key, got, want pawl.Decision) {
	switch {
	case k.unmodelled:
	case want.Allowed && !got.Allowed:
		g.fail("a request that the model admits is refused: want %+v", want)
	case got != want:
		g.fail("the answer for %s differs from the model's: want %+v", k.name, want)
	}
}

// obey sometimes follows a refusal with a sleep of its RetryAfter and the same request, which must pass.
func (g *game) obey(d pawl.Decision, askAgain func()) {
	if !d.Allowed && !d.Never && g.s.Below(3) == 2 {
		g.sleep(d.RetryAfter)
		askAgain()
	}
}

func (g *game) checkRetry(isRetry bool, d pawl.Decision) {
	if isRetry && !d.Allowed {
		g.fail("a lone caller who obeyed RetryAfter is refused")
	}
}

// mayOwe keeps a key's debt within the days of a calendar that Redis knows.
func (g *game) mayOwe(k *key, p *plan) bool {
	r := k.audit[p.id]
	return r == nil || r.emptyAt <= g.now+day
}

// drawTicket takes an open ticket, most often a recent one, and chooses its true cost.
func (g *game) drawTicket() (tk *ticket, actual int64) {
	i := len(g.tickets) - int(g.s.Scaled(int64(len(g.tickets))))
	tk = g.tickets[i]
	g.tickets = slices.Delete(g.tickets, i, i+1)
	actual = choice.OneOf(g.s, 0, g.s.Below(tk.cost), tk.cost+g.s.Scaled(maxDebt))
	// A refund on the caller's word may have returned the ticket's tokens already. What the ticket then gets from the
	// limit depends on when the store forgets the key.
	if tk.refunds != tk.key.refunds {
		actual = max(actual, tk.cost-tk.credit)
	}
	return tk, actual
}

func (g *game) settle(tk *ticket, actual int64) {
	g.note("%s under %v: settle %d of %v as %d", tk.key.name, tk.plan, tk.cost, tk.take.at, actual)
	g.must(tk.Settle(g.t.Context(), tk.check, actual))
}

// giveBack records that n of a ticket's tokens go back to its plan.
func (g *game) giveBack(tk *ticket, n int64) {
	if n > 0 && tk.plan.counts() {
		tk.entry.cost -= n
		tk.key.model.giveBack(g.now, tk.take, n)
	}
}

// refund records a refund of n tokens to a plan, on the caller's word.
func (g *game) refund(k *key, p *plan, n int64) {
	if n > 0 && p.counts() {
		k.refunds++
		k.audit.excuse(p)
		k.model.refund(g.now, p, n)
	}
}

func (k *key) reset() {
	k.model.reset()
	k.audit, k.unmodelled = audit{}, false
}
