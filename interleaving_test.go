package pawl_test

import (
	"context"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/internal/testkit/interleave"
)

// These tests run a move, a seal or a sweep against requests, in every order that has up to two preemptions.
// Time stands still meanwhile, so the tokens that were admitted and those that remain must add up exactly.

// shapes has a policy for each way in which a state is stored. All admit three tokens, and regain none during a test.
var shapes = []struct {
	name            string
	policy, another pawl.Policy
	lockFree        bool
}{
	{"one word", pawl.GCRA(pawl.PerHour(1), 3), pawl.GCRA(pawl.PerHour(2), 3), true},
	{"extra words", pawl.SlidingWindow(pawl.PerHour(3), 2), pawl.SlidingWindow(pawl.PerHour(3), 3), false},
	{"to extra words", pawl.GCRA(pawl.PerHour(1), 3), pawl.SlidingWindow(pawl.PerHour(3), 3), false},
	{"to one word", pawl.SlidingWindow(pawl.PerHour(3), 3), pawl.GCRA(pawl.PerHour(1), 3), false},
	{"words apart", pawl.SlidingWindow(pawl.PerHour(3), 70), pawl.SlidingWindow(pawl.PerHour(3), 80), false},
}

// spender counts what several goroutines were admitted. Only one of them runs at a time.
type spender struct {
	admitted int
}

func (s *spender) tries(times int, allow func() bool) func() {
	return func() {
		for range times {
			if allow() {
				s.admitted++
			}
		}
	}
}

// drain returns how many more requests pass.
func drain(allow func() bool) (passed int) {
	for passed < 100 && allow() {
		passed++
	}
	return passed
}

// keysUntilGrowth returns how many keys a new table holds before the next one makes it replace its segment.
func keysUntilGrowth(p pawl.Policy) int {
	// Only growth allocates as much as the list of a segment's new places.
	allocations := func(keys int) float64 {
		return testing.AllocsPerRun(1, func() {
			k := check.Must(pawl.NewKeyed[int](p, pawl.MaxKeys(100)))
			for key := range keys {
				k.Allow(key)
			}
		})
	}
	perKey := allocations(3) - allocations(2)
	for keys := 3; ; keys++ {
		if allocations(keys+1)-allocations(keys) > perKey+1 {
			return keys
		}
	}
}

func TestGrowthLosesNoDebitAndRefusesNobody(t *testing.T) {
	for _, shape := range shapes {
		t.Run(shape.name, func(t *testing.T) {
			keys := keysUntilGrowth(shape.policy)
			interleave.Explore(t, 2, func(t *testing.T, run *interleave.Run) {
				k := check.Must(pawl.NewKeyed[int](shape.policy, pawl.MaxKeys(100)))
				for key := range keys {
					k.Allow(key)
				}
				var s spender
				allow := func() bool { return k.Allow(0) }
				waited := run.Go(s.tries(2, allow), func() { k.Allow(keys) })
				check.Equal(t, "admitted", s.admitted, 2)
				check.Equal(t, "admitted afterwards", drain(allow), 0)
				check.Equal(t, "a lock-free request waited", shape.lockFree && waited[0], false)
				for key := 1; key <= keys; key++ {
					check.Equal(t, "left to another key", k.Peek(key).Remaining, 2)
				}
			})
		})
	}
}

func TestChangeOfPolicyLosesNoDebitOfAKey(t *testing.T) {
	for _, shape := range shapes {
		t.Run(shape.name, func(t *testing.T) {
			interleave.Explore(t, 2, func(t *testing.T, run *interleave.Run) {
				k := check.Must(pawl.NewKeyed[string](shape.policy, pawl.MaxKeys(100)))
				allow := func() bool { return k.Allow("key") }
				allow()
				var s spender
				waited := run.Go(s.tries(1, allow), s.tries(1, allow), func() { check.Is(t, k.SetPolicy(shape.another), nil) })
				check.Equal(t, "admitted", s.admitted, 2)
				check.Equal(t, "admitted afterwards", drain(allow), 0)
				check.Equal(t, "a lock-free request waited", shape.lockFree && (waited[0] || waited[1]), false)
			})
		})
	}
}

func TestRequestFollowsItsKeyThroughTwoMoves(t *testing.T) {
	shape := shapes[0]
	interleave.Explore(t, 2, func(t *testing.T, run *interleave.Run) {
		k := check.Must(pawl.NewKeyed[string](shape.policy, pawl.MaxKeys(100)))
		allow := func() bool { return k.Take("key", 1).Allowed }
		allow()
		var s spender
		waited := run.Go(s.tries(1, allow), func() {
			check.Is(t, k.SetPolicy(shape.another), nil)
			check.Is(t, k.SetPolicy(shape.policy), nil)
		})
		check.Equal(t, "admitted", s.admitted, 1)
		check.Equal(t, "admitted afterwards", drain(allow), 1)
		check.Equal(t, "the request waited", waited[0], false)
	})
}

func TestChangeOfPolicyLosesNoDebitOfALimiter(t *testing.T) {
	for _, shape := range shapes[:4] {
		t.Run(shape.name, func(t *testing.T) {
			interleave.Explore(t, 3, func(t *testing.T, run *interleave.Run) {
				l := check.Must(pawl.New(shape.policy))
				var s spender
				waited := run.Go(s.tries(1, l.Allow), s.tries(1, l.Allow), func() { check.Is(t, l.SetPolicy(shape.another), nil) })
				check.Equal(t, "admitted", s.admitted, 2)
				check.Equal(t, "admitted afterwards", drain(l.Allow), 1)
				check.Equal(t, "a lock-free request waited", shape.lockFree && (waited[0] || waited[1]), false)
			})
		})
	}
}

// A new key has a full table sweep out its idle keys. One that is debited meanwhile must stay, or come back with its debit.
func TestSweepLosesNoDebit(t *testing.T) {
	for _, shape := range shapes {
		t.Run(shape.name, func(t *testing.T) {
			interleave.Explore(t, 2, func(t *testing.T, run *interleave.Run) {
				k := check.Must(pawl.NewKeyed[string](shape.policy, pawl.MaxKeys(2)))
				for _, key := range []string{"key", "idle"} {
					k.Allow(key)
					k.Refund(key, 1)
				}
				var s spender
				allow := func() bool { return k.Allow("key") }
				run.Go(s.tries(2, allow), func() { check.Equal(t, "the new key passed", k.Allow("new"), true) })
				check.Equal(t, "admitted", s.admitted, 2)
				check.Equal(t, "admitted afterwards", drain(allow), 1)
				check.Equal(t, "left to the new key", k.Peek("new").Remaining, 2)
			})
		})
	}
}

func TestKeyThatTwoAddAtOnceHasOneState(t *testing.T) {
	for _, shape := range shapes {
		t.Run(shape.name, func(t *testing.T) {
			interleave.Explore(t, 3, func(t *testing.T, run *interleave.Run) {
				k := check.Must(pawl.NewKeyed[string](shape.policy, pawl.MaxKeys(100)))
				var s spender
				allow := func() bool { return k.Allow("key") }
				run.Go(s.tries(2, allow), s.tries(2, allow))
				check.Equal(t, "admitted", s.admitted, 3)
				check.Equal(t, "keys", k.Len(), 1)
			})
		})
	}
}

func TestJointChargesAllOrNoneWhileItsPartsMove(t *testing.T) {
	for _, shape := range shapes[:2] {
		t.Run(shape.name, func(t *testing.T) {
			interleave.Explore(t, 2, func(t *testing.T, run *interleave.Run) {
				users, global := check.Must(pawl.NewKeyed[string](shape.policy, pawl.MaxKeys(100))), check.Must(pawl.New(shape.policy))
				joint := check.Must(pawl.Join(pawl.Part{Gate: pawl.KeyedGate(users)}, pawl.Part{Gate: global}))
				users.Allow("key")
				global.Take(2)
				var both, alone spender
				run.Go(
					both.tries(1, func() bool { return check.Must(joint.Decide(context.Background(), pawl.Request{Key: "key"})).Allowed }),
					alone.tries(1, global.Allow),
					func() {
						check.Is(t, users.SetPolicy(shape.another), nil)
						check.Is(t, global.SetPolicy(shape.another), nil)
					},
				)
				check.Equal(t, "admitted by the last global token", both.admitted+alone.admitted, 1)
				check.Equal(t, "admitted afterwards", drain(global.Allow), 0)
				check.Equal(t, "left to the key", drain(func() bool { return users.Allow("key") }), 2-both.admitted)
			})
		})
	}
}

func TestLayersThatLoseARaceAreNotRefusedByTheirOldTime(t *testing.T) {
	interleave.Explore(t, 2, func(t *testing.T, run *interleave.Run) {
		user, all := check.Must(pawl.New(policy("1/s burst 2"))), check.Must(pawl.New(policy("100/s")))
		ask(user, 1)
		run.Go(func() {
			ticket := check.Must(pawl.DecideAll(t.Context(), pawl.Check{Gate: user, Key: "k"}, pawl.Check{Gate: all}))
			check.Equal(t, "admitted", ticket.Allowed, true)
		}, func() {
			time.Sleep(time.Hour)
			ask(user, 1)
		})
	})
}

func TestMoveBetweenPlansLosesNoDebit(t *testing.T) {
	for _, shape := range shapes[:3] {
		t.Run(shape.name, func(t *testing.T) {
			interleave.Explore(t, 2, func(t *testing.T, run *interleave.Run) {
				k := check.Must(pawl.NewKeyed[string](shape.policy, pawl.MaxKeys(100)))
				base := pawl.KeyedGate(k)
				plan := check.Must(pawl.WithPolicy(base, shape.another))
				var s spender
				run.Go(s.tries(1, func() bool { return k.Allow("b") }), s.tries(1, func() bool { return decideAll(at(base, "a", 1), at(plan, "b", 1)).Allowed }))
				check.Equal(t, "admitted", s.admitted, 2)
				check.Equal(t, "left", [2]int64{left(plan, "a"), left(base, "b")}, [2]int64{2, 1})
			})
		})
	}
}

func TestKeyThatGetsAnotherSlotLosesNoDebit(t *testing.T) {
	for _, shape := range shapes {
		t.Run(shape.name, func(t *testing.T) {
			interleave.Explore(t, 2, func(t *testing.T, run *interleave.Run) {
				base := table(shape.policy.String(), pawl.MaxKeys(100))
				first, second := under(base, "1/day burst 3"), under(base, shape.another.String())
				ask(first, 1)
				var s spender
				allow := func(g pawl.Gate) func() { return s.tries(1, func() bool { return ask(g, 1).Allowed }) }
				run.Go(allow(first), allow(second), allow(base))
				check.Equal(t, "admitted", s.admitted, 2)
				check.Equal(t, "left", [3]int64{left(first, "k"), left(second, "k"), left(base, "k")}, [3]int64{})
			})
		})
	}
}

func TestRequestFollowsAKeyThatHasLeftItsNextSlot(t *testing.T) {
	interleave.Explore(t, 2, func(t *testing.T, run *interleave.Run) {
		k := keyed[string]("1/h burst 3", pawl.MaxKeys(100))
		plan := under(pawl.KeyedGate(k), "1/day burst 3")
		ask(plan, 1)
		run.Go(func() { check.Equal(t, "admitted", ask(plan, 1).Allowed, true) }, func() {
			check.Is(t, k.SetPolicy(policy("2/h")), nil) // That replaces the segment.
			k.Reset("k")
		})
	})
}

func TestKeyOnAPlanIsLockFreeWhileItsTableGrows(t *testing.T) {
	for others := range 12 {
		interleave.Explore(t, 2, func(t *testing.T, run *interleave.Run) {
			plan := under(table("1/s", pawl.MaxKeys(100)), "1/h burst 3")
			ask(plan, 1)
			for key := range others {
				decideAll(at(plan, strconv.Itoa(key), 1))
			}
			var s spender
			waited := run.Go(s.tries(2, func() bool { return ask(plan, 1).Allowed }), func() { decideAll(at(plan, "new", 1)) })
			check.Equal(t, "admitted, left, and waited", fmt.Sprint(s.admitted, left(plan, "k"), waited[0]), "2 0 false")
		})
	}
}
