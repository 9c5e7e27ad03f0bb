package pawl_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/internal/testkit/layered"
)

func TestSettlement(t *testing.T) {
	for name, newGate := range map[string]func(pawl.Policy) pawl.Gate{
		"limiter": func(p pawl.Policy) pawl.Gate { return check.Must(pawl.New(p)) },
		"table":   func(p pawl.Policy) pawl.Gate { return table(p.String()) },
		"plan":    func(p pawl.Policy) pawl.Gate { return check.Must(pawl.WithPolicy(table("unlimited"), p)) },
		"joint": func(p pawl.Policy) pawl.Gate {
			return check.Must(pawl.Join(pawl.Part{Gate: table(p.String())}, pawl.Part{Gate: limiter("0/s burst 1000"), Cost: 1}))
		},
		"quota":  func(p pawl.Policy) pawl.Gate { return accounts(p.String(), "unlimited") },
		"shared": func(p pawl.Policy) pawl.Gate { return accounts("unlimited", p.String()) },
	} {
		for _, c := range layered.Settlements {
			if (name == "quota" || name == "shared") && !c.FitsAQuota {
				continue
			}
			t.Run(name+": "+c.Name, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) { c.Run(t, newGate(policy(c.Policy)), time.Sleep) })
			})
		}
	}
}

func TestBadSettlementChangesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := table("10/h"), table("10/h")
		ticket := decideAll(at(a, "k", 5), at(b, "k", 5))
		check.Is(t, ticket.Settle(t.Context(), 2, 1), pawl.ErrInvalid, "no check 2")
		check.Is(t, ticket.Settle(t.Context(), -1, 1), pawl.ErrInvalid, "no check -1")
		check.Is(t, ticket.Settle(t.Context(), 0, -1), pawl.ErrInvalid, "at least 0")
		check.Equal(t, "settlements at once", admitted(4, 1, func() bool { return ticket.Settle(t.Context(), 0, 4) == nil }), 1)
		check.Is(t, ticket.Settle(t.Context(), 0, 0), pawl.ErrInvalid, "already")
		check.Is(t, decideAll(at(a, "k", 9)).Settle(t.Context(), 0, 0), pawl.ErrInvalid, "not admitted")
		check.Is(t, new(pawl.Ticket).Settle(t.Context(), 0, 0), pawl.ErrInvalid)
		check.Equal(t, "left", fmt.Sprint(left(a, "k"), left(b, "k")), "6 5")
	})
}

func TestResetOrChangeOfPolicyEndsRefunds(t *testing.T) {
	for name, change := range map[string]func(*pawl.Keyed[string]){
		"reset":     func(k *pawl.Keyed[string]) { k.Reset("k") },
		"SetPolicy": func(k *pawl.Keyed[string]) { check.Must(0, k.SetPolicy(policy("10/s"))) },
		"a ninth plan": func(k *pawl.Keyed[string]) {
			for i := range 8 { // All are further from fresh than the table's own, which thus has to go.
				left(under(pawl.KeyedGate(k), fmt.Sprint("1/day burst ", 10+i)), "k")
			}
			time.Sleep(time.Hour - time.Second)
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			k := keyed[string]("10/h")
			g := pawl.KeyedGate(k)
			ticket := decideAll(at(g, "k", 10))
			change(k)
			time.Sleep(time.Second) // The key is full again.
			check.Must(0, k.SetPolicy(policy("10/h")))
			later := decideAll(at(g, "k", 10))
			check.Is(t, ticket.Settle(t.Context(), 0, 0), nil)
			check.Equal(t, name, left(g, "k"), 0)
			check.Is(t, later.Settle(t.Context(), 0, 7), nil)
			check.Equal(t, name+", a later ticket", left(g, "k"), 3)
		})
	}
}

func TestRefundWakesTheLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, g := range []pawl.Gate{limiter("10/h"), table("10/h")} {
			ticket, start := decideAll(at(g, "k", 10)), time.Now()
			time.AfterFunc(time.Second, func() { check.Is(t, ticket.Settle(context.Background(), 0, 2), nil) })
			check.Is(t, pawl.Wait(t.Context(), g, pawl.Request{Key: "k", Cost: 5}), nil)
			check.Equal(t, "waited", time.Since(start), time.Second)
		}
	})
}
