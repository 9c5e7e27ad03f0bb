//go:build unix

package pawlredis

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlredis/internal/redistest"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/internal/testkit/layered"
	"github.com/pawl/pawl/quota"
)

func at(g pawl.Gate, key string, cost int64) pawl.Check {
	return pawl.Check{Gate: g, Key: key, Cost: cost}
}

func decideAll(checks ...pawl.Check) *pawl.Ticket {
	return new(check.Must(pawl.DecideAll(ctx, checks...)))
}

func left(l *Limiter, key string) int64 { return check.Must(l.Peek(ctx, key)).Remaining }

func under(g pawl.Gate, text string) pawl.Gate { return check.Must(pawl.WithPolicy(g, policy(text))) }

func organisation(key string) string {
	org, _, _ := strings.Cut(key, "/")
	return org
}

// tripCounter is a hook that counts the round trips of scripts.
type tripCounter struct {
	watcher
	trips atomic.Int64
}

func (c *tripCounter) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, commands []redis.Cmder) error {
		if commands[0].Name() == "evalsha" {
			c.trips.Add(1)
		}
		return next(ctx, commands)
	}
}

func TestLayersTakeOneRoundTripWhereTheyCan(t *testing.T) {
	t.Parallel()
	s, cluster := redistest.Start(t), redistest.StartCluster(t)
	for name, c := range map[string]struct {
		client redis.UniversalClient
		opts   []Option
		trips  int64
	}{
		"a server":            {s.Client(&redis.Options{}), nil, 1},
		"groups on a server":  {s.Client(&redis.Options{}), []Option{GroupBy(organisation)}, 1},
		"groups on a cluster": {cluster.Client(), []Option{GroupBy(organisation)}, 1},
		"groups in a wrapper": {struct{ redis.UniversalClient }{cluster.Client()}, []Option{GroupBy(organisation)}, 1},
		"a cluster":           {cluster.Client(), nil, 5},
	} {
		counter := new(tripCounter)
		c.client.AddHook(counter)
		orgs, users := open(t, c.client, name+" orgs", policy("calendar 10/month in UTC"), c.opts...), open(t, c.client, name, policy("1/h burst 3"), c.opts...)
		checks := []pawl.Check{at(orgs, "{acme}", 2), at(users, "{acme}/bob", 1), at(under(users, "sliding-window 2/h"), "{acme}/ann", 1)}
		check.Equal(t, name+", first", decideAll(checks...).Allowed, true)
		check.Equal(t, name+", round trips", counter.trips.Load(), c.trips)
		decideAll(checks...)
		check.Equal(t, name+", the refuser", decideAll(checks...).Refuser, 2)
		check.Equal(t, name+", left", fmt.Sprint(left(orgs, "{acme}"), left(users, "{acme}/bob")), "6 1")

		twin := open(t, c.client, name, policy("5/s"), c.opts...)
		check.Is(t, check.Error(pawl.DecideAll(ctx, checks[0], checks[1], at(twin, "{acme}/bob", 1))), pawl.ErrInvalid, "same limiter and key")
		check.Equal(t, name+", left after an error", left(orgs, "{acme}"), 6)
	}
}

func TestLayersBehindAShardingProxyKeepEachKeyOnItsServer(t *testing.T) {
	a, b := redistest.Start(t), redistest.Start(t)
	client := a.Client(&redis.Options{})
	client.AddHook(byFirstKey{a, b})
	l := open(t, client, "test", policy("1/h burst 20"))
	for i := range 20 {
		check.Equal(t, "admitted", decideAll(at(l, strconv.Itoa(i), 1), at(l, "org", 1)).Allowed, true)
	}
	check.Equal(t, "left", left(l, "org"), 0)
}

func TestRefusedUserNeverGetsAColleagueRefusedOverThreeNodes(t *testing.T) {
	t.Parallel()
	s, cluster := redistest.Start(t), redistest.StartCluster(t)
	spent := func(name string, client redis.UniversalClient, opts ...Option) pawl.Gate {
		return open(t, client, name, policy("0/s burst 100"), opts...)
	}
	local := func() pawl.Gate { return pawl.KeyedGate(check.Must(pawl.NewKeyed[string](policy("0/s burst 100")))) }
	localOrg := local()
	for name, newNode := range map[string]func(name string) (org, users pawl.Gate){
		"one script": func(name string) (org, users pawl.Gate) {
			client := s.Client(&redis.Options{})
			return spent(name, client), spent(name, client)
		},
		"other slots": func(name string) (org, users pawl.Gate) {
			return spent(name, cluster.Client()), spent(name, cluster.Client())
		},
		"local users": func(name string) (org, users pawl.Gate) { return spent(name, s.Admin), local() },
		"a local org": func(name string) (org, users pawl.Gate) { return localOrg, spent(name, s.Admin) },
		"accounts": func(name string) (org, users pawl.Gate) {
			tiers := []quota.Tier{{Name: "a", Allowance: policy("0/s burst 100")}}
			return spent(name, s.Admin), check.Must(quota.New(quota.Config{Tiers: tiers, Store: Store(s.Admin, name, Timeout(20*time.Second))}))
		},
	} {
		var orgs, users [3]pawl.Gate
		for i := range orgs {
			orgs[i], users[i] = newNode(name)
			take(users[i], "pest", 100)
		}
		var done atomic.Bool
		atOnce(7, func(i int) {
			for n := int64(0); i > 0 && !done.Load(); n++ { // Each cost is new, so that no refusal comes from memory.
				check.Equal(t, name+", the pest", decideAll(at(orgs[i%3], "acme", 1+n%100), at(users[i%3], "pest", 1+n%97)).Allowed, false)
				time.Sleep(100 * time.Microsecond)
			}
			for n := 0; i == 0 && n <= 100; n++ {
				check.Equal(t, name+", a colleague", decideAll(at(orgs[n%3], "acme", 1), at(users[n%3], "colleague"+strconv.Itoa(n), 1)).Allowed, n < 100)
			}
			done.Store(true)
		})
	}
}

func TestImpossibleCostIsToldWhatIsLeftNow(t *testing.T) {
	l := open(t, redistest.Start(t).Admin, "user", policy("0/s burst 10"))
	for want := range int64(3) {
		check.Equal(t, "left", decideAll(at(l, "k", 1000)).Remaining, 10-want)
		decideAll(at(l, "k", 1))
	}
}

func TestRaceBetweenStepsGivesTokensBack(t *testing.T) {
	s := redistest.Start(t)
	far, _ := s.Distant(20 * ms)
	org, user := open(t, far, "org", policy("0/s burst 100")), open(t, s.Admin, "user", policy("0/s burst 5"))
	local := check.Must(pawl.New(policy("0/s burst 3")))
	var passed atomic.Int64
	atOnce(30, func(int) {
		if decideAll(at(org, "k", 1), at(user, "k", 1), at(local, "", 1)).Allowed {
			passed.Add(1)
		}
	})
	check.Equal(t, "passed, and left", fmt.Sprint(passed.Load(), left(org, "k"), left(user, "k")), "3 97 2")
}

func TestConcurrentLayersAreExactAndSettleTheirOwnShare(t *testing.T) {
	client, _ := redistest.Start(t).Distant(2 * ms)
	for _, text := range []string{"1/day burst 900", "sliding-window 900/day"} {
		org, users := open(t, client, text+" org", policy(text)), open(t, client, text, policy("1/day burst 50"))
		tickets := make([]*pawl.Ticket, 200)
		atOnce(len(tickets), func(i int) { tickets[i] = decideAll(at(org, "acme", 10), at(users, strconv.Itoa(i%2), 1)) })
		check.Equal(t, text, fmt.Sprint(left(org, "acme"), left(users, "0")+left(users, "1")), "0 10")
		atOnce(len(tickets), func(i int) { _ = tickets[i].Settle(ctx, 0, 4) }) // Those that were refused fail.
		check.Equal(t, text+", settled", left(org, "acme"), 540)
	}
}

func TestCallerWhoLeavesGetsLayersBackAndStillSettles(t *testing.T) {
	s := redistest.Start(t)
	client, _ := s.Distant(100 * ms)
	a, b := open(t, client, "a", policy("0/s burst 10")), open(t, client, "b", policy("0/s burst 10"))
	ticket := decideAll(at(a, "k", 1), at(b, "k", 1))
	ended, cancel := context.WithCancel(ctx)
	time.AfterFunc(30*ms, cancel)
	check.Is(t, check.Error(pawl.DecideAll(ended, at(a, "k", 2), at(b, "k", 3))), context.Canceled)
	check.Is(t, ticket.Settle(ended, 1, 5), context.Canceled)
	becomes(t, "left", func() int64 { return 10*left(a, "k") + left(b, "k") }, 95)
}

func TestLayersFollowEachLimitersFailureMode(t *testing.T) {
	s := redistest.Start(t)
	client, fallBack := s.Client(&redis.Options{MaxRetries: -1}), check.Must(pawl.New(policy("0/s burst 10")))
	with := func(opts ...Option) pawl.Gate {
		return open(t, client, strconv.Itoa(len(opts)), policy("100/s"), append(opts, OnError(func(error) {}))...)
	}
	opens, closes, falls, fails := at(with(FailOpen()), "a", 1), at(with(FailClosed()), "b", 1), at(with(FallBack(fallBack)), "c", 4), at(with(), "d", 1)
	decideAll(opens, falls)
	decideAll(falls, opens)
	s.Kill()
	ticket := decideAll(opens, falls)
	check.Equal(t, "open, and a fallback", fmt.Sprint(ticket.Allowed, ticket.Degraded, fallBack.Peek().Remaining), "true true 6")
	check.Is(t, errors.Join(ticket.Settle(ctx, 0, 9), ticket.Settle(ctx, 1, 1)), nil)
	ticket = decideAll(falls, closes)
	check.Equal(t, "closed", fmt.Sprint(ticket.Refuser, ticket.Degraded), "1 true")
	check.Mentions(t, check.Error(pawl.DecideAll(ctx, falls, fails)), "pawlredis")
	check.Equal(t, "left to the fallback", fallBack.Peek().Remaining, 9)
}

func TestSettlement(t *testing.T) {
	stage := newStage(t)
	accounts := func(allowance, shared pawl.Policy) pawl.Gate {
		return stage.quota(quota.Config{Tiers: []quota.Tier{{Name: "a", Allowance: allowance}}, Shared: shared})
	}
	for _, c := range layered.Settlements {
		p := policy(c.Policy)
		gates := map[string]pawl.Gate{"limiter": stage.limiter(t, p), "plan": under(stage.limiter(t, pawl.Unlimited()), c.Policy)}
		if c.FitsAQuota {
			gates["quota"], gates["shared"] = accounts(p, pawl.Unlimited()), accounts(pawl.Unlimited(), p)
		}
		for name, g := range gates {
			stage.rewind()
			t.Run(name+": "+c.Name, func(t *testing.T) { c.Run(t, g, stage.sleep) })
		}
	}
}

func TestResetEndsRefunds(t *testing.T) {
	l := newStage(t).limiter(t, policy("10/h"))
	ticket := decideAll(at(l, "k", 10))
	check.Is(t, l.Reset(ctx, "k"), nil)
	later := decideAll(at(l, "k", 10))
	check.Is(t, errors.Join(ticket.Settle(ctx, 0, 0), later.Settle(ctx, 0, 7)), nil)
	check.Equal(t, "left", left(l, "k"), 3)
}

// embedding has a Decide of its own, which nothing may bypass.
type embedding struct{ *Limiter }

func (embedding) Decide(context.Context, pawl.Request) (pawl.Decision, error) {
	return pawl.Decision{RetryAfter: time.Hour}, nil
}

func TestTypeThatEmbedsALimiterIsAskedItself(t *testing.T) {
	g := embedding{open(t, redistest.Start(t).Admin, "test", policy("5/s"))}
	check.Equal(t, "the wait", decideAll(at(g, "k", 1)).RetryAfter, time.Hour)
	check.Is(t, check.Error(pawl.WithPolicy(g, policy("1/s"))), errors.ErrUnsupported)
}
