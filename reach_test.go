package pawl_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
)

func TestPeekChangesNothingAndResetStartsAfresh(t *testing.T) {
	for name, newGate := range localGates {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var told journal
				bare := newGate()
				g := pawl.Wrap(bare, pawl.Hooks{Key: strings.ToLower, Observe: told.observe})
				peek := func() string {
					d := check.Must(pawl.Peek(t.Context(), g, "K"))
					return fmt.Sprint(d.Allowed, d.Limit, d.Remaining, d.RetryAfter > 0)
				}
				check.Equal(t, "fresh", peek(), "true 10 10 false")
				decideAll(at(bare, "k", 7))
				check.Same(t, "in use", []string{peek(), peek()}, "true 10 3 false", "true 10 3 false")
				check.Is(t, pawl.Adjust(t.Context(), g, "K", 30), nil)
				check.Equal(t, "in debt", peek(), "false 10 0 true")
				check.Is(t, pawl.Reset(t.Context(), g, "K"), nil)
				if name == "shared" {
					check.Equal(t, "what all share, after a reset", peek(), "false 10 0 true")
				} else {
					check.Equal(t, "after a reset", peek(), "true 10 10 false")
				}
				check.Same(t, "told", told.lines)
			})
		})
	}
}

func TestPeekAndResetGoByThePlanOfAKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		keys := table("10/h")
		plans := byKey(keys, map[string]string{"pro": "10000/h"})
		decideAll(at(plans, "pro", 5000), at(plans, "free", 4))
		balance := func(g pawl.Gate, key string) int64 { return check.Must(pawl.Peek(t.Context(), g, key)).Remaining }
		balances := func() []int64 {
			return []int64{balance(plans, "pro"), balance(under(keys, "10000/h"), "pro"), balance(keys, "pro"), balance(plans, "free")}
		}
		check.Same(t, "balances", balances(), 5000, 5000, 0, 6)
		check.Is(t, pawl.Reset(t.Context(), under(keys, "1/s"), "pro"), nil)
		check.Same(t, "after a reset by another plan", balances(), 10000, 10000, 10, 6)
		check.Is(t, pawl.Reset(t.Context(), plans, "free"), nil)
		check.Equal(t, "the other key", balance(keys, "free"), 10)
	})
}

func TestResetOfAJointLeavesWhatKeysShare(t *testing.T) {
	users, q, shared, other := table("10/h"), accounts("10/h", "20/h"), limiter("10/h"), limiter("10/h")
	j := join(users, q, shared)
	check.Is(t, q.TopUp(t.Context(), "ann", 3, ""), nil)
	decideAll(at(j, "ann", 4), at(other, "", 4))
	decideAll(at(j, "bob", 4))
	check.Is(t, pawl.Reset(t.Context(), j, "ann"), nil)
	check.Same(t, "left", []int64{left(users, "ann"), left(users, "bob"), left(q, "ann"), left(shared, "")}, 10, 6, 12, 2)
	check.Is(t, pawl.Reset(t.Context(), join(shared, other), "ann"), nil)
	check.Same(t, "left in a joint without keys", []int64{left(shared, ""), left(other, "")}, 10, 10)
}

func TestResetEndsTheRefundsOfTickets(t *testing.T) {
	for name, newGate := range localGates {
		if name == "shared" {
			continue
		}
		synctest.Test(t, func(t *testing.T) {
			g := newGate()
			ticket := decideAll(at(g, "k", 8))
			check.Is(t, pawl.Reset(t.Context(), g, "k"), nil)
			decideAll(at(g, "k", 9))
			check.Is(t, ticket.Settle(t.Context(), 0, 0), nil)
			check.Equal(t, name+": left", left(g, "k"), 1)
		})
	}
}

func TestResetWakesThoseWhoWait(t *testing.T) {
	for _, name := range []string{"limiter", "table", "plan", "by key", "quota"} {
		synctest.Test(t, func(t *testing.T) {
			g := gateMakers[name]("1/h")
			decideAll(at(g, "k", 1))
			time.AfterFunc(ms, func() { check.Is(t, pawl.Reset(t.Context(), g, "k"), nil) })
			check.Is(t, waitAll(leavingAfter(t, 2*time.Second), at(g, "k", 1), at(limiter("1/s"), "", 1)), nil)
		})
	}
}

func TestPeekAndResetCannotReachAGateOfOnesOwn(t *testing.T) {
	own, users := &opaque{gate: table("10/h")}, table("10/h")
	decideAll(at(users, "k", 4))
	for _, g := range []pawl.Gate{own, keyedAs(own, "k"), join(users, own)} {
		check.Is(t, check.Error(pawl.Peek(t.Context(), g, "k")), errors.ErrUnsupported)
		check.Is(t, pawl.Reset(t.Context(), g, "k"), errors.ErrUnsupported)
	}
	check.Same(t, "asked, and left", []int64{own.asked.Load(), left(users, "k")}, 0, 6)
	for _, g := range []pawl.Gate{nil, (*pawl.Limiter)(nil)} {
		check.Is(t, check.Error(pawl.Peek(t.Context(), g, "k")), pawl.ErrInvalid, "nil")
		check.Is(t, pawl.Reset(t.Context(), g, "k"), pawl.ErrInvalid, "nil")
	}
}
