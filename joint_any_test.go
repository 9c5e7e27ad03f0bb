package pawl_test

import (
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
)

func join(gates ...pawl.Gate) *pawl.Joint {
	var parts []pawl.Part
	for _, g := range gates {
		parts = append(parts, pawl.Part{Gate: g})
	}
	return check.Must(pawl.Join(parts...))
}

func keyedAs(g pawl.Gate, key string) pawl.Gate {
	return pawl.Wrap(g, pawl.Hooks{Key: func(string) string { return key }})
}

func allows(t *testing.T, g pawl.Gate, key string, cost int64) bool {
	return check.Must(g.Decide(t.Context(), pawl.Request{Key: key, Cost: cost})).Allowed
}

func TestJointOfAnyGateDecidesWaitsAndSettles(t *testing.T) {
	eachGate(t, func(t *testing.T, newGate gateMaker) {
		requests, tokens, start := limiter("3/h"), newGate("1/s burst 10"), time.Now()
		j := check.Must(pawl.Join(pawl.Part{Gate: requests, Cost: 1}, pawl.Part{Gate: tokens}))
		balances := func() []int64 { return []int64{left(requests, ""), left(tokens, "k")} }
		check.Same(t, "allowed", []bool{allows(t, j, "k", 6), allows(t, j, "k", 6)}, true, false)
		check.Same(t, "left", balances(), 2, 4)
		check.Is(t, pawl.Wait(t.Context(), j, pawl.Request{Key: "k", Cost: 6}), nil)
		ticket := check.Must(pawl.WaitAll(t.Context(), at(j, "k", 5)))
		check.Equal(t, "took", time.Since(start), 7*time.Second)
		if _, isOpaque := tokens.(*opaque); !isOpaque {
			check.Is(t, ticket.Settle(t.Context(), 0, 2), nil)
			check.Same(t, "left after the settlement", balances(), 0, 3)
		}
		sleep(time.Minute)
		check.Equal(t, "allowed with no request left", allows(t, j, "k", 1), false)
		check.Same(t, "left in the end", balances(), 0, 10)
	})
}

func TestJointOfAJointKeepsItsCostsAndKeys(t *testing.T) {
	eachGate(t, func(t *testing.T, newGate gateMaker) {
		requests, tokens, users := limiter("10/h"), newGate("10/h"), table("7/h")
		inner := check.Must(pawl.Join(pawl.Part{Gate: requests, Cost: 1}, pawl.Part{Gate: tokens}))
		j := join(keyedAs(inner, "k"), users)
		check.Same(t, "allowed", []bool{allows(t, j, "ann", 4), allows(t, j, "ann", 4), allows(t, j, "bob", 4), allows(t, j, "eve", 4)},
			true, false, true, false)
		check.Same(t, "left", []int64{left(requests, ""), left(tokens, "k"), left(users, "ann"), left(users, "eve")}, 8, 2, 3, 7)
		check.Is(t, check.Error(pawl.Join(pawl.Part{Gate: inner}, pawl.Part{Gate: requests})), pawl.ErrInvalid, "repeats")
	})
}

func TestJointOfOneTableUnderTwoKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		keys, start := table("1/s burst 10"), time.Now()
		j := join(keys, keyedAs(keys, "all"))
		check.Same(t, "allowed", []bool{allows(t, j, "ann", 6), allows(t, j, "bob", 6)}, true, false)
		check.Is(t, pawl.Wait(t.Context(), j, pawl.Request{Key: "bob", Cost: 6}), nil)
		check.Equal(t, "took", time.Since(start), 2*time.Second)
		check.Same(t, "left", []int64{left(keys, "ann"), left(keys, "bob"), left(keys, "all")}, 6, 4, 0)
		check.Is(t, check.Error(j.Decide(t.Context(), pawl.Request{Key: "all"})), pawl.ErrInvalid, "same limiter and key")
		check.Is(t, pawl.Wait(t.Context(), j, pawl.Request{Key: "all"}), pawl.ErrInvalid, "same limiter and key")
	})
}

func TestJointOfManyLimits(t *testing.T) {
	for _, count := range []int{9, 33, 64} {
		synctest.Test(t, func(t *testing.T) {
			var parts []pawl.Part
			for i := range count {
				parts = append(parts, pawl.Part{Gate: table("1/s burst " + strconv.Itoa(9+count-i))})
			}
			j, start := check.Must(pawl.Join(parts...)), time.Now()
			check.Same(t, "allowed", []bool{allows(t, j, "k", 6), allows(t, j, "k", 6)}, true, false)
			check.Is(t, pawl.Wait(t.Context(), j, pawl.Request{Key: "k", Cost: 6}), nil)
			check.Equal(t, "took", time.Since(start), 2*time.Second)
			check.Equal(t, "left at the first", left(parts[0].Gate, "k"), int64(count-1))
			if count == 64 {
				parts[0].Gate = accounts("1/s", "1/s")
				check.Is(t, check.Error(pawl.Join(parts...)), pawl.ErrInvalid, "64")
			}
		})
	}
}

func TestPlanByKeyIsALayerAsAPlanIs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		play := func(planOf func(pawl.Gate) pawl.Gate) (seen []pawl.Decision) {
			keys := table("2/h")
			g, other := planOf(keys), limiter("100/h")
			for _, c := range []struct{ estimate, actual int64 }{{30, 10}, {50, 0}, {5, 20}} {
				for _, checks := range [][]pawl.Check{{at(g, "pro", c.estimate), at(other, "", 1)}, {at(join(g, other), "pro", c.estimate)}} {
					ticket := decideAll(checks...)
					if ticket.Allowed {
						check.Is(t, ticket.Settle(t.Context(), 0, c.actual), nil)
					}
					seen = append(seen, ticket.Decision, check.Must(pawl.Peek(t.Context(), under(keys, "60/h"), "pro")))
				}
			}
			return seen
		}
		want := play(func(g pawl.Gate) pawl.Gate { return under(g, "60/h") })
		check.Same(t, "by key", play(func(g pawl.Gate) pawl.Gate { return byKey(g, map[string]string{"pro": "60/h"}) }), want...)
		check.Equal(t, "left after the first settlement", want[1].Remaining, 50)
	})
}
