package line_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/executor"
	"github.com/pawl/pawl/internal/precise"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/quota"
)

// hangUpAfter returns a context that ends without having had a deadline.
func (s *scene) hangUpAfter(d time.Duration) context.Context {
	ctx, cancel := context.WithCancel(s.ctx)
	time.AfterFunc(d, cancel)
	return ctx
}

func TestQueueWithOneWorkerRemembersARefusal(t *testing.T) {
	for _, c := range []struct{ workers, concurrency int }{{1, 0}, {4, 1}} {
		for range 200 {
			play(t, func(s *scene) {
				gate := new(own)
				gate.decide = func(context.Context, pawl.Request) (pawl.Decision, error) {
					return pawl.Decision{Allowed: gate.asked.Load() > 100, RetryAfter: time.Hour}, nil
				}
				e := s.executor(executor.Config{Workers: c.workers})
				s.submit(check.Must(e.NewQueue(executor.QueueConfig{Gate: gate, Concurrency: c.concurrency})), "", 1, 0)
				s.sleep(900 * ms)
				check.Equal(s, "questions", gate.asked.Load(), 1)
			})
		}
	}
}

func TestLostReplyHoldsUpTheLineForAMoment(t *testing.T) {
	play(t, func(s *scene) {
		var lostUntil atomic.Int64
		gate := new(own)
		gate.decide = func(ctx context.Context, _ pawl.Request) (pawl.Decision, error) {
			if gate.asked.Load() == 2 {
				<-ctx.Done()
				lostUntil.Store(int64(s.elapsed()))
				return pawl.Decision{}, ctx.Err()
			}
			return pawl.Decision{Allowed: s.elapsed() > 0, RetryAfter: 10 * ms}, nil
		}
		s.gate = gate
		for range 50 {
			s.enter(s.hangUpAfter(time.Second), "", 1)
			s.sleep(100 * ms)
		}
		check.Equal(s, "served", s.tokens(), 50)
		check.Equal(s, "the end of the lost question", time.Duration(lostUntil.Load()), 508*ms)
	})
}

func TestLostReplyStrandsNoOtherCaller(t *testing.T) {
	play(t, func(s *scene) {
		l, gate := limiter("10/s burst 1"), new(own)
		gate.decide = func(ctx context.Context, r pawl.Request) (pawl.Decision, error) {
			if gate.asked.Load() == 2 {
				<-ctx.Done()
				return pawl.Decision{}, ctx.Err()
			}
			return l.Decide(ctx, r)
		}
		l.Allow()
		s.gate = gate
		for range 3 {
			s.enter(s.ctx, "", 1)
		}
		s.sleep(3 * time.Second)
		check.Equal(s, "served", s.tokens(), 3)
	})
}

func TestPermitThatNobodyTookIsNotKeptForLater(t *testing.T) {
	play(t, func(s *scene) {
		l := limiter("6/min burst 5")
		s.gate = &own{roundTrip: 20 * ms, decide: anonymous(l).Decide}
		l.Take(5)
		s.enter(s.hangUpAfter(10_005*ms), "left", 1)
		s.sleep(100 * ms)
		s.enter(s.ctx, "large", 5)
		s.sleep(20 * time.Second)
		s.enter(s.hangUpAfter(60_025*ms-s.elapsed()), "refused", 1)
		s.running.Wait()
		check.Equal(s, "tokens", s.tokens(), 5)
	})
}

func TestOldRefusalTurnsNoNewcomerAway(t *testing.T) {
	for _, after := range []time.Duration{0, 5500 * ms} {
		play(t, func(s *scene) {
			accounts := check.Must(quota.New(quota.Config{Tiers: []quota.Tier{{Name: "free", Allowance: policy("1/h")}}}))
			s.gate = accounts
			q := s.queue(executor.QueueConfig{Concurrency: 1})
			for range 20 {
				s.submit(q, "", 1, time.Second)
			}
			s.sleep(1500 * ms)
			check.Is(s, accounts.TopUp(s.ctx, key, 1000, ""), nil)
			s.sleep(after)
			check.Equal(s, "admitted", check.Must(pawl.Admit(s.ctx, accounts, pawl.Request{Key: key, MaxWait: 5 * time.Second})).Allowed, true)
			s.sleep(time.Minute)
		})
	}
}

func TestCallersWhoWaitAloneAndLeaveWasteNothing(t *testing.T) {
	eachGate(t, anyKind, []string{"1/s burst 5"}, func(s *scene) {
		for ; s.elapsed() < 100*time.Second; s.sleep(200 * ms) {
			_ = s.wait(s.hangUpAfter(50*ms), "", 1)
		}
		s.usedAtLeast(97)
	})
}

// Each caller has a key of its own, and the oldest is always about to leave.
func TestClientsThatLeaveASharedLimitWasteLittle(t *testing.T) {
	for _, roundTrip := range []time.Duration{0, 2 * ms, 10 * ms} {
		eachSharedLimit(t, "100/s burst 10", func(s *scene) {
			if gate, ok := s.gate.(*own); ok {
				gate.roundTrip = roundTrip
			}
			for i := range 1500 {
				s.running.Go(func() { _ = s.waitOn(s.hangUpAfter(300*ms), s.gate, "", pawl.Request{Key: strconv.Itoa(i)}) })
				s.sleep(2 * ms)
			}
			s.usedAtLeast(97)
		})
	}
}

func TestAdmitKeepsToItsMaxWaitBesidePatientCallers(t *testing.T) {
	for seed := range uint64(60) {
		play(t, func(s *scene) {
			random, l := rand.New(rand.NewPCG(seed, 1)), limiter("fixed-window 5/500ms")
			gate := &own{decide: l.Decide, roundTrip: 2 * ms}
			for range 30 {
				maxWait := []time.Duration{time.Minute, time.Duration(1+random.IntN(900)) * ms}[random.IntN(2)]
				if random.IntN(6) == 0 {
					l.Allow()
				}
				s.running.Go(func() {
					start := time.Now()
					check.Must(pawl.Admit(s.ctx, gate, pawl.Request{MaxWait: maxWait}))
					between(s, "the wait", time.Since(start), 0, maxWait+10*ms)
				})
				s.sleep(time.Duration(random.IntN(100)) * ms)
			}
			s.running.Wait()
		})
	}
}

func TestGateThatGivesNoRetryAfterIsNotFlooded(t *testing.T) {
	play(t, func(s *scene) {
		s.gate = &own{decide: func(context.Context, pawl.Request) (pawl.Decision, error) { return pawl.Decision{}, nil }}
		for i := range 300 {
			s.loop(s.gate, "", pawl.Request{Key: strconv.Itoa(i)})
		}
		s.sleep(300 * ms)
		between(s, "questions", s.questions(), 600, 4000)
	})
}

func TestPacersPauseReachesACallerWhoseQuestionIsOut(t *testing.T) {
	play(t, func(s *scene) {
		pacer := check.Must(pawl.NewPacer(&own{decide: limiter(wide).Decide, roundTrip: 50 * ms}))
		time.AfterFunc(10*ms, func() { pacer.PauseUntil(key, s.start.Add(time.Minute)) })
		check.Is(s, pacer.Wait(s.ctx, pawl.Request{Key: key}), nil)
		check.Equal(s, "elapsed", s.elapsed(), time.Minute+50*ms)
	})
}

// obeying returns a gate that takes as long as roundTrip says to ask l, unless its context ends.
func obeying(l *pawl.Limiter, roundTrip func() time.Duration) *own {
	return &own{decide: func(ctx context.Context, r pawl.Request) (pawl.Decision, error) {
		if !precise.Sleep(ctx, roundTrip()) {
			return pawl.Decision{}, ctx.Err()
		}
		return l.Decide(ctx, r)
	}}
}

// Under overload the front of the line is always about to leave, sooner than such a gate answers.
func TestOverloadedLineKeepsTheRateOfAGateThatSlowsDown(t *testing.T) {
	for name, newOffer := range offers {
		for _, roundTrip := range []time.Duration{50 * ms, 700 * ms} {
			play(t, func(s *scene) {
				s.gate = obeying(limiter("10/s burst 1"), func() time.Duration {
					if s.elapsed() < 5*time.Second {
						return ms
					}
					return roundTrip
				})
				offer, before := newOffer(s), int64(0)
				for ; s.elapsed() < 35*time.Second; s.sleep(20 * ms) {
					if s.elapsed() == 25*time.Second {
						before = s.tokens()
					}
					offer(1, 2*time.Second)
				}
				between(s, fmt.Sprint("tokens, ", name, " at ", roundTrip), s.tokens()-before, 97, 101)
			})
		}
	}
}

func TestAdmitEndsWhileTheGateHangs(t *testing.T) {
	play(t, func(s *scene) {
		gate := obeying(limiter("10/s burst 1"), func() time.Duration { return s.elapsed() / time.Second * time.Hour })
		for ; s.elapsed() < 10*time.Second; s.sleep(20 * ms) {
			s.running.Go(func() {
				start := time.Now()
				check.Must(pawl.Admit(s.ctx, gate, pawl.Request{MaxWait: 200 * ms}))
				between(s, "the wait", time.Since(start), 0, 5*time.Second)
			})
		}
		s.running.Wait()
	})
}

func TestLostReplyStopsAQueueOnlyWhileItsTaskWaits(t *testing.T) {
	play(t, func(s *scene) {
		var asked atomic.Int64
		s.gate = obeying(limiter("10/s burst 1"), func() time.Duration {
			if asked.Add(1) == 3 {
				return time.Hour
			}
			return 0
		})
		q := s.queue(executor.QueueConfig{Concurrency: 1, MaxAge: 2500 * ms})
		for range 20 {
			s.submit(q, "", 1, 0)
			s.sleep(time.Second)
		}
		check.Equal(s, "served", s.tokens(), 19)
	})
}

func TestGateThatIgnoresItsContextHoldsUpNoOtherCaller(t *testing.T) {
	for _, firstLeavesAfter := range []time.Duration{300 * ms, 5 * time.Second} {
		play(t, func(s *scene) {
			l, gate := limiter("10/s burst 1"), new(own)
			gate.decide = func(ctx context.Context, r pawl.Request) (pawl.Decision, error) {
				if gate.asked.Load() == 2 {
					time.Sleep(30 * time.Second)
				}
				return l.Decide(ctx, r)
			}
			l.Allow()
			s.gate = gate
			s.enter(s.hangUpAfter(firstLeavesAfter), "", 1)
			s.sleep(200 * ms)
			_ = s.wait(s.hangUpAfter(2*time.Second), "", 1)
			between(s, "the second caller's end", s.elapsed(), 0, 2200*ms)
			s.sleep(time.Minute)
		})
	}
}

func TestSlowRepliesCostAQueueNoPermit(t *testing.T) {
	play(t, func(s *scene) {
		l, given := limiter("500/s burst 50"), new(atomic.Int64)
		s.gate = &own{decide: func(ctx context.Context, r pawl.Request) (pawl.Decision, error) {
			d, _ := l.Decide(ctx, r)
			if d.Allowed {
				given.Add(1)
			}
			roundTrip := 50 * ms
			if s.elapsed()/(200*ms) == 10 {
				roundTrip = 900 * ms
			}
			precise.Sleep(ctx, roundTrip)
			return d, ctx.Err()
		}}
		q := s.queue(executor.QueueConfig{})
		for range 2000 {
			s.submit(q, "", 1, 0)
		}
		s.sleep(time.Minute)
		check.Same(s, "given and used", []int64{given.Load(), s.tokens()}, 2000, 2000)
	})
}

func TestQueueReportsAGateThatAnswersLaterThanItsTasksExpire(t *testing.T) {
	play(t, func(s *scene) {
		var reports atomic.Int64
		e := s.executor(executor.Config{OnError: func(err *executor.TaskError) {
			if errors.Is(err, executor.ErrGate) && strings.Contains(err.Error(), "no answer in") {
				reports.Add(1)
			}
		}})
		gate := obeying(limiter(wide), func() time.Duration { return time.Hour })
		q := check.Must(e.NewQueue(executor.QueueConfig{Gate: gate, MaxAge: 2 * time.Second}))
		for range 200 {
			s.submit(q, "", 1, 0)
			s.sleep(100 * ms)
		}
		between(s, "reports", reports.Load(), 3, 200)
	})
}

func TestLostReplyStrandsNoTaskWhileTheGateAnswersOthers(t *testing.T) {
	play(t, func(s *scene) {
		var asked atomic.Int64
		s.gate = obeying(limiter(wide), func() time.Duration {
			if asked.Add(1) == 3 {
				return 24 * time.Hour
			}
			return ms
		})
		e := s.executor(executor.Config{OnError: func(err *executor.TaskError) { check.Is(s, err, executor.ErrGate, "no answer in") }})
		q := check.Must(e.NewQueue(executor.QueueConfig{Gate: s.gate}))
		for i := range 15 {
			s.submit(q, "", 1+int64(i/10), 0)
		}
		s.sleep(10 * time.Second)
		check.Equal(s, "tasks that ran", q.Stats().Succeeded, 15)
	})
}

func TestTaskThatLeavesCancelsOneSlowQuestionAtMost(t *testing.T) {
	play(t, func(s *scene) {
		s.gate = obeying(limiter("500/s burst 50"), func() time.Duration {
			if s.elapsed()/(200*ms) == 10 {
				return 2 * time.Second
			}
			return 50 * ms
		})
		var reports atomic.Int64
		e := s.executor(executor.Config{OnError: func(*executor.TaskError) { reports.Add(1) }})
		q := check.Must(e.NewQueue(executor.QueueConfig{Gate: s.gate}))
		handles := make([]executor.Handle, 2000)
		for i := range handles {
			handles[i] = check.Must(q.Submit(func(context.Context) error { return nil }))
		}
		s.sleep(2300 * ms)
		check.Equal(s, "a task was cancelled", slices.ContainsFunc(handles, executor.Handle.Cancel), true)
		s.sleep(time.Minute)
		between(s, "reports", reports.Load(), 0, 1)
		check.Equal(s, "tasks that ran", q.Stats().Succeeded, 1999)
	})
}
