//go:build unix

package pawlredis

import (
	"errors"
	"fmt"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlredis/internal/redistest"
	"github.com/pawl/pawl/internal/testkit/check"
)

func table(text string) pawl.Gate {
	return pawl.KeyedGate(check.Must(pawl.NewKeyed[string](policy(text))))
}

// inOutage returns a function that makes limiters whose server is down.
func inOutage(t *testing.T) func(own string, fallBack pawl.Gate) *Limiter {
	s := redistest.Start(t)
	client := s.Client(&redis.Options{MaxRetries: -1, DialerRetries: 1})
	s.Kill()
	return func(own string, fallBack pawl.Gate) *Limiter {
		return open(t, client, "test", policy(own), FallBack(fallBack), OnError(func(error) {}))
	}
}

func TestFallBackFollowsThePolicyInForce(t *testing.T) {
	const quarter = "1/day burst 2500"
	plain := func() pawl.Gate { return check.Must(pawl.New(policy(quarter))) }
	newLimiter := inOutage(t)
	keys := func() pawl.Gate { return table(quarter) }
	wrapped := func(local func() pawl.Gate) func() pawl.Gate {
		return func() pawl.Gate { return pawl.Wrap(local(), pawl.Hooks{Key: organisation}) }
	}
	for name, local := range map[string]func() pawl.Gate{
		"a table": keys, "a wrapped table": wrapped(keys), "a limiter": plain, "a wrapped limiter": wrapped(plain),
	} {
		l := newLimiter("4/day burst 10000", local())
		pro := func() pawl.Gate { return under(l, "40/day burst 400000") }
		d := take(pro(), "pro", 50_000)
		check.Equal(t, name+", a pro's first request", d,
			pawl.Decision{Allowed: true, Degraded: true, Limit: 100_000, Remaining: 50_000, ResetAfter: d.ResetAfter})
		check.Is(t, errors.Join(pawl.Adjust(ctx, pro(), "pro", 9000), pawl.Adjust(ctx, pro(), "pro", -4000)), nil)
		ticket := decideAll(at(pro(), "pro", 20_000))
		check.Equal(t, name+", after a charge, a refund and a step", ticket.Remaining, 25_000)
		check.Is(t, ticket.Settle(ctx, 0, 5000), nil)
		check.Equal(t, name+", after its settlement", take(pro(), "pro", 1).Remaining, 39_999)

		check.Equal(t, name+", no limit", take(under(l, "unlimited"), "pro", 1e9).Allowed, true)

		l = newLimiter("4/day burst 10000", local())
		check.Equal(t, name+", the first policy", take(l, "raised", 1).Limit, 2500)
		check.Is(t, l.SetPolicy(policy("8/day burst 20000")), nil)
		check.Is(t, l.Charge(ctx, "raised", 1000), nil)
		check.Equal(t, name+", a raised limit", take(l, "raised", 3000).Remaining, 999)
	}
}

func TestChangeInAnOutageMintsNothing(t *testing.T) {
	newLimiter := inOutage(t)
	for name, local := range map[string]pawl.Gate{"a table": table("100/day"), "a limiter": check.Must(pawl.New(policy("100/day")))} {
		l := newLimiter("400/day", local)
		check.Equal(t, name+", the first share", admitted(l, "key", 110), 100)
		check.Is(t, l.SetPolicy(policy("404/day")), nil)
		check.Equal(t, name+", a larger one", admitted(l, "key", 110), 1)
		l.cache.plans.Clear()
		check.Equal(t, name+", compiled again", admitted(under(l, "404/day"), "key", 110), 0)
	}
}

func TestHigherSettlementInAnOutageGoesToThePlansShare(t *testing.T) {
	s := redistest.Start(t)
	client := s.Client(&redis.Options{MaxRetries: -1, DialerRetries: 1})
	l := open(t, client, "test", policy("0/s burst 10"), FallBack(table("0/s burst 5")), OnError(func(error) {}))
	pro := under(l, "0/s burst 1000")
	ticket := decideAll(at(pro, "key", 100))
	s.Kill()
	check.Is(t, ticket.Settle(ctx, 0, 300), nil)
	check.Equal(t, "left", take(pro, "key", 1).Remaining, 299)
}

// withPolicy is a gate of a user's own.
type withPolicy struct {
	pawl.Gate
	policy pawl.Policy
}

func (g withPolicy) Policy() pawl.Policy { return g.policy }

func TestFallBackIsAskedAsItIsWhereNoShareCanBeHad(t *testing.T) {
	newLimiter := inOutage(t)
	for name, l := range map[string]*Limiter{
		"a gate without a policy":        newLimiter("20/h", struct{ pawl.Gate }{table("5/h")}),
		"a gate of the user's own":       newLimiter("20/h", withPolicy{table("5/h"), policy("5/h")}),
		"a limiter that began with none": newLimiter("unlimited", table("5/h")),
	} {
		check.Equal(t, name, admitted(under(l, "400/h"), "key", 9), 5)
	}
}

func TestShareOfAPolicy(t *testing.T) {
	for _, c := range [][4]string{
		// The node's policy, the fleet's, another, and the share of that.
		{"25/s", "100/s", "10/s burst 10", "5/2s burst 2"},
		{"25/s", "100/s", "token-bucket 1/min capacity 3", "token-bucket 1/4min capacity 1"},
		{"25/s", "100/s", "leaky-bucket 6/s queue 9", "leaky-bucket 3/2s queue 2"},
		{"25/s", "100/s", "interval-bucket 10/s capacity 41", "interval-bucket 2/s capacity 10"},
		{"25/s", "100/s", "fixed-window 3/s and sliding-window 50/h segments 6",
			"fixed-window 1/s and sliding-window 12/h segments 6"},
		{"25/s", "100/s", "calendar 1000/month in Europe/Berlin", "calendar 250/month in Europe/Berlin"},
		{"25/s", "100/s", "0/s burst 8", "0/s burst 2"},
		{"25/s", "100/s", "1/200day burst 8", "1/365day burst 2"},
		{"25/s", "100/s", "unlimited", "unlimited"},
		{"25/s burst 10", "100/s burst 20", "80/s and fixed-window 800/h", "20/s burst 40 and fixed-window 200/h"},
		{"25/s burst 1", "100/s burst 1", "80/s", "20/s"},
		{"5/s", "1000/day and 10/s", "80/s", "40/s"},
		{"5/s and 250/day", "1000/day and 10/s", "80/s", "20/s"},
		{"0/s burst 5", "0/s burst 10", "80/s", "40/s"},
		{"200/s", "100/s", "80/s", "80/s"},
	} {
		check.Equal(t, fmt.Sprint(c), shareOf(policy(c[0]), policy(c[1])).of(policy(c[2])), policy(c[3]))
	}
}
