package line_test

import (
	"context"
	"math/rand/v2"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/executor"
	"github.com/pawl/pawl/internal/testkit/check"
)

// store is a limit that several processes share, as one on Redis is. It counts the tokens that it gives.
type store struct {
	limit pawl.Gate
	given atomic.Int64
}

// node returns the gate of one more process. Its line knows nothing of the others.
func (st *store) node() *own {
	return &own{roundTrip: ms, decide: func(_ context.Context, r pawl.Request) (pawl.Decision, error) {
		d, err := st.limit.Decide(context.Background(), r)
		if d.Allowed {
			st.given.Add(r.Cost)
		}
		return d, err
	}}
}

// backlogs are the ways in which a node always has requests of one cost waiting.
var backlogs = map[string]func(s *scene, node pawl.Gate, who string, cost int64){
	"goroutines": func(s *scene, node pawl.Gate, who string, cost int64) {
		for range 4 {
			s.loop(node, who, pawl.Request{Key: key, Cost: cost})
		}
	},
	"a queue":                queueBacklog(executor.QueueConfig{}),
	"a queue of one place":   queueBacklog(executor.QueueConfig{Concurrency: 1}),
	"a queue that drops":     queueBacklog(executor.QueueConfig{Capacity: 10, Overflow: executor.DropOldest}),
	"a queue with a max age": queueBacklog(executor.QueueConfig{MaxAge: 2 * time.Second}),
}

func queueBacklog(c executor.QueueConfig) func(*scene, pawl.Gate, string, int64) {
	return func(s *scene, node pawl.Gate, who string, cost int64) {
		config := c
		config.Gate = node
		q := s.queue(config)
		s.running.Go(func() {
			for ; s.ctx.Err() == nil; time.Sleep(20 * ms) {
				s.submit(q, who, cost, 0)
			}
		})
	}
}

func TestNodeWithLargeCostsGetsItsTurns(t *testing.T) {
	for name, backlog := range backlogs {
		t.Run(name, func(t *testing.T) {
			play(t, func(s *scene) {
				s.policy = "1000/s burst 500"
				shared := &store{limit: limiter(s.policy)}
				for i, cost := range []int64{30, 50, 400} {
					backlog(s, shared.node(), strconv.Itoa(i), cost)
					s.sleep(103 * ms)
				}
				s.sleep(30 * time.Second)
				for _, who := range []string{"0", "1", "2"} {
					between(s, "requests of node "+who, len(s.times(who)), 25, 600)
				}
				s.usedAtLeast(97)
			})
		})
	}
}

// Each task is alone in its queue, so a permit that it leaves is lost.
func TestQueueBooksLittleForTasksThatLeave(t *testing.T) {
	for name, c := range map[string]struct {
		maxAge   time.Duration
		mostLost int64
	}{"expired": {500 * ms, 0}, "cancelled": {0, 3}} {
		t.Run(name, func(t *testing.T) {
			play(t, func(s *scene) {
				shared, random := &store{limit: limiter("100/s burst 50")}, rand.New(rand.NewPCG(1, 2))
				rival, stop := shared.node(), s.hangUpAfter(time.Minute)
				s.running.Go(func() {
					for stop.Err() == nil {
						check.Is(s, s.waitOn(s.ctx, rival, "rival", pawl.Request{Key: key, Cost: 5}), nil)
					}
				})
				q := s.queue(executor.QueueConfig{Gate: shared.node(), MaxAge: c.maxAge})
				for stop.Err() == nil {
					h := s.submit(q, "task", 20, 0)
					s.sleep(500 * ms)
					h.Cancel()
					s.sleep(time.Duration(random.IntN(200)) * ms)
				}
				s.sleep(time.Minute)
				between(s, "permits that were lost", (shared.given.Load()-s.tokens())/20, 0, c.mostLost)
			})
		})
	}
}

func TestContestedKeyLeavesAQueuesLastPlaceToOtherKeys(t *testing.T) {
	for range check.Size(20) { // Which key gets the worker first varies.
		play(t, playContestedKey)
	}
}

func playContestedKey(s *scene) {
	limits := map[string]pawl.Gate{key: limiter("10/s burst 10"), "other": limiter(wide)}
	shared := &store{limit: gateFunc(func(ctx context.Context, r pawl.Request) (pawl.Decision, error) {
		return limits[r.Key].Decide(ctx, r)
	})}
	s.loop(shared.node(), "rival", pawl.Request{Key: key})
	q := s.queue(executor.QueueConfig{Gate: shared.node(), Concurrency: 1})
	for range 100 {
		s.submit(q, "contested", 5, 0)
	}
	s.sleep(3 * time.Second)
	for range 1000 {
		s.submit(q, "other", 1, 9*ms, executor.Key("other"))
	}
	s.sleep(11 * time.Second) // They take 10 s, and one booking may be out.
	check.Equal(s, "tasks of the other key", s.tokens("other"), 1000)
}

func TestQueueBehindAWrapperTakesTurnsWithDirectWaiters(t *testing.T) {
	play(t, func(s *scene) {
		s.policy = "100/s burst 1"
		l := limiter(s.policy)
		s.loop(l, "direct", pawl.Request{})
		q := s.queue(executor.QueueConfig{Gate: hidden(l)})
		for range 100 {
			s.submit(q, "queue", 1, 0)
		}
		s.sleep(time.Second)
		between(s, "the queue's turns", s.tokens("queue"), 30, 70)
		s.usedAtLeast(99)
	})
}
