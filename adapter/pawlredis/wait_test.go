//go:build unix

package pawlredis

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/executor"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/quota"
)

func TestOverloadWastesNoPermitOnRedis(t *testing.T) {
	s := newStage(t)
	for text, want := range map[string]int64{"10/s burst 5": 5 + 54, "fixed-window 10/s": 60, "20/s burst 5 and fixed-window 10/s": 60} {
		s.inBubble(t, s.limiter(t, policy(text)), func(t *testing.T, gate pawl.Gate, b *bridge) {
			e := check.Must(executor.New(executor.Config{OnError: func(*executor.TaskError) {}}))
			q := check.Must(e.NewQueue(executor.QueueConfig{Gate: gate, MaxAge: 500 * ms}))
			var goroutines, tasks atomic.Int64
			var callers sync.WaitGroup
			all, stop := context.WithCancel(t.Context())
			for ; time.Since(b.start) < 5450*ms; time.Sleep(10 * ms) {
				ctx, leave := context.WithCancel(all)
				time.AfterFunc(2*time.Second, leave)
				callers.Go(func() {
					if pawl.Wait(ctx, gate, pawl.Request{}) == nil {
						goroutines.Add(1)
					}
				})
				check.Must(q.Submit(func(context.Context) error { tasks.Add(1); return nil }))
			}
			stop()
			callers.Wait()
			check.Must(e.Stop(t.Context()))
			if g, q := goroutines.Load(), tasks.Load(); g+q != want || min(g, q) < want/3 || b.asked > 3*want {
				t.Errorf("%s: %d goroutines and %d tasks were served on %d questions, want %d in all", text, g, q, b.asked, want)
			}
		})
	}
}

func TestWaitOnRedisCountsThoseAhead(t *testing.T) {
	s := newStage(t)
	s.inBubble(t, s.limiter(t, policy("leaky-bucket 1/s queue 5")), func(t *testing.T, gate pawl.Gate, b *bridge) {
		var callers sync.WaitGroup
		enter := func(turn time.Duration) {
			callers.Go(func() {
				check.Is(t, pawl.Wait(t.Context(), gate, pawl.Request{}), nil)
				check.Equal(t, "served at", time.Since(b.start), turn*time.Second)
			})
			synctest.Wait()
		}
		for turn := range time.Duration(5) {
			enter(turn)
		}
		short, cancel := context.WithTimeout(t.Context(), 4500*ms)
		defer cancel()
		check.Is(t, pawl.Wait(short, gate, pawl.Request{}), context.DeadlineExceeded)
		enter(5)
		check.Is(t, pawl.Wait(t.Context(), gate, pawl.Request{}), pawl.ErrFull)
		check.Equal(t, "elapsed", time.Since(b.start), 0)
		callers.Wait()
	})
}

func TestAccountsTakeTurnsAtASharedCapacityOnRedis(t *testing.T) {
	s := newStage(t)
	accounts := s.quota(quota.Config{Shared: policy("100/s burst 5"), Tiers: []quota.Tier{{Name: "all", Allowance: policy("1000/s")}}})
	s.inBubble(t, accounts, func(t *testing.T, gate pawl.Gate, b *bridge) {
		ctx, stop := context.WithCancel(t.Context())
		var served atomic.Int64
		var callers sync.WaitGroup
		for i := range 50 {
			callers.Go(func() {
				for pawl.Wait(ctx, gate, pawl.Request{Key: strconv.Itoa(i)}) == nil {
					served.Add(1)
				}
			})
		}
		time.Sleep(505 * ms)
		check.Is(t, pawl.Wait(ctx, gate, pawl.Request{Key: "large", Cost: 5}), nil)
		stop()
		callers.Wait()
		if elapsed := time.Since(b.start); elapsed != 1050*ms || served.Load() != 105 || b.asked > 4*105 {
			t.Error("the large cost passed at", elapsed, "after", served.Load(), "others and", b.asked, "questions")
		}
	})
}

func TestAdmitAllOfOneLimitRefusesACrowdAtOnce(t *testing.T) {
	s := newStage(t)
	s.inBubble(t, s.limiter(t, policy("10/s burst 1")), func(t *testing.T, gate pawl.Gate, b *bridge) {
		var callers sync.WaitGroup
		for i := range 30 {
			callers.Go(func() {
				ticket := check.Must(pawl.AdmitAll(t.Context(), 550*ms, pawl.Check{Gate: gate}))
				check.Equal(t, "admitted", ticket.Allowed, i < 6)
				if !ticket.Allowed {
					check.Equal(t, "refused at", time.Since(b.start), 0)
				}
			})
			synctest.Wait()
		}
		callers.Wait()
	})
}
