package executor

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/pawl/pawl"
)

var errNilIterator = fmt.Errorf("%w argument: the iterator is nil", pawl.ErrInvalid)

// MapConfig configures [Map]. The zero MapConfig is valid.
type MapConfig struct {
	// Workers is the most calls at once, and more than 65,536 counts as that.
	// The default is GOMAXPROCS, or with a Gate as many as its rate needs, up to 1,024.
	Workers int
	// Gate, if set, gives each call a permit.
	Gate pawl.Gate
	// Cost, if set, gives the tokens that the item of an index asks of the Gate.
	Cost func(index int) int64
	// Retry, unless it is zero, is as the option [Retry]. Timeout, unless it is 0, ends the context of each call.
	Retry   Backoff
	Timeout time.Duration
	// Progress, if set, is told after each successful call how many there have been. Its calls do not overlap.
	Progress func(done int)
}

// Map calls f on each item, in parallel, and returns the results in the order of the items.
//
// It stops at the first item that fails for good or meets an error of the gate, or when ctx ends: it starts no more calls, cancels the context of those
// under way, and waits for them. It then returns the results up to the first item that has none, with the cause:
// ctx's error, or a [*TaskError] whose Tag is the index of the item.
func Map[In, Out any](ctx context.Context, items []In, f func(context.Context, In) (Out, error), c MapConfig) ([]Out, error) {
	return MapSeq(ctx, slices.Values(items), f, c)
}

// MapSeq is [Map] over an iterator. It reads it on the calling goroutine, about Workers or GOMAXPROCS items ahead of the calls,
// or up to 1,024 with a Gate, Retry and the default Workers.
func MapSeq[In, Out any](ctx context.Context, items iter.Seq[In], f func(context.Context, In) (Out, error), c MapConfig) ([]Out, error) {
	if items == nil {
		return nil, errNilIterator
	}
	m := &mapping[In, Out]{caller: ctx, progress: c.Progress, early: map[int]Out{}, total: -1}
	m.config, m.f, m.ended = StreamConfig[In]{Workers: c.Workers, Gate: c.Gate, Retry: c.Retry, Timeout: c.Timeout}, f, m.collect
	if c.Cost != nil {
		m.config.Cost = func(In) int64 { return c.Cost(m.submitted - 1) }
	}
	if err := m.start(ctx, 1); err != nil {
		return nil, err
	}
	err := m.run(items)
	return m.results, cmp.Or(m.failure, err)
}

// mapping is one call of MapSeq.
type mapping[In, Out any] struct {
	mapper[In, Out]
	caller   context.Context
	progress func(int)

	mu      sync.Mutex
	results []Out
	// early holds the results that came before that of an earlier item.
	early   map[int]Out
	failure error
	// total is the number of items, or -1 until the source has ended.
	total int
}

// run returns when no call is running.
func (m *mapping[In, Out]) run(items iter.Seq[In]) error {
	defer m.stop()
	for in := range items {
		if err := m.submit(m.newItem(in)); err != nil {
			return err
		}
	}
	if err := m.caller.Err(); err != nil { // A source that watches the context has ended early.
		return err
	}
	m.mu.Lock()
	m.total = m.submitted
	m.endIfWhole()
	m.mu.Unlock()
	<-m.calls.ctx.Done()
	m.stop()
	if len(m.results) < m.total { // Calls have been left out, as their context had ended.
		return m.calls.ctx.Err()
	}
	return nil
}

func (m *mapping[In, Out]) endIfWhole() {
	if len(m.results) == m.total {
		m.calls.end()
	}
}

// collect keeps the first cause. Later failures are mostly its effects, as are those that follow the end of the caller's context.
func (m *mapping[In, Out]) collect(it *item[In, Out]) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if it.failure != nil {
		m.failure = cmp.Or[error](m.failure, m.caller.Err(), it.failure)
		m.calls.end()
		return
	}
	defer m.endIfWhole()
	if it.index == len(m.results) {
		m.results = append(m.results, it.result)
	} else {
		m.early[it.index] = it.result
	}
	for next, ok := m.early[len(m.results)]; ok; next, ok = m.early[len(m.results)] {
		delete(m.early, len(m.results))
		m.results = append(m.results, next)
	}
	if m.progress != nil {
		guard(func() { m.progress(len(m.results) + len(m.early)) }, func(interrupted error) {
			if interrupted != nil {
				m.failure = cmp.Or[error](m.failure, &TaskError{Tag: it.index, Err: interrupted})
				m.calls.end()
			}
		})
	}
}
