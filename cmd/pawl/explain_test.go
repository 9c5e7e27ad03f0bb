//go:build unix

package main

import (
	"regexp"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlredis"
	"github.com/pawl/pawl/inflight"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/internal/testkit/redisserver"
	"github.com/pawl/pawl/rules"
)

const onCall = `limits:
- {name: tokens, key: org, cost: tokens, policy: 0/h burst 100 and 0/day burst 5000}
- {name: exports, key: org, in_flight: 2}
- {name: all, policy: 0/h burst 9}`

func onRedis(t *testing.T, address, path string, opts ...pawlredis.Option) *rules.Set {
	client := redis.NewClient(&redis.Options{Addr: address})
	t.Cleanup(func() { check.Is(t, client.Close(), nil) })
	set := check.Must(rules.Load(path, rules.Options{
		NewGate: func(name string, p pawl.Policy) (pawl.Gate, error) {
			return pawlredis.New(client, "shop/"+name, p, opts...)
		},
		NewInFlight: func(name string, n int) (inflight.Gate, error) {
			return pawlredis.NewLeases(client, "shop/"+name, n, opts...)
		},
	}))
	t.Cleanup(func() { _ = set.Close() }) // It fails where a test has killed the server.
	return set
}

func TestClosingASetGivesUpItsLeases(t *testing.T) {
	server, path, request := redisserver.Start(t), file(t, onCall), rules.Attributes{"org": "acme"}
	leaving, staying := onRedis(t, server.Addr, path), onRedis(t, server.Addr, path)
	for range 2 {
		check.Must(leaving.Decide(t.Context(), request))
	}
	check.Equal(t, "before", check.Must(staying.Decide(t.Context(), request)).Refuser, "exports")
	config := check.Must(rules.Parse([]byte(strings.Replace(onCall, "exports", "renamed", 1))))
	check.Is(t, leaving.Reload(config), nil)
	check.Is(t, leaving.Close(), nil)
	check.Mentions(t, leaving.Reload(config), "closed")
	check.Equal(t, "after", check.Must(staying.Decide(t.Context(), request)).Allowed, true)
	check.Is(t, check.Error(leaving.Explain(t.Context(), request)), pawlredis.ErrClosed, "tokens")
}

func TestExplainAndResetReachTheKeysOfAServer(t *testing.T) {
	server, path := redisserver.Start(t), file(t, onCall)
	set := onRedis(t, server.Addr, path)
	for _, org := range []string{"acme", "other"} {
		check.Must(set.Decide(t.Context(), rules.Attributes{"org": org, "tokens": "70"}))
	}
	said := func(verb string, args ...string) string {
		status, out, complaint := command("", append([]string{verb, "-rules", path, "-redis", server.Addr, "-prefix", "shop/"}, args...)...)
		if status != 0 {
			return complaint
		}
		return regexp.MustCompile(` +`).ReplaceAllString(out, " ")
	}
	check.Equal(t, "explained", said("explain", "org=acme", "tokens=50"), `LIMIT KEY RULE LEFT FULL IN NOW
tokens "acme" 0/h burst 100 30 of 100 - refuses a cost of 50 for good
tokens "acme" 0/day burst 5000 4930 of 5000 - admits
exports "acme" in flight 1 of 2 - admits
all "" 0/h burst 9 7 of 9 - admits
`)
	mentions(t, said("explain", "orgg=acme"), "orgg", "org, tokens")
	mentions(t, said("reset", "-limit", "tokns", "org=acme"), "tokns")
	mentions(t, said("reset"), "no key of its own")
	mentions(t, said("reset", "org=acme"), "100 of 100", "5000 of 5000", "7 of 9")
	mentions(t, said("reset", "-limit", "all", "org=other"), "30 of 100", "9 of 9")
	check.Equal(t, "at the server", check.Must(set.Decide(t.Context(), rules.Attributes{"org": "acme", "tokens": "100"})).Allowed, true)
	server.Kill()
	mentions(t, said("explain", "org=acme"), `limit "tokens"`)
}

func TestResetOfANamedLimitNeedsItsKeyAndShowsIt(t *testing.T) {
	server := redisserver.Start(t)
	path := file(t, "limits: {name: chat, when: {path: /chat}, key: [org, Client], policy: 0/h burst 9}")
	reset := []string{"reset", "-rules", path, "-redis", server.Addr, "-limit", "chat", "org=acme"}
	status, _, complaint := command("", reset...)
	check.Equal(t, "failed", status != 0, true)
	mentions(t, complaint, "client=")
	_, out, _ := command("", append(reset, "client=")...)
	mentions(t, out, `"acme|"`, "9 of 9")
}

func TestOutageIsCountedAsDegraded(t *testing.T) {
	server := redisserver.Start(t)
	set := onRedis(t, server.Addr, file(t, "limits: {name: all, policy: 9/h}"), pawlredis.FailOpen(), pawlredis.OnError(func(error) {}))
	check.Must(set.Decide(t.Context(), nil))
	server.Kill()
	check.Equal(t, "admitted", check.Must(set.Decide(t.Context(), nil)).Allowed, true)
	var counted []string
	set.EachCount(func(_, outcome string, count int64) { counted = append(counted, strings.Repeat(outcome, int(count))) })
	check.Equal(t, "counted", strings.Join(counted, ""), "alloweddegraded")
}
