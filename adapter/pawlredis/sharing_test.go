//go:build unix

package pawlredis

import (
	"context"
	"fmt"
	"net"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	"weak"

	"github.com/redis/go-redis/v9"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlredis/internal/redistest"
	"github.com/pawl/pawl/internal/testkit/check"
)

// These tests are of many limits on one client.

// deployment is a client of some servers, each of which holds keys.
type deployment struct {
	client  redis.UniversalClient
	masters []*redistest.Server
}

// eachDeployment runs a test on a single server, behind a Sentinel and on a cluster.
func eachDeployment(t *testing.T, test func(*testing.T, deployment)) {
	t.Parallel()
	t.Run("single", func(t *testing.T) {
		s := redistest.Start(t)
		test(t, deployment{s.Client(&redis.Options{}), []*redistest.Server{s}})
	})
	t.Run("sentinel", func(t *testing.T) {
		w := redistest.StartWatched(t)
		test(t, deployment{w.Client(), []*redistest.Server{w.Master}})
	})
	t.Run("cluster", func(t *testing.T) {
		c := redistest.StartCluster(t)
		test(t, deployment{c.Client(), c.Masters})
	})
}

func manyLimiters(t *testing.T, client redis.UniversalClient, count int, opts ...Option) (limiters []*Limiter) {
	for i := range count {
		limiters = append(limiters, open(t, client, strconv.Itoa(i), pawl.GCRA(pawl.PerSecond(int64(1000+i)), 1000), opts...))
	}
	return limiters
}

func TestLimitsOfOneClientShareItsConnections(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t)
	var dials atomic.Int64
	client := s.Client(&redis.Options{Addr: s.Proxy(20 * ms).Addr, PoolSize: 100, Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
		dials.Add(1)
		return new(net.Dialer).DialContext(ctx, network, addr)
	}})
	limiters, q, leases := manyLimiters(t, client, 60), onCredit(client, pawl.Unlimited(), Timeout(10*time.Second)), openLeases(t, client, 1000)
	atOnce(len(limiters), func(i int) {
		for range 5 {
			check.Equal(t, "allowed", take(limiters[i], "key", 1).Allowed, true)
			take(q, "key", 1)
			check.Must(leaseOf(leases, "key")).Done()
		}
	})
	check.Equal(t, fmt.Sprint("few connections, with ", dials.Load()), dials.Load() <= 20, true)
}

func TestClientConnectsBeforeTheFirstRequest(t *testing.T) {
	eachDeployment(t, func(t *testing.T, d deployment) {
		l := open(t, d.client, "test", policy("1/s"))
		for _, s := range d.masters {
			check.Eventually(t, func() error {
				return check.Error(s.Admin.EvalSha(ctx, redis.NewScript(assemble("limiter.lua")).Hash(), nil, "").Result())
			})
		}
		check.Is(t, l.Close(), nil)
	})
}

func TestEachLimitOfAClientKeepsItsOwnTimeoutAndLife(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t)
	client := deaf(s)
	hasty, patient, closed := open(t, client, "hasty", policy("1/h"), Timeout(300*ms)), open(t, client, "patient", policy("1/h")), open(t, client, "closed", policy("1/h"))
	check.Is(t, closed.Close(), nil)
	recovers(t, hasty, "key")
	s.Freeze()
	atOnce(2, func(i int) {
		if i == 0 {
			check.Is(t, ask(patient, "key"), nil)
			return
		}
		defer s.Thaw()
		check.Is(t, ask(hasty, "key"), os.ErrDeadlineExceeded)
		check.Mentions(t, ask(hasty, "key"), takenForDown)
	})
	recovers(t, hasty, "key")
}

func TestClientIsForgottenWithItsLimits(t *testing.T) {
	client := redis.NewClient(&redis.Options{Addr: redistest.Start(t).Addr})
	take(check.Must(New(client, "test", policy("1/s"), Timeout(20*time.Second))), "key", 1)
	check.Is(t, client.Close(), nil)
	gone := weak.Make(client)
	becomes(t, "clients", func() int64 {
		runtime.GC()
		return map[bool]int64{false: 1}[gone.Value() == nil]
	}, 0)
}

func TestHandshakeIsNoOutage(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t)
	take(open(t, s.Admin, "test", policy("0/s burst 1")), "key", 1)
	proxy := s.Proxy(200 * ms)
	for name, client := range map[string]redis.UniversalClient{
		"plain":   s.Client(&redis.Options{Addr: proxy.Addr}),
		"wrapped": struct{ redis.UniversalClient }{s.Client(&redis.Options{Addr: proxy.Addr})},
		// It has to open a connection for nearly each call.
		"forgetful": s.Client(&redis.Options{Addr: proxy.Addr, ConnMaxIdleTime: ms}),
	} {
		l := open(t, client, "test", policy("0/s burst 1"), FailOpen())
		atOnce(60, func(i int) {
			time.Sleep(time.Duration(i) * 20 * ms)
			d, _ := within(100*ms, l, "key")
			check.Equal(t, name+": admitted", d.Allowed, false)
		})
	}
}

func TestNewKeyOfAGroupWaitsForItsSlotToMigrate(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t)
	client := cluster.Client()
	users, orgs := open(t, client, "user", policy("0/s burst 10"), GroupBy(organisation), FailOpen()), open(t, client, "org", policy("0/s burst 10"), GroupBy(organisation))
	take(orgs, "acme", 1)
	decided, steps := make(chan pawl.Ticket), 0
	cluster.Reshard(orgs.redisKey("acme"), func() {
		steps++
		if steps == 1 {
			go func() {
				decided <- check.Must(pawl.DecideAll(ctx, pawl.Check{Gate: users, Key: "acme/bob"}, pawl.Check{Gate: orgs, Key: "acme"}))
			}()
		}
		time.Sleep(400 * ms)
		check.Equal(t, "another key meanwhile", take(orgs, "other", 1).Allowed, true)
	})
	d := (<-decided).Decision
	check.Equal(t, "the decision", d, pawl.Decision{Allowed: true, Limit: 10, Remaining: 8, ResetAfter: d.ResetAfter})
}

func TestLongHundredLimitersShareASmallPool(t *testing.T) {
	needsLong(t)
	for _, roundTrip := range roundTrips {
		for _, pipelinePool := range []int{0, -1} {
			s := redistest.Start(t)
			client := s.Client(&redis.Options{Addr: s.Proxy(roundTrip).Addr, PoolSize: 4, PipelinePoolSize: pipelinePool})
			limiters, start := manyLimiters(t, client, 100, Timeout(max(time.Second, 5*roundTrip))), time.Now()
			var tallies [2]tally
			var later atomic.Int64
			redistest.Offer(3000, 4*time.Second, func(i int) {
				second := min(time.Since(start)/time.Second, 1)
				later.Add(int64(second))
				tallies[second].add(within(max(5*roundTrip, 50*ms), limiters[i%100], strconv.Itoa(i%7)))
			})
			tallies[1].offered = int(later.Load())
			t.Logf("%v, PipelinePoolSize %d: the first second: %v; later: %v", roundTrip, pipelinePool, &tallies[0], &tallies[1])
			check.Equal(t, "97% are answered", tallies[1].answered() >= later.Load()*97/100, true)
		}
	}
}

func TestLongFloodOnOneLimitDelaysNoOther(t *testing.T) {
	needsLong(t)
	for _, roundTrip := range roundTrips {
		s := redistest.Start(t)
		client, proxy := s.Distant(roundTrip)
		proxy.SetCapacity(capacity)
		proxy.TakeTurns()
		limiters := manyLimiters(t, client, 2, Timeout(2*time.Second), FailOpen())
		flood(limiters[1], 100, time.Second, strconv.Itoa)
		var loads [2]*tally
		atOnce(2, func(i int) {
			loads[i] = flood(limiters[i], []int{3 * capacity, 100}[i], []time.Duration{2 * time.Second, 100*ms + 2*roundTrip}[i], strconv.Itoa)
		})
		t.Logf("%v: the flood: %v; the other limit: %v", roundTrip, loads[0], loads[1])
		check.Equal(t, "the flood is refused in part, and never unchecked", loads[0].full.Load() > 0 && loads[0].unchecked.Load() == 0, true)
		check.Equal(t, "97% of the other's are answered", loads[1].answered() >= int64(loads[1].offered)*97/100, true)
	}
}

const aclBegin, aclEnd = "ACL SETUSER pawl on >PASSWORD ", "\n"

func TestManualsACLIsEnough(t *testing.T) {
	_, rules, found := strings.Cut(string(check.Must(os.ReadFile("../../docs/redis.md"))), aclBegin)
	check.Equal(t, "the manual has an ACL", found, true)
	rules, _, _ = strings.Cut(rules, aclEnd)
	cluster := redistest.StartCluster(t)
	single := redistest.Start(t)
	for _, s := range append(cluster.Masters, single) {
		command := []any{"acl", "setuser", "pawl", "on", ">secret"}
		for _, rule := range strings.Fields(rules) {
			command = append(command, rule)
		}
		s.Do(command...)
	}
	for _, addrs := range [][]string{{single.Addr}, cluster.Addrs()} {
		client := redis.NewUniversalClient(&redis.UniversalOptions{Addrs: addrs, Username: "pawl", Password: "secret"})
		strict := OnError(func(err error) { t.Error(err) })
		l, q := open(t, client, "test", policy("1/h burst 1000"), Prepaid(), strict), onCredit(client, policy("1000/s"), Timeout(20*time.Second), strict)
		leases := openLeases(t, client, 2, strict, LeaseTime(100*ms))
		check.Must(leaseOf(leases, "held"))
		atOnce(crowdKeys, func(i int) {
			key := strconv.Itoa(i)
			check.Is(t, q.TopUp(ctx, key, 5, "order"), nil)
			ticket := check.Must(pawl.DecideAll(ctx, pawl.Check{Gate: l, Key: key, Cost: 2}, pawl.Check{Gate: q, Key: key, Cost: 5}))
			check.Must(leaseOf(leases, key)).Done()
			for _, err := range []error{ask(l, key), ticket.Settle(ctx, 0, 1), ticket.Settle(ctx, 1, 0), q.Move(ctx, key, "a"), q.Reset(ctx, key), l.Reset(ctx, key)} {
				check.Is(t, err, nil)
			}
		})
		time.Sleep(100 * ms)
		check.Equal(t, "leases", check.Must(leases.InFlight(ctx, "0")), 0)
		for _, closer := range []interface{ Close() error }{l, q, leases, client} {
			check.Is(t, closer.Close(), nil)
		}
	}
	for _, s := range append(cluster.Masters, single) {
		for _, denial := range check.Must(s.Admin.ACLLog(ctx, 100).Result()) {
			if !strings.HasPrefix(denial.Object, "client") { // go-redis can do without those.
				t.Errorf("%s was denied", denial.Object)
			}
		}
	}
}

func TestErrorsShowOnlyTheStartOfALongKey(t *testing.T) {
	const token = "Bearer sk-live/0123456789abcdef"
	s := redistest.Start(t)
	s.Do("acl", "setuser", "nobody", "on", ">secret", "+@all", "~none")
	denied, dead := s.Client(&redis.Options{Username: "nobody", Password: "secret"}), s.Client(&redis.Options{})
	check.Is(t, dead.Close(), nil)
	for _, client := range []*redis.Client{denied, dead} {
		var heard error
		l, grouped := open(t, client, "test", policy("1/s")), open(t, client, "test", policy("1/s"), GroupBy(func(key string) string { return key }))
		take(open(t, client, "test", policy("1/s"), FailOpen(), OnError(func(err error) { heard = err })), token, 1)
		leases := check.Must(NewLeases(client, "test", 1, OnError(func(error) {})))
		for _, err := range []error{
			heard, ask(l, token), ask(grouped, token), ask(onCredit(client, pawl.Unlimited()), token), check.Error(leaseOf(leases, token)),
			check.Error(l.DecideStep(ctx, []pawl.Check{{Gate: l, Key: token}, {Gate: grouped, Key: token}}, true, 0)),
			check.Error(l.DecideStep(ctx, []pawl.Check{{Gate: l, Key: token}, {Gate: l, Key: token}}, true, 0)),
		} {
			check.Mentions(t, err, strings.ReplaceAll(pawl.RedactKey(token), " ", "+"))
			check.Equal(t, err.Error()+" has more of the key", strings.Contains(err.Error(), "live"), false)
		}
	}
}
