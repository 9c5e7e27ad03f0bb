//go:build unix

package pawlredis

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlredis/internal/redistest"
	"github.com/pawl/pawl/inflight"
	"github.com/pawl/pawl/internal/testkit/check"
)

func openLeases(t testing.TB, client redis.UniversalClient, limit int, opts ...Option) *Leases {
	l := check.Must(NewLeases(client, "test", limit, append([]Option{Timeout(20 * time.Second)}, opts...)...))
	t.Cleanup(func() { check.Is(t, l.Close(), nil) })
	return l
}

func leaseOf(l *Leases, key string) (*inflight.Permit, error) {
	p, err := l.Admit(ctx, inflight.Request{Key: key})
	return &p, err
}

func leasesAt(s *redistest.Server, key string) func() int64 {
	return func() int64 { return s.Admin.ZCard(ctx, "pawl:leases:test:"+key).Val() }
}

func (k *keeper) freshCount() int64 {
	k.mu.Lock()
	defer k.mu.Unlock()
	return int64(k.fresh.Len())
}

func TestFleetKeepsToALimitInFlightAndUsesIt(t *testing.T) {
	s := redistest.Start(t)
	var nodes []*Leases
	for range 3 {
		client, _ := s.Distant(2 * ms)
		nodes = append(nodes, openLeases(t, client, 5))
	}
	var running, most atomic.Int64
	atOnce(60, func(i int) {
		for range 3 {
			p := check.Must(nodes[i%3].Admit(ctx, inflight.Request{Key: "k", MaxWait: time.Minute}))
			for now := running.Add(1); now > most.Load(); {
				most.Store(now)
			}
			time.Sleep(10 * ms)
			running.Add(-1)
			p.Done()
		}
	})
	check.Equal(t, "most in flight", most.Load(), 5)
	becomes(t, "leases", leasesAt(s, "k"), 0)
}

func TestPlaceIsFreeForItsNodeAtOnce(t *testing.T) {
	s := redistest.Start(t)
	l, other := openLeases(t, s.Admin, 2), openLeases(t, s.Admin, 2)
	atOnce(20, func(i int) {
		key := strconv.Itoa(i)
		check.Must(leaseOf(other, key))
		for range 50 {
			p := check.Must(leaseOf(l, key))
			check.Is(t, check.Error(leaseOf(l, key)), inflight.ErrRefused)
			p.Done()
			p.Done()
		}
	})
	check.Equal(t, "stats", l.Stats(), inflight.Stats{Limit: 2, Refused: 1000})
	check.Is(t, check.Error(l.Admit(ctx, inflight.Request{Key: "0", Limit: 1})), inflight.ErrRefused)
}

func TestLiveNodeKeepsItsLeasesAndADeadOneLosesThem(t *testing.T) {
	s := newStage(t)
	holder, other := openLeases(t, s.Admin, 1, LeaseTime(time.Hour)), openLeases(t, s.Admin, 1)
	s.adopt(&holder.node)
	s.adopt(&other.node)
	check.Must(leaseOf(holder, "k"))
	for round := range 8 {
		s.sleep(20 * time.Minute)
		if round == 4 {
			s.Do("del", "pawl:leases:test:k") // As in a failover.
		}
		holder.keeper.renew()
		becomes(t, "renewed leases", holder.keeper.freshCount, 1)
		check.Is(t, check.Error(leaseOf(other, "k")), inflight.ErrRefused)
		check.Equal(t, "the key's life", s.expiresIn("pawl:leases:test:k"), time.Hour)
	}
	s.sleep(time.Hour - time.Microsecond)
	check.Is(t, check.Error(leaseOf(other, "k")), inflight.ErrRefused)
	s.sleep(time.Microsecond)
	check.Is(t, check.Error(leaseOf(other, "k")), nil)
}

func TestLeasesRenewThemselvesAndEndWithClose(t *testing.T) {
	s := redistest.Start(t)
	l := openLeases(t, s.Admin, 1000, LeaseTime(200*ms))
	atOnce(600, func(int) { check.Must(leaseOf(l, "k")) })
	s.Do("flushall")
	becomes(t, "leases", leasesAt(s, "k"), 600)
	check.Is(t, l.Close(), nil)
	check.Equal(t, "after Close", leasesAt(s, "k")(), 0)
	check.Is(t, check.Error(leaseOf(l, "k")), ErrClosed)
}

func TestCloseLeavesNoLeaseOfACallUnderWay(t *testing.T) {
	s := redistest.Start(t)
	client, _ := s.Distant(100 * ms)
	l := openLeases(t, client, 5)
	atOnce(6, func(i int) {
		if i == 0 {
			becomes(t, "leases", leasesAt(s, "k"), 5)
			check.Is(t, l.Close(), nil)
		} else {
			_, _ = leaseOf(l, "k") // Either outcome is right.
		}
	})
	check.Equal(t, "after Close", leasesAt(s, "k")(), 0)
}

func TestLeaseOfACallerWhoHasLeftGoesBack(t *testing.T) {
	s := redistest.Start(t)
	client, _ := s.Distant(200 * ms)
	l := openLeases(t, client, 1, LeaseTime(time.Hour))
	check.Must(leaseOf(l, "warm"))
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		becomes(t, "leases", leasesAt(s, "k"), 1)
		cancel()
	}()
	if p, err := l.Admit(ctx, inflight.Request{Key: "k"}); err == nil { // The machine was too slow to cancel in time.
		p.Done()
	}
	<-ctx.Done()
	becomes(t, "leases", leasesAt(s, "k"), 0)
}

func TestLeasesWhenRedisFails(t *testing.T) {
	s := redistest.Start(t)
	client, quiet := s.Client(&redis.Options{MaxRetries: -1}), OnError(func(error) {})
	plain, lax, strict := openLeases(t, client, 2, quiet), openLeases(t, client, 2, quiet, FailOpen(), LeaseTime(400*ms)), openLeases(t, client, 2, quiet, FailClosed())
	s.Do("set", "pawl:leases:test:foreign", "text")
	check.Mentions(t, check.Error(leaseOf(plain, "foreign")), "WRONGTYPE")
	s.Kill()
	if _, err := leaseOf(plain, "k"); err == nil || errors.Is(err, inflight.ErrRefused) {
		t.Errorf("got %v, want the server's error", err)
	}
	check.Is(t, check.Error(leaseOf(strict, "k")), inflight.ErrRefused)
	check.Must(leaseOf(lax, "k"))
	check.Must(leaseOf(lax, "k"))
	check.Is(t, check.Error(leaseOf(lax, "k")), inflight.ErrRefused)
	s.Run()
	becomes(t, "leases once the server is back", leasesAt(s, "k"), 2)
}

func TestBadLeasesAreErrors(t *testing.T) {
	client := redistest.Start(t).Admin
	check.Is(t, check.Error(NewLeases(client, "n", 0)), pawl.ErrInvalid, "limit")
	check.Is(t, check.Error(NewLeases(client, "n", 1, LeaseTime(ms))), pawl.ErrInvalid, "LeaseTime")
	check.Is(t, check.Error(NewLeases(client, "n", 1, Prepaid())), pawl.ErrInvalid, "Prepaid")
	check.Is(t, check.Error(New(client, "n", policy("1/s"), LeaseTime(time.Second))), pawl.ErrInvalid, "NewLeases")
}
