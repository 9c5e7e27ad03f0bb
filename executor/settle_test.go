package executor_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/executor"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/quota"
)

// eachSettlingGate runs a test on every kind of gate that takes a true cost. The key "k" has the given limit.
func eachSettlingGate(t *testing.T, policy string, test func(*testing.T, *rig, pawl.Gate)) {
	keyed := func() pawl.Gate { return pawl.KeyedGate(keyedBy(policy)) }
	allowance := func() pawl.Gate {
		return check.Must(quota.New(quota.Config{Tiers: []quota.Tier{{Name: "all", Allowance: limiter(policy).Policy()}}}))
	}
	beside := func(g pawl.Gate) pawl.Gate {
		return check.Must(pawl.Join(pawl.Part{Gate: g}, pawl.Part{Gate: limiter("1000000/s"), Cost: 1}))
	}
	for name, gate := range map[string]func() pawl.Gate{
		"limiter": func() pawl.Gate { return limiter(policy) },
		"keyed":   keyed,
		"rekeyed": func() pawl.Gate {
			return pawl.Wrap(keyed(), pawl.Hooks{Key: func(key string) string { return key + "!" }})
		},
		"observed": func() pawl.Gate {
			return pawl.Wrap(keyed(), pawl.Hooks{Observe: func(context.Context, pawl.Request, pawl.Decision, error) {}})
		},
		"by key": func() pawl.Gate {
			return check.Must(pawl.WithPolicyByKey(pawl.KeyedGate(keyedBy("1/s")), func(string) pawl.Policy { return limiter(policy).Policy() }))
		},
		"quota":            allowance,
		"joint":            func() pawl.Gate { return beside(keyed()) },
		"joint of a quota": func() pawl.Gate { return beside(allowance()) },
	} {
		t.Run(name, func(t *testing.T) { bubble(t, executor.Config{}, func(t *testing.T, r *rig) { test(t, r, gate()) }) })
	}
}

func settling(actual int64, takes time.Duration) executor.Task {
	return func(ctx context.Context) error {
		time.Sleep(takes)
		return executor.Settle(ctx, actual)
	}
}

func TestTaskIsChargedItsTrueCost(t *testing.T) {
	eachSettlingGate(t, "fixed-window 100/day", func(t *testing.T, r *rig, gate pawl.Gate) {
		q, left := r.queue(executor.QueueConfig{Gate: gate}), int64(100)
		for _, c := range []struct{ estimate, actual int64 }{{1, 0}, {30, 10}, {1, 7}, {5, 5}, {70, 0}} {
			check.Is(t, check.Must(q.Submit(settling(c.actual, ms), executor.Key("k"), executor.Cost(c.estimate))).Wait(t.Context()), nil)
			left -= c.actual
			check.Equal(t, "left", check.Must(pawl.Peek(t.Context(), gate, "k")).Remaining, left)
		}
	})
}

func TestQueueRunsAtTheRateOfTrueCosts(t *testing.T) {
	for actual, want := range map[int64]time.Duration{10: 19 * time.Second, 100: 199 * time.Second} {
		eachSettlingGate(t, "100/s burst 100", func(t *testing.T, r *rig, gate pawl.Gate) {
			q := r.queue(executor.QueueConfig{Gate: gate, Concurrency: 1})
			for range 200 {
				check.Must(q.Submit(settling(actual, ms), executor.Key("k"), executor.Cost(50)))
			}
			r.drain()
			if took := r.elapsed(); took < want-time.Second || took > want+2*time.Second || len(r.reports) > 0 {
				t.Errorf("tasks that cost %d took %v, want %v, and %d failed", actual, took, want, len(r.reports))
			}
		})
	}
}

func TestLateSettlementGivesTheNextWindowNothing(t *testing.T) {
	eachSettlingGate(t, "fixed-window 10/s", func(t *testing.T, r *rig, gate pawl.Gate) {
		q := r.queue(executor.QueueConfig{Gate: gate})
		for range 10 {
			check.Must(q.Submit(settling(0, 1500*ms), executor.Key("k")))
		}
		for range 20 {
			r.submit(q, 0, "k")
		}
		r.sleep(1999 * ms)
		check.Same(t, "starts in the second window, and failures", []int{r.startsOf("k"), len(r.reports)}, 10, 0)
	})
}

func TestSettleRefusesWhatItCannotDo(t *testing.T) {
	bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
		result := func(submit submitFunc, task executor.Task) error { return check.Must(submit(task)).Wait(t.Context()) }
		q := r.queue(executor.QueueConfig{Gate: limiter("100/s")})
		check.Is(t, executor.Settle(t.Context(), 1), pawl.ErrInvalid, "running task")
		check.Is(t, result(r.Submit, settling(1, 0)), pawl.ErrInvalid, "of a queue")
		check.Is(t, result(q.Submit, settling(-1, 0)), pawl.ErrInvalid, "-1")
		check.Is(t, result(r.queue(executor.QueueConfig{}).Submit, settling(2, 0)), nil)
		check.Is(t, result(r.queue(executor.QueueConfig{Gate: perKey("1/s")}).Submit, settling(2, 0)), errors.ErrUnsupported)
		var kept context.Context
		check.Is(t, result(q.Submit, func(ctx context.Context) error {
			kept = ctx
			check.Is(t, executor.Settle(ctx, 2), nil)
			return executor.Settle(ctx, 2)
		}), pawl.ErrInvalid, "already")
		check.Is(t, executor.Settle(kept, 2), pawl.ErrInvalid, "running task")
	})
}

func TestItemOfAMapSettlesItsOwnPermit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inner, outer := limiter("0/s burst 100"), limiter("0/s burst 100")
		e := check.Must(executor.New(executor.Config{}))
		settle := func(ctx context.Context, actual int64) (int, error) { return 0, executor.Settle(ctx, actual) }
		check.Is(t, check.Must(check.Must(e.NewQueue(executor.QueueConfig{Gate: outer})).Submit(func(ctx context.Context) error {
			return errors.Join(
				check.Error(executor.Map(ctx, []int64{3, 20}, settle, executor.MapConfig{Gate: inner, Cost: func(int) int64 { return 10 }})),
				check.Error(executor.Map(ctx, []int64{50}, settle, executor.MapConfig{})),
			)
		})).Wait(t.Context()), nil)
		check.Same(t, "tokens left", []int64{inner.Peek().Remaining, outer.Peek().Remaining}, 77, 99)
	})
}
