package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/executor"
	"github.com/pawl/pawl/internal/testkit/check"
)

// endpoint is a key of an ordered queue. Its jobs are numbered from 0.
type endpoint struct {
	mu        sync.Mutex
	submitted int64
	delivered atomic.Int64
}

// orderedTasks pauses and resumes the keys of an ordered queue, whose tasks fail and wait for subtasks, and then stops it.
func orderedTasks(ctx context.Context, broken func(string, ...any)) string {
	e := check.Must(executor.New(executor.Config{Workers: 4, OnError: func(err *executor.TaskError) { broken("an ordered task was lost: %v", err) }}))
	rates := pawl.KeyedGate(check.Must(pawl.NewKeyed[string](pawl.GCRA(pawl.PerSecond(500), 5))))
	q := check.Must(e.NewQueue(executor.QueueConfig{Gate: rates, Ordered: true, Capacity: 5000}))
	var endpoints [200]endpoint
	deliver := func(ctx context.Context, to *endpoint, job int64) error {
		switch rand.N(50) {
		case 0:
			return executor.RetryAfter(errUnlucky, time.Millisecond)
		case 1:
			subtask, _ := e.Submit(func(context.Context) error { return nil })
			_ = subtask.Wait(ctx) // Only Stop can fail either.
		}
		if !to.delivered.CompareAndSwap(job, job+1) {
			broken("job %d came when %d was next", job, to.delivered.Load())
		}
		return nil
	}
	hammer(ctx, func() {
		i := rand.N(len(endpoints))
		key, to := strconv.Itoa(i), &endpoints[i]
		if rand.N(100) == 0 {
			q.Pause(key)
			defer q.Resume(key)
		}
		to.mu.Lock()
		defer to.mu.Unlock()
		job := to.submitted
		_, err := q.Submit(func(ctx context.Context) error { return deliver(ctx, to, job) }, executor.Key(key), executor.Tag(i), executor.Retry(executor.Backoff{Attempts: 100}))
		if !errors.Is(err, executor.ErrFull) {
			check.Must(0, err)
			to.submitted++
		}
	})
	left := check.Must(e.Stop(context.Background()))
	for _, task := range left {
		if task.Queue == q {
			endpoints[task.Tag.(int)].submitted--
		}
	}
	for i := range endpoints {
		if to := &endpoints[i]; to.submitted != to.delivered.Load() {
			broken("a key had %d jobs that were not handed back, and got %d", to.submitted, to.delivered.Load())
		}
	}
	return fmt.Sprintf("ordered tasks: %d succeeded, and %d were handed back", q.Stats().Succeeded, len(left))
}
