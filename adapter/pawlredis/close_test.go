//go:build unix

package pawlredis

import (
	"context"
	"errors"
	"os"
	"runtime"
	"strconv"
	"sync/atomic"
	"testing"
	"time"
	"weak"

	"github.com/redis/go-redis/v9"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlredis/internal/redistest"
	"github.com/pawl/pawl/internal/testkit/check"
)

// slowReplies is a hook that holds each reply for a while, so that callers can leave meanwhile.
type slowReplies struct {
	watcher
	delay time.Duration
}

func (h slowReplies) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, commands []redis.Cmder) error {
		defer time.Sleep(h.delay)
		return next(ctx, commands)
	}
}

// abandon has callers ask for 7 tokens each, and leave at various times. It returns the tokens of those that were admitted first.
func abandon(g pawl.Gate, keys int) int64 {
	var served atomic.Int64
	atOnce(200, func(i int) {
		leaving, cancel := context.WithCancel(ctx)
		defer time.AfterFunc(time.Duration(i)*ms, cancel).Stop()
		if d, _ := g.Decide(leaving, pawl.Request{Key: strconv.Itoa(i % keys), Cost: 7}); d.Allowed {
			served.Add(7)
		}
	})
	return served.Load()
}

func TestCloseWaitsForTheTokensOfCallersWhoHaveLeft(t *testing.T) {
	eachDeployment(t, func(t *testing.T, d deployment) {
		const keys, tokens = 5, 1000
		d.client.AddHook(slowReplies{delay: 60 * ms})
		for i, opts := range [][]Option{nil, {Prepaid()}} {
			l, witness := open(t, d.client, strconv.Itoa(i), policy("0/s burst 1000"), opts...), open(t, d.client, strconv.Itoa(i), policy("0/s burst 1000"))
			recovers(t, l, "warm")
			left := abandon(l, keys)
			check.Is(t, l.Close(), nil)
			for key := range keys {
				left += remaining(witness, strconv.Itoa(key))
			}
			check.Equal(t, "tokens served and left", left, keys*tokens)
		}
		for _, shared := range []pawl.Policy{pawl.Unlimited(), policy("0/s burst 100000")} {
			q, witness := onCredit(d.client, shared, Timeout(20*time.Second)), onCredit(d.client, shared, Timeout(20*time.Second))
			check.Is(t, q.TopUp(ctx, "0", 2*tokens, ""), nil)
			before := balance(q, "0").Credit
			served := abandon(q, 1)
			check.Is(t, q.Close(), nil)
			check.Equal(t, "credit served and left", served+balance(witness, "0").Credit, before)
			check.Is(t, ask(q, "0"), ErrClosed)
			check.Is(t, q.Close(), nil)
		}
	})
}

func TestCloseSaysWhenTokensMayBeLost(t *testing.T) {
	t.Parallel()
	for want, fail := range map[error]func(*redistest.Server, *redis.Client){
		os.ErrDeadlineExceeded: func(s *redistest.Server, _ *redis.Client) { s.Freeze() },
		redis.ErrClosed:        func(_ *redistest.Server, client *redis.Client) { check.Is(t, client.Close(), nil) },
	} {
		s := redistest.Start(t)
		client := deaf(s)
		q := onCredit(client, pawl.Unlimited(), Timeout(time.Second), OnError(func(error) {}))
		check.Eventually(t, func() error { return q.TopUp(ctx, "key", 10, "once") })
		leaving, cancel := context.WithCancel(ctx)
		client.AddHook(afterReply{then: func() {
			if leaving.Err() == nil {
				fail(s, client)
				cancel()
				time.Sleep(100 * ms)
			}
		}})
		check.Is(t, check.Error(q.Decide(leaving, pawl.Request{Key: "key"})), context.Canceled)
		check.Is(t, q.Close(), want, "given back")
		s.Thaw()
	}
}

func TestClosedLeasesAreCollected(t *testing.T) {
	l := check.Must(NewLeases(redistest.Start(t).Admin, "test", 1, LeaseTime(time.Hour), Timeout(20*time.Second)))
	check.Must(leaseOf(l, "key"))
	check.Is(t, l.Close(), nil)
	closed := weak.Make(l)
	check.Eventually(t, func() error {
		runtime.GC()
		if closed.Value() != nil {
			return errors.New("they are still in memory")
		}
		return nil
	})
}

// afterReply is a hook that is told of each reply to a script before its callers are.
type afterReply struct {
	watcher
	then func()
}

func (h afterReply) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, commands []redis.Cmder) error {
		if commands[0].Name() == "evalsha" {
			defer h.then()
		}
		return next(ctx, commands)
	}
}
