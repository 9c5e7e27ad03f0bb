package line_test

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/executor"
	"github.com/pawl/pawl/internal/testkit/check"
)

// tenASecond has smooth, stepped and combined policies.
var tenASecond = []string{
	"10/s burst 1", "10/s burst 20", "fixed-window 10/s", "interval-bucket 5/500ms capacity 10", "sliding-window 10/s segments 10",
	"20/s burst 5 and fixed-window 10/s",
}

// offers are the ways in which a request comes, and gives up after about a time.
var offers = map[string]func(s *scene) func(cost int64, patience time.Duration){
	"cancelled": func(s *scene) func(int64, time.Duration) {
		return func(cost int64, patience time.Duration) {
			ctx, cancel := context.WithCancel(s.ctx)
			time.AfterFunc(patience, cancel)
			s.running.Go(func() { _ = s.wait(ctx, "", cost) })
		}
	},
	"with deadlines": func(s *scene) func(int64, time.Duration) {
		return func(cost int64, patience time.Duration) {
			s.running.Go(func() {
				ctx, cancel := context.WithTimeout(s.ctx, patience)
				defer cancel()
				_ = s.wait(ctx, "", cost)
			})
		}
	},
	"cancelled behind MaxWait": func(s *scene) func(int64, time.Duration) {
		return func(cost int64, patience time.Duration) {
			ctx, cancel := context.WithCancel(s.ctx)
			time.AfterFunc(patience, cancel)
			s.running.Go(func() {
				if d, _ := pawl.Admit(ctx, s.gate, pawl.Request{Key: key, Cost: cost, MaxWait: 2 * time.Second}); d.Allowed {
					s.used("", cost)
				}
			})
		}
	},
	"dropped": func(s *scene) func(int64, time.Duration) {
		q := s.queue(executor.QueueConfig{Capacity: 20, Overflow: executor.DropOldest})
		return func(cost int64, _ time.Duration) { s.submit(q, "", cost, 0) }
	},
	"expired or withdrawn": func(s *scene) func(int64, time.Duration) {
		q := s.queue(executor.QueueConfig{MaxAge: 2 * time.Second})
		return func(cost int64, patience time.Duration) {
			h := s.submit(q, "", cost, 0)
			time.AfterFunc(patience, func() { h.Cancel() })
		}
	},
}

// overload offers so many times 10 tokens a second, in costs from 1 to the given one.
func overload(s *scene, offer func(int64, time.Duration), load int, mostCost int64, span time.Duration) {
	random := rand.New(rand.NewPCG(1, uint64(load)))
	for s.elapsed() < span {
		cost := 1 + random.Int64N(mostCost)
		offer(cost, time.Second+time.Duration(random.Int64N(int64(2*time.Second))))
		s.sleep(time.Duration(cost) * 100 * ms / time.Duration(load))
	}
	s.keptTheLimit(2 * ms)
}

func TestOverloadWastesNoPermit(t *testing.T) {
	for name, newOffer := range offers {
		t.Run(name+" at the limit", func(t *testing.T) {
			eachGate(t, anyKind, tenASecond[:3], func(s *scene) {
				overload(s, newOffer(s), 1, 1, 5*time.Second)
				between(s, "tokens", s.tokens(), 49, 50)
			})
		})
		t.Run(name+" at 10 times", func(t *testing.T) {
			eachGate(t, anyKind, tenASecond, func(s *scene) {
				overload(s, newOffer(s), 10, 1, 4500*ms)
				s.usedAtLeast(97)
			})
		})
		t.Run(name+" at 100 times, with mixed costs", func(t *testing.T) {
			eachGate(t, anyKind, []string{"10/s burst 100"}, func(s *scene) {
				overload(s, newOffer(s), 100, 4, 4500*ms)
				s.usedAtLeast(97)
			})
		})
	}
}

func TestCallersWhoHangUpLeaveTheRate(t *testing.T) {
	eachGate(t, anyKind, []string{"10/s burst 20"}, func(s *scene) {
		for offer := offers["cancelled"](s); s.elapsed() < time.Minute; s.sleep(50 * ms) {
			offer(1, 2*time.Second)
		}
		between(s, "served", s.tokens(), 618, 620)
	})
}

func TestTheDeadHoldNoPlaces(t *testing.T) {
	eachGate(t, anyKind, []string{"1/s", "fixed-window 1/s", "1/s and 100/h"}, func(s *scene) {
		s.drain()
		ctx, cancel := context.WithCancel(s.ctx)
		for range 600 {
			s.running.Go(func() { check.Is(s, s.wait(ctx, "dead", 1), context.Canceled) })
		}
		s.sleep(ms)
		cancel()
		s.running.Wait()
		check.Is(s, s.wait(s.ctx, "new", 1), nil)
		check.Equal(s, "elapsed", s.elapsed(), time.Second)
	})
}

func TestSheddingQueueRunsAtTheRate(t *testing.T) {
	for _, c := range []executor.QueueConfig{{Capacity: 100, Overflow: executor.DropOldest}, {MaxAge: 500 * ms}} {
		eachGate(t, anyKind, []string{"100/s burst 20"}, func(s *scene) {
			for q := s.queue(c); s.elapsed() < 2*time.Second; s.sleep(ms) {
				s.submit(q, strconv.Itoa(int(s.elapsed()/time.Second)), 1, 0)
			}
			between(s, "starts", s.tokens(), 219, 220)
		})
	}
}

func TestDropOldestWhenTheExecutorIsFull(t *testing.T) {
	eachGate(t, anyKind, []string{"1/s"}, func(s *scene) {
		e := s.executor(executor.Config{MaxPending: 100})
		check.Must(e.Every(time.Hour, func(context.Context) error { return nil }))
		q := check.Must(e.NewQueue(executor.QueueConfig{Gate: s.gate, Overflow: executor.DropOldest}))
		s.drain()
		for i := range 1000 {
			s.submit(q, strconv.Itoa(i), 1, 0)
		}
		s.sleep(time.Second)
		check.Same(s, "dropped, rejected, and starts of the oldest left", []int64{q.Stats().Dropped, q.Stats().Rejected, s.tokens("901")}, 901, 0, 1)
	})
}

func TestMapKeepsAFastRateOnFewWorkers(t *testing.T) {
	eachGate(t, anyKind, []string{"10000/s burst 1", "fixed-window 10/1ms", "10000/s burst 1 and 100000/min"}, func(s *scene) {
		check.Must(executor.Map(s.ctx, make([]int, 501), func(context.Context, int) (int, error) {
			s.used("", 1)
			return 0, nil
		}, executor.MapConfig{Workers: 2, Gate: s.gate}))
		between(s, "elapsed", s.elapsed(), 50*ms, 51*ms)
		s.keptTheLimit(ms)
	})
}

// meter records the bytes that pass as tokens used.
type meter struct{ *scene }

func (m meter) Write(p []byte) (int, error) {
	m.used("", int64(len(p)))
	return len(p), nil
}

func TestCopiesGetAllTheBandwidth(t *testing.T) {
	source := func(n int) io.Reader { return struct{ io.Reader }{strings.NewReader(strings.Repeat("x", n))} }
	for _, text := range []string{
		"60000/s", "fixed-window 60000/s", "interval-bucket 60000/s capacity 60000", "sliding-window 60000/s segments 100",
		"600000/s burst 40000 and fixed-window 60000/s",
	} {
		for _, copiers := range []int{1, 3} {
			for name, copyAll := range map[string]func(*scene, *pawl.Limiter, int) (int64, error){
				"writer": func(s *scene, l *pawl.Limiter, n int) (int64, error) {
					return io.Copy(pawl.NewWriter(s.ctx, meter{s}, l), source(n))
				},
				"reader": func(s *scene, l *pawl.Limiter, n int) (int64, error) {
					return io.Copy(meter{s}, pawl.NewReader(s.ctx, source(n), l))
				},
			} {
				t.Run(fmt.Sprint(copiers, name, text), func(t *testing.T) {
					play(t, func(s *scene) {
						l := limiter(text)
						s.policy = text
						for range copiers {
							s.running.Go(func() { check.Must(copyAll(s, l, 660_000/copiers)) })
						}
						s.running.Wait()
						check.Equal(s, "bytes", s.tokens(), 660_000)
						between(s, "elapsed", s.elapsed(), 10*time.Second, 10100*ms)
						s.keptTheLimit(0)
					})
				})
			}
		}
	}
}
