package executor_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/executor"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/quota"
)

// eachSharedGate runs a test on every kind of gate whose keys all share one limit.
func eachSharedGate(t *testing.T, policy string, test func(*testing.T, *rig, pawl.Gate)) {
	for name, gate := range map[string]func() pawl.Gate{
		"limiter": func() pawl.Gate { return limiter(policy) },
		"joint": func() pawl.Gate {
			return check.Must(pawl.Join(pawl.Part{Gate: pawl.KeyedGate(keyedBy("1000000/s"))}, pawl.Part{Gate: limiter(policy)}))
		},
		"one key": func() pawl.Gate {
			return pawl.Wrap(pawl.KeyedGate(keyedBy(policy)), pawl.Hooks{Key: func(string) string { return "all" }})
		},
		"remote": func() pawl.Gate { return gateFunc(limiter(policy).Decide) },
		"quota": func() pawl.Gate {
			return check.Must(quota.New(quota.Config{Shared: limiter(policy).Policy(), Tiers: []quota.Tier{{Name: "all", Allowance: pawl.Unlimited()}}}))
		},
	} {
		t.Run(name, func(t *testing.T) { bubble(t, executor.Config{}, func(t *testing.T, r *rig) { test(t, r, gate()) }) })
	}
}

// startsOf counts the recorded starts of a name.
func (r *rig) startsOf(name string) (count int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, start := range r.starts {
		if strings.HasPrefix(start, name+"@") {
			count++
		}
	}
	return count
}

func TestQuietKeyWaitsOneRound(t *testing.T) {
	for _, perKey := range []int{0, 50} {
		eachSharedGate(t, "10/s burst 1", func(t *testing.T, r *rig, gate pawl.Gate) {
			q := r.queue(executor.QueueConfig{Gate: gate, PerKey: perKey})
			for i := range 1200 {
				check.Must(q.Submit(nothing, executor.Key(strconv.Itoa(i/60))))
			}
			r.sleep(time.Second)
			check.Is(t, r.submit(q, 0, "quiet").Wait(t.Context()), nil)
			check.Equal(t, fmt.Sprint("it started in time, at ", r.elapsed()), r.elapsed() <= 3200*ms, true)
		})
	}
}

func weighByLetter(key string) int { return int(key[0]-'a') + 1 }

func TestKeysSharePermitsByWeight(t *testing.T) {
	for _, c := range []executor.QueueConfig{{}, {Ordered: true}, {Concurrency: 1}} {
		eachSharedGate(t, "100/s burst 1", func(t *testing.T, r *rig, gate pawl.Gate) {
			c.Gate, c.Weight = gate, weighByLetter
			q := r.queue(c)
			for range 400 {
				r.submit(q, ms, "a", "b", "e")
			}
			r.sleep(4 * time.Second)
			for name, want := range map[string]int{"a": 50, "b": 100, "e": 250} {
				if got := r.startsOf(name); got < want-6 || got > want+6 {
					t.Errorf("under %+v, key %s got %d of 400 permits, want %d", c, name, got, want)
				}
			}
		})
	}
}

func TestKeysShareWorkersByWeight(t *testing.T) {
	for _, takes := range []time.Duration{0, ms} {
		for _, ordered := range []bool{false, true} {
			bubble(t, executor.Config{Workers: 1}, func(t *testing.T, r *rig) {
				q, order := r.queue(executor.QueueConfig{Ordered: ordered, Weight: weighByLetter}), ""
				check.Must(r.Submit(r.task("busy", ms)))
				r.sleep(0)
				for i := range 12 {
					key := "ac"[i%2:][:1]
					check.Must(q.Submit(func(context.Context) error { order += key; time.Sleep(takes); return nil }, executor.Key(key)))
				}
				r.drain()
				check.Equal(t, "order", order, "acccacccaaaa")
			})
		}
	}
}

func TestWeightIsNoAdvantageOverOtherWaiters(t *testing.T) {
	eachSharedGate(t, "100/s burst 1", func(t *testing.T, r *rig, gate pawl.Gate) {
		heavy := r.queue(executor.QueueConfig{Gate: gate, Weight: weighByLetter})
		other := r.queue(executor.QueueConfig{Gate: gate})
		for range 200 {
			r.submit(heavy, 0, "z")
			r.submit(other, 0, "o")
		}
		r.sleep(2 * time.Second)
		check.Equal(t, fmt.Sprint("the other queue has half, with ", r.startsOf("o")), r.startsOf("o") >= 95, true)
	})
}

func TestWeightBelowOneIsRefused(t *testing.T) {
	bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
		q := r.queue(executor.QueueConfig{Weight: func(key string) int { return len(key) }})
		check.Is(t, check.Error(q.Submit(nothing)), pawl.ErrInvalid, "Weight gives 0")
		check.Equal(t, "accepted", q.Stats().Accepted, 0)
	})
}

func TestHungKeysLeaveDefaultWorkersFree(t *testing.T) {
	for name, c := range map[string]struct {
		workers, perKey int
		keys            []string
		want            int64
	}{
		"one key":     {0, 0, []string{"a"}, 2048},
		"three keys":  {0, 0, []string{"a", "b", "c"}, 2048 + 1024 + 512},
		"no key":      {0, 0, []string{""}, 4096},
		"own Workers": {4096, 0, []string{"a"}, 4096},
		"own PerKey":  {0, 3000, []string{"a"}, 3000},
	} {
		bubble(t, executor.Config{Workers: c.workers}, func(t *testing.T, r *rig) {
			q := r.queue(executor.QueueConfig{PerKey: c.perKey, Gate: limiter("1000000/s")})
			for _, key := range c.keys {
				for range 5000 {
					check.Must(q.Submit(func(context.Context) error { time.Sleep(time.Second); return nil }, executor.Key(key)))
				}
				r.sleep(ms)
			}
			check.Equal(t, "running, with "+name, q.Stats().Running, c.want)
			r.drain()
		})
	}
}

func TestKeyTakesItsShareOfWorkersThatOthersFree(t *testing.T) {
	bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
		for range 4000 {
			check.Must(r.Submit(func(context.Context) error { time.Sleep(time.Second); return nil }))
		}
		r.sleep(ms)
		q := r.queue(executor.QueueConfig{})
		for range 3000 {
			check.Must(q.Submit(func(context.Context) error { time.Sleep(10 * time.Second); return nil }, executor.Key("a")))
		}
		r.sleep(ms)
		check.Equal(t, "running beside the others", q.Stats().Running, 48)
		r.sleep(time.Second)
		check.Equal(t, "running after them", q.Stats().Running, 2048)
	})
}

func TestKeyThatHasItsShareOfWorkersStillGetsItsSubtasks(t *testing.T) {
	bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
		q := r.queue(executor.QueueConfig{})
		for range 3000 {
			check.Must(q.Submit(func(ctx context.Context) error {
				time.Sleep(ms)
				return check.Must(q.Submit(nothing, executor.Key("a"))).Wait(ctx)
			}, executor.Key("a")))
		}
		r.drain()
		check.Equal(t, "succeeded", q.Stats().Succeeded, 6000)
	})
}

func TestEachTaskIsChargedOnceBesideTimers(t *testing.T) {
	bubble(t, executor.Config{Workers: 4}, func(t *testing.T, r *rig) {
		day := limiter("fixed-window 100000/day")
		q := r.queue(executor.QueueConfig{Gate: check.Must(pawl.Join(pawl.Part{Gate: limiter("100/s burst 1")}, pawl.Part{Gate: day}))})
		for i := range 1200 {
			check.Must(q.Submit(nothing))
			check.Must(r.After(time.Duration(i/4)*40*ms, func(context.Context) error { time.Sleep(25 * ms); return nil }))
		}
		r.drain()
		check.Equal(t, "tokens spent", 100_000-day.Peek().Remaining, 1200)
	})
}

func TestLatePermitDoesNotCrowdTheNext(t *testing.T) {
	bubble(t, executor.Config{Workers: 1}, func(_ *testing.T, r *rig) {
		limit := limiter("10/s burst 1")
		q := r.queue(executor.QueueConfig{Gate: gateFunc(func(ctx context.Context, request pawl.Request) (pawl.Decision, error) {
			time.Sleep(2 * ms)
			return limit.Decide(ctx, request)
		})})
		r.submit(q, 0, "a0", "a1")
		check.Must(r.After(ms, r.task("stall", time.Second))) // It takes the worker while the first permit is on its way.
		r.drain()
		r.wantStarts("stall@1 a0@1001 a1@1103")
	})
}

// OnRun keeps workers off their short paths.
func TestShortPathAgreesWithTheGeneralOne(t *testing.T) {
	for _, c := range []executor.QueueConfig{{}, {Ordered: true}, {PerKey: 2, Weight: weighByLetter}, {Ordered: true, Weight: weighByLetter}, {MaxAge: time.Hour}} {
		var outcomes []string
		for _, onRun := range []func(executor.Run){nil, func(executor.Run) {}} {
			bubble(t, executor.Config{Workers: 1, OnRun: onRun, OnError: func(*executor.TaskError) {}}, func(_ *testing.T, r *rig) {
				c.Gate = pawl.KeyedGate(keyedBy("1000/s burst 40"))
				q := r.queue(c)
				check.Must(r.Submit(r.task("busy", ms)))
				r.sleep(0)
				for i := range 150 {
					key := "abcdd"[i*i%7%5:][:1]
					check.Must(q.Submit(r.failing(fmt.Sprint(key, i), map[int]error{0: errBoom}[i%17]), executor.Key(key)))
				}
				r.drain()
				waited := slices.IndexFunc(r.starts, func(start string) bool { return strings.HasSuffix(start, "@2") })
				slices.Sort(r.starts[waited:]) // The timers of different keys fire together, in no order.
				outcomes = append(outcomes, fmt.Sprint(r.starts, q.Stats(), r.Stats()))
			})
		}
		check.Equal(t, fmt.Sprintf("starts and counts under %+v", c), outcomes[0], outcomes[1])
	}
}

func TestBlockedTaskAmongBriefOnesHoldsUpNoOther(t *testing.T) {
	bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
		q := r.queue(executor.QueueConfig{})
		var done atomic.Int64
		for i := range 20_000 {
			check.Must(q.Submit(func(context.Context) error {
				time.Sleep(map[int]time.Duration{0: time.Second}[i%1000])
				done.Add(1)
				return nil
			}))
		}
		r.sleep(0)
		check.Equal(t, "done at once", done.Load(), 19_980)
	})
}
