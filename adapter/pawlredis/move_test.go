//go:build unix

package pawlredis

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlredis/internal/batcher"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/quota"
)

// stepsOnly asks a gate through pawl.DecideAll.
type stepsOnly struct{ gate pawl.Gate }

func (s stepsOnly) Decide(ctx context.Context, r pawl.Request) (pawl.Decision, error) {
	ticket, err := pawl.DecideAll(ctx, at(s.gate, r.Key, r.Cost))
	return ticket.Decision, err
}

// eachWayToMove plays a test for each way in which "key" can come under another policy. to returns the gate to ask then.
func eachWayToMove(t *testing.T, play func(t *testing.T, s *stage, to func(policy string) pawl.Gate)) {
	s := newStage(t)
	for _, way := range []string{"a plan", "a plan in a layer", "SetPolicy", "Move", "SetTiers"} {
		t.Run(way, func(t *testing.T) {
			s.rewind()
			l, tiers := s.limiter(t, pawl.Unlimited()), []quota.Tier{{Name: "default"}}
			q, known := s.quota(quota.Config{Tiers: tiers}), map[string]string{}
			play(t, s, func(text string) pawl.Gate {
				switch way {
				case "a plan":
					return under(l, text)
				case "a plan in a layer":
					return stepsOnly{under(l, text)}
				case "SetPolicy":
					check.Is(t, l.SetPolicy(policy(text)), nil)
					return l
				case "SetTiers":
					check.Is(t, q.SetTiers(quota.Tier{Name: "default", Allowance: policy(text)}), nil)
					return q
				}
				if known[text] == "" {
					known[text] = fmt.Sprint("tier", len(known))
					tiers = append(tiers, quota.Tier{Name: known[text], Allowance: policy(text)})
				}
				check.Is(t, errors.Join(q.SetTiers(tiers...), q.Move(ctx, "key", known[text])), nil)
				return q
			})
		})
	}
}

func TestDetourWipesNoCap(t *testing.T) {
	eachWayToMove(t, func(t *testing.T, s *stage, to func(string) pawl.Gate) {
		const pro = "calendar 50000000/month in UTC"
		check.Equal(t, "the month's cap", take(to(pro), "key", 50_000_000).Allowed, true)
		for _, detour := range []string{"10000/min", "unlimited"} {
			take(to(detour), "key", 1)
			s.sleep(time.Hour)
			check.Equal(t, "under "+detour, take(to(detour), "key", 1).Allowed, true)
			s.sleep(time.Hour)
			check.Equal(t, "the wait afterwards", take(to(pro), "key", 1).RetryAfter, 31*day-s.since())
		}
	})
}

func TestPageViewsBetweenLoginsMintNoLogins(t *testing.T) {
	eachWayToMove(t, func(t *testing.T, s *stage, to func(string) pawl.Gate) {
		logins := 0
		for range 200 {
			logins += admitted(to("5/min"), "key", 6)
			s.sleep(1500 * ms)
			take(to("100/s"), "key", 1)
			s.sleep(1500 * ms)
		}
		if logins < 5 || logins > 54 {
			t.Errorf("%d logins passed in ten minutes, want 5 to 54", logins)
		}
	})
}

func TestFivePlansInTurnAdmitOnePlansWorth(t *testing.T) {
	eachWayToMove(t, func(t *testing.T, _ *stage, to func(string) pawl.Gate) {
		plans, total := []string{"50/h", "50/day", "fixed-window 50/h", "1/h burst 50", "calendar 50/month in UTC"}, 0
		for i := range 200 {
			total += admitted(to(plans[i%5]), "key", 1)
		}
		check.Equal(t, "admitted", total, 50)
	})
}

func TestDowngradeLocksNobodyOut(t *testing.T) {
	for text, wait := range map[string]time.Duration{"1000/day": 86400 * ms, "60/min": time.Second, "5/s burst 1": 200 * ms} {
		eachWayToMove(t, func(t *testing.T, s *stage, to func(string) pawl.Gate) {
			take(to("100000/day"), "key", 60_000)
			check.Equal(t, "the wait under "+text, take(to(text), "key", 1).RetryAfter, wait)
			s.sleep(wait)
			for range 10 {
				check.Equal(t, "admitted under "+text, take(to(text), "key", 1).Allowed, true)
				s.sleep(5 * time.Minute)
			}
		})
	}
}

func TestAlternatingWindowsStarveNobody(t *testing.T) {
	t.Parallel()
	eachWayToMove(t, func(t *testing.T, s *stage, to func(string) pawl.Gate) {
		var own [2]int64
		for i := range 240 {
			own[i%2] += takeAll(to([]string{"fixed-window 100/min", "fixed-window 200/min"}[i%2]), "key")
			s.sleep(15 * time.Second)
		}
		check.Equal(t, "admitted in an hour", own, [2]int64{6000, 6000})
	})
}

func TestStateEndsWithTheOthersEvenAtARateOfZero(t *testing.T) {
	eachWayToMove(t, func(t *testing.T, s *stage, to func(string) pawl.Gate) {
		take(to("10/min"), "key", 10)
		check.Equal(t, "too much", take(to("0/s burst 5"), "key", 6).Never, true)
		check.Equal(t, "the refusal", take(to("0/s burst 5"), "key", 1),
			pawl.Decision{RetryAfter: time.Minute, Limit: 5, ResetAfter: time.Minute})
		s.sleep(time.Minute)
		check.Equal(t, "admitted", admitted(to("0/s burst 5"), "key", 9), 5)
		take(to("10/min"), "key", 1)
		check.Equal(t, "its own use never ends", take(to("0/s burst 5"), "key", 1).Never, true)
	})
}

func TestLookStoresItsMoveAndPeekDoesNot(t *testing.T) {
	s := newStage(t)
	large, small := s.limiter(t, policy("100000/day")), s.limiter(t, policy("60/min"))
	take(large, "key", 60_000)
	for range 2 {
		check.Equal(t, "after a peek", left(small, "key"), 0)
		s.sleep(10 * time.Second)
	}
	// A peek that shares a run with a verb that writes stores nothing either.
	body := func(o op) string { return string(pack(nil, 1)) + o.pack() }
	ops := body(op{verb: verbPeek, n: 1}) + body(op{verb: verbPause})
	source := onStage(assemble("limiter.lua"))
	s.Do("eval", source, 1, testKey, small.current.Load().policy.header.at(s.now), ops)
	s.sleep(10 * time.Second)
	check.Equal(t, "after a peek and a pause", left(small, "key"), 0)

	check.Must(small.DecideStep(ctx, []pawl.Check{at(small, "key", 1)}, false, 0))
	s.sleep(10 * time.Second)
	check.Equal(t, "after a look", left(small, "key"), 10)
}

func TestSetPolicyMovesAKey(t *testing.T) {
	s := newStage(t)
	l := s.limiter(t, policy("1/s burst 1"))
	set := func(text string) pawl.Gate {
		check.Is(t, l.SetPolicy(policy(text)), nil)
		return l
	}
	take(l, "key", 1)
	check.Equal(t, "under no limit", take(set("unlimited"), "key", 1000).Allowed, true)
	check.Equal(t, "the use from before", take(set("1/s burst 2"), "key", 2).Remaining, 1)

	take(set("sliding-window 10/s segments 10"), "window", 8)
	s.sleep(500 * ms)
	check.Equal(t, "a window, which ends with the former", take(set("sliding-window 12/s segments 2"), "window", 5),
		pawl.Decision{RetryAfter: 600 * ms, Limit: 12, Remaining: 4, ResetAfter: 600 * ms})
}

func TestNinthPolicyDisplacesTheStateNearestToFreshAndVoidsTickets(t *testing.T) {
	l := newStage(t).limiter(t, policy("1/h burst 100"))
	ticket := decideAll(at(l, "key", 10))
	for i := range 8 {
		take(under(l, fmt.Sprint(2+i, "/h burst 100")), "key", 1)
	}
	check.Is(t, ticket.Settle(ctx, 0, 0), nil)
	check.Equal(t, "the ticket is void", left(l, "key"), 82)
	for rate, want := range map[int]int64{7: 87, 8: 82} {
		g := under(l, fmt.Sprint(rate, "/h burst 100"))
		check.Is(t, pawl.Adjust(ctx, g, "key", -5), nil)
		peeked := check.Must(l.run(ctx, testKey, planOf(g).policy, op{verb: verbPeek, n: 1}, batcher.Terms{}))
		check.Equal(t, fmt.Sprint("after a refund at ", rate, "/h"), peeked.Remaining, want)
	}
}

func TestAdmissionUnderAnotherPolicyOutdatesARefusal(t *testing.T) {
	s := newStage(t)
	for name, ask := range map[string]func(pawl.Gate) pawl.Gate{
		"Decide":    func(g pawl.Gate) pawl.Gate { return g },
		"DecideAll": func(g pawl.Gate) pawl.Gate { return stepsOnly{g} },
	} {
		s.rewind()
		l := s.limiter(t, policy("10/min"))
		strict, lax := ask(l), ask(under(l, "100/min"))
		take(strict, "key", 7)
		check.Equal(t, name+", the first wait", take(strict, "key", 5).RetryAfter, 12*time.Second)
		take(lax, "key", 3)
		check.Equal(t, name+", the second", take(strict, "key", 5).RetryAfter, 30*time.Second)
	}
}

func TestKeyOnAPlanHasTheShortForm(t *testing.T) {
	s := newStage(t)
	l := s.limiter(t, policy("10/s"))
	take(l, "key", 1)
	s.sleep(100 * ms)
	check.Equal(t, "admitted", admitted(under(l, "5/h"), "key", 9), 5)
	check.Equal(t, "the form", s.Admin.Get(ctx, testKey).Val()[:6], "pawl1b")
}

func TestThousandsOfPlansAreCompiledOnce(t *testing.T) {
	l := newStage(t).limiter(t, policy("1/s"))
	nameAll := func(policies []pawl.Policy) {
		for _, p := range policies {
			check.Must(pawl.WithPolicy(l, p))
		}
	}
	var policies []pawl.Policy
	for i := range int64(2 * maxPlans) {
		policies = append(policies, pawl.GCRA(pawl.PerSecond(i+1), 10))
	}
	// The count is that of the process, in which the client may still be connecting.
	allocs := testing.AllocsPerRun(1, func() { nameAll(policies[:16_000]) })
	check.Equal(t, "allocations for each ten plans", int(allocs)/1600, 0)
	nameAll(policies)
	kept := 0
	for range l.cache.plans.Range {
		kept++
	}
	check.Equal(t, "the plans that are kept are bounded", kept <= maxPlans, true)
}
