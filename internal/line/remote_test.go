package line_test

import (
	"context"
	"errors"
	"runtime"
	"strconv"
	"sync/atomic"
	"testing"
	"time"
	"weak"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/executor"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/quota"
)

func TestDistantGateGivesThousandsASecond(t *testing.T) {
	for _, text := range []string{"5000/s burst 4", "5000/s burst 500", "fixed-window 500/100ms"} {
		for name, offer := range map[string]func(*scene){
			"goroutines": func(s *scene) {
				for range 600 {
					s.loop(s.gate, "", pawl.Request{Key: key})
				}
			},
			"goroutines of mixed costs": func(s *scene) {
				for i := range int64(600) {
					s.loop(s.gate, "", pawl.Request{Key: key, Cost: 1 + i%3})
				}
			},
			"a queue": func(s *scene) {
				q := s.queue(executor.QueueConfig{})
				for range 6000 {
					s.submit(q, "", 1, 0)
				}
			},
		} {
			t.Run(name+"/"+text, func(t *testing.T) {
				t.Parallel()
				play(t, func(s *scene) {
					gate := hidden(limiter(text))
					gate.roundTrip, s.gate, s.policy = 10*ms, gate, text
					offer(s)
					s.sleep(500 * ms)
					before, asked := s.tokens(), s.questions()
					s.sleep(500 * ms)
					between(s, "tokens in half a second", s.tokens()-before, 2425, 2600)
					between(s, "questions", s.questions()-asked, 0, 2*2500)
					s.keptTheLimit(5 * ms)
				})
			})
		}
	}
}

func TestDistantGateKeepsASlowRate(t *testing.T) {
	for _, text := range []string{"10/s burst 1", "70/s burst 1", "125/s burst 1", "300/s burst 1"} {
		play(t, func(s *scene) {
			gate := hidden(limiter(text))
			gate.roundTrip, s.gate, s.policy = 10*ms, gate, text
			for range 20 {
				s.loop(gate, "", pawl.Request{Key: key})
			}
			s.sleep(5 * time.Second)
			s.usedAtLeast(97)
		})
	}
}

func TestQuestionOutlivesItsWaiter(t *testing.T) {
	type valueKey struct{}
	play(t, func(s *scene) {
		l := limiter("1/s")
		s.gate = &own{roundTrip: 100 * ms, decide: func(ctx context.Context, r pawl.Request) (pawl.Decision, error) {
			check.Equal(s, "the context's value", ctx.Value(valueKey{}), "trace")
			d, _ := l.Decide(ctx, pawl.Request{Cost: r.Cost})
			return d, ctx.Err()
		}}
		l.Allow()
		traced := context.WithValue(s.ctx, valueKey{}, "trace")
		leaving, leave := context.WithCancel(traced)
		s.enter(leaving, "leaver", 1)
		s.sleep(300 * ms)
		s.enter(traced, "recipient", 1)
		s.sleep(720 * ms)
		leave()
		s.running.Wait()
		check.Same(s, "uses", s.uses, use{"recipient", 1, 1050 * ms})
	})
}

func TestLastToLeaveEndsTheQuestion(t *testing.T) {
	play(t, func(s *scene) {
		var asked, ended atomic.Int64
		s.gate = &own{decide: func(ctx context.Context, _ pawl.Request) (pawl.Decision, error) {
			if asked.Add(1) == 1 {
				return pawl.Decision{RetryAfter: ms}, nil
			}
			<-ctx.Done()
			time.Sleep(ms)
			ended.Add(1)
			return pawl.Decision{}, ctx.Err()
		}}
		ctx, cancel := context.WithTimeout(s.ctx, time.Second)
		defer cancel()
		check.Is(s, s.wait(ctx, "", 1), context.DeadlineExceeded)
		check.Equal(s, "questions that have ended", ended.Load(), 1)
	})
}

func TestGatesPanicReachesTheWaiter(t *testing.T) {
	for want, misbehave := range map[any]func(){"boom": func() { panic("boom") }, nil: runtime.Goexit} {
		play(t, func(s *scene) {
			s.gate = &own{decide: func(context.Context, pawl.Request) (pawl.Decision, error) {
				if s.elapsed() > 0 {
					misbehave()
				}
				return pawl.Decision{RetryAfter: time.Second}, nil
			}}
			for range 3 {
				s.running.Go(func() {
					defer func() { check.Equal(s, "recovered", recover(), want) }()
					s.Error("Wait returned", s.wait(s.ctx, "", 1))
				})
			}
			s.running.Wait()
		})
	}
}

func TestOutageDoesNotTakeTheLineOneByOne(t *testing.T) {
	play(t, func(s *scene) {
		down := errors.New("down")
		s.gate = &own{decide: func(context.Context, pawl.Request) (pawl.Decision, error) {
			if s.elapsed() == 0 {
				return pawl.Decision{RetryAfter: time.Second}, nil
			}
			time.Sleep(time.Second)
			return pawl.Decision{}, down
		}}
		for range 1000 {
			s.running.Go(func() { check.Is(s, s.wait(s.ctx, "", 1), down) })
		}
		s.running.Wait()
		between(s, "elapsed", s.elapsed(), 2*time.Second, 12*time.Second)
	})
}

func TestGoroutineBehindAWrapperTakesTurnsWithDirectWaiters(t *testing.T) {
	for text, interval := range map[string]time.Duration{"100/s burst 1": 10 * ms, "1/min": time.Minute} {
		for _, loops := range []int{1, 3} {
			play(t, func(s *scene) {
				l := limiter(text)
				gate := hidden(l)
				s.loop(l, "direct", pawl.Request{})
				for range loops {
					s.loop(gate, "wrapped", pawl.Request{})
				}
				s.policy = text
				s.sleep(100 * interval)
				between(s, text+": turns through the wrapper", s.tokens("wrapped"), 30, 76)
				between(s, text+": direct turns", s.tokens("direct"), 24, 70)
				s.keptTheLimit(0)
			})
		}
	}
}

func TestStuckKeysHoldUpNoOtherAtAGateThatNamesNoLimit(t *testing.T) {
	play(t, func(s *scene) {
		q := s.queue(executor.QueueConfig{Gate: &own{decide: func(_ context.Context, r pawl.Request) (pawl.Decision, error) {
			return pawl.Decision{Allowed: r.Key == "500" && s.elapsed() > time.Second, RetryAfter: 5 * ms}, nil
		}}})
		for i := range 1000 {
			s.submit(q, "", 1, 0, executor.Key(strconv.Itoa(i)))
		}
		s.sleep(1200 * ms)
		check.Equal(s, "starts", s.tokens(), 1)
	})
}

func creditOnly(s *scene, credit int64) *quota.Quota {
	q := check.Must(quota.New(quota.Config{Tiers: []quota.Tier{{Name: "prepaid"}}}))
	check.Is(s, q.TopUp(s.ctx, key, credit, ""), nil)
	return q
}

func TestCreditIsNotBurnt(t *testing.T) {
	play(t, func(s *scene) {
		accounts := creditOnly(s, 1001)
		q := s.queue(executor.QueueConfig{Gate: &own{decide: accounts.Decide, roundTrip: ms}})
		s.submit(q, "large", 1000, 0)
		s.sleep(200 * time.Microsecond)
		s.submit(q, "urgent", 1, 0, executor.Priority(1))
		s.sleep(time.Second)
		check.Same(s, "tokens", []int64{s.tokens("large"), s.tokens("urgent")}, 1000, 1)
	})
}

func TestBoughtCreditIsNoticedAndAnImpossibleCostFailsAtOnce(t *testing.T) {
	play(t, func(s *scene) {
		accounts := check.Must(quota.New(quota.Config{Tiers: []quota.Tier{{Name: "free", Allowance: policy("2/day")}}}))
		s.gate = accounts
		s.drain()
		s.crowd(5)
		check.Is(s, s.wait(s.ctx, "", 3), pawl.ErrNever, "above the limit")
		check.Equal(s, "elapsed", s.elapsed(), 0)
		s.sleep(2500 * ms)
		check.Is(s, accounts.TopUp(s.ctx, key, 7, ""), nil)
		s.sleep(500 * ms)
		check.Equal(s, "served", s.tokens(), 7)
	})
}

func TestBookedPermitStaysWithItsKey(t *testing.T) {
	play(t, func(s *scene) {
		s.gate = hidden(pawl.KeyedGate(table("1/s")))
		check.Must(s.gate.Decide(s.ctx, pawl.Request{Key: "a"}))
		leaving, leave := context.WithCancel(s.ctx)
		s.running.Go(func() { _ = s.waitOn(leaving, s.gate, "leaver", pawl.Request{Key: "a"}) })
		s.sleep(500 * ms)
		leave()
		s.loop(s.gate, "b", pawl.Request{Key: "b"})
		s.sleep(1200 * ms)
		check.Same(s, "the other key", s.times("b"), 500*ms, 1500*ms)
	})
}

func TestWaitingKeepsNoGateAlive(t *testing.T) {
	var gate weak.Pointer[own]
	play(t, func(s *scene) {
		g := hidden(limiter("1/s"))
		gate = weak.Make(g)
		for range 3 {
			check.Is(s, pawl.Wait(s.ctx, g, pawl.Request{}), nil)
		}
	})
	check.Eventually(t, func() error {
		runtime.GC()
		if gate.Value() != nil {
			return errors.New("the gate is still reachable")
		}
		return nil
	})
}
