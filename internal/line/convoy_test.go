package line_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/executor"
	"github.com/pawl/pawl/internal/testkit/check"
)

// model is the limits of a model's API, which are equally tight at a mean cost of 50.
type model struct {
	requests, tokens *pawl.Limiter
	users            *pawl.Keyed[string]
}

func (s *scene) openModel() model {
	m := model{limiter("100/s burst 2"), limiter("5000/s burst 100"), table("500/s burst 100")}
	s.gate = check.Must(pawl.Join(
		pawl.Part{Gate: pawl.KeyedGate(m.users)}, pawl.Part{Gate: m.requests, Cost: 1}, pawl.Part{Gate: m.tokens}))
	return m
}

// enterByTurns has each user wait for a cost. Runs of small and large ones make each shared limit hold them up in turn.
func (s *scene) enterByTurns(users int) {
	for i := range users {
		s.waitOnce(pawl.Request{Key: strconv.Itoa(i), Cost: []int64{10, 90}[i/10%2]})
		s.sleep(0)
	}
}

func TestRefusalsAndForecastsCountAWholeConvoy(t *testing.T) {
	play(t, func(s *scene) {
		m := s.openModel()
		s.enterByTurns(400)
		for range 20 {
			s.sleep(97 * ms)
			left := time.Duration(400 - len(s.uses))
			wait := max(m.requests.Take(1).RetryAfter, m.tokens.Take(1).RetryAfter)
			if s.elapsed() > time.Second {
				between(s, "the longer RetryAfter", wait, left*9*ms, left*12*ms)
			}
			began := s.elapsed()
			d := check.Must(pawl.Admit(s.ctx, s.gate, pawl.Request{Key: "late", MaxWait: left * 4 * ms}))
			check.Equal(s, "refused at once", !d.Allowed && s.elapsed() == began, true)
		}
		s.running.Wait()
	})
}

func TestDirectWaitersTakeTurnsWithAConvoy(t *testing.T) {
	play(t, func(s *scene) {
		m := s.openModel()
		s.enterByTurns(400)
		s.sleep(time.Second)
		s.loop(m.requests, "requests", pawl.Request{})
		s.loop(m.tokens, "tokens", pawl.Request{})
		s.sleep(6 * time.Second)
		for _, who := range []string{"399", "requests", "tokens"} {
			between(s, "permits of "+who, s.tokens(who), 1, 30_000)
		}
	})
}

// Members of a convoy leave, are paused, get urgent tasks and are booked for. All who stay are served, and no line is left.
func TestConvoysServeEveryone(t *testing.T) {
	for seed := range uint64(check.Size(100)) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			play(t, func(s *scene) { playConvoys(s, rand.New(rand.NewPCG(seed, 0))) })
		})
	}
}

func playConvoys(s *scene, random *rand.Rand) {
	m, e := s.openModel(), s.executor(executor.Config{Workers: 1 + random.IntN(4)})
	q := check.Must(e.NewQueue(executor.QueueConfig{Gate: s.gate, Concurrency: random.IntN(3)}))
	for range 400 {
		s.sleep(time.Duration(random.IntN(4)) * ms)
		r := pawl.Request{Key: strconv.Itoa(random.IntN(60)), Cost: 1 + random.Int64N(99)}
		span := time.Duration(random.IntN(1000)) * ms
		switch action := random.IntN(20); {
		case action < 6:
			s.waitOnce(r)
		case action < 9:
			s.running.Go(func() { _ = pawl.Wait(s.hangUpAfter(span), s.gate, r) })
		case action == 9:
			s.running.Go(func() { check.Is(s, m.requests.Wait(s.ctx), nil) })
		case action == 10:
			m.tokens.Reserve(r.Cost, 10*span)
		case action == 11:
			m.users.PauseUntil(r.Key, time.Now().Add(span))
		default:
			h := check.Must(q.Submit(func(context.Context) error { time.Sleep(span / 30); return nil },
				executor.Key(r.Key), executor.Cost(r.Cost), executor.Priority(random.IntN(3))))
			if action == 12 {
				time.AfterFunc(span, func() { h.Cancel() })
			}
		}
	}
	s.running.Wait()
	check.Is(s, e.Wait(s.ctx), nil)
	between(s, "elapsed", s.elapsed(), 0, 10*time.Second)
	s.sleep(time.Second)
	check.Equal(s, "both limits are free", m.requests.Take(2).Allowed && m.tokens.Take(100).Allowed, true)
}
