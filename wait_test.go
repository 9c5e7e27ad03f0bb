package pawl_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
)

// foreign hides a gate's type, as a remote or wrapped gate would.
type foreign struct{ pawl.Gate }

type gateFunc func(pawl.Request) (pawl.Decision, error)

func (f gateFunc) Decide(_ context.Context, r pawl.Request) (pawl.Decision, error) { return f(r) }

// eachWay runs a test for each way of waiting on a limiter.
func eachWay(t *testing.T, policy string, test func(*testing.T, *pawl.Limiter, func(context.Context, int64) error)) {
	for name, wrap := range map[string]func(*pawl.Limiter) pawl.Gate{
		"limiter": func(l *pawl.Limiter) pawl.Gate { return l },
		"joint":   func(l *pawl.Limiter) pawl.Gate { return check.Must(pawl.Join(pawl.Part{Gate: l})) },
		"foreign": func(l *pawl.Limiter) pawl.Gate { return foreign{l} },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l := limiter(policy)
				gate := wrap(l)
				test(t, l, func(ctx context.Context, n int64) error { return pawl.Wait(ctx, gate, pawl.Request{Cost: n}) })
			})
		})
	}
}

func TestWaitKeepsTheRate(t *testing.T) {
	eachWay(t, "30000/s burst 1", func(t *testing.T, _ *pawl.Limiter, wait func(context.Context, int64) error) {
		start := time.Now()
		for range 3001 {
			check.Is(t, wait(t.Context(), 1), nil)
		}
		// A wake-up is on a whole nanosecond, and the next booking must not round up again from there.
		check.Equal(t, "elapsed", time.Since(start), 100*ms)
	})
}

func TestHopelessWaitFailsAtOnceAndUncharged(t *testing.T) {
	eachWay(t, "1/s burst 3", func(t *testing.T, l *pawl.Limiter, wait func(context.Context, int64) error) {
		start := time.Now()
		l.Take(2)
		short, cancel := context.WithTimeout(t.Context(), 999*ms)
		check.Is(t, wait(short, 2), context.DeadlineExceeded)
		check.Is(t, wait(short, 4), pawl.ErrNever, "above the limit")
		check.Is(t, wait(short, -1), pawl.ErrNever, "negative")
		cancel()
		check.Is(t, wait(short, 1), context.Canceled)
		check.Equal(t, "elapsed", time.Since(start), 0)
		check.Equal(t, "remaining", l.Peek().Remaining, 1)
	})
}

func TestWaitOutlastsAPause(t *testing.T) {
	eachWay(t, "1/s", func(t *testing.T, l *pawl.Limiter, wait func(context.Context, int64) error) {
		start := time.Now()
		l.PauseUntil(start.Add(time.Minute))
		check.Is(t, wait(t.Context(), 1), nil)
		check.Equal(t, "elapsed", time.Since(start), time.Minute)
	})
}

func TestPauseCatchesThoseAlreadyWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, start := limiter("1/s"), time.Now()
		l.Allow()
		time.AfterFunc(500*ms, func() { l.PauseUntil(start.Add(time.Minute)) })
		check.Is(t, l.Wait(t.Context()), nil)
		check.Equal(t, "elapsed", time.Since(start), time.Minute)
	})
}

func TestCancelledWaitGivesItsPermitBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := limiter("1/s")
		l.Allow()
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(300*ms, cancel)
		check.Is(t, l.Wait(ctx), context.Canceled)
		check.Equal(t, "retry", l.Peek().RetryAfter, 700*ms)
	})
}

func TestWaitOnAFullLeakyBucket(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := limiter("leaky-bucket 3/s queue 5")
		check.Equal(t, "waiters served", admitted(20, 1, func() bool {
			err := l.Wait(t.Context())
			if err != nil {
				check.Is(t, err, pawl.ErrFull)
			}
			return err == nil
		}), 6)
	})
}

func TestWaitAtTheEdgesOfPolicy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		check.Is(t, limiter("unlimited").WaitN(t.Context(), 3), nil)
		spent := limiter("0/s burst 1")
		check.Is(t, spent.Wait(t.Context()), nil)
		check.Is(t, spent.Wait(t.Context()), pawl.ErrNever, "will not come back")
		check.Equal(t, "elapsed", time.Since(start), 0)

		instant := limiter("warm-up 1/s over 999ns")
		for range 5 {
			check.Is(t, instant.Wait(t.Context()), nil)
		}
		check.Equal(t, "five waits under a tiny warm-up", time.Since(start).Round(ms), 4*time.Second)
	})
}

func TestWaitOnAGateThatOnlyRefuses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, broken := time.Now(), errors.New("broken")
		opensLate := gateFunc(func(pawl.Request) (pawl.Decision, error) {
			return pawl.Decision{Allowed: time.Since(start) >= time.Second}, nil
		})
		check.Is(t, pawl.Wait(t.Context(), opensLate, pawl.Request{}), nil)
		check.Equal(t, "elapsed", time.Since(start), time.Second)
		check.Is(t, pawl.Wait(t.Context(), gateFunc(func(pawl.Request) (pawl.Decision, error) { return pawl.Decision{}, broken }), pawl.Request{}), broken)
		check.Is(t, pawl.Wait(t.Context(), nil, pawl.Request{}), pawl.ErrInvalid)
	})
}

func TestEmptyLeakyQueueIsNotFull(t *testing.T) {
	eachWay(t, "leaky-bucket 1000/s queue 100 and 1/s", func(t *testing.T, l *pawl.Limiter, wait func(context.Context, int64) error) {
		start := time.Now()
		l.Allow()
		check.Is(t, wait(t.Context(), 1), nil)
		check.Equal(t, "elapsed", time.Since(start), time.Second)
	})
}
