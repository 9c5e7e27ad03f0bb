//go:build unix

package pawlredis

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlredis/internal/redistest"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/quota"
)

// These tests hold however slow the machine is. load_test.go has those that need it to keep up.

// watcher is a hook that is told of each pipeline of calls before it is sent.
type watcher func(ctx context.Context, commands []redis.Cmder)

func (watcher) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (watcher) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (w watcher) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, commands []redis.Cmder) error {
		if commands[0].Name() == "evalsha" && fmt.Sprint(commands[0].Args()[4]) != "probe" {
			w(ctx, commands)
		}
		return next(ctx, commands)
	}
}

// onCredit returns a quota whose accounts have only what they have bought.
func onCredit(client redis.UniversalClient, shared pawl.Policy, opts ...Option) *quota.Quota {
	return check.Must(quota.New(quota.Config{Shared: shared, Tiers: []quota.Tier{{Name: "a"}}, Store: Store(client, "test", opts...)}))
}

func TestCallsInARoundTripHaveNoSmallBound(t *testing.T) {
	t.Parallel()
	client, _ := redistest.Start(t).Distant(200 * ms)
	var trips atomic.Int64
	client.AddHook(watcher(func(context.Context, []redis.Cmder) { trips.Add(1) }))
	l := open(t, client, "test", policy("1/h"))
	const calls = 8000
	atOnce(calls, func(i int) { check.Equal(t, "allowed", take(l, strconv.Itoa(i), 1).Allowed, true) })
	if trips.Load() > calls/200 {
		t.Errorf("%d calls took %d round trips", calls, trips.Load())
	}
}

func TestCallsForOneKeyCostAboutOneCall(t *testing.T) {
	t.Parallel()
	client, _ := redistest.Start(t).Distant(50 * ms)
	client.AddHook(watcher(func(_ context.Context, commands []redis.Cmder) {
		args := commands[0].Args()
		if size := len(args[len(args)-1].([]byte)); len(commands) > 1 || len(args) > 6 || size > 80 {
			t.Errorf("a round trip has %d commands, and the first %d arguments and a body of %d bytes", len(commands), len(args), size)
		}
	}))
	q := onCredit(client, pawl.Unlimited(), Timeout(20*time.Second))
	check.Is(t, q.TopUp(ctx, "key", 1400, ""), nil)
	for name, g := range map[string]pawl.Gate{"a limiter": open(t, client, "test", policy("0/s burst 1400")), "a quota": q} {
		var seen [700]atomic.Int32
		atOnce(2000, func(int) {
			if d := take(g, "key", 2); d.Allowed {
				seen[d.Remaining/2].Add(1)
			}
		})
		for i := range seen {
			check.Equal(t, name+": admissions with one Remaining", seen[i].Load(), 1)
		}
	}
}

func TestCallThatCannotBeAnsweredInTimeIsRefusedUncharged(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t)
	client, proxy := s.Distant(200 * ms)
	modes := []Option{Timeout(20 * time.Second), FailOpen(), FailClosed(), FallBack(check.Must(pawl.New(pawl.Unlimited())))}
	gates := make([]pawl.Gate, 3*len(modes))
	atOnce(len(gates), func(i int) {
		key, opts := strconv.Itoa(i), []Option{Timeout(20 * time.Second), modes[i/3]}
		q := onCredit(client, pawl.Unlimited(), opts...)
		g := []pawl.Gate{open(t, client, "test", policy("0/s burst 100"), opts...), open(t, client, "test", policy("0/s burst 100"), append(opts, Prepaid())...), q}[i%3]
		check.Is(t, q.TopUp(ctx, key, 100, ""), nil)
		take(g, key, 50)
		d, err := within(150*ms, g, key)
		if !errors.Is(err, context.DeadlineExceeded) { // The machine may have stalled for that long.
			check.Equal(t, "the decision", check.Must(d, err), pawl.Decision{Full: true, Degraded: true, RetryAfter: busyRetry, Limit: d.Limit})
		}
		check.Equal(t, "remaining", take(g, key, 11).Remaining, 39)
		gates[i] = g
	})
	// The refusals themselves must find out that the server has come nearer.
	proxy.SetRoundTrip(0)
	for i, g := range gates {
		check.Eventually(t, func() error {
			if d, err := within(150*ms, g, strconv.Itoa(i)); !d.Allowed || d.Degraded {
				return fmt.Errorf("got %+v, %w", d, err)
			}
			return nil
		})
	}
}

func TestTokensOfACallerWhoHasGoneComeBack(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t)
	client, _ := s.Distant(50 * ms)
	var hangUp atomic.Pointer[context.CancelFunc]
	var trips, lastTrip atomic.Int64
	client.AddHook(watcher(func(context.Context, []redis.Cmder) {
		if trips.Add(1) == lastTrip.Load() {
			(*hangUp.Load())()
		}
	}))
	leaveDuring := func(trip int64, g pawl.Gate, key string) {
		gone, cancel := context.WithCancel(ctx)
		hangUp.Store(&cancel)
		lastTrip.Store(trips.Load() + trip)
		check.Is(t, check.Error(g.Decide(gone, pawl.Request{Key: key, Cost: 7})), context.Canceled)
	}
	for _, text := range []string{"1/h burst 100", "fixed-window 100/1000day", "sliding-window 100/day", "1/h burst 100 and sliding-window 200/day"} {
		l := open(t, client, text, policy(text), FailOpen())
		take(l, "key", 10)
		leaveDuring(1, l, "key")
		becomes(t, "round trips", trips.Load, lastTrip.Load()+1)
		check.Is(t, l.Close(), nil)
		check.Equal(t, text, remaining(open(t, s.Admin, text, policy(text)), "key"), 90)
	}

	config := quota.Config{Shared: policy("0/s burst 1000"), Tiers: []quota.Tier{{Name: "a", Allowance: policy("1/h burst 5")}}}
	config.Store = Store(client, "test", Timeout(20*time.Second))
	q := check.Must(quota.New(config))
	check.Is(t, q.TopUp(ctx, "key", 10, ""), nil)
	take(q, "key", 1)
	for trip, further := range []int64{0, 1, 2} {
		leaveDuring(int64(trip)+1, q, "key")
		check.Eventually(t, func() error {
			if b := balance(q, "key"); trips.Load() <= lastTrip.Load()+min(further, 1) || b.Allowance != 4 || b.Credit != 10 {
				return fmt.Errorf("after leaving in round trip %d: %+v", trip+1, b)
			}
			return nil
		})
	}
	check.Is(t, q.TopUp(ctx, "rich", 5000, ""), nil)
	becomes(t, "the shared capacity", func() int64 { return take(q, "rich", 1000).Remaining }, 999)
}

func TestTokensThatHaveBeenRegainedAreNotGivenBackToo(t *testing.T) {
	s := newStage(t)
	for text, c := range map[string]struct {
		after     time.Duration
		remaining int64
	}{
		"10/s": {300 * ms, 2}, "10/s burst 8": {time.Second, 0}, "fixed-window 10/s": {time.Second, 0},
		"fixed-window 10/2s": {time.Second, 5}, "sliding-window 10/s": {1100 * ms, 0}, "sliding-window 10/2s": {time.Second, 5},
	} {
		s.rewind()
		l := s.limiter(t, policy(text))
		takenAt := s.now().UnixMicro()
		take(l, "key", 5)
		s.sleep(c.after)
		takeAll(l, "key")
		check.Equal(t, text, l.do(testKey, op{verb: verbGiveBack, n: 5, takenAt: takenAt}).Remaining, c.remaining)
	}
}

// The stage's clock stands still while calls are out, so their round trip is given to the node's memory of refusals by hand.
func TestSpentKeyIsRefusedLocallyWhateverTheRoundTrip(t *testing.T) {
	s := newStage(t)
	const roundTrip, span, perMilli = 200 * ms, 3 * time.Second, 20
	for text, possible := range map[string]int{"100/s burst 5": 305, "fixed-window 20/500ms": 120, "sliding-window 20/100ms": 540, "1/h burst 5": 5} {
		s.rewind()
		l := s.limiter(t, policy(text))
		q := question{policy: l.current.Load().policy, key: testKey, cost: 1}
		var notes [span/ms + roundTrip/ms][]func()
		sent, passed := 0, 0
		for now := time.Duration(0); now < span; now += ms {
			for _, note := range notes[now/ms] {
				note()
			}
			calls := perMilli
			if now < 2*roundTrip { // The flood begins once the node has had a refusal.
				calls = 1
			}
			for range calls {
				spent := l.refusals.find(q)
				if d, ok := spent.recall(now); ok {
					check.Equal(t, "a local refusal has a RetryAfter", d.RetryAfter > 0, true)
					continue
				}
				s.sleep(now - s.since())
				v := check.Must(l.take(ctx, q))
				sent++
				if v.Allowed {
					passed++
				}
				notes[(now+roundTrip)/ms] = append(notes[(now+roundTrip)/ms], func() { spent.note(q, &v, nil, now, func() time.Duration { return now + roundTrip }) })
			}
		}
		if passed < possible*97/100 || sent > 3*possible+400 {
			t.Errorf("%s: %d calls went to the server and %d passed, of %d that could", text, sent, passed, possible)
		}
	}
}

func TestColdStartAtADistanceIsNoOutage(t *testing.T) {
	t.Parallel()
	client, _ := redistest.Start(t).Distant(400 * ms)
	l := open(t, client, "test", policy("1/h"), Timeout(2*time.Second))
	atOnce(50, func(i int) { check.Is(t, ask(l, strconv.Itoa(i)), nil) })
}

func TestDeadlineJustOverTheRoundTripIsNoOutage(t *testing.T) {
	t.Parallel()
	client, proxy := redistest.Start(t).Distant(400 * ms)
	q := onCredit(client, pawl.Unlimited(), Timeout(20*time.Second), FailOpen())
	take(q, "poor", 1)
	proxy.SetRoundTrip(2 * time.Second)
	start := time.Now()
	if d, _ := within(450*ms, q, "poor"); d.Allowed && time.Since(start) < 590*ms { // After that, the server counts as silent.
		t.Errorf("got %+v", d)
	}
}

func TestReplyAfterTheTimeoutGivesCreditBack(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t)
	client, proxy := s.Distant(0)
	q, near := onCredit(client, pawl.Unlimited(), Timeout(time.Second), FailClosed()), onCredit(s.Admin, pawl.Unlimited(), Timeout(20*time.Second))
	check.Is(t, near.TopUp(ctx, "key", 10, ""), nil)
	check.Eventually(t, func() error { return check.Error(q.Balance(ctx, "key")) })
	proxy.SetRoundTrip(1500 * ms)
	check.Equal(t, "degraded", take(q, "key", 7).Degraded, true)
	proxy.SetRoundTrip(0)
	becomes(t, "credit", func() int64 { return balance(near, "key").Credit }, 10)
}

func TestHookSeesTheValuesOfALoneCaller(t *testing.T) {
	type traceKey struct{}
	client := redistest.Start(t).Admin
	var seen atomic.Value
	client.AddHook(watcher(func(ctx context.Context, _ []redis.Cmder) { seen.Store(fmt.Sprint(ctx.Value(traceKey{}))) }))
	check.Must(open(t, client, "test", policy("1/s")).Decide(context.WithValue(ctx, traceKey{}, "parent"), pawl.Request{}))
	check.Equal(t, "the value", seen.Load(), "parent")
}
