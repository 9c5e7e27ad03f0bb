package line_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/executor"
	"github.com/pawl/pawl/internal/testkit/check"
)

const forGood = 100 * 365 * 24 * time.Hour

// crowd has so many goroutines and as many tasks wait.
func (s *scene) crowd(each int) {
	q := s.queue(executor.QueueConfig{})
	for range each {
		s.running.Go(func() { _ = s.wait(s.ctx, "goroutine", 1) })
		s.submit(q, "task", 1, 0)
	}
	s.sleep(0)
}

func TestRaisedLimitReachesThoseWhoWait(t *testing.T) {
	for from, to := range map[string]string{
		"1/min": "100/s", "fixed-window 1/min": "fixed-window 100/s", "1/min and 1000/h": "100/s and 1000/h",
	} {
		eachGate(t, canChange, []string{from}, func(s *scene) {
			s.drain()
			s.crowd(10)
			s.sleep(1500 * ms)
			check.Is(s, s.controls.SetPolicy(policy(to)), nil)
			s.sleep(0)
			if !s.local {
				s.sleep(500 * ms) // Such a gate is asked every second.
			}
			check.Equal(s, "served", s.tokens(), 20)
		})
	}
}

func TestLoweredLimitReachesThoseWhoWait(t *testing.T) {
	for from, to := range map[string]string{
		"100/s burst 1": "1/s", "fixed-window 1/10ms": "fixed-window 1/s", "100/s burst 1 and 1000/h": "1/s and 1000/h",
	} {
		eachGate(t, canChange, []string{from}, func(s *scene) {
			s.drain()
			s.crowd(500)
			check.Is(s, s.controls.SetPolicy(policy(to)), nil)
			s.sleep(10 * time.Second)
			if s.local {
				check.Equal(s, "served", s.tokens(), 10)
			} else {
				between(s, "served, one of them on an earlier booking", s.tokens(), 9, 11)
			}
		})
	}
}

func TestRefundReachesThoseWhoWait(t *testing.T) {
	eachGate(t, isLocal, []string{"4/h", "fixed-window 4/h", "sliding-window 4/h and 100/s"}, func(s *scene) {
		s.drain()
		s.crowd(3)
		s.controls.Refund(3)
		s.sleep(0)
		check.Equal(s, "served", s.tokens(), 3)
	})
}

func TestResetAndCancelReachThoseWhoWait(t *testing.T) {
	play(t, func(s *scene) {
		k := table("2/h")
		s.gate = pawl.KeyedGate(k)
		s.drain()
		booking := k.Reserve(key, 2, forGood)
		s.crowd(2)
		booking.Cancel()
		s.sleep(30 * time.Minute)
		check.Equal(s, "served after the Cancel", s.tokens(), 1)
		k.Reset(key)
		s.sleep(0)
		check.Equal(s, "served after the Reset", s.tokens(), 3)
	})
}

func TestPauseHaltsAndResumeLifts(t *testing.T) {
	eachGate(t, isLocal, []string{"10/s burst 1", "fixed-window 1/100ms", "10/s burst 1 and 1000/h"}, func(s *scene) {
		s.crowd(20)
		s.sleep(450 * ms)
		s.controls.PauseUntil(time.Now().Add(forGood))
		s.sleep(4050 * ms)
		check.Equal(s, "served before and in the pause", s.tokens(), 5)
		s.controls.Resume()
		s.sleep(0)
		check.Equal(s, "served at its end", s.tokens(), 6)
		s.sleep(3400 * ms)
		check.Equal(s, "served in all", s.tokens(), 40)
		s.keptTheLimit(ms)
		s.sleep(100 * ms)
		s.controls.Resume()
		check.Equal(s, "a take after a Resume without a pause", s.controls.Take(1).Allowed, true)
	})
}

func TestPauseFailsThoseWhoCannotOutlastIt(t *testing.T) {
	eachGate(t, isLocal, []string{"1/s"}, func(s *scene) {
		s.drain()
		ctx, cancel := context.WithTimeout(s.ctx, time.Minute)
		defer cancel()
		time.AfterFunc(500*ms, func() { s.controls.PauseUntil(time.Now().Add(time.Hour)) })
		check.Is(s, s.wait(ctx, "", 1), context.DeadlineExceeded)
		check.Equal(s, "elapsed", s.elapsed(), 500*ms)
	})
}

func TestRateOfZeroIsNamed(t *testing.T) {
	eachGate(t, canChange, []string{"1/min"}, func(s *scene) {
		s.drain()
		task := s.submit(s.queue(executor.QueueConfig{}), "", 1, 0)
		time.AfterFunc(ms, func() { check.Is(s, s.controls.SetPolicy(policy("0/s burst 1")), nil) })
		check.Is(s, s.wait(s.ctx, "", 1), pawl.ErrNever, "rate is 0")
		check.Is(s, task.Wait(s.ctx), pawl.ErrNever, "rate is 0")
		between(s, "elapsed", s.elapsed(), ms, time.Second)
	})
}

func TestSmallerBurstFailsOnlyWhatNoLongerFits(t *testing.T) {
	eachGate(t, isLocal, []string{"1/s burst 5"}, func(s *scene) {
		s.drain()
		s.running.Go(func() { check.Is(s, s.wait(s.ctx, "", 5), pawl.ErrNever, "above the limit") })
		s.sleep(0)
		s.enter(s.ctx, "small", 1)
		check.Is(s, s.controls.SetPolicy(policy("10/s burst 2")), nil)
		s.sleep(time.Second)
		check.Same(s, "served", s.times("small"), 100*ms)
	})
}

func TestWindowIsNotBookedWhole(t *testing.T) {
	eachGate(t, anyKind, []string{"sliding-window 100/min segments 60"}, func(s *scene) {
		q := s.queue(executor.QueueConfig{Concurrency: 1})
		for i := range 400 {
			s.submit(q, "", 1, map[int]time.Duration{100: 59 * time.Second}[i])
		}
		s.sleep(5 * time.Minute)
		starts := s.times("")
		check.Equal(s, "starts", len(starts), 400)
		for i := range starts[100:] {
			between(s, "the span of 101 starts", starts[i+100]-starts[i], time.Minute, forGood)
		}
	})
}

func TestWindowThatOpensIsNotARate(t *testing.T) {
	// secondWindow returns 1.5 s into it, when two of its tasks have started.
	secondWindow := func(s *scene) (q *executor.Queue, handles []executor.Handle) {
		q = s.queue(executor.QueueConfig{Concurrency: 1})
		for range 2100 {
			handles = append(handles, s.submit(q, "", 1, time.Second))
		}
		s.sleep(time.Hour + 1500*ms)
		check.Equal(s, "starts", s.tokens(), 1002)
		return q, handles
	}
	window := []string{"fixed-window 1000/h"}
	eachGate(t, canChange, window, func(s *scene) {
		secondWindow(s)
		s.controls.PauseUntil(time.Now().Add(30 * time.Minute))
		s.sleep(29 * time.Minute)
		check.Equal(s, "starts in the pause", s.tokens()-1002, 0)
	})
	eachGate(t, anyKind, window, func(s *scene) {
		q, handles := secondWindow(s)
		s.submit(q, "urgent", 1, time.Second, executor.Priority(100))
		s.sleep(time.Second)
		check.Same(s, "the urgent task", s.times("urgent"), time.Hour+2*time.Second)
		for _, h := range handles {
			h.Cancel()
		}
		s.sleep(time.Minute)
		check.Equal(s, "permits left, but for this one", check.Must(s.gate.Decide(s.ctx, pawl.Request{Key: key})).Remaining, 996)
	})
}

func TestPacerPausesOneKeyAndWastesNothing(t *testing.T) {
	eachGate(t, anyKind, []string{"fixed-window 10/s"}, func(s *scene) {
		// All the pacer's keys are one key of the gate.
		pacer := check.Must(pawl.NewPacer(pawl.Wrap(s.gate, pawl.Hooks{Key: func(string) string { return key }})))
		for _, host := range slices.Repeat([]string{"a", "b"}, 30) {
			s.running.Go(func() {
				if pacer.Wait(s.ctx, pawl.Request{Key: host}) == nil {
					s.used(host, 1)
				}
			})
			s.sleep(0)
		}
		pacer.PauseUntil("a", time.Now().Add(forGood))
		s.sleep(2500 * ms)
		check.Same(s, "served in the pause", []int64{s.tokens("a"), s.tokens("b")}, 5, 25)
		short, cancel := context.WithTimeout(s.ctx, time.Hour)
		defer cancel()
		check.Is(s, pacer.Wait(short, pawl.Request{Key: "a"}), context.DeadlineExceeded)
		pacer.Resume("a")
		s.sleep(3 * time.Second)
		check.Equal(s, "served in all", s.tokens(), 60)
	})
	check.Equal(t, "a nil gate", errors.Is(check.Error(pawl.NewPacer(nil)), pawl.ErrInvalid), true)
}
