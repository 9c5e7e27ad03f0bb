package jobs_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/jobs"
	"github.com/pawl/pawl/quota"
)

// engine hands out jobs in order, and those that were put back at the start of the second in which they are due, as asynq does.
type engine struct {
	ready   chan job
	pending sync.WaitGroup

	mu       sync.Mutex
	dequeues int
	// lastStart has the time at which each tenant's latest job began.
	lastStart map[string]time.Time
}

type job struct {
	tenant string
	id     int
}

func startEngine(t *testing.T, processes, workers int, checks func(job) []pawl.Check) *engine {
	e := &engine{ready: make(chan job, 1<<16), lastStart: map[string]time.Time{}}
	t.Cleanup(func() { close(e.ready) })
	for range processes {
		pacer := check.Must(jobs.NewPacer(workers))
		for range workers {
			go func() {
				for j := range e.ready {
					time.Sleep(5 * time.Millisecond)
					e.run(t, pacer, j, checks(j))
				}
			}()
		}
	}
	return e
}

func (e *engine) run(t *testing.T, pacer *jobs.Pacer, j job, checks []pawl.Check) {
	err := pacer.Run(context.Background(), checks, func(context.Context) error { return nil })
	e.mu.Lock()
	defer e.mu.Unlock()
	e.dequeues++
	if back, ok := errors.AsType[*jobs.PutBack](err); ok {
		time.AfterFunc(max(time.Until(time.Now().Add(back.After).Truncate(time.Second)), 100*time.Millisecond), func() { e.ready <- j })
		return
	}
	check.Is(t, err, nil)
	e.lastStart[j.tenant] = time.Now()
	e.pending.Done()
}

func (e *engine) enqueue(tenant string, count int) {
	e.pending.Add(count)
	for id := range count {
		e.ready <- job{tenant, id}
	}
}

func (e *engine) startOf(tenant string) time.Time {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.lastStart[tenant]
}

// checkFigures leaves a margin, as which worker gets which job is up to the scheduler.
func (e *engine) checkFigures(t *testing.T, used float64, count int, leastUsed, mostDequeues float64) {
	t.Helper()
	dequeues := float64(e.dequeues) / float64(count)
	t.Logf("%.1f%% used, %.2f dequeues a job", 100*used, dequeues)
	if used < leastUsed || dequeues > mostDequeues {
		t.Errorf("want %.0f%% used, and %v dequeues at most", 100*leastUsed, mostDequeues)
	}
}

func keyed(policy string) pawl.Gate {
	return pawl.KeyedGate(check.Must(pawl.NewKeyed[string](check.Must(pawl.ParsePolicy(policy)))))
}

type gateFunc func(context.Context, pawl.Request) (pawl.Decision, error)

func (f gateFunc) Decide(ctx context.Context, r pawl.Request) (pawl.Decision, error) {
	return f(ctx, r)
}

func TestBacklogGetsItsRateAndSparesOthers(t *testing.T) {
	check.NeedsFullSize(t)
	byTenant := func(g pawl.Gate) func(job) []pawl.Check {
		return func(j job) []pawl.Check { return []pawl.Check{{Gate: g, Key: j.tenant}} }
	}
	policy := func(text string) func() func(job) []pawl.Check {
		return func() func(job) []pawl.Check { return byTenant(keyed(text)) }
	}
	for name, c := range map[string]struct {
		checks    func() func(job) []pawl.Check
		count     int
		perSecond float64
	}{
		"a bucket":            {policy("20/s burst 20"), 10_000, 20},
		"no burst":            {policy("20/s burst 1"), 10_000, 20},
		"a window":            {policy("fixed-window 600/min"), 5000, 10},
		"a slow limit":        {policy("6/min burst 1"), 200, 0.1},
		"a gate of one's own": {func() func(job) []pawl.Check { return byTenant(gateFunc(keyed("20/s burst 20").Decide)) }, 10_000, 20},
		"a quota": {func() func(job) []pawl.Check {
			return byTenant(check.Must(quota.New(quota.Config{Tiers: []quota.Tier{{Name: "all", Allowance: pawl.GCRA(pawl.PerSecond(20), 20)}}})))
		}, 10_000, 20},
		"one limit for all": {func() func(job) []pawl.Check {
			all, each := keyed("20/s burst 20"), keyed("100/s")
			return func(j job) []pawl.Check { return []pawl.Check{{Gate: all}, {Gate: each, Key: j.tenant}} }
		}, 10_000, 20},
		"a key for each job too": {func() func(job) []pawl.Check {
			tenants, each := keyed("20/s burst 20"), keyed("1/s")
			return func(j job) []pawl.Check {
				return []pawl.Check{{Gate: tenants, Key: j.tenant}, {Gate: each, Key: fmt.Sprint(j)}}
			}
		}, 10_000, 20},
	} {
		for _, processes := range []int{1, 3} {
			t.Run(fmt.Sprint(name, "/", processes), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					e, start := startEngine(t, processes, 30, c.checks()), time.Now()
					e.enqueue("busy", c.count)
					time.Sleep(30 * time.Second)
					e.enqueue("other", 1)
					time.Sleep(2 * time.Second)
					check.Equal(t, "the other tenant's job has begun", !e.startOf("other").IsZero(), true)
					e.pending.Wait()
					most := cmp.Or(map[string]float64{"a window": 3.5, "a slow limit": 7}[name], 3.15)
					e.checkFigures(t, float64(c.count)/c.perSecond/e.startOf("busy").Sub(start).Seconds(), c.count, 0.93, most)
				})
			})
		}
	}
}

func TestFewWorkersUseTheRateAndSpareOthers(t *testing.T) {
	for name, c := range map[string]struct {
		policy    string
		costs     []int64
		perSecond float64
	}{
		"no burst":       {"20/s burst 1", []int64{1}, 20},
		"a leaky bucket": {"leaky-bucket 20/s queue 5", []int64{1}, 20},
		"mixed costs":    {"100/s burst 100", []int64{1, 1, 1, 1, 96}, 5},
	} {
		for _, size := range [][2]int{{1, 1}, {1, 2}, {1, 10}, {1, 30}, {3, 2}, {3, 10}} {
			t.Run(fmt.Sprint(name, "/", size[0], "x", size[1]), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					const count = 3000
					g, start := keyed(c.policy), time.Now()
					e := startEngine(t, size[0], size[1], func(j job) []pawl.Check {
						return []pawl.Check{{Gate: g, Key: j.tenant, Cost: c.costs[j.id%len(c.costs)]}}
					})
					e.enqueue("busy", count)
					time.Sleep(20 * time.Second)
					for i := range 40 { // They come at all times of a second.
						other := fmt.Sprint("other", i)
						e.enqueue(other, 1)
						time.Sleep(1970 * time.Millisecond)
						check.Equal(t, other+" has begun", !e.startOf(other).IsZero(), true)
					}
					e.pending.Wait()
					// With several processes the last jobs come slowly, which weighs more in so short a run.
					least := map[int]float64{1: 0.94, 3: 0.8}[size[0]]
					e.checkFigures(t, count/c.perSecond/e.startOf("busy").Sub(start).Seconds(), count, least, 3.5)
				})
			})
		}
	}
}

func TestFreshBacklogLeavesTheReadyListAtFullSpeed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := keyed("20/s burst 1")
		e := startEngine(t, 1, 2, func(j job) []pawl.Check { return []pawl.Check{{Gate: g, Key: j.tenant}} })
		for _, other := range []string{"behind the first", "behind one that joins it"} {
			e.enqueue("busy", 1000) // One worker takes 5 s to put these back.
			e.enqueue(other, 1)
			time.Sleep(7 * time.Second)
			check.Equal(t, other, !e.startOf(other).IsZero(), true)
			time.Sleep(10 * time.Second)
		}
		e.pending.Wait()
	})
}

// A process whose workers stood in line would get little of a backlog, and leave the others to spread too much of it.
func TestMostWorkersSendAFreshBacklogBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := keyed("20/s burst 20")
		e := startEngine(t, 1, 30, func(j job) []pawl.Check { return []pawl.Check{{Gate: g, Key: j.tenant}} })
		e.enqueue("busy", 4000) // 20 workers take a second for these.
		e.enqueue("other", 1)
		time.Sleep(time.Second)
		check.Equal(t, "the job behind it has begun", !e.startOf("other").IsZero(), true)
		e.pending.Wait()
	})
}

func TestManySlowTenantsGetTheirRates(t *testing.T) {
	for _, burst := range []int{1, 6} {
		for _, size := range [][2]int{{1, 2}, {1, 10}, {1, 30}, {3, 10}} {
			t.Run(fmt.Sprint("burst ", burst, "/", size[0], "x", size[1]), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					const tenants, count = 100, 60
					g, start := keyed(fmt.Sprint("6/min burst ", burst)), time.Now()
					e := startEngine(t, size[0], size[1], func(j job) []pawl.Check { return []pawl.Check{{Gate: g, Key: j.tenant}} })
					for i := range tenants {
						e.enqueue(fmt.Sprint(i), count)
					}
					e.pending.Wait()
					var took time.Duration
					for i := range tenants {
						took += e.startOf(fmt.Sprint(i)).Sub(start) / tenants
					}
					e.checkFigures(t, float64(count-burst)*10/took.Seconds(), tenants*count, 0.93, map[int]float64{1: 3, 3: 7}[size[0]])
				})
			})
		}
	}
}

func TestBacklogIsSpreadHoweverItsLimitIsReached(t *testing.T) {
	policy := pawl.GCRA(pawl.PerSecond(20), 20)
	planned := func(g pawl.Gate) pawl.Gate {
		return check.Must(pawl.WithPolicyByKey(g, func(string) pawl.Policy { return policy }))
	}
	// Each gives jobs 20 a second in all, from a table that has that rate for each key.
	for name, start := range map[string]func(*pawl.Keyed[string]) func(job) pawl.Check{
		"one key at two gates": func(*pawl.Keyed[string]) func(job) pawl.Check {
			gates := []pawl.Gate{keyed("10/s burst 10"), keyed("10/s burst 10")}
			return func(j job) pawl.Check { return pawl.Check{Gate: gates[j.id%2], Key: j.tenant} }
		},
		"a wrapper for each job": func(k *pawl.Keyed[string]) func(job) pawl.Check {
			return func(j job) pawl.Check {
				return pawl.Check{Gate: pawl.Wrap(pawl.KeyedGate(k), pawl.Hooks{Key: func(string) string { return j.tenant }}), Key: fmt.Sprint(j.id)}
			}
		},
		"plans for each job": func(k *pawl.Keyed[string]) func(job) pawl.Check {
			return func(j job) pawl.Check { return pawl.Check{Gate: planned(pawl.KeyedGate(k)), Key: j.tenant} }
		},
		"a joint for each job": func(k *pawl.Keyed[string]) func(job) pawl.Check {
			wide := keyed("1000/s burst 1000")
			return func(j job) pawl.Check {
				return pawl.Check{Gate: check.Must(pawl.Join(pawl.Part{Gate: pawl.KeyedGate(k)}, pawl.Part{Gate: wide})), Key: j.tenant}
			}
		},
		"a joint with a part for all tenants": func(k *pawl.Keyed[string]) func(job) pawl.Check {
			g := check.Must(pawl.Join(pawl.Part{Gate: pawl.KeyedGate(k)}, pawl.Part{Gate: check.Must(pawl.New(policy))}))
			return func(j job) pawl.Check { return pawl.Check{Gate: g, Key: fmt.Sprint(j.id % 100)} }
		},
		"a joint with a paused part": func(k *pawl.Keyed[string]) func(job) pawl.Check {
			k.PauseUntil("a", time.Now().Add(10*time.Second))
			g := check.Must(pawl.Join(pawl.Part{Gate: keyed("1000/s burst 1000")}, pawl.Part{Gate: pawl.KeyedGate(k), Cost: 1}))
			return func(j job) pawl.Check { return pawl.Check{Gate: g, Key: j.tenant, Cost: 10} }
		},
		"a limiter that ignores keys": func(*pawl.Keyed[string]) func(job) pawl.Check {
			all := check.Must(pawl.New(policy))
			return func(j job) pawl.Check { return pawl.Check{Gate: all, Key: fmt.Sprint(j.id)} }
		},
		"a paused key with a plan": func(k *pawl.Keyed[string]) func(job) pawl.Check {
			k.PauseUntil("a", time.Now().Add(10*time.Second))
			g := planned(pawl.KeyedGate(k))
			return func(j job) pawl.Check { return pawl.Check{Gate: g, Key: j.tenant} }
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				const count = 2000
				checkOf, begin := start(check.Must(pawl.NewKeyed[string](policy))), time.Now()
				e := startEngine(t, 1, 10, func(j job) []pawl.Check { return []pawl.Check{checkOf(j)} })
				e.enqueue("a", count)
				e.pending.Wait()
				if took := e.startOf("a").Sub(begin); took > 2*time.Minute || e.dequeues > 3*count {
					t.Errorf("%d jobs took %v and %d dequeues", count, took, e.dequeues)
				}
			})
		})
	}
}

func TestJobsAtAFullTableAreSpread(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const count = 2000
		g := pawl.KeyedGate(check.Must(pawl.NewKeyed[string](pawl.GCRA(pawl.Every(5*time.Second), 1), pawl.MaxKeys(100))))
		e := startEngine(t, 1, 10, func(j job) []pawl.Check { return []pawl.Check{{Gate: g, Key: fmt.Sprint(j.id)}} })
		e.enqueue("a", count)
		e.pending.Wait()
		check.Equal(t, fmt.Sprint("dequeues: ", e.dequeues), e.dequeues < 8*count, true)
	})
}

func TestJobsOutlastAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inner, start := keyed("100/s"), time.Now()
		failing := gateFunc(func(ctx context.Context, r pawl.Request) (pawl.Decision, error) {
			if time.Since(start) < 2*time.Minute {
				return pawl.Decision{}, errors.New("down")
			}
			return inner.Decide(ctx, r)
		})
		e := startEngine(t, 1, 10, func(j job) []pawl.Check { return []pawl.Check{{Gate: failing, Key: j.tenant}} })
		e.enqueue("a", 2000)
		time.Sleep(2*time.Minute - time.Second)
		check.Equal(t, "none has run", e.startOf("a").IsZero(), true)
		e.pending.Wait()
		check.Equal(t, fmt.Sprint("dequeues: ", e.dequeues), e.dequeues < 20_000, true)
		check.Equal(t, "all have run within a minute", time.Since(start) < 3*time.Minute, true)
	})
}

func TestJobSettlesItsCost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pacer, g := check.Must(jobs.NewPacer(1)), keyed("100/h burst 100")
		check.Is(t, pacer.Run(t.Context(), []pawl.Check{{Gate: g, Cost: 80}}, func(ctx context.Context) error { return jobs.Settle(ctx, 0, 30) }), nil)
		check.Equal(t, "left", check.Must(pawl.Peek(t.Context(), g, "")).Remaining, 70)
		check.Is(t, pacer.Run(t.Context(), nil, func(ctx context.Context) error { return jobs.Settle(ctx, 0, 30) }), pawl.ErrInvalid, "job with checks")
	})
}

func TestChecksThatCannotPassAreAnError(t *testing.T) {
	pacer, unreached := check.Must(jobs.NewPacer(4)), func(context.Context) error { return errors.New("it has run") }
	check.Is(t, pacer.Run(t.Context(), []pawl.Check{{Gate: keyed("5/s burst 5"), Cost: 6}}, unreached), pawl.ErrNever, "check 0")
	check.Is(t, pacer.Run(t.Context(), []pawl.Check{{Gate: keyed("5/s burst 5"), Cost: -1}}, unreached), pawl.ErrNever, "check 0")
	check.Is(t, pacer.Run(t.Context(), []pawl.Check{{}}, unreached), pawl.ErrInvalid, "nil")
	check.Is(t, check.Error(jobs.NewPacer(0)), pawl.ErrInvalid, "0 workers")
}

func TestJobWhoseWorkerStopsIsPutBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pacer, checks, job := check.Must(jobs.NewPacer(4)), []pawl.Check{{Gate: keyed("1/s burst 1")}}, func(context.Context) error { return nil }
		ctx, stop := context.WithCancel(t.Context())
		time.AfterFunc(time.Second/2, stop)
		check.Is(t, pacer.Run(ctx, checks, job), nil)
		_, isPutBack := errors.AsType[*jobs.PutBack](pacer.Run(ctx, checks, job))
		check.Equal(t, "put back", isPutBack, true)
	})
}

func TestJobsOutlastALimitThatIsSpent(t *testing.T) {
	for name, start := range map[string]func(*testing.T) (g pawl.Gate, cure func() error){
		"a rate of 0": func(*testing.T) (pawl.Gate, func() error) {
			l := check.Must(pawl.New(pawl.GCRA(pawl.PerSecond(0), 3)))
			l.Allow()
			return l, func() error { return l.SetPolicy(pawl.GCRA(pawl.PerSecond(300), 300)) }
		},
		"a cost above the allowance, and no credit": func(t *testing.T) (pawl.Gate, func() error) {
			q := check.Must(quota.New(quota.Config{Tiers: []quota.Tier{{Name: "all", Allowance: pawl.GCRA(pawl.PerSecond(1), 2)}}}))
			return q, func() error { return q.TopUp(t.Context(), "a", 300, "order") }
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				const count = 100
				g, cure := start(t)
				e := startEngine(t, 1, 4, func(j job) []pawl.Check { return []pawl.Check{{Gate: g, Key: j.tenant, Cost: 3}} })
				e.enqueue("a", count)
				time.Sleep(time.Hour)
				check.Equal(t, "none has run", e.startOf("a").IsZero(), true)
				curedAt := time.Now()
				check.Is(t, cure(), nil)
				e.pending.Wait()
				check.Equal(t, "all have run within 5 minutes", time.Since(curedAt) < 301*time.Second, true)
				check.Equal(t, fmt.Sprint("dequeues: ", e.dequeues), e.dequeues < 25*count, true)
			})
		})
	}
}

func TestJobAtAGateThatHangsIsPutBackBeforeItsDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hanging := gateFunc(func(ctx context.Context, _ pawl.Request) (pawl.Decision, error) {
			<-ctx.Done()
			return pawl.Decision{}, ctx.Err()
		})
		ctx, stop := context.WithTimeout(t.Context(), time.Minute)
		defer stop()
		_, isPutBack := errors.AsType[*jobs.PutBack](check.Must(jobs.NewPacer(1)).Run(ctx, []pawl.Check{{Gate: hanging}}, nil))
		check.Equal(t, "put back", isPutBack, true)
		check.Is(t, ctx.Err(), nil)
	})
}
