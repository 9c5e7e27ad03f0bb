//go:build unix

package pawlredis

import (
	"errors"
	"io"
	"runtime"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/pawl/pawl/adapter/pawlredis/internal/redistest"
	"github.com/pawl/pawl/inflight"
	"github.com/pawl/pawl/internal/testkit/check"
)

func TestReleaseIsSentAgainAfterARestart(t *testing.T) {
	eachDeployment(t, func(t *testing.T, d deployment) {
		var failures atomic.Int64
		l := openLeases(t, d.client, 3, LeaseTime(time.Hour), OnError(func(error) { failures.Add(1) }))
		permits := []*inflight.Permit{check.Must(leaseOf(l, "k")), check.Must(leaseOf(l, "k")), check.Must(leaseOf(l, "k"))}
		for _, s := range d.masters {
			s.Save()
			s.Kill()
		}
		permits[0].Done()
		permits[1].Done()
		becomes(t, "failures", func() int64 { return min(failures.Load(), 1) }, 1)
		for _, s := range d.masters {
			s.Run()
		}
		becomes(t, "leases", func() int64 {
			count, _ := l.InFlight(ctx, "k") // It is 0 until the server is back.
			return int64(count)
		}, 1)
	})
}

func TestLeaseWhoseReplyIsLostIsReleased(t *testing.T) {
	s := redistest.Start(t)
	client, proxy := s.Distant(0)
	l := openLeases(t, client, 1, LeaseTime(time.Hour))
	check.Must(leaseOf(l, "warm"))
	proxy.DropNext.Store(true)
	if p, err := leaseOf(l, "k"); err == nil { // The reply was that of the warm-up.
		p.Done()
	} else {
		check.Is(t, err, io.EOF)
	}
	becomes(t, "leases", leasesAt(s, "k"), 0)
}

func TestPanicOfOnErrorKeepsNoPlace(t *testing.T) {
	s := redistest.Start(t)
	s.Do("set", "pawl:leases:test:k", "foreign")
	l := openLeases(t, s.Admin, 1, FailOpen(), OnError(func(error) { panic("hook") }))
	check.Equal(t, "the panic", check.Panic(func() { _, _ = leaseOf(l, "k") }), "hook")
	s.Do("del", "pawl:leases:test:k")
	check.Is(t, check.Error(leaseOf(l, "k")), nil)
}

func TestCloseEndsTheWaitsForALease(t *testing.T) {
	s := redistest.Start(t)
	l, other := openLeases(t, s.Admin, 1), openLeases(t, s.Admin, 1)
	check.Must(leaseOf(other, "k"))
	atOnce(4, func(i int) {
		if i > 0 { // One asks Redis, and two stand in line.
			check.Is(t, check.Error(l.Admit(ctx, inflight.Request{Key: "k", MaxWait: time.Hour})), ErrClosed)
			return
		}
		becomes(t, "waiters", func() int64 { return int64(l.Stats().Waiting) }, 2)
		check.Is(t, l.Close(), nil)
	})
}

func TestCloseSaysWhenLeasesStay(t *testing.T) {
	t.Parallel()
	for _, fail := range []func(*redistest.Server, *redis.Client){
		func(s *redistest.Server, _ *redis.Client) { s.Kill() },
		func(_ *redistest.Server, client *redis.Client) { check.Is(t, client.Close(), nil) },
	} {
		s := redistest.Start(t)
		client := s.Client(&redis.Options{})
		l := openLeases(t, client, 1, Timeout(500*ms), OnError(func(error) {}))
		check.Eventually(t, func() error { return check.Error(leaseOf(l, "k")) })
		fail(s, client)
		check.Mentions(t, l.Close(), "given back")
	}
}

// holdMany has a node hold so many leases of so many keys, lose them all, renew them and give them up.
func holdMany(t *testing.T, leases, keys int, opts ...Option) {
	s := redistest.Start(t)
	l := openLeases(t, s.Admin, leases, append(opts, OnError(func(err error) { t.Error(err) }))...)
	atOnce(100, func(first int) {
		for i := first; i < leases; i += 100 {
			check.Eventually(t, func() error { return check.Error(leaseOf(l, strconv.Itoa(i%keys))) })
		}
	})
	s.Do("flushall")
	before := runtime.NumGoroutine()
	check.Eventually(t, func() error {
		if more := runtime.NumGoroutine() - before; more > 500 {
			t.Fatalf("the renewals take %d goroutines", more)
		}
		if int(s.Admin.DBSize(ctx).Val()) < keys || int(leasesAt(s, "0")()) < leases/keys {
			return errors.New("some have not been renewed")
		}
		return nil
	})
	check.Is(t, l.Close(), nil)
	check.Equal(t, "keys after Close", s.Admin.DBSize(ctx).Val(), 0)
}

func TestManyLeasesAreRenewedAndFreedInBatches(t *testing.T) {
	holdMany(t, 20_000, 10_000, LeaseTime(3*time.Second))
}

func TestLongLeasesDoNotFloodTheirOwnNode(t *testing.T) {
	needsLong(t)
	for _, keys := range []int{1, 200_000} {
		holdMany(t, 200_000, keys, Timeout(time.Second))
	}
}
