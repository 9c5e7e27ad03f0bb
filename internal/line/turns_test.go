package line_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/executor"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/quota"
)

var hundredASecond = []string{"100/s burst 2", "fixed-window 6/60ms", "100/s burst 2 and sliding-window 1000/s"}

// sharedEvenly checks that each has had about as many turns as the first.
func (s *scene) sharedEvenly(who ...string) {
	s.Helper()
	first := len(s.times(who[0]))
	for _, other := range who[1:] {
		between(s, fmt.Sprintf("turns of %s, for %d of %s", other, first, who[0]), len(s.times(other)), max(first*9/10-6, 1), first*11/10+6)
	}
}

func TestGoroutinesAreServedInOrder(t *testing.T) {
	eachGate(t, anyKind, []string{"10/s burst 5", "fixed-window 5/s"}, func(s *scene) {
		s.drain()
		for i := range 30 {
			s.enter(s.ctx, strconv.Itoa(i), int64(1+i*7%5))
		}
		s.running.Wait()
		for i := range 29 {
			between(s, "the time of "+strconv.Itoa(i), s.times(strconv.Itoa(i))[0], 0, s.times(strconv.Itoa(i + 1))[0])
		}
		s.keptTheLimit(0)
	})
}

func TestLoopAndQueueTakeTurns(t *testing.T) {
	eachGate(t, anyKind, []string{hundredASecond[0], hundredASecond[2]}, func(s *scene) {
		s.drain()
		q := s.queue(executor.QueueConfig{})
		for range 300 {
			s.submit(q, "queue", 1, 0)
		}
		s.loop(s.gate, "loop", pawl.Request{Key: key})
		s.sleep(3 * time.Second)
		s.sharedEvenly("loop", "queue")
		between(s, "tokens", s.tokens(), 299, 300)
	})
}

func TestQueuesOfDifferentCostsTakeTurns(t *testing.T) {
	eachGate(t, anyKind, hundredASecond, func(s *scene) {
		s.drain()
		small, large := s.queue(executor.QueueConfig{}), s.queue(executor.QueueConfig{})
		for range 200 {
			s.submit(small, "small", 1, 0)
			s.submit(large, "large", 2, 0)
		}
		s.sleep(3 * time.Second)
		s.sharedEvenly("small", "large")
		between(s, "tokens", s.tokens(), 290, 300)
		s.keptTheLimit(ms)
	})
}

func TestLargeCostIsNextBesideALoop(t *testing.T) {
	eachGate(t, anyKind, []string{"10/s burst 5"}, func(s *scene) {
		s.loop(s.gate, "loop", pawl.Request{Key: key})
		s.sleep(1050 * ms)
		check.Is(s, s.wait(s.ctx, "large", 5), nil)
		check.Equal(s, "elapsed", s.elapsed(), 1600*ms)
	})
}

func TestJointTakesTurnsWithLoopsOnItsParts(t *testing.T) {
	for _, texts := range [][]string{
		{"100/s burst 1", wide}, {"100/s burst 1", "100/s burst 1"}, {"100/s burst 1", "70/s burst 1", "30/s burst 1"},
		{"fixed-window 1/10ms", "sliding-window 1/13ms segments 1"},
	} {
		t.Run(fmt.Sprint(texts), func(t *testing.T) {
			play(t, func(s *scene) {
				var parts []pawl.Gate
				for i, text := range texts {
					s.sleep(3 * ms) // Their permits never fall together.
					parts = append(parts, limiter(text))
					if text != wide {
						s.loop(parts[i], strconv.Itoa(i), pawl.Request{})
					}
				}
				s.loop(join(parts...), "joint", pawl.Request{})
				s.sleep(3 * time.Second)
				slowest := strconv.Itoa(len(texts) - 1)
				if texts[1] == wide {
					slowest = "0"
				}
				s.sharedEvenly(slowest, "joint")
				between(s, "turns at the first part", s.tokens("0"), 100, 300)
			})
		})
	}
}

func TestJointIsNotStarvedByImmediateVerbs(t *testing.T) {
	play(t, func(s *scene) {
		a, b := limiter("10/s burst 1"), limiter("7/s burst 1")
		s.gate = join(a, b)
		s.running.Go(func() {
			for ; s.ctx.Err() == nil; time.Sleep(ms) {
				a.Allow()
				b.Allow()
			}
		})
		s.sleep(time.Second)
		check.Is(s, s.wait(s.ctx, "", 1), nil)
		between(s, "elapsed", s.elapsed(), time.Second, 1400*ms)
	})
}

func TestOneUserStopsNoOther(t *testing.T) {
	for name, newGates := range map[string]func(global pawl.Gate) (heavy, other pawl.Gate){
		"keys": func(global pawl.Gate) (heavy, other pawl.Gate) {
			j := join(pawl.KeyedGate(table("1000/s burst 10")), global)
			return j, j
		},
		"a limiter each": func(global pawl.Gate) (heavy, other pawl.Gate) {
			return join(limiter("1000/s burst 10"), global), join(limiter("1000/s burst 10"), global)
		},
		"hidden": func(global pawl.Gate) (heavy, other pawl.Gate) {
			g := hidden(join(pawl.KeyedGate(table("1000/s burst 10")), global))
			return g, g
		},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, func(s *scene) {
				heavy, other := newGates(limiter("100000/s burst 100"))
				for range 5000 {
					s.running.Go(func() { _ = s.waitOn(s.ctx, heavy, "heavy", pawl.Request{Key: "heavy"}) })
				}
				for range 10 {
					s.sleep(7300 * time.Microsecond)
					before := s.elapsed()
					check.Is(s, s.waitOn(s.ctx, other, "other", pawl.Request{Key: "other"}), nil)
					between(s, "the other's wait", s.elapsed()-before, 0, 2*ms)
				}
				between(s, "the heavy user's permits", s.tokens("heavy"), 82, 100)
			})
		})
	}
}

// underOneLimit has gates whose keys share a limit, and have a wide one each.
var underOneLimit = map[string]func(shared string) pawl.Gate{
	"joint":  func(shared string) pawl.Gate { return join(pawl.KeyedGate(table(wide)), limiter(shared)) },
	"hidden": func(shared string) pawl.Gate { return hidden(join(pawl.KeyedGate(table(wide)), limiter(shared))) },
	"quota": func(shared string) pawl.Gate {
		return hidden(check.Must(quota.New(quota.Config{Shared: policy(shared), Tiers: []quota.Tier{{Name: "all", Allowance: policy(wide)}}})))
	},
	"anonymous": func(shared string) pawl.Gate { return anonymous(limiter(shared)) },
}

func eachSharedLimit(t *testing.T, shared string, test func(*scene)) {
	for name, newGate := range underOneLimit {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			play(t, func(s *scene) {
				s.name, s.policy, s.gate = name, shared, newGate(shared)
				test(s)
			})
		})
	}
}

// questions returns how often the gate has been asked, or 0 if it cannot tell.
func (s *scene) questions() int64 {
	if g, ok := s.gate.(*own); ok {
		return g.asked.Load()
	}
	return 0
}

func TestKeysTakeTurnsAtASharedLimit(t *testing.T) {
	eachSharedLimit(t, "100/s burst 1", func(s *scene) {
		for user, goroutines := range map[string]int{"many": 500, "some": 100, "few": 100} {
			for range goroutines {
				s.running.Go(func() { _ = s.waitOn(s.ctx, s.gate, user, pawl.Request{Key: user}) })
			}
		}
		s.sleep(2 * time.Second)
		s.sharedEvenly("many", "some", "few")
		s.usedAtLeast(99)
	})
}

func TestPriorityHoldsAcrossKeysAndCosts(t *testing.T) {
	for _, concurrency := range []int{0, 1} {
		eachSharedLimit(t, "100/s burst 2", func(s *scene) {
			q := s.queue(executor.QueueConfig{Concurrency: concurrency})
			for i := range 2000 {
				s.submit(q, "plain", 1, 0, executor.Key(strconv.Itoa(i%200)))
			}
			s.sleep(1005 * ms)
			before := s.tokens()
			urgent := s.submit(q, "urgent", 2, 0, executor.Key("new"), executor.Priority(100))
			if s.name == "anonymous" { // It does not say that the two costs wait for one limit.
				urgent.Cancel()
				urgent = s.submit(q, "urgent", 1, 0, executor.Key("new"), executor.Priority(100))
			}
			check.Is(s, urgent.Wait(s.ctx), nil)
			between(s, "tasks that went first", s.tokens("plain")-before, 0, 1)
			s.sleep(time.Second)
			s.usedAtLeast(99)
		})
	}
}

func TestManyKeysAskAFewQuestionsForEachPermit(t *testing.T) {
	const keys = 3000
	for name, offer := range map[string]func(*scene) func(key string){
		"tasks": func(s *scene) func(string) {
			q := s.queue(executor.QueueConfig{})
			return func(key string) { s.submit(q, "", 1, 0, executor.Key(key)) }
		},
		"goroutines": func(s *scene) func(string) {
			return func(key string) { s.running.Go(func() { _ = s.waitOn(s.ctx, s.gate, "", pawl.Request{Key: key}) }) }
		},
		"goroutines on one key": func(s *scene) func(string) {
			return func(string) { s.running.Go(func() { _ = s.wait(s.ctx, "", 1) }) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachSharedLimit(t, "100/s burst 1", func(s *scene) {
				enter := offer(s)
				for i := range keys {
					enter(strconv.Itoa(i))
				}
				s.sleep(time.Second)
				between(s, "questions of the first second", s.questions(), 0, 4*keys)
				before := s.questions()
				s.sleep(3 * time.Second)
				between(s, "questions for 300 permits", s.questions()-before, 0, 3*300)
				s.usedAtLeast(99)
				s.keptTheLimit(ms)
			})
		})
	}
}

func TestFastKeyDoesNotWaitBehindSlowOnes(t *testing.T) {
	for name, wrap := range map[string]func(pawl.Gate) *own{"hidden": hidden, "anonymous": anonymous} {
		t.Run(name, func(t *testing.T) {
			play(t, func(s *scene) {
				slow, fast := limiter("1/s"), limiter("1000/s burst 1")
				q := s.queue(executor.QueueConfig{Gate: wrap(&own{decide: func(ctx context.Context, r pawl.Request) (pawl.Decision, error) {
					if r.Key == "fast" {
						return fast.Decide(ctx, r)
					}
					return slow.Decide(ctx, r)
				}})})
				for i := range 3000 {
					s.submit(q, "slow", 1, 0, executor.Key(strconv.Itoa(i%100)))
					s.submit(q, "fast", 1, 0, executor.Key("fast"))
				}
				s.sleep(3 * time.Second)
				check.Same(s, "starts", []int64{s.tokens("slow"), s.tokens("fast")}, 4, 3000)
			})
		})
	}
}

func TestHigherTierDoesNotWaitBehindALowerOne(t *testing.T) {
	play(t, func(s *scene) {
		q := check.Must(quota.New(quota.Config{Shared: policy("10/s burst 10"), Default: "regular", Tiers: []quota.Tier{
			{Name: "regular", Allowance: pawl.Unlimited(), Headroom: 5}, {Name: "vip", Allowance: pawl.Unlimited()},
		}}))
		check.Is(s, q.Move(s.ctx, "vip", "vip"), nil)
		for i := range 100 {
			s.loop(q, "regular", pawl.Request{Key: strconv.Itoa(i)})
		}
		s.sleep(time.Second)
		check.Is(s, s.waitOn(s.ctx, q, "vip", pawl.Request{Key: "vip", Cost: 7}), nil)
		check.Equal(s, "elapsed", s.elapsed(), 1200*ms)
	})
}

func TestJointStandsInTheSlowestSharedLineOnly(t *testing.T) {
	play(t, func(s *scene) {
		slow, fast := limiter("5/min burst 1"), limiter("100/min burst 1")
		for range 10 {
			s.loop(join(slow, fast), "joint", pawl.Request{})
		}
		s.loop(fast, "direct", pawl.Request{})
		s.sleep(3 * time.Minute)
		between(s, "the joint's permits", s.tokens("joint"), 14, 16)
		between(s, "the fast limit's permits", s.tokens(), 298, 301)
	})
}

func TestQueueWithoutAWorkerStillGetsTurns(t *testing.T) {
	eachGate(t, anyKind, []string{"100/s burst 1"}, func(s *scene) {
		e := s.executor(executor.Config{Workers: 1})
		for range 100 {
			check.Must(e.Submit(func(context.Context) error { time.Sleep(33 * ms); return nil }))
		}
		q := check.Must(e.NewQueue(executor.QueueConfig{Gate: s.gate}))
		for range 100 {
			s.submit(q, "queue", 1, 0)
		}
		s.loop(s.gate, "loop", pawl.Request{Key: key})
		s.sleep(3300 * ms)
		between(s, "the queue's turns, for 100 of the worker's", s.tokens("queue"), 45, 100)
		s.usedAtLeast(97)
	})
}

func TestBusyQueueLeavesItsPermitsToOthers(t *testing.T) {
	eachGate(t, anyKind, []string{"100/s burst 1"}, func(s *scene) {
		q := s.queue(executor.QueueConfig{Concurrency: 1})
		for range 5 {
			s.submit(q, "queue", 1, time.Second)
		}
		s.sleep(1500 * ms)
		check.Equal(s, "a decision while it is busy", check.Must(s.gate.Decide(s.ctx, pawl.Request{Key: key})).Allowed, true)
		s.loop(s.gate, "loop", pawl.Request{Key: key})
		s.sleep(2 * time.Second)
		check.Same(s, "turns", []int64{s.tokens("queue"), s.tokens("loop")}, 4, 198)
	})
}

func TestTasksOfOneKeyKeepTheirOrderThroughADistantGate(t *testing.T) {
	play(t, func(s *scene) {
		gate := hidden(limiter("2000/s burst 4"))
		gate.roundTrip = 10 * ms
		q, order := s.queue(executor.QueueConfig{Gate: gate, Concurrency: 1}), []int(nil)
		for i := range 300 {
			check.Must(q.Submit(func(context.Context) error { order = append(order, i); return nil }, executor.Cost(int64(1+i/7%3))))
		}
		check.Is(s, s.executors[0].Wait(s.ctx), nil)
		check.Equal(s, "all in order", len(order) == 300 && slices.IsSorted(order), true)
	})
}
