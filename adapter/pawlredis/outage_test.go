//go:build unix

package pawlredis

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlredis/internal/redistest"
	"github.com/pawl/pawl/internal/testkit/check"
)

// These tests are of the line between overload and an outage, and need a machine that keeps up.

// lateReplies is a hook that holds a reply until the time that the call's context has under heldUntil.
type (
	lateReplies struct{ watcher }
	heldUntil   struct{}
)

func (lateReplies) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, commands []redis.Cmder) error {
		err := next(ctx, commands)
		if until, ok := ctx.Value(heldUntil{}).(time.Time); ok && commands[0].Name() == "evalsha" {
			time.Sleep(time.Until(until))
		}
		return err
	}
}

func TestLongTokensGivenBackDuringAnOutageStrandNoLaterCall(t *testing.T) {
	needsLong(t)
	s := redistest.Start(t)
	client, _ := s.Distant(20 * ms)
	client.AddHook(lateReplies{})
	l := open(t, client, "test", policy("1/h burst 100"), Timeout(500*ms), FailClosed())
	take(l, "warm", 1)
	duringOutage := time.Now().Add(2500 * ms)
	for i := range 2 {
		check.Must(l.Decide(context.WithValue(ctx, heldUntil{}, duringOutage.Add(time.Duration(i)*100*ms)), pawl.Request{Key: strconv.Itoa(i)}))
		time.Sleep(300 * ms)
	}
	s.Freeze()
	take(l, "lost", 1)
	time.Sleep(2 * time.Second)
	s.Thaw()
	becomes(t, "remaining", func() int64 { return min(check.Must(within(time.Second, l, "key")).Remaining, 1) }, 1)
}

func TestLongIdlenessAfterALostCallIsNoSilence(t *testing.T) {
	needsLong(t)
	client, _ := redistest.Start(t).Distant(200 * ms)
	client.AddHook(lateReplies{})
	l := open(t, client, "test", policy("1/h"), Timeout(time.Second), FailOpen())
	flood(l, 40, 5*time.Second, strconv.Itoa)
	atOnce(2, func(i int) {
		time.Sleep(time.Duration(i) * 40 * ms)
		_, _ = l.Peek(context.WithValue(ctx, heldUntil{}, time.Now().Add(time.Duration(1-i)*2*time.Second)), "key") // The first fails.
	})
	time.Sleep(2 * time.Second)
	c := flood(l, 10, 150*ms, strconv.Itoa)
	check.Equal(t, "refused for a deadline below the round trip", c.full.Load(), int64(c.offered))
}

func TestLongWaitForASharedPoolIsNoOutageUntilTheServerHangs(t *testing.T) {
	needsLong(t)
	s := redistest.Start(t)
	client, _ := s.Distant(50 * ms)
	defer s.Thaw()
	time.AfterFunc(floodSpan+1500*ms, s.Freeze)
	atOnce(40, func(int) {
		q := onCredit(client, pawl.Unlimited(), Timeout(time.Second), FailOpen())
		take(q, "warm", 1)
		if c := flood(q, 100, 200*ms, strconv.Itoa); c.unchecked.Load() > 0 || c.answered() < int64(c.offered)/2 {
			t.Errorf("while the server is well: %v", c)
		}
		flood(q, 100, 200*ms, strconv.Itoa)
		if c := flood(q, 100, 200*ms, strconv.Itoa); c.unchecked.Load() < int64(c.offered)*95/100 {
			t.Errorf("once it hangs: %v", c)
		}
	})
}

func TestLongOutageUnderLoadFailsOpenBeforeTheTimeout(t *testing.T) {
	needsLong(t)
	for _, timeout := range []time.Duration{300 * ms, 10 * time.Second} {
		client, proxy := redistest.Start(t).Distant(50 * ms)
		l := open(t, client, "test", policy("100/s"), Timeout(timeout), FailOpen())
		flood(l, 10_000, 200*ms, strconv.Itoa)
		time.AfterFunc(floodSpan/3, func() { proxy.SetRoundTrip(8 * time.Second) })
		if c := flood(l, 10_000, 200*ms, strconv.Itoa); c.unchecked.Load() < 12_000 {
			t.Errorf("with a Timeout of %v: %v", timeout, c)
		}
	}
}
