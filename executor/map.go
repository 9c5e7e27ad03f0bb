package executor

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"runtime"
	"slices"
	"sync"

	"github.com/pawl/pawl"
)

// MapConfig configures [Map]. The zero MapConfig is valid.
type MapConfig struct {
	// Workers is the most calls at once. The default is GOMAXPROCS.
	Workers int
	// Gate, if set, gives each call a permit.
	Gate pawl.Gate
	// Progress, if set, is told after each successful call how many there have been. Its calls do not overlap.
	Progress func(done int)
}

// Map calls f on each item, in parallel, and returns the results in the order of the items.
//
// It stops at the first failure of f or the gate, or when ctx ends: it starts no more calls, cancels the context of those
// under way, and waits for them. It then returns the results up to the first item that has none, with the cause:
// ctx's error, or a [*TaskError] whose Tag is the index of the item.
func Map[In, Out any](ctx context.Context, items []In, f func(context.Context, In) (Out, error), c MapConfig) ([]Out, error) {
	return MapSeq(ctx, slices.Values(items), f, c)
}

// MapSeq is [Map] over an iterator. It reads it on the calling goroutine, about Workers items ahead of the calls.
func MapSeq[In, Out any](ctx context.Context, items iter.Seq[In], f func(context.Context, In) (Out, error), c MapConfig) ([]Out, error) {
	if f == nil || items == nil {
		return nil, fmt.Errorf("%w argument: the function or the iterator is nil", pawl.ErrInvalid)
	}
	if err := notNegative("MapConfig", "Workers", c.Workers); err != nil {
		return nil, err
	}
	calls, stop := context.WithCancel(ctx)
	defer stop()
	m := &mapping[Out]{caller: ctx, stop: stop, progress: c.Progress, early: map[int]Out{}}
	err := m.drive(calls, c, func(yield func(Task) bool) {
		count := 0
		for item := range items {
			index := count
			count++
			if !yield(func(context.Context) error {
				return m.call(calls, index, func() (Out, error) { return f(calls, item) })
			}) {
				return
			}
		}
	})
	if m.failure != nil {
		return m.results, m.failure
	}
	return m.results, err
}

// mapping is one call of MapSeq.
type mapping[Out any] struct {
	caller   context.Context
	stop     context.CancelFunc
	progress func(int)

	mu      sync.Mutex
	results []Out
	// early holds the results that came before that of an earlier item.
	early   map[int]Out
	failure error
}

// drive runs the tasks on an executor of their own, and returns when none is running.
func (m *mapping[Out]) drive(calls context.Context, c MapConfig, tasks iter.Seq[Task]) error {
	workers := cmp.Or(c.Workers, runtime.GOMAXPROCS(0))
	e, err := New(Config{Workers: workers, OnError: m.fail})
	if err != nil {
		return err
	}
	defer func() {
		m.stop()
		_ = e.Shutdown(context.WithoutCancel(calls)) // It fails only if its context ends.
	}()
	q, err := e.NewQueue(QueueConfig{Gate: c.Gate, Capacity: workers})
	if err != nil {
		return err
	}
	index := 0
	for task := range tasks {
		if _, err := q.SubmitWait(calls, task, Tag(index)); err != nil {
			return err
		}
		index++
	}
	return e.Wait(calls)
}

func (m *mapping[Out]) call(calls context.Context, index int, f func() (Out, error)) error {
	if err := calls.Err(); err != nil {
		return err
	}
	result, err := f()
	if err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.early[index] = result
	for next, ok := m.early[len(m.results)]; ok; next, ok = m.early[len(m.results)] {
		delete(m.early, len(m.results))
		m.results = append(m.results, next)
	}
	if m.progress != nil {
		m.progress(len(m.results) + len(m.early))
	}
	return nil
}

// fail keeps the first cause. Later failures are mostly its effects, as are those that follow the end of the caller's context.
func (m *mapping[Out]) fail(failure *TaskError) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.failure = cmp.Or[error](m.failure, m.caller.Err(), failure)
	m.stop()
}
