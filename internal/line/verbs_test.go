package line_test

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/executor"
	"github.com/pawl/pawl/internal/testkit/check"
)

var oneASecond = []string{"1/s", "fixed-window 1/s", "1/s and 1000/h"}

func (s *scene) decide(r pawl.Request) pawl.Decision {
	r.Key = key
	return check.Must(s.gate.Decide(s.ctx, r))
}

func TestRefusalCountsTheLine(t *testing.T) {
	eachGate(t, isLocal, []string{"1/s burst 3", "fixed-window 3/3s", "1/s burst 3 and 1000/h"}, func(s *scene) {
		s.drain()
		s.enter(s.ctx, "", 3)
		s.enter(s.ctx, "", 3)
		s.sleep(2500 * ms)
		d := s.decide(pawl.Request{})
		check.Same(s, "allowed, with tokens left", []bool{d.Allowed, d.Remaining > 0}, false, false)
		s.sleep(d.RetryAfter - 1)
		check.Equal(s, "just before RetryAfter", s.decide(pawl.Request{}).Allowed, false)
		time.Sleep(time.Nanosecond)
		check.Equal(s, "at RetryAfter", s.decide(pawl.Request{}).Allowed, true)
		check.Equal(s, "the line's tokens", s.tokens(), 6)
	})
}

func TestEveryImmediateVerbLeavesTheTokensToTheLine(t *testing.T) {
	play(t, func(s *scene) {
		plain, keys := limiter("10/s burst 1000"), table("10/s burst 1000")
		sharded := check.Must(pawl.New(policy("10/s burst 1000"), pawl.Sharded()))
		for _, g := range []pawl.Gate{plain, sharded, pawl.KeyedGate(keys)} {
			check.Must(g.Decide(s.ctx, pawl.Request{Key: key, Cost: 900}))
			s.running.Go(func() { _ = s.waitOn(s.ctx, g, "", pawl.Request{Key: key, Cost: 900}) })
		}
		s.sleep(time.Second)
		batch := make([]bool, 2)
		keys.AllowBatch([]string{key, "other"}, batch)
		check.Same(s, "a batch", batch, false, true)
		for i, allowed := range []bool{
			plain.Allow(), plain.Take(1).Allowed, plain.TakeAt(time.Now(), 1).Allowed, plain.Peek().Allowed, plain.Reserve(1, 0).Allowed,
			sharded.Allow(), keys.Allow(key), keys.Take(key, 1).Allowed, keys.Peek(key).Allowed, join(plain).Reserve(pawl.Request{}).Allowed,
		} {
			check.Equal(s, "verb "+strconv.Itoa(i), allowed, false)
		}
		check.Same(s, "a cost of 0, and one too large", []bool{plain.Take(0).Allowed, plain.Take(1001).Never}, true, true)
	})
}

func TestRefusalsBehindALineDoNotAllocate(t *testing.T) {
	play(t, func(s *scene) {
		l, keys := limiter("1/h"), table("1/h")
		gate, joint := pawl.KeyedGate(keys), join(l, pawl.KeyedGate(keys))
		for _, g := range []pawl.Gate{l, gate} {
			s.loop(g, "", pawl.Request{Key: key})
		}
		s.sleep(0)
		check.Equal(s, "allocations", testing.AllocsPerRun(100, func() {
			l.Allow()
			l.Take(1)
			keys.Allow(key)
			check.Must(gate.Decide(s.ctx, pawl.Request{Key: key}))
			check.Must(joint.Decide(s.ctx, pawl.Request{Key: key}))
		}), 0)
	})
}

func TestHopelessWaitCountsThoseAhead(t *testing.T) {
	eachGate(t, canCount, oneASecond, func(s *scene) {
		s.drain()
		for range 9 {
			s.enter(s.ctx, "", 1)
		}
		short, cancel := context.WithTimeout(s.ctx, 9999*ms)
		defer cancel()
		check.Is(s, s.wait(short, "", 1), context.DeadlineExceeded)
		d := check.Must(pawl.Admit(s.ctx, s.gate, pawl.Request{Key: key, MaxWait: 7 * time.Second}))
		check.Same(s, "elapsed, and RetryAfter", []time.Duration{s.elapsed(), d.RetryAfter}, 0, 3*time.Second)
		d = check.Must(pawl.Admit(s.ctx, s.gate, pawl.Request{Key: key, MaxWait: 10 * time.Second}))
		check.Equal(s, "admitted after exactly its MaxWait", d.Allowed && d.Delay == 0 && s.elapsed() == 10*time.Second, true)
	})
}

func TestAdmitGivesUpInTime(t *testing.T) {
	eachGate(t, anyKind, []string{"1/s"}, func(s *scene) {
		s.drain()
		var admitted atomic.Int64
		for range 10 {
			s.running.Go(func() {
				d := check.Must(pawl.Admit(s.ctx, s.gate, pawl.Request{Key: key, MaxWait: 3500 * ms}))
				if d.Allowed {
					admitted.Add(1)
				} else if d.RetryAfter <= 0 || d.Limit != 1 {
					s.Errorf("the refusal is %+v", d)
				}
			})
		}
		s.running.Wait()
		check.Equal(s, "admitted", admitted.Load(), 3)
		between(s, "elapsed", s.elapsed(), 3*time.Second, 3500*ms)
	})
}

func TestLeakyQueueCountsItsWaiters(t *testing.T) {
	eachGate(t, canCount, []string{"leaky-bucket 3/s queue 5", "leaky-bucket 3/s queue 5 and 1000/h"}, func(s *scene) {
		s.drain()
		leaving, leave := context.WithCancel(s.ctx)
		for _, ctx := range []context.Context{s.ctx, s.ctx, leaving, s.ctx, s.ctx} {
			s.enter(ctx, "", 1)
		}
		check.Is(s, s.wait(s.ctx, "", 1), pawl.ErrFull)
		check.Equal(s, "Admit", check.Must(pawl.Admit(s.ctx, s.gate, pawl.Request{Key: key, MaxWait: time.Hour})).Allowed, false)
		check.Equal(s, "elapsed", s.elapsed(), 0)
		leave()
		s.sleep(0)
		check.Is(s, s.wait(s.ctx, "", 1), nil)
		check.Equal(s, "served", s.tokens(), 5)
	})
}

// book takes a permit ahead, and uses it when it is due.
func (s *scene) book(cost int64) time.Duration {
	d := s.decide(pawl.Request{Cost: cost, MaxWait: 24 * time.Hour})
	check.Equal(s, "booked", d.Allowed, true)
	time.AfterFunc(d.Delay, func() { s.used("booking", cost) })
	return d.Delay
}

func TestBookingGoesBehindTheFrontAndStands(t *testing.T) {
	eachGate(t, func(k kind) bool { return k.local && k.name != "joint by its key" }, oneASecond, func(s *scene) {
		s.drain()
		for range 3 {
			s.enter(s.ctx, "line", 1)
		}
		check.Equal(s, "a MaxWait that does not cover the line", s.decide(pawl.Request{MaxWait: 3 * time.Second}).RetryAfter, time.Second)
		check.Same(s, "delays", []time.Duration{s.book(1), s.book(1)}, 2*time.Second, 4*time.Second)
		s.sleep(time.Minute)
		check.Same(s, "the line", s.times("line"), time.Second, 3*time.Second, 5*time.Second)
		s.keptTheLimit(0)
	})
}

func TestBookingsCannotStarveALine(t *testing.T) {
	eachGate(t, isLocal, []string{"100/s burst 1"}, func(s *scene) {
		q := s.queue(executor.QueueConfig{})
		for range 200 {
			s.submit(q, "queue", 1, 0)
		}
		s.loop(s.gate, "loop", pawl.Request{Key: key})
		s.sleep(0)
		for s.elapsed() < 2*time.Second {
			d := s.decide(pawl.Request{MaxWait: time.Hour})
			s.sleep(d.Delay + d.RetryAfter)
			if d.Allowed {
				s.used("booking", 1)
			}
		}
		between(s, "the queue's turns", s.tokens("queue"), 45, 102)
		s.sharedEvenly("queue", "loop")
		s.usedAtLeast(99)
		s.keptTheLimit(ms)
	})
}

func TestBookedPermitPassesOnAtNoGreaterCost(t *testing.T) {
	for cost, want := range map[int64]time.Duration{2: time.Minute, 3: time.Minute, 7: 2 * time.Minute} {
		play(t, func(s *scene) {
			s.policy = "fixed-window 10/min"
			s.gate = limiter(s.policy)
			s.drain()
			leaving, leave := context.WithCancel(s.ctx)
			s.enter(leaving, "leaver", 3)
			s.book(7)
			leave()
			s.sleep(time.Second)
			s.enter(s.ctx, "recipient", cost)
			s.sleep(time.Hour)
			check.Same(s, "the recipient", s.times("recipient"), want)
			s.keptTheLimit(0)
		})
	}
}

func TestPauseVoidsTheBookingOfAWaiter(t *testing.T) {
	eachGate(t, isLocal, []string{"1/s"}, func(s *scene) {
		s.drain()
		s.enter(s.ctx, "line", 1)
		s.decide(pawl.Request{MaxWait: time.Hour})
		s.controls.PauseUntil(time.Now().Add(time.Minute))
		s.sleep(time.Hour)
		check.Same(s, "the waiter", s.times("line"), time.Minute)
	})
}

func TestStalePermitDoesNotStartInAPause(t *testing.T) {
	play(t, func(s *scene) {
		l := limiter("1/s")
		s.gate = l
		q := s.queue(executor.QueueConfig{Concurrency: 1, Gate: join(pawl.KeyedGate(table(wide)), l)})
		s.drain()
		s.submit(q, "booked", 1, 0)
		s.sleep(0)
		s.book(1) // The task is booked for 1 s, and finds its place taken then.
		l.Refund(3)
		s.submit(q, "slow", 1, 10*time.Second, executor.Key("other"))
		s.sleep(5 * time.Second)
		l.PauseUntil(time.Now().Add(55 * time.Second))
		s.sleep(time.Hour)
		check.Same(s, "starts", append(s.times("slow"), s.times("booked")...), 0, time.Minute)
	})
}

func TestQueueWaitsForRoomInAFullTable(t *testing.T) {
	play(t, func(s *scene) {
		keys := check.Must(pawl.NewKeyed[string](policy("1/3s"), pawl.MaxKeys(1)))
		s.gate = pawl.KeyedGate(keys)
		keys.Allow("other")
		check.Is(s, s.wait(s.ctx, "", 1), pawl.ErrFull)
		check.Is(s, s.submit(s.queue(executor.QueueConfig{}), "task", 1, 0).Wait(s.ctx), nil)
		between(s, "elapsed", s.elapsed(), 3*time.Second, 4*time.Second)
	})
}

func TestWaitEndsWithItsContextsError(t *testing.T) {
	eachGate(t, anyKind, []string{"1/s"}, func(s *scene) {
		s.drain()
		ctx, cancel := context.WithCancelCause(s.ctx)
		time.AfterFunc(ms, func() { cancel(errors.New("a cause")) })
		check.Equal(s, "error", s.wait(ctx, "", 1), context.Canceled)
		check.Equal(s, "elapsed", s.elapsed(), ms)
	})
}

func TestLinesGiveTheirMemoryBack(t *testing.T) {
	check.NeedsFullSize(t)
	for name, wrap := range map[string]func(pawl.Gate) pawl.Gate{
		"local": func(g pawl.Gate) pawl.Gate { return g }, "remote": func(g pawl.Gate) pawl.Gate { return hidden(g) },
	} {
		play(t, func(s *scene) {
			q := s.queue(executor.QueueConfig{Gate: wrap(pawl.KeyedGate(table("1/s"))), Concurrency: 8})
			before := check.Heap()
			for i := range 20_000 {
				check.Must(q.Submit(func(context.Context) error { return nil }, executor.Key(strconv.Itoa(i/2))))
			}
			s.sleep(500 * ms)
			between(s, name+": bytes for a waiting key", (check.Heap()-before)/10_000, 1, 1800)
			s.sleep(2 * time.Minute)
			// The bubble keeps an array with a place for each timer that was stopped in it.
			between(s, name+": bytes left", max(check.Heap()-before, 0), 0, 600_000)
			check.Equal(s, "succeeded", q.Stats().Succeeded, 20_000)
		})
	}
}
