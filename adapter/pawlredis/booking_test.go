//go:build unix

package pawlredis

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlredis/internal/redistest"
	"github.com/pawl/pawl/internal/testkit/check"
)

func TestRefundLeavesWhatALaterBookingHasCountedOn(t *testing.T) {
	s := newStage(t)
	for _, text := range []string{"fixed-window 100/s", "sliding-window 100/s", "100/s burst 100", "100/s burst 100 and 1000/h"} {
		for kind, newGate := range map[string]func(*bridge) pawl.Gate{
			"a limiter": func(*bridge) pawl.Gate { return check.Must(pawl.New(policy(text))) },
			"a table":   func(*bridge) pawl.Gate { return pawl.KeyedGate(check.Must(pawl.NewKeyed[string](policy(text)))) },
			"Redis":     func(b *bridge) pawl.Gate { return b.limiter("tokens", policy(text)) },
		} {
			s.bubble(t, func(t *testing.T, b *bridge) {
				g := newGate(b)
				var tickets []pawl.Ticket
				for range 2 {
					tickets = append(tickets, check.Must(pawl.DecideAll(t.Context(), at(g, "k", 45))))
				}
				booked := check.Must(g.Decide(t.Context(), pawl.Request{Key: "k", Cost: 80, MaxWait: time.Minute}))
				check.Is(t, tickets[1].Settle(t.Context(), 0, 0), nil)
				check.Is(t, tickets[0].Settle(t.Context(), 0, 0), nil)
				time.Sleep(booked.Delay)
				check.Equal(t, fmt.Sprint("what is left beside the booking at ", kind, " of ", text), peek(g, "k").Remaining, 20)
			})
		}
	}
}

func TestNodesThatBookAndSettleKeepToTheLimit(t *testing.T) {
	newStage(t).bubble(t, func(t *testing.T, b *bridge) {
		const span = 30 * time.Second
		used, ctx := &meter{perSecond: 100, burst: 100}, until(t.Context(), span)
		nodes := []pawl.Gate{b.limiter("tokens", used.policy()), b.limiter("tokens", used.policy()), b.limiter("tokens", used.policy())}
		atOnce(9, func(i int) {
			for random := rand.New(rand.NewPCG(2, uint64(i))); ; {
				estimate := 20 + random.Int64N(80)
				ticket, err := pawl.WaitAll(ctx, at(nodes[i%3], "k", estimate))
				if err != nil {
					return
				}
				actual := []int64{0, estimate / 2, estimate}[random.IntN(3)]
				used.add(actual)
				time.Sleep(time.Duration(random.IntN(100)) * ms)
				check.Is(t, ticket.Settle(t.Context(), 0, actual), nil)
			}
		})
		t.Logf("%.1f%% of the limit", 100*used.audit(t, span, 0))
	})
}

func TestLoneCheckSpendsPrepaidPermitsAndGivesThemBack(t *testing.T) {
	s := redistest.Start(t)
	l := open(t, s.Admin, "test", policy("0/s burst 100000"), Prepaid())
	const requests = 2000
	before := check.Must(s.Admin.Info(ctx, "commandstats").Result())
	for i := range requests {
		ticket := check.Must(pawl.DecideAll(ctx, at(l, "k", 1)))
		check.Is(t, ticket.Settle(ctx, 0, []int64{0, 1, 1, 1}[i%4]), nil)
	}
	if calls := scriptCalls(check.Must(s.Admin.Info(ctx, "commandstats").Result())) - scriptCalls(before); calls > requests/2 {
		t.Errorf("%d requests took %d calls", requests, calls)
	}
	check.Is(t, l.Close(), nil)
	// A permit is lost if its block is replaced just then.
	if used := 100000 - peek(open(t, s.Admin, "test", l.Policy()), "k").Remaining; used < requests*3/4 || used > requests*4/5 {
		t.Errorf("%d tokens are used, want %d", used, requests*3/4)
	}
}

func scriptCalls(stats string) (calls int) {
	_, after, _ := strings.Cut(stats, "cmdstat_evalsha:calls=")
	_, _ = fmt.Sscanf(after, "%d", &calls) // Before the first, there is no such line.
	return calls
}
