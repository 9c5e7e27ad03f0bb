package pawl_test

import (
	"context"
	"fmt"
	"runtime"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/quota"
)

func ask(g pawl.Gate, cost int64) pawl.Decision {
	return check.Must(g.Decide(context.Background(), pawl.Request{Key: "k", Cost: cost}))
}

func TestDetourWipesNoCap(t *testing.T) {
	for _, detour := range []string{"40000/min", "1000/s", "unlimited", "sliding-window 5/s"} {
		synctest.Test(t, func(t *testing.T) {
			base := table(detour)
			pro := under(base, "200000/min and calendar 50000000/month in UTC")
			for range 250 {
				check.Equal(t, "admitted", ask(pro, 200_000).Allowed, true)
				time.Sleep(time.Minute)
			}
			for range 3 {
				ask(base, 1)
				time.Sleep(time.Hour)
			}
			check.Equal(t, "after a detour through "+detour, ask(pro, 1).Allowed, false)
		})
	}
}

// downgrades each put a key under a first policy, and return its gate and the change that gives the gate of a second.
var downgrades = map[string]func(from, to pawl.Policy) (pawl.Gate, func() pawl.Gate){
	"a plan": func(from, to pawl.Policy) (pawl.Gate, func() pawl.Gate) {
		g := table(from.String())
		return g, func() pawl.Gate { return under(g, to.String()) }
	},
	"a plan in a layer that another refuses too": func(from, to pawl.Policy) (pawl.Gate, func() pawl.Gate) {
		g := table(from.String())
		return g, func() pawl.Gate {
			decideAll(at(limiter("1/s"), "", 2), at(under(g, to.String()), "k", 1))
			return under(g, to.String())
		}
	},
	"a plan by key": func(from, to pawl.Policy) (pawl.Gate, func() pawl.Gate) {
		g := check.Must(pawl.WithPolicyByKey(table("1/s"), func(string) pawl.Policy { return from }))
		return g, func() pawl.Gate { from = to; return g }
	},
	"a limiter's SetPolicy": func(from, to pawl.Policy) (pawl.Gate, func() pawl.Gate) {
		l := check.Must(pawl.New(from))
		return l, func() pawl.Gate { return check.Must(l, l.SetPolicy(to)) }
	},
	"a table's SetPolicy": func(from, to pawl.Policy) (pawl.Gate, func() pawl.Gate) {
		k := keyed[string](from.String())
		return pawl.KeyedGate(k), func() pawl.Gate { return check.Must(pawl.KeyedGate(k), k.SetPolicy(to)) }
	},
	"Move": func(from, to pawl.Policy) (pawl.Gate, func() pawl.Gate) {
		q := check.Must(quota.New(quota.Config{Default: "a", Tiers: []quota.Tier{{Name: "a", Allowance: from}, {Name: "b", Allowance: to}}}))
		return q, func() pawl.Gate { return check.Must(q, q.Move(context.Background(), "k", "b")) }
	},
	"SetTiers": func(from, to pawl.Policy) (pawl.Gate, func() pawl.Gate) {
		q := accounts(from.String(), "unlimited")
		return q, func() pawl.Gate { return check.Must(q, q.SetTiers(quota.Tier{Name: "a", Allowance: to})) }
	},
}

func TestDowngradeLocksNobodyOut(t *testing.T) {
	for name, begin := range downgrades {
		for _, c := range []struct {
			to           string
			wait, period time.Duration
		}{{"1000/day", 86400 * ms, 86400 * ms}, {"60/min", time.Second, 5 * time.Minute}, {"5/s burst 1", 200 * ms, time.Second}} {
			synctest.Test(t, func(t *testing.T) {
				g, change := begin(policy("100000/day"), policy(c.to))
				check.Equal(t, "admitted", ask(g, 60_000).Allowed, true)
				g = change()
				check.Equal(t, name+" to "+c.to, ask(g, 1).RetryAfter, c.wait)
				for range 300 {
					time.Sleep(c.period)
					check.Equal(t, name+" to "+c.to+", later", ask(g, 1).Allowed, true)
				}
			})
		}
	}
}

func TestRefusedLayerStoresItsMove(t *testing.T) {
	for name, other := range map[string]pawl.Gate{"local": limiter("1/s"), "one of the user's": &opaque{gate: limiter("1/s")}} {
		synctest.Test(t, func(t *testing.T) {
			base := table("100000/day")
			ask(base, 60_000)
			small := under(base, "60/min")
			check.Equal(t, "admitted", decideAll(at(other, "", 2), at(small, "k", 1)).Allowed, false)
			time.Sleep(time.Second)
			check.Equal(t, "beside a gate that is "+name, ask(small, 1).Allowed, true)
		})
	}
}

func TestAlternatingPlansGetAboutTheLaxer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := table("fixed-window 100/min")
		gates := [2]pawl.Gate{base, under(base, "fixed-window 200/min")}
		var got [2]int
		for i := range 36_000 {
			if ask(gates[i%2], 1).Allowed {
				got[i%2]++
			}
			time.Sleep(100 * ms)
		}
		check.Equal(t, "in an hour", got, [2]int{3000, 9000})
	})
}

func TestLocalSetPolicyCarriesDebtAndBookings(t *testing.T) {
	for _, c := range []struct {
		from, to string
		wait     time.Duration
	}{
		{"10/10s", "2/2s", 4 * time.Second}, {"10/10s", "20/20s", 0}, {"10/10s and 99/h", "2/2s", 4 * time.Second},
		{"fixed-window 10/10s", "2/2s", 4 * time.Second}, {"sliding-window 10/10s", "2/2s", 4 * time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			l, k := limiter(c.from), keyed[string](c.from)
			l.Charge(13)
			k.Charge("k", 13)
			k.Charge("moved", 13)
			left(under(pawl.KeyedGate(k), "1/day"), "moved")
			check.Is(t, l.SetPolicy(policy(c.to)), nil)
			check.Is(t, k.SetPolicy(policy(c.to)), nil)
			check.Same(t, c.from+" to "+c.to, []time.Duration{l.Peek().RetryAfter, k.Peek("k").RetryAfter, k.Peek("moved").RetryAfter}, c.wait, c.wait, c.wait)
		})
	}
}

func TestSetPolicyLeavesTheStatesOfPlans(t *testing.T) {
	for _, next := range []string{"1000/s", "unlimited", "sliding-window 5/s"} {
		synctest.Test(t, func(t *testing.T) {
			k := keyed[string]("10/h")
			g := pawl.KeyedGate(k)
			plans := []pawl.Gate{under(g, "10/h"), under(g, "10/day"), under(g, "10/day and 20/day")}
			for i, plan := range plans {
				decideAll(at(plan, strconv.Itoa(i), 7))
			}
			k.Allow("1")
			check.Is(t, k.SetPolicy(policy(next)), nil)
			time.Sleep(time.Minute)
			check.Equal(t, "left after "+next, fmt.Sprint(left(plans[0], "0"), left(plans[1], "1"), left(plans[2], "2")), "3 2 3")
		})
	}
}

func TestKeyIsPlainAgainOnceItsOtherStatesHaveEnded(t *testing.T) {
	check.NeedsFullSize(t)
	synctest.Test(t, func(t *testing.T) {
		const keys = 100_000
		before, base := check.Heap(), table("1/s")
		pro := under(base, "9/h")
		for _, g := range []pawl.Gate{base, pro, pro, pro} {
			for i := range keys {
				decideAll(at(g, strconv.Itoa(i), 1))
			}
			if g == pro {
				sleep(time.Minute)
			}
		}
		if each := (check.Heap() - before) / keys; each > 48 {
			t.Errorf("%d bytes for each key, want at most 48", each)
		}
		check.Equal(t, "left", left(pro, "0"), 5)
	})
}

func TestThousandsOfPlansNeitherAllocateNorStay(t *testing.T) {
	const plans = 5000
	k := keyed[string]("1/s")
	keys, policies := make([]string, plans), make([]pawl.Policy, plans)
	for i := range plans {
		keys[i], policies[i] = strconv.Itoa(i), pawl.GCRA(pawl.PerHour(1), int64(1000+i))
		if i%2 == 1 {
			policies[i] = pawl.All(policies[i], pawl.CalendarWindow(1000, pawl.Month, "UTC"))
		}
	}
	check.Equal(t, "allocations for all", testing.AllocsPerRun(3, func() {
		for i, key := range keys {
			_, _ = check.Must(pawl.WithPolicy(pawl.KeyedGate(k), policies[i])).Decide(t.Context(), pawl.Request{Key: key})
		}
	}), 0)

	check.NeedsFullSize(t)
	before := check.Heap()
	for i := range int64(300_000) {
		check.Must(pawl.WithPolicy(pawl.KeyedGate(k), pawl.GCRA(pawl.PerSecond(1), 1+i)))
		if i%10_000 == 0 {
			runtime.GC()
		}
	}
	if grown := check.Heap() - before; grown > 8<<20 {
		t.Errorf("plans that no key is under keep %d bytes", grown)
	}
	runtime.KeepAlive(k)
}

func TestPlansThatHaveEndedLeaveNoMemory(t *testing.T) {
	check.NeedsFullSize(t)
	base, before := table("1/s"), check.Heap()
	var plans []pawl.Gate
	for i := range int64(100_000) {
		plans = append(plans, check.Must(pawl.WithPolicy(base, pawl.GCRA(pawl.PerSecond(1), 1+i))))
	}
	clear(plans)
	const most = 1 << 20
	for try := 0; try < 200 && check.Heap()-before > most; try++ { // Cleanups run on a goroutine of the runtime.
		runtime.Gosched()
	}
	check.Equal(t, "little is kept", check.Heap()-before <= most, true)
	runtime.KeepAlive(base)
}
