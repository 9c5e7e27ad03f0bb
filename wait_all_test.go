package pawl_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/quota"
)

// gateMaker returns a gate that holds a key to a policy.
type gateMaker func(text string) pawl.Gate

var gateMakers = map[string]gateMaker{
	"limiter": func(text string) pawl.Gate { return limiter(text) },
	"table":   func(text string) pawl.Gate { return table(text) },
	"plan":    func(text string) pawl.Gate { return under(table("1/h"), text) },
	"by key":  func(text string) pawl.Gate { return byKey(table("1/h"), map[string]string{"k": text, "": text}) },
	"quota": func(text string) pawl.Gate {
		return check.Must(quota.New(quota.Config{Tiers: []quota.Tier{{Name: "a", Allowance: policy(text)}}}))
	},
	"account":    func(text string) pawl.Gate { return accounts(text, "1000000/s") },
	"shared":     func(text string) pawl.Gate { return accounts("1000000/s", text) },
	"own":        func(text string) pawl.Gate { return &opaque{gate: table(text)} },
	"refundable": func(text string) pawl.Gate { return &refundable{opaque{gate: table(text)}} },
}

// byKey gives the keys of g their plans. Any other key has g's own policy.
func byKey(g pawl.Gate, plans map[string]string) pawl.Gate {
	policies := map[string]pawl.Policy{}
	for key, text := range plans {
		policies[key] = policy(text)
	}
	return check.Must(pawl.WithPolicyByKey(g, func(key string) pawl.Policy { return policies[key] }))
}

// eachGate runs a test in a bubble for each kind of gate.
func eachGate(t *testing.T, test func(*testing.T, gateMaker)) {
	for name, newGate := range gateMakers {
		t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, newGate) }) })
	}
}

// eachMix runs a test in a bubble for each kind of gate after a limiter, and for the pairs that are waited for in other ways.
func eachMix(t *testing.T, test func(t *testing.T, newFirst, newSecond gateMaker)) {
	mixes := [][2]string{
		{"table", "plan"}, {"by key", "table"}, {"quota", "limiter"}, {"shared", "quota"}, {"own", "table"}, {"account", "own"}, {"refundable", "refundable"},
	}
	for name := range gateMakers {
		mixes = append(mixes, [2]string{"limiter", name})
	}
	for _, mix := range mixes {
		t.Run(mix[0]+" and "+mix[1], func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(t, gateMakers[mix[0]], gateMakers[mix[1]]) })
		})
	}
}

func waitAll(ctx context.Context, checks ...pawl.Check) error {
	return check.Error(pawl.WaitAll(ctx, checks...))
}

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

// leavingAfter returns the context of a caller who hangs up, and has no deadline that would tell of that.
func leavingAfter(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithCancel(t.Context())
	timer := time.AfterFunc(d, cancel)
	t.Cleanup(func() { timer.Stop() })
	return ctx
}

func TestWaitAllOfOneCheckKeepsTheRate(t *testing.T) {
	eachGate(t, func(t *testing.T, newGate gateMaker) {
		g, start := newGate("10/s burst 4"), time.Now()
		for range 12 {
			ticket := check.Must(pawl.WaitAll(t.Context(), at(g, "k", 2)))
			check.Equal(t, "ticket", fmt.Sprint(ticket.Allowed, ticket.Refuser, ticket.Limit, ticket.Delay), "true -1 4 0s")
		}
		check.Equal(t, "took", time.Since(start), 2*time.Second)
	})
}

func TestWaitAllWaitsForTheSlowestAndSettlesEachCheck(t *testing.T) {
	eachMix(t, func(t *testing.T, newFirst, newSecond gateMaker) {
		a, b, start := newFirst("1/s burst 10"), newSecond("1/s burst 10"), time.Now()
		decideAll(at(a, "k", 8), at(b, "k", 10))
		ticket := check.Must(pawl.WaitAll(t.Context(), at(a, "k", 3), at(b, "k", 5)))
		check.Equal(t, "took", time.Since(start), 5*time.Second)
		check.Same(t, "left", []int64{left(a, "k"), left(b, "k"), ticket.Remaining}, 4, 0, 0)
		for i, c := range []struct {
			gate pawl.Gate
			want int64
		}{{a, 6}, {b, 4}} {
			if _, isOpaque := c.gate.(*opaque); !isOpaque {
				check.Is(t, ticket.Settle(t.Context(), i, 1), nil)
				check.Equal(t, "left after the settlement", left(c.gate, "k"), c.want)
			}
		}
	})
}

func TestCallersWhoLeaveWaitAllCostNothing(t *testing.T) {
	eachMix(t, func(t *testing.T, newFirst, newSecond gateMaker) {
		a, b, start := newFirst("10/h"), newSecond("1/s burst 10"), time.Now()
		decideAll(at(b, "k", 10))
		for i := range 20 {
			go func() {
				ticket, err := pawl.WaitAll(leavingAfter(t, time.Duration(i+1)*200*ms), at(a, "k", 1), at(b, "k", 5))
				check.Is(t, err, context.Canceled)
				check.Is(t, ticket.Settle(t.Context(), 0, 0), pawl.ErrInvalid, "not admitted")
			}()
		}
		sleep(ms)
		check.Is(t, waitAll(t.Context(), at(a, "k", 1), at(b, "k", 5)), nil)
		check.Equal(t, "the one who stayed took", time.Since(start), 5*time.Second)
		check.Equal(t, "left", left(a, "k"), 9)
	})
}

func TestHopelessWaitAllFailsAtOnceAndUncharged(t *testing.T) {
	eachMix(t, func(t *testing.T, newFirst, newSecond gateMaker) {
		a, b, start := newFirst("10/h"), newSecond("10/h"), time.Now()
		decideAll(at(b, "k", 6))
		for _, c := range []struct {
			cost  int64
			err   error
			words string
		}{{11, pawl.ErrNever, "above the limit"}, {-1, pawl.ErrNever, "negative"}, {5, context.DeadlineExceeded, ""}} {
			ticket, err := pawl.WaitAll(within(t, time.Minute), at(a, "k", 1), at(b, "k", c.cost))
			check.Is(t, err, c.err, c.words)
			check.Equal(t, "ticket", fmt.Sprint(ticket.Allowed, ticket.Refuser, ticket.Never), fmt.Sprint(false, 1, c.cost != 5))
			if !ticket.Never {
				check.Equal(t, "RetryAfter", ticket.RetryAfter, 6*time.Minute)
			}
		}
		check.Is(t, waitAll(within(t, 0), at(a, "k", 1), at(b, "k", 1)), context.DeadlineExceeded)
		check.Equal(t, "took", time.Since(start), 0)
		check.Same(t, "left", []int64{left(a, "k"), left(b, "k")}, 10, 4)
	})
}

func TestHopelessWaitAllDoesNotStandBehindOthers(t *testing.T) {
	eachMix(t, func(t *testing.T, newFirst, newSecond gateMaker) {
		a, b := newFirst("10/h"), newSecond("10/h")
		decideAll(at(b, "k", 10))
		go pawl.WaitAll(t.Context(), at(a, "k", 1), at(b, "k", 5)) //nolint:errcheck // It ends with the test.
		sleep(ms)
		start := time.Now()
		check.Is(t, waitAll(t.Context(), at(a, "k", 1), at(b, "k", 11)), pawl.ErrNever)
		check.Is(t, waitAll(within(t, time.Minute), at(a, "k", 1), at(b, "k", 5)), context.DeadlineExceeded)
		check.Equal(t, "took", time.Since(start), 0)
	})
}

func TestWaitAllRefusesBadChecks(t *testing.T) {
	eachGate(t, func(t *testing.T, newGate gateMaker) {
		g, keys := newGate("10/h"), table("10/h")
		check.Is(t, waitAll(t.Context(), at(g, "k", 1), at(g, "k", 2)), pawl.ErrInvalid, "0 and 1")
		check.Is(t, waitAll(t.Context(), at(g, "k", 1), at(nil, "k", 1)), pawl.ErrInvalid, "check 1", "nil")
		checks := []pawl.Check{at(g, "k", 1)}
		for i := range 64 {
			checks = append(checks, at(keys, strconv.Itoa(i), 1))
		}
		check.Is(t, waitAll(t.Context(), checks...), pawl.ErrInvalid, "64")
		check.Same(t, "left", []int64{left(g, "k"), left(keys, "0")}, 10, 10)
	})
	check.Equal(t, "no checks", check.Must(pawl.WaitAll(t.Context())).Allowed, true)
}

func TestWaitAllTellsEachObserverOnce(t *testing.T) {
	eachMix(t, func(t *testing.T, newFirst, newSecond gateMaker) {
		var first, second journal
		a := pawl.Wrap(newFirst("100/s"), pawl.Hooks{Observe: first.observe})
		b := pawl.Wrap(newSecond("1/s"), pawl.Hooks{Observe: second.observe})
		for _, ctx := range []context.Context{t.Context(), within(t, ms), leavingAfter(t, 100*ms), t.Context()} {
			_ = waitAll(ctx, at(a, "k", 1), at(b, "k", 1))
		}
		check.Same(t, "the first", first.lines, "k true 0s <nil>", "k true 900ms <nil>")
		check.Same(t, "the second", second.lines, "k true 0s <nil>", "k false 0s <nil>", "k true 900ms <nil>")
	})
}

func TestWaitAllPassesOnTheErrorOfAGate(t *testing.T) {
	var sound, broken journal
	l := limiter("10/h")
	err := waitAll(t.Context(), at(pawl.Wrap(l, pawl.Hooks{Observe: sound.observe}), "k", 1),
		at(pawl.Wrap(failing{io.EOF}, pawl.Hooks{Observe: broken.observe}), "k", 1))
	check.Equal(t, "the error is the gate's", errors.Is(err, io.EOF), true)
	check.Same(t, "told", append(sound.lines, broken.lines...), "k false 0s EOF")
	check.Equal(t, "left", left(l, ""), 10)
}

func TestWaitAllThatNeedNotWaitDoesNotAllocate(t *testing.T) {
	for name, newGate := range gateMakers {
		if name == "own" || name == "refundable" {
			continue
		}
		requests, tokens := limiter("1000/h"), newGate("1000/h")
		ask := func() { check.Must(pawl.WaitAll(t.Context(), at(requests, "", 1), at(tokens, "k", 2))) }
		check.Equal(t, name, testing.AllocsPerRun(50, ask), 0)
	}
}
