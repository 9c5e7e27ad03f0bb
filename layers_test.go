package pawl_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"unsafe"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/quota"
)

func policy(text string) pawl.Policy { return check.Must(pawl.ParsePolicy(text)) }

func table(text string, opts ...pawl.KeyedOption) pawl.Gate {
	return pawl.KeyedGate(keyed[string](text, opts...))
}

func accounts(allowance, shared string) *quota.Quota {
	return check.Must(quota.New(quota.Config{Tiers: []quota.Tier{{Name: "a", Allowance: policy(allowance)}}, Shared: policy(shared)}))
}

func at(g pawl.Gate, key string, cost int64) pawl.Check {
	return pawl.Check{Gate: g, Key: key, Cost: cost}
}

func decideAll(checks ...pawl.Check) *pawl.Ticket {
	return new(check.Must(pawl.DecideAll(context.Background(), checks...)))
}

// left returns what a key has, by a request that is too large to take anything.
func left(g pawl.Gate, key string) int64 {
	return check.Must(g.Decide(context.Background(), pawl.Request{Key: key, Cost: math.MaxInt64})).Remaining
}

// opaque shows only the Decide of a gate, and counts its calls.
type opaque struct {
	gate  pawl.Gate
	asked atomic.Int64
}

func (g *opaque) Decide(ctx context.Context, r pawl.Request) (pawl.Decision, error) {
	g.asked.Add(1)
	return g.gate.Decide(ctx, r)
}

type refundable struct{ opaque }

func (g *refundable) Charge(ctx context.Context, key string, n int64) error {
	return pawl.Adjust(ctx, g.gate, key, n)
}

func (g *refundable) Refund(ctx context.Context, key string, n int64) error {
	return pawl.Adjust(ctx, g.gate, key, -n)
}

// localGates each admit 10 in an hour for a key.
var localGates = map[string]func() pawl.Gate{
	"limiter": func() pawl.Gate { return limiter("10/h") },
	"table":   func() pawl.Gate { return table("10/h") },
	"wide":    func() pawl.Gate { return table("sliding-window 10/h segments 200 and 20/min") },
	"plan":    func() pawl.Gate { return check.Must(pawl.WithPolicy(table("1/s"), policy("fixed-window 10/h"))) },
	"quota":   func() pawl.Gate { return accounts("10/h", "1000/h") },
	"shared":  func() pawl.Gate { return accounts("1000/h", "10/h") },
	"wrapped": func() pawl.Gate { return pawl.Wrap(table("10/h"), pawl.Hooks{Key: strconv.Quote}) },
	"joint": func() pawl.Gate {
		return check.Must(pawl.Join(pawl.Part{Gate: table("10/h")}, pawl.Part{Gate: limiter("100/h"), Cost: 1}))
	},
}

func TestLayersAreChargedAllOrNone(t *testing.T) {
	for first, newFirst := range localGates {
		for second, newSecond := range localGates {
			t.Run(first+" and "+second, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					a, b := newFirst(), newSecond()
					ticket := decideAll(at(a, "x", 0), at(b, "y", 6))
					check.Equal(t, "first", fmt.Sprint(ticket.Allowed, ticket.Refuser, ticket.Limit, ticket.Remaining), "true -1 10 4")
					ticket = decideAll(at(a, "x", 2), at(b, "y", 6))
					check.Equal(t, "second", fmt.Sprint(ticket.Allowed, ticket.Refuser, ticket.Remaining, ticket.RetryAfter > 0), "false 1 4 true")
					check.Equal(t, "the refuser of too much", decideAll(at(a, "x", 11), at(b, "y", 6)).Refuser, 0)
					check.Equal(t, "a negative cost", decideAll(at(a, "x", 1), at(b, "y", -1)).Never, true)
					check.Equal(t, "left", fmt.Sprint(left(a, "x"), left(b, "y")), "9 4")
					check.Equal(t, "the rest", decideAll(at(b, "y", 4), at(a, "x", 9)).Allowed, true)
				})
			})
		}
	}
}

func TestRefuserIsTheCheckThatNeedsLongest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		checks := []pawl.Check{at(limiter("1/s"), "", 1), at(table("1/h"), "k", 1), at(limiter("1/min"), "", 1), at(table("5/s"), "k", 1)}
		decideAll(checks...)
		ticket := decideAll(checks...)
		check.Equal(t, "the refusal", fmt.Sprint(ticket.Refuser, ticket.RetryAfter), "1 1h0m0s")
		d, _ := ticket.DecisionOf(3)
		check.Equal(t, "a check that would pass", d, pawl.Decision{Allowed: true, Limit: 5, Remaining: 4, ResetAfter: 200 * time.Millisecond})
		_, ok := ticket.DecisionOf(4)
		check.Equal(t, "no such check", ok, false)
		check.Equal(t, "no checks", decideAll().Allowed, true)
	})
}

func TestBadChecksChargeNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, keys, q, own := limiter("10/h"), table("10/h"), accounts("10/h", "10/h"), &opaque{gate: limiter("10/h")}
		plan, joint := check.Must(pawl.WithPolicy(keys, policy("5/s"))), check.Must(pawl.Join(pawl.Part{Gate: l}, pawl.Part{Gate: keys}))
		var many []pawl.Check
		for i := range 65 {
			many = append(many, at(keys, strconv.Itoa(i), 1))
		}
		for _, c := range []struct {
			cause  string
			checks []pawl.Check
		}{
			{"0 and 1 have the same", []pawl.Check{at(l, "x", 1), at(l, "y", 1)}},
			{"1 and 2 have the same", []pawl.Check{at(l, "", 1), at(keys, "0", 1), at(plan, "0", 1)}},
			{"same limiter", []pawl.Check{at(joint, "0", 1), at(keys, "0", 1)}},
			{"same limiter", []pawl.Check{at(q, "0", 1), at(pawl.Wrap(q, pawl.Hooks{Key: func(string) string { return "0" }}), "1", 1)}},
			{"same limiter", []pawl.Check{at(own, "0", 1), at(own, "0", 1)}},
			{"at most 64", many},
			{"at most 64", append(slices.Clone(many[1:64]), at(joint, "0", 1))},
			{"at most 64", append(slices.Clone(many[1:64]), at(q, "0", 1))},
			{"at most 64", append(slices.Clone(many[:64]), at(own, "0", 1))},
			{"0 and 20 have the same", append(slices.Clone(many[:20]), many[0])},
			{"check 1: its Gate is nil", []pawl.Check{at(l, "", 1), {}}},
			{"is nil", []pawl.Check{at((*quota.Quota)(nil), "", 1)}},
			{"is nil", []pawl.Check{at((*pawl.Limiter)(nil), "", 1)}},
			{"is nil", []pawl.Check{at((*pawl.Joint)(nil), "", 1)}},
			{"is nil", []pawl.Check{at(pawl.KeyedGate[string](nil), "", 1)}},
		} {
			ticket, err := pawl.DecideAll(t.Context(), c.checks...)
			check.Is(t, err, pawl.ErrInvalid, c.cause)
			check.Equal(t, c.cause, fmt.Sprint(ticket.Allowed, ticket.Refuser, left(l, ""), left(keys, "0"), left(q, "0"), own.asked.Load()), "false -1 10 10 10 0")
		}
		check.Equal(t, "the most", decideAll(many[:64]...).Allowed, true)
	})
}

func TestRefusedCallerNeverGetsAColleagueRefused(t *testing.T) {
	for name, newUsers := range map[string]func() pawl.Gate{
		"table": func() pawl.Gate { return table("0/s burst 1000") },
		"quota": func() pawl.Gate { return accounts("0/s burst 1000", "unlimited") },
		"own":   func() pawl.Gate { return &opaque{gate: table("0/s burst 1000")} },
	} {
		users, org := newUsers(), table("0/s burst 1000")
		decideAll(at(users, "pest", 1000))
		var done atomic.Bool
		var pests sync.WaitGroup
		for range 3 {
			pests.Go(func() {
				for cost := int64(1); !done.Load(); cost = cost%1000 + 1 {
					decideAll(at(org, "acme", cost), at(users, "pest", 1))
				}
			})
		}
		check.Equal(t, name, admitted(1, 1001, func() bool { return decideAll(at(org, "acme", 1), at(users, "colleague", 1)).Allowed }), 1000)
		done.Store(true)
		pests.Wait()
	}
}

func TestKeysOfOneTableInAnyOrderNeitherDeadlockNorLeak(t *testing.T) {
	const keys, each = 300, 20
	base, q := table("0/s burst 20"), accounts("0/s burst 20", "unlimited")
	plan := check.Must(pawl.WithPolicy(base, policy("0/s burst 20 and 0/s burst 30")))
	for _, gates := range [][2]pawl.Gate{{base, plan}, {q, q}} {
		var turn atomic.Int64
		var taken [keys]atomic.Int64
		admitted(4, check.Size(4000), func() bool {
			n := turn.Add(1)
			a, b := n*7%keys, (n*7+1+n%(keys-1))%keys
			if decideAll(at(gates[n%2], fmt.Sprint(a), 1), at(gates[n/2%2], fmt.Sprint(b), 2)).Allowed {
				taken[a].Add(1)
				taken[b].Add(2)
			}
			return true
		})
		for key := range keys {
			check.Equal(t, "taken and left", taken[key].Load()+left(gates[0], fmt.Sprint(key)), each)
		}
	}
}

func TestRefusedLayersFillNoTable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k, spent := keyed[string]("10/h", pawl.MaxKeys(2)), limiter("1/h")
		g := pawl.KeyedGate(k)
		spent.Allow()
		decideAll(at(g, "a", 1), at(g, "b", 1), at(spent, "", 1))
		check.Equal(t, "keys after a refusal", k.Len(), 0)
		ticket := decideAll(at(g, "a", 1), at(g, "b", 1), at(g, "c", 1))
		check.Equal(t, "three keys for two places", fmt.Sprint(ticket.Allowed, ticket.Full, k.Len()), "false true 0")
		check.Equal(t, "two keys", decideAll(at(g, "a", 1), at(g, "b", 1)).Allowed, true)
	})
}

func TestLayersDoNotOvertakeALineOrAPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, k := limiter("1/s burst 5"), keyed[string]("10/h")
		g := pawl.KeyedGate(k)
		l.Take(4)
		go func() { check.Is(t, l.WaitN(t.Context(), 3), nil) }()
		synctest.Wait()
		ticket := decideAll(at(g, "k", 1), at(l, "", 1))
		check.Equal(t, "behind a line", fmt.Sprint(ticket.Refuser, ticket.RetryAfter, left(g, "k")), "1 3s 10")
		sleep(3 * time.Second)
		k.PauseUntil("k", time.Now().Add(time.Minute))
		check.Equal(t, "in a pause", decideAll(at(g, "k", 1), at(l, "", 1)).RetryAfter, time.Minute)
		check.Equal(t, "left", l.Peek().Remaining, 1)
	})
}

func TestOwnGateIsAskedOnlyIfTheOthersWouldAdmit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		local, plain, kind := table("2/h"), &opaque{gate: table("1/h")}, &refundable{opaque{gate: table("10/h")}}
		checks := []pawl.Check{at(local, "k", 1), at(plain, "k", 1), at(kind, "k", 1)}
		ticket := decideAll(checks...)
		check.Is(t, ticket.Settle(t.Context(), 1, 0), errors.ErrUnsupported)
		check.Is(t, ticket.Settle(t.Context(), 2, 3), nil)
		check.Equal(t, "the refuser", decideAll(checks...).Refuser, 1)
		check.Equal(t, "left", fmt.Sprint(left(local, "k"), left(kind.gate, "k")), "1 7")
		checks[0].Cost = 2
		check.Equal(t, "the refuser, and the questions", fmt.Sprint(decideAll(checks...).Refuser, plain.asked.Load()), "0 2")

		failure := errors.New("down")
		_, err := pawl.DecideAll(t.Context(), at(kind, "k", 1), at(local, "k", 1), at(failing{failure}, "k", 1))
		check.Is(t, err, failure, "check 2")
		check.Equal(t, "left after an error", fmt.Sprint(left(local, "k"), left(kind.gate, "k")), "1 7")
	})
}

type failing struct{ err error }

func (g failing) Decide(context.Context, pawl.Request) (pawl.Decision, error) {
	return pawl.Decision{}, g.err
}

func TestObserverHearsOfAdmissionsAndItsOwnRefusals(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var heard []string
		observed := func(name string, g pawl.Gate) pawl.Gate {
			return pawl.Wrap(g, pawl.Hooks{Observe: func(_ context.Context, r pawl.Request, d pawl.Decision, _ error) {
				heard = append(heard, fmt.Sprintln(name, r.Key, r.Cost, d.Allowed, d.Remaining))
			}})
		}
		checks := []pawl.Check{at(observed("org", table("9/h")), "acme", 2), at(observed("user", table("1/h")), "bob", 1)}
		decideAll(checks...)
		decideAll(checks...)
		check.Same(t, "heard", heard, "org acme 2 true 7\n", "user bob 1 true 0\n", "user bob 1 false 0\n")
	})
}

func TestLocalLayersDoNotAllocate(t *testing.T) {
	check.Equal(t, "a ticket is quick to copy", unsafe.Sizeof(pawl.Ticket{}) < 1024, true)
	for name, newGate := range localGates {
		if name == "wrapped" {
			newGate = func() pawl.Gate {
				return pawl.Wrap(table("10/h"), pawl.Hooks{Observe: func(context.Context, pawl.Request, pawl.Decision, error) {}})
			}
		}
		g, keys := newGate(), table("1000/s")
		ask := func() { _, _ = pawl.DecideAll(t.Context(), at(keys, "a", 1), at(keys, "b", 1), at(g, "k", 1)) }
		check.Equal(t, name+", admitted", testing.AllocsPerRun(9, ask), 0)
		check.Equal(t, name+", refused", testing.AllocsPerRun(9, ask), 0)
	}
}

func TestAccountsOfOneQuotaAreSummedAgainstWhatTheyShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := accounts("100/h", "10/h")
		check.Equal(t, "more than it holds", decideAll(at(q, "a", 6), at(q, "b", 6)).Never, true)
		decideAll(at(q, "c", 4))
		check.Equal(t, "the wait for both", decideAll(at(q, "a", 4), at(q, "b", 4)).RetryAfter, 12*time.Minute)
		check.Equal(t, "what is left", decideAll(at(q, "a", 3), at(q, "b", 3)).Allowed, true)
	})
}
