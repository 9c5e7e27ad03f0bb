package pawl_test

import (
	"context"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"unsafe"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
)

type issuer func(context.Context, ...pawl.Check) (pawl.Ticket, error)

// eachTicket runs a test for each source of tickets, and each gate that can settle.
func eachTicket(t *testing.T, test func(*testing.T, issuer, gateMaker)) {
	for source, issue := range map[string]issuer{"DecideAll": pawl.DecideAll, "WaitAll": pawl.WaitAll} {
		for name, newGate := range gateMakers {
			if name != "own" {
				t.Run(source+" on "+name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, issue, newGate) }) })
			}
		}
	}
}

func TestCopiesOfATicketSettleOnce(t *testing.T) {
	eachTicket(t, func(t *testing.T, issue issuer, newGate gateMaker) {
		a, b := newGate("1000/h"), newGate("1000/h")
		ticket := check.Must(issue(t.Context(), at(a, "k", 400), at(b, "k", 100)))
		copies := [...]pawl.Ticket{ticket, ticket, ticket}
		check.Is(t, copies[0].Settle(t.Context(), 0, 300), nil)
		check.Is(t, copies[1].Settle(t.Context(), 0, 300), pawl.ErrInvalid, "already")
		check.Is(t, ticket.Settle(t.Context(), 0, 500), pawl.ErrInvalid, "already")
		var settled atomic.Int64
		together(len(copies), func(i int) {
			if copies[i].Settle(t.Context(), 1, 150) == nil {
				settled.Add(1)
			}
		})
		check.Same(t, "settled, and left", []int64{settled.Load(), left(a, "k"), left(b, "k")}, 1, 700, 850)
	})
}

func TestSettlementGoesToTheKeyThatWasAskedFor(t *testing.T) {
	eachTicket(t, func(t *testing.T, issue issuer, newGate gateMaker) {
		for _, actual := range []int64{1, 8} {
			g, buffer := newGate("10/h"), []byte("k")
			ticket := check.Must(issue(t.Context(), at(g, unsafe.String(&buffer[0], 1), 5)))
			buffer[0] = 'x'
			check.Is(t, ticket.Settle(t.Context(), 0, actual), nil)
			check.Equal(t, "left", left(g, "k"), 10-actual)
		}
	})
}

func TestTicketKeepsNoBytesOfAKeyOfAnyLength(t *testing.T) {
	for _, length := range []int{8, 15, 16, 17, 36, 300} {
		g, buffer := table("10/h"), make([]byte, length)
		key := string(buffer)
		ticket := decideAll(at(g, unsafe.String(&buffer[0], length), 5))
		buffer[0] = 'x'
		check.Is(t, ticket.Settle(t.Context(), 0, 8), nil)
		check.Same(t, "left", []int64{left(g, key), left(g, string(buffer))}, 2, 10)
	}
}

func TestTicketOfManyLimits(t *testing.T) {
	eachTicket(t, func(t *testing.T, issue issuer, newGate gateMaker) {
		for _, count := range []int{8, 9, 17, 63} { // A quota's shared capacity makes the last 64.
			keys, last := table("10/h"), newGate("10/h")
			var checks []pawl.Check
			for i := range count - 1 {
				checks = append(checks, at(keys, strconv.Itoa(i), 2))
			}
			checks = append(checks, at(last, "k", 6))
			ticket := check.Must(issue(t.Context(), checks...))
			refusal, _ := issue(within(t, time.Second), checks...)
			check.Same(t, "refusers", []int{ticket.Refuser, refusal.Refuser}, -1, count-1)
			for i, c := range checks {
				check.Is(t, ticket.Settle(t.Context(), i, int64(i%10)), nil)
				check.Equal(t, "left", left(c.Gate, c.Key), int64(10-i%10))
			}
		}
	})
}

func TestWaitAllOf64Limits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		keys, start := table("1/s burst 64"), time.Now()
		var checks []pawl.Check
		for i := range int64(64) {
			checks = append(checks, at(keys, strconv.FormatInt(i, 10), i+1))
		}
		decideAll(checks...)
		ticket := check.Must(pawl.WaitAll(t.Context(), checks...))
		check.Equal(t, "took", time.Since(start), 64*time.Second)
		for i, c := range checks {
			check.Equal(t, "left", left(keys, c.Key), 64-c.Cost)
			check.Is(t, ticket.Settle(t.Context(), i, 0), nil)
			check.Equal(t, "left after the refund", left(keys, c.Key), 64)
		}
	})
}
