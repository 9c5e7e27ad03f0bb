//go:build unix

package pawlredis

import (
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/internal/testkit/choice"
	"github.com/pawl/pawl/quota"
)

// takeAll takes all the tokens that a gate has for a key.
func takeAll(g pawl.Gate, key string) (tokens int64) {
	for cost := int64(1); cost > 0; {
		d := take(g, key, cost)
		if !d.Allowed {
			break
		}
		tokens, cost = tokens+cost, d.Remaining
	}
	return tokens
}

// most returns what a policy admits over a span at most, from a fresh state, wherever its windows begin.
func most(p pawl.Policy, span time.Duration) int64 {
	least := int64(math.MaxInt64)
	for _, r := range p.Rules() {
		periods := float64(span) / float64(r.Rate.Per)
		switch r.Kind {
		case pawl.KindGCRA:
			least = min(least, r.Param+int64(periods*float64(r.Rate.Count)))
		case pawl.KindIntervalBucket:
			least = min(least, r.Param+int64(math.Ceil(periods))*r.Rate.Count)
		default:
			least = min(least, (1+int64(math.Ceil(periods)))*r.Rate.Count)
		}
	}
	return least
}

func TestRollingDeployKeepsEachPolicyAndStarvesNobody(t *testing.T) {
	t.Parallel()
	s := newStage(t)
	const span, steps = 10 * time.Second, 230
	for _, c := range []struct {
		policies [2]string
		// The second policy has one turn in so many.
		every       int
		least, most int64
	}{
		{[2]string{"60/min", "50/s and 100/h"}, 2, 100, 110},
		{[2]string{"50/s and 100/h", "60/min"}, 2, 100, 110},
		{[2]string{"5/s", "10/s"}, 2, 100, 110},
		{[2]string{"10/s", "10/s and 1000/day"}, 2, 100, 110},
		{[2]string{"10/s and 50/min", "50/min and 10/s"}, 2, 55, 58},
		{[2]string{"3/hour", "100/s"}, 2, 1050, 1100},
		// An empty window is charged nothing for what the other policy admits, so these come nearer to their sum.
		{[2]string{"50/s", "fixed-window 50/s"}, 11, 490, 900},
		{[2]string{"fixed-window 50/s", "50/s"}, 11, 490, 820},
		{[2]string{"10/s", "sliding-window 10/s"}, 2, 90, 190},
		{[2]string{"sliding-window 10/s segments 10", "sliding-window 8/s segments 3"}, 2, 80, 125},
	} {
		play := func(name string, node func(pawl.Policy) pawl.Gate) {
			s.rewind()
			policies := [2]pawl.Policy{policy(c.policies[0]), policy(c.policies[1])}
			nodes, own := [2]pawl.Gate{node(policies[0]), node(policies[1])}, [2]int64{}
			for i := range steps {
				turn := (i%c.every + 1) / c.every
				own[turn] += takeAll(nodes[turn], "key")
				s.sleep(span / steps)
			}
			total := own[0] + own[1]
			if total < c.least || total > c.most || own[0] > most(policies[0], span) || own[1] > most(policies[1], span) {
				t.Errorf("%s under %q admitted %d, want %d to %d, each within its policy",
					name, c.policies, own, c.least, c.most)
			}
		}
		play("a limiter", func(p pawl.Policy) pawl.Gate { return s.limiter(t, p) })
		if c.every == 11 {
			play("a quota", func(p pawl.Policy) pawl.Gate {
				return s.quota(quota.Config{Tiers: []quota.Tier{{Name: "a", Allowance: p}}})
			})
		}
	}
}

// FuzzDeploy has nodes with two policies ask for one key in any pattern. Neither may exceed its own.
func FuzzDeploy(f *testing.F) {
	stage := newStage(f)
	choice.Fuzz(f, func(t *testing.T, s *choice.Script) {
		rule := func() pawl.Policy {
			rate := pawl.Rate{Count: s.Scaled(100), Per: choice.OneOf(s, time.Second, 300*ms, 7*time.Second, time.Hour)}
			return choice.OneOf(s, pawl.GCRA(rate, s.Scaled(100)), pawl.FixedWindow(rate), pawl.SlidingWindow(rate, int(s.Scaled(10))), pawl.IntervalBucket(rate, s.Scaled(100)))
		}
		policies := [2]pawl.Policy{}
		for i := range policies {
			policies[i] = choice.OneOf(s, rule(), rule(), pawl.All(rule(), rule()))
		}
		stage.rewind()
		nodes := [2]*Limiter{stage.limiter(t, policies[0]), stage.limiter(t, policies[1])}
		var own [2]int64
		var history string
		for s.More() {
			node, pause := s.Below(2), choice.OneOf(s, 0, 40*ms, time.Duration(s.Scaled(2000))*ms)
			stage.sleep(pause)
			got := takeAll(nodes[node], "key")
			own[node], history = own[node]+got, history+fmt.Sprintf("\n+%v node %d took %d", pause, node, got)
			if bound := most(policies[node], stage.since()); own[node] > bound {
				t.Fatalf("%q admitted %d, want at most %d for node %d:%s", policies, own, bound, node, history)
			}
		}
	})
}

func TestStricterPolicyIsNoWorseThanEmptyAfterADeploy(t *testing.T) {
	s := newStage(t)
	lax, strict := s.limiter(t, policy("1000/s")), s.limiter(t, policy("10/s"))
	for range 100 {
		check.Equal(t, "the laxer node admits", take(lax, "key", 20).Allowed, true)
		take(strict, "key", 1)
		s.sleep(100 * ms)
	}
	if wait := take(strict, "key", 1).RetryAfter; wait > 100*ms {
		t.Errorf("after the deploy, the key must wait for %v", wait)
	}
}

func TestKeyForgetsAnEarlierPolicy(t *testing.T) {
	s := newStage(t)
	take(s.limiter(t, policy("10/s")), "key", 1)
	l := s.limiter(t, policy("10/h"))
	form := func() string {
		take(l, "key", 1)
		return s.Admin.Get(ctx, testKey).Val()[:6]
	}
	check.Equal(t, "the form during a deploy", form(), "pawl1m")
	s.sleep(100 * ms)
	check.Equal(t, "the form afterwards", form(), "pawl1b")
}

func TestLookingChangesNothing(t *testing.T) {
	s, config := newStage(t), twoTiers()
	l, q := s.limiter(t, policy("fixed-window 100/day")), s.quota(config)
	check.Is(t, q.Move(ctx, "key", "vip"), nil)
	take(l, "key", 90)
	take(q, "key", 90)
	s.sleep(time.Second)
	stored := func() string {
		return fmt.Sprint(s.Do("dump", testKey), s.expiresIn(testKey), s.Do("dump", accountKey))
	}
	before := stored()
	for _, text := range []string{"1000/s", "unlimited", "1/day", "sliding-window 5/s and 9/min"} {
		check.Must(s.limiter(t, policy(text)).Peek(ctx, "key"))
		check.Must(s.limiter(t, policy(text)).Peek(ctx, "unknown"))
	}
	for _, allowance := range []pawl.Policy{policy("1000/s"), pawl.Unlimited(), {}} {
		tool := s.quota(quota.Config{Tiers: []quota.Tier{{Name: "other", Allowance: allowance}}})
		balance(tool, "key")
		balance(tool, "unknown")
	}
	check.Equal(t, "what is stored", stored(), before)
	check.Equal(t, "keys, with the clock", s.Admin.DBSize(ctx).Val(), 3)
}

func TestOneRequestUnderALaxerPolicyForgetsNoUse(t *testing.T) {
	s := newStage(t)
	daily := s.limiter(t, policy("fixed-window 100/day"))
	take(daily, "key", 90)
	take(s.limiter(t, policy("1000/s")), "key", 1)
	s.sleep(time.Hour)
	check.Equal(t, "remaining", remaining(daily, "key"), 9)
	check.Equal(t, "the key lasts to midnight", s.expiresIn(testKey), 23*time.Hour)
}

func TestTwoLimitsOfOneNameAreReportedOnce(t *testing.T) {
	s := newStage(t)
	for name, node := range map[string]func(text string, opt Option) pawl.Gate{
		"a limiter": func(text string, opt Option) pawl.Gate { return s.limiter(t, policy(text), opt) },
		"a quota": func(text string, opt Option) pawl.Gate {
			return s.quota(quota.Config{Tiers: []quota.Tier{{Name: "a", Allowance: policy(text)}}}, opt)
		},
	} {
		for minutes, want := range map[int]int{9: 0, 40: 2} {
			s.rewind()
			reports := 0
			report := OnError(func(err error) {
				reports++
				check.Mentions(t, err, ":test:key", "another name")
			})
			nodes := [2]pawl.Gate{node("3/hour", report), node("100/s", report)}
			for i := range 4 * 60 {
				take(nodes[i%2*min(max(4*minutes-i, 0), 1)], "key", 1)
				s.sleep(15 * time.Second)
			}
			check.Equal(t, fmt.Sprint("reports of ", name, " after ", minutes, " minutes of both"), reports, want)
		}
	}
}
