package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/executor"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/quota"
)

const (
	// The burst outlasts any stall of a busy machine, so that a lost permit is the line's fault.
	overloadRate, overloadBurst = 100, 100
	overloadFactor              = 10
	leastUsed                   = 0.97
)

// opaque hides a gate, so that it can only be asked.
type opaque struct{ pawl.Gate }

// overload offers gates of each kind ten times their limit, from goroutines and queues that give up at random.
func overload(ctx context.Context, broken func(string, ...any)) string {
	p := pawl.GCRA(pawl.PerSecond(overloadRate), overloadBurst)
	joint := func() pawl.Gate {
		users := pawl.KeyedGate(check.Must(pawl.NewKeyed[string](p)))
		return check.Must(pawl.Join(pawl.Part{Gate: users}, pawl.Part{Gate: check.Must(pawl.New(p))}))
	}
	gates := map[string]pawl.Gate{
		"a limiter": check.Must(pawl.New(p)), "a joint": joint(), "a hidden joint": &opaque{joint()},
		"a quota": check.Must(quota.New(quota.Config{Shared: p, Tiers: []quota.Tier{{Name: "all", Allowance: p}}})),
	}
	reports := make(chan string)
	for name, gate := range gates {
		go func() { reports <- flood(ctx, name, gate, broken) }()
	}
	report := "overload:"
	for range gates {
		report += <-reports
	}
	return report
}

func flood(ctx context.Context, name string, gate pawl.Gate, broken func(string, ...any)) string {
	e := check.Must(executor.New(executor.Config{OnError: func(*executor.TaskError) {}}))
	q := check.Must(e.NewQueue(executor.QueueConfig{Gate: gate, Capacity: 100, MaxAge: longestDelay, Overflow: executor.DropOldest}))
	var byGoroutines, byTasks atomic.Int64
	var callers sync.WaitGroup
	start := time.Now()
	for offered := int64(0); ctx.Err() == nil; time.Sleep(time.Millisecond) {
		for float64(offered) < overloadFactor*overloadRate*time.Since(start).Seconds() {
			r := pawl.Request{Key: strconv.Itoa(rand.N(20)), Cost: 1 + rand.Int64N(3)}
			offered += r.Cost
			if rand.N(2) == 0 {
				task := func(context.Context) error { byTasks.Add(r.Cost); return nil }
				check.Must(q.Submit(task, executor.Key(r.Key), executor.Cost(r.Cost), executor.Priority(rand.N(3))))
				continue
			}
			patience, leave := context.WithCancel(ctx)
			time.AfterFunc(rand.N(2*longestDelay), leave)
			callers.Go(func() {
				if pawl.Wait(patience, gate, r) == nil {
					byGoroutines.Add(r.Cost)
				}
			})
		}
	}
	least := leastUsed * overloadRate * time.Since(start).Seconds()
	callers.Wait()
	check.Must(e.Stop(context.Background()))
	used, possible := float64(byGoroutines.Load()+byTasks.Load()), overloadBurst+overloadRate*time.Since(start).Seconds()
	if used > possible || used < least || byGoroutines.Load() == 0 || byTasks.Load() == 0 {
		broken("under overload, %s gave goroutines %d tokens and tasks %d, of %.0f", name, byGoroutines.Load(), byTasks.Load(), possible)
	}
	return fmt.Sprintf(" %s used %.1f%% (%.0f%% of it for tasks);", name, 100*used/possible, 100*float64(byTasks.Load())/used)
}
