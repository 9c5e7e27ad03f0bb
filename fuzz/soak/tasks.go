package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/executor"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/timerwheel"
)

const longestDelay = 300 * time.Millisecond

func timers(ctx context.Context, broken func(string, ...any)) string {
	const maxPending = 30_000
	s := check.Must(timerwheel.NewScheduler(timerwheel.Config{MaxPending: maxPending}))
	var armed, ended atomic.Int64
	// Each timer displaces another from here, to be stopped or put off at a random point of its life.
	var recent [maxPending]atomic.Pointer[func()]
	hammer(ctx, func() {
		var over atomic.Bool
		end := func() {
			ended.Add(1)
			if over.Swap(true) {
				broken("a timer ended twice")
			}
		}
		delay := rand.N(longestDelay)
		due := time.Now().Add(delay)
		timer, err := s.AfterFunc(delay, func() {
			end()
			if time.Now().Before(due) {
				broken("a timer fired early")
			}
		})
		if errors.Is(err, timerwheel.ErrFull) {
			return
		}
		check.Must(timer, err)
		armed.Add(1)
		meddle := func() {
			if rand.N(2) == 0 {
				timer.Reschedule(longestDelay)
			} else if timer.Stop() {
				end()
			}
		}
		if earlier := recent[rand.N(len(recent))].Swap(&meddle); earlier != nil {
			(*earlier)()
		}
	})
	for deadline := time.Now().Add(10 * time.Second); s.Len() > 0 && time.Now().Before(deadline); {
		time.Sleep(longestDelay)
	}
	s.Close()
	if armed.Load() != ended.Load() {
		broken("%d timers were armed, and %d fired or were stopped", armed.Load(), ended.Load())
	}
	return fmt.Sprintf("timers: armed %d", armed.Load())
}

var errUnlucky = errors.New("unlucky")

func tasks(ctx context.Context, broken func(string, ...any)) string {
	var accepted, succeeded, reported, ticking atomic.Int64
	e := check.Must(executor.New(executor.Config{Workers: 16, MaxPending: 20_000, OnError: func(*executor.TaskError) { reported.Add(1) }}))
	perKey := pawl.KeyedGate(check.Must(pawl.NewKeyed[string](pawl.GCRA(pawl.PerSecond(200), 10))))
	paced := check.Must(e.NewQueue(executor.QueueConfig{Gate: perKey, Capacity: 5000, MaxAge: longestDelay, Overflow: executor.DropOldest}))
	shared := check.Must(e.NewQueue(executor.QueueConfig{
		Gate: check.Must(pawl.New(pawl.GCRA(pawl.PerSecond(20_000), 100))), Capacity: 5000, KeyCapacity: 40, Weight: func(key string) int { return len(key) },
	}))
	task := func(context.Context) error {
		switch rand.N(1000) {
		case 0:
			panic(errUnlucky)
		case 1, 2, 3, 4:
			return errUnlucky
		}
		succeeded.Add(1)
		return nil
	}
	periodic := check.Must(e.Every(time.Millisecond, func(context.Context) error {
		if ticking.Add(1) > 1 {
			broken("runs of a periodic task overlap")
		}
		time.Sleep(rand.N(2 * time.Millisecond))
		ticking.Add(-1)
		return nil
	}))
	var running [2000]atomic.Int32
	submissions := []func() (executor.Handle, error){
		func() (executor.Handle, error) { return e.Submit(task) },
		func() (executor.Handle, error) { return e.After(rand.N(longestDelay), task) },
		func() (executor.Handle, error) {
			return paced.Submit(task, executor.Key(strconv.Itoa(rand.N(100))), executor.Priority(rand.N(3)), executor.Retry(executor.Backoff{Attempts: 2}))
		},
		func() (executor.Handle, error) {
			id := rand.N(len(running))
			return shared.At(time.Now().Add(rand.N(longestDelay)-longestDelay/2), func(ctx context.Context) error {
				defer running[id].Add(-1)
				if err := executor.Settle(ctx, rand.N[int64](3)); running[id].Add(1) > 1 || err != nil {
					broken("a task ran beside its twin, or could not settle: %v", err)
				}
				return task(ctx)
			}, executor.ID(strconv.Itoa(id)), executor.Key(strconv.Itoa(rand.N(100))))
		},
	}
	hammer(ctx, func() {
		handle, err := submissions[rand.N(len(submissions))]()
		if errors.Is(err, executor.ErrFull) {
			return
		}
		check.Must(handle, err)
		accepted.Add(1)
		if rand.N(10) == 0 {
			handle.Cancel()
		}
		if rand.N(100) > 0 {
			return
		}
		if s := e.Stats(); s.Accepted != s.Succeeded+s.Failed+s.Cancelled+s.Dropped+s.Pending+s.Running {
			broken("the counts do not add up: %+v", s)
		}
	})
	periodic.Cancel()
	patience, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	err := errors.Join(e.Wait(patience), e.Shutdown(patience))
	cancelled := e.Stats().Cancelled - 1 // One is the periodic task.
	if err != nil || accepted.Load() != succeeded.Load()+cancelled+reported.Load() {
		broken("%d tasks were accepted, %d succeeded, %d were cancelled and %d reported: %v", accepted.Load(), succeeded.Load(), cancelled, reported.Load(), err)
	}
	return fmt.Sprintf("tasks: accepted %d, of which %d failed or were dropped", accepted.Load(), reported.Load())
}
