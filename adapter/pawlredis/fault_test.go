//go:build unix

package pawlredis

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlredis/internal/redistest"
	"github.com/pawl/pawl/executor"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/quota"
)

const takenForDown = "taken for down"

func ask(g pawl.Gate, key string) error { return check.Error(g.Decide(ctx, pawl.Request{Key: key})) }

func recovers(t *testing.T, l *Limiter, key string) {
	t.Helper()
	check.Eventually(t, func() error { return check.Error(l.Peek(ctx, key)) })
}

// deaf is a client whose sockets never time out.
func deaf(s *redistest.Server) *redis.Client {
	return s.Client(&redis.Options{ReadTimeout: -1, WriteTimeout: -1})
}

func TestScriptFlushIsNotNoticed(t *testing.T) {
	s := redistest.Start(t)
	l := open(t, s.Admin, "test", policy("1/h burst 3"))
	for i := range 4 {
		s.Do("script", "flush")
		check.Equal(t, "allowed", take(l, "key", 1).Allowed, i < 3)
	}
}

func TestRestartCostsOneBurstUnlessTheDataWasSaved(t *testing.T) {
	s := redistest.Start(t)
	l := open(t, s.Admin, "test", policy("1/h burst 3"))
	admitted(l, "saved", 3)
	s.Save()
	admitted(l, "lost", 3)
	s.Kill()
	for range 2 {
		check.Mentions(t, ask(l, "key"), testKey)
	}
	check.Mentions(t, ask(l, "key"), takenForDown)
	s.Run()
	recovers(t, l, "key")
	check.Equal(t, "saved", admitted(l, "saved", 5), 0)
	check.Equal(t, "lost", admitted(l, "lost", 5), 3)
}

func TestFrozenServerCostsOneTimeout(t *testing.T) {
	s := redistest.Start(t)
	l := open(t, deaf(s), "test", policy("1/h burst 100"), Timeout(300*ms))
	recovers(t, l, "key")
	s.Freeze()
	check.Is(t, ask(l, "key"), os.ErrDeadlineExceeded, "300ms")
	for range 1000 {
		check.Mentions(t, ask(l, "key"), takenForDown)
	}
	s.Thaw()
	recovers(t, l, "key")
	if left := remaining(l, "key"); left < 99 {
		t.Errorf("%d remain: calls that failed at once were sent after all", left)
	}
}

func TestDeadlineHoldsWhateverTheClientsOptions(t *testing.T) {
	s := redistest.Start(t)
	client, p := deaf(s), policy("1/h burst 100")
	l, prepaid := open(t, client, "test", p, Timeout(time.Hour)), open(t, client, "prepaid", p, Timeout(time.Hour), Prepaid())
	q := check.Must(quota.New(quota.Config{Tiers: []quota.Tier{{Name: "a"}}, Store: Store(client, "test", Timeout(time.Hour))}))
	take(prepaid, "key", 1)
	s.Freeze()
	defer s.Thaw()
	for _, call := range []func(context.Context) error{
		func(ctx context.Context) error { return check.Error(l.Peek(ctx, "key")) },
		func(ctx context.Context) error { return l.Refund(ctx, "key", 1) },
		func(ctx context.Context) error { return l.Charge(ctx, "key", 1) },
		func(ctx context.Context) error { return l.Reset(ctx, "key") },
		func(ctx context.Context) error { return check.Error(l.Decide(ctx, pawl.Request{Key: "abandoned"})) },
		func(ctx context.Context) error { return check.Error(prepaid.Decide(ctx, pawl.Request{Key: "key"})) },
		func(ctx context.Context) error { return q.TopUp(ctx, "key", 1, "") },
	} {
		short, cancel := context.WithTimeout(ctx, 50*ms)
		check.Is(t, call(short), context.DeadlineExceeded)
		cancel()
	}
	s.Thaw()
	becomes(t, "left to a key whose caller has gone", func() int64 { return remaining(l, "abandoned") }, 100)
}

func TestFailureModes(t *testing.T) {
	s := redistest.Start(t)
	client := s.Client(&redis.Options{DialerRetries: 1})
	s.Kill()
	var reports atomic.Int64
	with := func(mode Option) *Limiter {
		return open(t, client, "test", policy("10/s"), mode, OnError(func(error) { reports.Add(1) }))
	}
	failOpen := with(FailOpen())
	check.Equal(t, "open", take(failOpen, "key", 1), pawl.Decision{Allowed: true, Degraded: true, Limit: 10})
	check.Equal(t, "open, but impossible", take(failOpen, "key", 11), pawl.Decision{Never: true, Degraded: true, Limit: 10})
	check.Equal(t, "closed", take(with(FailClosed()), "key", 1), pawl.Decision{Degraded: true, RetryAfter: time.Second, Limit: 10})
	fallBack := with(FallBack(pawl.KeyedGate(check.Must(pawl.NewKeyed[string](policy("1/h burst 2"))))))
	check.Equal(t, "local", admitted(fallBack, "a", 3)+admitted(fallBack, "b", 3), 4)
	check.Equal(t, "reports", reports.Load(), 9)

	check.Mentions(t, failOpen.Charge(ctx, "key", 1), testKey)
	cancelled, cancel := context.WithCancel(ctx)
	cancel()
	check.Is(t, check.Error(failOpen.Decide(cancelled, pawl.Request{})), context.Canceled)
}

func TestDroppedReplyIsNotSentAgain(t *testing.T) {
	s := redistest.Start(t)
	proxy := s.Proxy(0)
	client := s.Client(&redis.Options{Addr: proxy.Addr, MaxRetries: 5})
	l := open(t, client, "test", policy("0/s burst 100"))
	take(l, "key", 50)
	proxy.DropNext.Store(true)
	check.Is(t, l.Refund(ctx, "key", 10), io.EOF)
	check.Equal(t, "remaining", remaining(l, "key"), 60)

	q := check.Must(quota.New(quota.Config{Tiers: []quota.Tier{{Name: "a"}}, Store: Store(client, "test")}))
	check.Must(q.Balance(ctx, "key"))
	proxy.DropNext.Store(true)
	check.Is(t, q.TopUp(ctx, "key", 10, "order"), io.EOF)
	check.Is(t, q.TopUp(ctx, "key", 10, "order"), nil)
	check.Equal(t, "credit", check.Must(q.Balance(ctx, "key")).Credit, 10)
}

func TestServerOutOfMemoryAdmitsNothingAndLosesNothing(t *testing.T) {
	s := redistest.Start(t)
	l := open(t, s.Admin, "test", policy("0/s burst 5"))
	take(l, "key", 2)
	s.Do("config", "set", "maxmemory", "1")
	for range 5 {
		check.Mentions(t, ask(l, "key"), "OOM")
	}
	s.Do("config", "set", "maxmemory", "0")
	check.Equal(t, "admitted", admitted(l, "key", 5), 3)
}

func TestForeignValueIsAnErrorAndIsLeftAlone(t *testing.T) {
	s := redistest.Start(t)
	l := open(t, s.Admin, "test", policy("1/h"))
	q := check.Must(quota.New(quota.Config{Tiers: []quota.Tier{{Name: "a"}}, Store: Store(s.Admin, "test")}))
	for _, write := range [][]any{{"set", "42"}, {"set", ""}, {"set", "pawl2\x00"}, {"set", "pawl1b\x01"}, {"set", "pawl1m\x01"}, {"set", "pawl1m\xc1"}, {"rpush", "x"}, {"hset", "a", "b"}, {"hset", "account", "b"}} {
		for key, call := range map[string]func() error{
			testKey:                 func() error { return errors.Join(ask(l, "key"), l.Reset(ctx, "key")) },
			"pawl:account:test:key": func() error { return q.TopUp(ctx, "key", 1, "") },
		} {
			s.Do("del", key)
			s.Do(append([]any{write[0], key}, write[1:]...)...)
			before := s.Do("dump", key).Val()
			check.Mentions(t, call(), key)
			check.Equal(t, fmt.Sprint(write), s.Do("dump", key).Val(), before)
		}
	}
	check.Equal(t, "another key", admitted(l, "other", 2), 1)
}

func TestQueueLosesNoTaskWhileTheServerIsDown(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t)
	var gateErrors, ran atomic.Int64
	e := check.Must(executor.New(executor.Config{OnError: func(err *executor.TaskError) {
		check.Is(t, err, executor.ErrGate)
		gateErrors.Add(1)
	}}))
	q := check.Must(e.NewQueue(executor.QueueConfig{Gate: open(t, s.Admin, "test", policy("500/s burst 1"))}))
	underWay := make(chan struct{})
	for range 200 {
		check.Must(q.Submit(func(context.Context) error {
			if ran.Add(1) == 20 {
				close(underWay)
			}
			return nil
		}))
	}
	<-underWay
	s.Kill()
	check.Eventually(t, func() error {
		if gateErrors.Load() < 4 {
			return errors.New("the queue has not met the outage")
		}
		return nil
	})
	s.Run()
	check.Is(t, errors.Join(e.Wait(ctx), e.Shutdown(ctx)), nil)
	check.Equal(t, "ran", ran.Load(), 200)
	check.Equal(t, "succeeded", q.Stats().Succeeded, 200)
}

func TestReplyThatIsNotTheScriptsIsAnError(t *testing.T) {
	l := open(t, redistest.Start(t).Admin, "test", policy("1/s"))
	for _, source := range []string{"return {'OK'}", "return {1}", "return {}"} {
		l.scripts = newScripts(func(string) string { return source })
		check.Mentions(t, ask(l, "key"), "not the script's")
	}
}

func TestServerOutOfMemoryStillRefusesSpentKeys(t *testing.T) {
	s := redistest.Start(t)
	l := surveyed(t, s, open(t, s.Admin, "test", policy("0/s burst 1"), FailOpen(), OnError(func(error) {})))
	deployed := open(t, s.Admin, "test", policy("1/h burst 1"), FailOpen(), OnError(func(error) {}))
	q := onCredit(s.Admin, pawl.Unlimited(), FailOpen(), OnError(func(error) {}))
	for i := 0; i < crowdKeys; i += 2 {
		take(l, fmt.Sprint(i), 1)
		check.Is(t, q.TopUp(ctx, fmt.Sprint(i+1), 1, ""), nil)
	}
	s.Do("config", "set", "maxmemory", "1")
	for _, g := range []pawl.Gate{l, deployed, q} {
		atOnce(crowdKeys, func(i int) {
			d := take(g, fmt.Sprint(i), 1)
			check.Same(t, "allowed and degraded", []bool{d.Allowed, d.Degraded}, i%2 == 1, i%2 == 1)
		})
	}
}

func TestFallBackHearsOfChargesAndRefunds(t *testing.T) {
	s := redistest.Start(t)
	client, local := s.Client(&redis.Options{DialerRetries: 1}), check.Must(pawl.NewKeyed[string](policy("1/h burst 10")))
	l := open(t, client, "test", policy("1/h burst 100"), FallBack(pawl.Wrap(pawl.KeyedGate(local), pawl.Hooks{})), OnError(func(error) {}))
	check.Is(t, l.Charge(ctx, "key", 3), nil)
	check.Equal(t, "while Redis is up", local.Peek("key").Remaining, 10)
	s.Kill()
	check.Is(t, errors.Join(l.Charge(ctx, "key", 7), l.Refund(ctx, "key", 2)), nil)
	d := take(l, "key", 1)
	check.Equal(t, "the decision", d, pawl.Decision{Allowed: true, Degraded: true, Limit: 10, Remaining: 4, ResetAfter: d.ResetAfter})

	onlyDecide := struct{ pawl.Gate }{pawl.KeyedGate(local)}
	check.Is(t, open(t, client, "test", policy("1/h"), FallBack(onlyDecide)).Charge(ctx, "key", 1), errors.ErrUnsupported, testKey)
}

func TestCallThatHasNotRunIsTriedAgain(t *testing.T) {
	s := redistest.Start(t, "--cluster-enabled", "yes")
	s.AddSlots(0, 16384)
	client := s.Client(&redis.Options{})
	l := open(t, client, "test", policy("0/s burst 10"))
	recovers(t, l, "key")
	slot, tries := s.Do("cluster", "keyslot", testKey).Val(), 0
	s.Do("cluster", "delslots", slot)
	client.AddHook(watcher(func(context.Context, []redis.Cmder) {
		tries++
		if tries == 3 {
			s.Do("cluster", "addslots", slot)
			check.Eventually(t, func() error { return s.Admin.Exists(ctx, testKey).Err() })
		}
	}))
	check.Equal(t, "remaining after CLUSTERDOWN", take(l, "key", 1).Remaining, 9)

	s.Do("cluster", "delslots", slot)
	check.Mentions(t, ask(l, "key"), "CLUSTERDOWN")
	before := tries
	check.Mentions(t, ask(l, "key"), "CLUSTERDOWN")
	check.Equal(t, "tries of a call once retries have not helped", tries-before, 1)
}

func TestFrozenServerFailsOpenByEachDeadline(t *testing.T) {
	s := redistest.Start(t)
	l := open(t, deaf(s), "test", policy("0/s burst 100"), Timeout(time.Hour), FailOpen(), OnError(func(error) {}))
	for range 20 {
		recovers(t, l, "key")
	}
	s.Freeze()
	defer s.Thaw()
	check.Equal(t, "the decision", check.Must(within(500*ms, l, "key")), pawl.Decision{Allowed: true, Degraded: true, Limit: 100})
	s.Thaw()
	check.Is(t, l.Close(), nil)
	check.Equal(t, "the request that was served stays charged", remaining(open(t, s.Admin, "test", l.Policy()), "key"), 99)
}

func TestSentinelFailoverKeepsTheLimit(t *testing.T) {
	t.Parallel()
	w := redistest.StartWatched(t)
	l := open(t, w.Client(), "test", policy("0/s burst 5"), Timeout(time.Second))
	recovers(t, l, "key")
	take(l, "key", 3)
	becomes(t, "the replica's keys", func() int64 { return w.Replica.Admin.DBSize(ctx).Val() }, 1)
	w.Master.Kill()
	check.Eventually(t, func() error { return l.Charge(ctx, "other", 1) })
	check.Equal(t, "admitted by the replica", admitted(l, "key", 5), 2)
}
