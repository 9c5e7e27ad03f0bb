package pawl_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
)

func under(g pawl.Gate, text string) pawl.Gate { return check.Must(pawl.WithPolicy(g, policy(text))) }

// shapesOfTen has a policy of each shape. Each admits 10 at once.
var shapesOfTen = []string{
	"10/h", "fixed-window 10/h", "calendar 10/day in UTC", "sliding-window 10/h", "sliding-window 10/h segments 500",
	"10/day and 100/7d", "sliding-window 20/7d and 10/day and fixed-window 30/14d",
}

func TestAnyPolicyFollowsAnyOtherWithItsUse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, from := range shapesOfTen {
			for _, to := range shapesOfTen {
				l, k, planned := limiter(from), keyed[string](from), table(from)
				gates := []pawl.Gate{l, pawl.KeyedGate(k), planned}
				for _, g := range gates {
					decideAll(at(g, "k", 7))
				}
				check.Is(t, errors.Join(l.SetPolicy(policy(to)), k.SetPolicy(policy(to))), nil)
				gates[2] = under(planned, to)
				for _, g := range gates {
					check.Equal(t, from+" to "+to, decideAll(at(g, "k", 1)).Remaining, 2)
				}
				check.Equal(t, from+" to "+to+", a further plan and back", fmt.Sprint(left(under(planned, "11/h"), "k"), left(planned, "k")), "3 2")
			}
		}
	})
}

func TestRulesPairUpByPeriod(t *testing.T) {
	for _, c := range []struct {
		from, to string
		left     int64
	}{
		{"1000/day and 100/s", "60/min", 60},                 // The second's use is over, and the day's is no minute's.
		{"100/s and 1000/day", "500/12h", 400},               // It is nearer to the day.
		{"1000/day", "10/s and 1000/day", 10},                // A short rule starts fresh.
		{"1000/day", "1000/day and fixed-window 150/7d", 50}, // A long one counts what is in use.
		{"1000/day", "warm-up 1/s over 1min", 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			l := limiter(c.from)
			l.Take(100)
			time.Sleep(time.Second)
			check.Is(t, l.SetPolicy(policy(c.to)), nil)
			check.Equal(t, c.from+" to "+c.to, l.Peek().Remaining, c.left)
		})
	}
}

func TestTableSeesAKeyThatIsUnderAPlan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := keyed[string]("10/h")
		pro := under(pawl.KeyedGate(k), "100/100s")
		decideAll(at(pro, "k", 6))
		k.Charge("k", 3)
		k.Refund("k", 1)
		check.Equal(t, "as the table has it", fmt.Sprint(k.Peek("k").Remaining, k.Len()), "2 1")
		time.Sleep(5 * time.Second)
		check.Equal(t, "its plan has had the charge, and not the refund", left(pro, "k"), 96)
		check.Equal(t, "a stay under no limit", fmt.Sprint(decideAll(at(under(pro, "unlimited"), "k", 1000)).Allowed, left(pro, "k")), "true 96")
		k.PauseUntil("k", time.Now().Add(time.Minute))
		check.Equal(t, "its pause", decideAll(at(pro, "k", 1)).RetryAfter, time.Minute)
		k.Reset("k")
		check.Equal(t, "after a reset", fmt.Sprint(left(pro, "k"), k.Len()), "100 0")
	})
}

func TestSettlementGoesToThePolicyThatWasNamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := table("10/h")
		fast := under(base, "10/10s")
		ticket := decideAll(at(base, "k", 1))
		decideAll(at(fast, "k", 1))
		check.Is(t, ticket.Settle(t.Context(), 0, 20), nil)
		time.Sleep(4 * time.Second)
		check.Equal(t, "the other has been charged no further than to empty", left(fast, "k"), 4)
		check.Equal(t, "the debt", decideAll(at(base, "k", 1)).RetryAfter, 12*6*time.Minute-4*time.Second)
		ticket = decideAll(at(fast, "k", 4))
		check.Is(t, ticket.Settle(t.Context(), 0, 0), nil)
		check.Equal(t, "after a refund", fmt.Sprint(left(fast, "k"), left(base, "k")), "4 0")
	})
}

func TestPlansForgetIdleKeysAndHaveACap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := keyed[string]("1/s", pawl.MaxKeys(5000))
		for i := range 5000 {
			check.Equal(t, "admitted", decideAll(at(under(pawl.KeyedGate(k), fmt.Sprint(1+i%2, "/min and ", 9000+i, "/s")), strconv.Itoa(i), 1)).Allowed, true)
		}
		check.Equal(t, "one more", decideAll(at(under(pawl.KeyedGate(k), "1/h"), "more", 1)).Full, true)
		check.Equal(t, "one of the table's own", k.Take("more", 1).Full, true)
		sleep(59 * time.Second)
		check.Equal(t, "a spent key", left(under(pawl.KeyedGate(k), "1/min"), "0"), 0)
		sleep(2 * time.Minute)
		check.Equal(t, "keys", k.Len(), 0)
	})
}

func TestPlanWaitsJoinsAndKeepsItsHooks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var heard []string
		base := table("1/h")
		wrapped := pawl.Wrap(base, pawl.Hooks{Key: strconv.Quote, Observe: func(_ context.Context, r pawl.Request, _ pawl.Decision, _ error) {
			heard = append(heard, r.Key)
		}})
		pro, start := under(wrapped, "1/s"), time.Now()
		p, _ := pawl.PolicyOf(pro)
		check.Equal(t, "the policy", p, policy("1/s"))
		check.Equal(t, "admitted", check.Must(pro.Decide(t.Context(), pawl.Request{Key: "k"})).Allowed, true)
		check.Is(t, pawl.Wait(t.Context(), pro, pawl.Request{Key: "k"}), nil)
		check.Is(t, pawl.Wait(t.Context(), check.Must(pawl.Join(pawl.Part{Gate: pro}, pawl.Part{Gate: limiter("5/s")})), pawl.Request{Key: "k"}), nil)
		check.Equal(t, "waited", time.Since(start), 2*time.Second)
		check.Same(t, "heard", heard, `"k"`, `"k"`, `"k"`)
		check.Equal(t, "left", left(base, `"k"`), 0)
		check.Is(t, check.Error(pawl.Join(pawl.Part{Gate: under(base, "1/s")}, pawl.Part{Gate: base})), pawl.ErrInvalid, "repeats")
	})
}

func TestEachKeyWaitsByItsOwnPolicy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var outcomes []string
		users := pawl.Wrap(table("1/s burst 1"), pawl.Hooks{Key: strings.ToLower, Observe: func(_ context.Context, r pawl.Request, d pawl.Decision, _ error) {
			outcomes = append(outcomes, fmt.Sprint(r.Key, " ", d.Delay))
		}})
		policies := map[string]pawl.Policy{"fast": policy("10/s burst 1"), "bad": pawl.GCRA(pawl.PerSecond(1), -1)}
		g := check.Must(pawl.WithPolicyByKey(users, func(key string) pawl.Policy { return policies[key] }))
		for _, key := range []string{"Fast", "FAST", "other", "other"} {
			check.Is(t, pawl.Wait(t.Context(), g, pawl.Request{Key: key}), nil)
		}
		check.Same(t, "outcomes", outcomes, "fast 0s", "fast 100ms", "other 0s", "other 1s")
		check.Is(t, check.Error(g.Decide(t.Context(), pawl.Request{Key: "bad"})), pawl.ErrInvalid, "burst")
		check.Is(t, check.Error(pawl.WithPolicyByKey(users, nil)), pawl.ErrInvalid, "nil")
		check.Is(t, check.Error(pawl.WithPolicyByKey(limiter("1/s"), func(string) pawl.Policy { return pawl.Policy{} })), errors.ErrUnsupported)
	})
}

func TestWithPolicyRefusesBadInputAndDoesNotAllocate(t *testing.T) {
	g, p := table("1/s"), policy("5/s")
	check.Equal(t, "the zero Policy", check.Must(pawl.WithPolicy(g, pawl.Policy{})), g)
	check.Is(t, check.Error(pawl.WithPolicy(g, pawl.GCRA(pawl.PerSecond(1), 0))), pawl.ErrInvalid, "burst")
	check.Is(t, check.Error(pawl.WithPolicy(nil, p)), pawl.ErrInvalid, "nil")
	for _, other := range []pawl.Gate{limiter("1/s"), &opaque{gate: g}, accounts("1/s", "1/s")} {
		check.Is(t, check.Error(pawl.WithPolicy(other, p)), errors.ErrUnsupported, "KeyedGate")
	}
	check.Equal(t, "allocations", testing.AllocsPerRun(20, func() {
		_, _ = check.Must(pawl.WithPolicy(g, p)).Decide(t.Context(), pawl.Request{Key: "k"})
	}), 0)
}

func TestMemoryOfPlansAndRefunds(t *testing.T) {
	check.NeedsFullSize(t)
	const keys = 200_000
	pro := under(table("1/h"), "9/h")
	for _, c := range []struct {
		actual, most int64
	}{{2, 48}, {1, 88}} { // The second round adds the records of refunds.
		before := check.Heap()
		for i := range keys {
			check.Is(t, decideAll(at(pro, strconv.Itoa(i), 2)).Settle(t.Context(), 0, c.actual), nil)
		}
		if each := (check.Heap() - before) / keys; each > c.most {
			t.Errorf("%d bytes for each key, want at most %d", each, c.most)
		}
	}
	check.Equal(t, "left", left(pro, "0"), 6)
}

func TestEachWaiterIsJudgedByItsOwnPlan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slow, start := table("1/s"), time.Now()
		fast := under(slow, "10/s burst 1")
		decideAll(at(slow, "k", 1))
		served := make(chan time.Duration, 6)
		for _, g := range []pawl.Gate{fast, slow, slow, fast, fast, slow} {
			go func() {
				check.Is(t, pawl.Wait(t.Context(), g, pawl.Request{Key: "k"}), nil)
				served <- time.Since(start).Round(time.Millisecond)
			}()
			synctest.Wait()
		}
		// Each permit empties both states. The slow one ends a second after its own last permit, whatever the fast one has had since.
		for _, due := range []time.Duration{100 * ms, 1000 * ms, 2000 * ms, 2100 * ms, 2200 * ms, 3000 * ms} {
			check.Equal(t, "served after", <-served, due)
		}
	})
}

func TestKnownKeyMovesInAFullTable(t *testing.T) {
	base := table("10/h", pawl.MaxKeys(2), pawl.AdmitWhenFull())
	pro := under(base, "11/h")
	for _, key := range []string{"a", "b"} {
		decideAll(at(base, key, 10))
	}
	for _, key := range []string{"a", "b"} {
		check.Equal(t, "admitted", admitted(1, 5, func() bool { return decideAll(at(pro, key, 1)).Allowed }), 1)
	}
}

func TestResetVoidsTicketsWhenTheCountsAreFull(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := keyed[string]("10/h", pawl.MaxKeys(1))
		g := pawl.KeyedGate(k)
		check.Is(t, decideAll(at(g, "other", 5)).Settle(t.Context(), 0, 0), nil)
		ticket := decideAll(at(under(g, "fixed-window 10/day"), "k", 10))
		k.Reset("k")
		decideAll(at(under(g, "fixed-window 10/day"), "k", 10))
		time.Sleep(4 * time.Hour) // The counts have room again.
		check.Is(t, ticket.Settle(t.Context(), 0, 0), nil)
		check.Equal(t, "left", left(under(g, "fixed-window 10/day"), "k"), 0)
	})
}

func TestNewcomersDoNotChangeTheRateOfTheFront(t *testing.T) {
	for _, c := range []struct {
		front, newcomer string
		want            time.Duration
	}{{"10/s burst 10", "1/min burst 10", time.Second}, {"1/s burst 10", "100/s burst 10", 10 * time.Second}} {
		synctest.Test(t, func(t *testing.T) {
			base, start := table(c.newcomer), time.Now()
			front, joint := under(base, c.front), check.Must(pawl.Join(pawl.Part{Gate: base}, pawl.Part{Gate: limiter("1000/s")}))
			decideAll(at(front, "k", 10))
			var waiters sync.WaitGroup
			for range 2 { // When the first leaves, the second looks at the key.
				ctx, cancel := context.WithCancel(t.Context())
				waiters.Go(func() { _ = pawl.Wait(ctx, front, pawl.Request{Key: "k", Cost: 10}) })
				time.AfterFunc(c.want/2, cancel)
			}
			synctest.Wait()
			waiters.Go(func() {
				for range 9 {
					sleep(c.want / 20)
					ctx, cancel := context.WithCancel(t.Context())
					time.AfterFunc(time.Millisecond, cancel)
					decideAll(at(base, "j", 1), at(base, "k", 10))
					_, _ = joint.Decide(ctx, pawl.Request{Key: "k", Cost: 10})
					_ = pawl.Wait(ctx, base, pawl.Request{Key: "k"})
				}
			})
			check.Is(t, pawl.Wait(t.Context(), front, pawl.Request{Key: "k", Cost: 10}), nil)
			check.Equal(t, "served after", time.Since(start), c.want)
			waiters.Wait()
		})
	}
}

func TestSlowPlanWaitsBehindAFastOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := table("1/s")
		for range 50 {
			go func() { _ = pawl.Wait(t.Context(), under(base, "100/s burst 1"), pawl.Request{Key: "k"}) }()
		}
		synctest.Wait()
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		check.Is(t, pawl.Wait(ctx, base, pawl.Request{Key: "k"}), nil)
	})
}

func TestWaiterUnderASlowPlanHoldsUpOthersOnlyUntilItsTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := table("1/h")
		fast, unlimited := under(base, "100/s"), under(base, "unlimited")
		ask(base, 1)
		go func() { check.Is(t, pawl.Wait(t.Context(), base, pawl.Request{Key: "k"}), nil) }()
		time.Sleep(time.Minute)
		start := time.Now()
		check.Is(t, pawl.Wait(t.Context(), unlimited, pawl.Request{Key: "k"}), nil)
		check.Equal(t, "the wait under Unlimited", time.Since(start), 0)
		check.Equal(t, "under Unlimited", ask(unlimited, 1).Allowed, true)
		layered := func(g pawl.Gate) pawl.Decision {
			return check.Must(pawl.DecideAll(t.Context(), pawl.Check{Gate: g, Key: "k"}, pawl.Check{Gate: table("1/s")})).Decision
		}
		check.Equal(t, "as a layer", layered(unlimited).Allowed, true)
		check.Same(t, "RetryAfter", []time.Duration{ask(fast, 1).RetryAfter, layered(fast).RetryAfter}, 59*time.Minute, 59*time.Minute)
		time.Sleep(59 * time.Minute)
		check.Equal(t, "after that", ask(fast, 1).Allowed, true)
	})
}
