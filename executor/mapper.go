package executor

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"sync/atomic"

	"github.com/pawl/pawl"
)

// This file makes the calls for Map, MapSeq and MapStream. They differ in where they read the items, and what they do with an outcome.

const (
	// gatedWorkers start only as permits come, so a call uses as many as its rate needs.
	gatedWorkers   = 1024
	mostMapWorkers = 1 << 16
)

// mapper runs the items of one call on an executor of their own.
type mapper[In, Out any] struct {
	config   StreamConfig[In]
	f        func(context.Context, In) (Out, error)
	calls    scope
	executor *Executor
	queue    *Queue
	// options are those that all items have. submitted belongs to the one goroutine that submits.
	options   []Option
	submitted int
	// ended is told of each item that has an outcome. Its calls may overlap.
	ended func(*item[In, Out])
}

type item[In, Out any] struct {
	in     In
	index  int
	key    string
	handle Handle
	// isTaken is set during a call, and once the item has an outcome. isDone is set when that can be read.
	isTaken, isDone atomic.Bool
	hasBegun        bool
	result          Out
	failure         *TaskError
}

// start readies a mapper that has its config, f and ended. Each core may have so many items waiting to be called. End it with stop.
func (m *mapper[In, Out]) start(ctx context.Context, waiting int) (err error) {
	c := &m.config
	if m.f == nil {
		return fmt.Errorf("%w argument: the function is nil", pawl.ErrInvalid)
	}
	if err := cmp.Or(notNegative("configuration", "Workers", c.Workers), notNegative("configuration", "Timeout", c.Timeout)); err != nil {
		return err
	}
	if c.Retry != (Backoff{}) {
		m.options = []Option{Retry(c.Retry)}
	}
	if err := new(plain).configure(callQueue, m.options); err != nil {
		return err
	}
	cores := min(cmp.Or(c.Workers, runtime.GOMAXPROCS(0)), mostMapWorkers)
	if c.Workers == 0 && c.Gate != nil {
		c.Workers = max(gatedWorkers, cores)
	} else {
		c.Workers = cores
	}
	m.executor, err = New(Config{Workers: c.Workers, OnError: m.fail})
	if err != nil {
		return err
	}
	capacity := waiting * cores
	if c.Retry != (Backoff{}) { // Items that wait for a retry take up room, and a few must not keep out the rest.
		capacity = max(capacity, c.Workers)
	}
	m.queue, err = m.executor.NewQueue(QueueConfig{Gate: c.Gate, Capacity: capacity})
	if err != nil {
		return err
	}
	m.calls.ctx, m.calls.end = context.WithCancel(ctx)
	return nil
}

func (m *mapper[In, Out]) newItem(in In) *item[In, Out] {
	m.submitted++
	return &item[In, Out]{in: in, index: m.submitted - 1}
}

// submit waits for room. It calls Key and Cost, which may panic.
func (m *mapper[In, Out]) submit(it *item[In, Out]) (err error) {
	if err := m.calls.ctx.Err(); err != nil {
		return err
	}
	if m.config.Key != nil {
		it.key = m.config.Key(it.in)
	}
	options := append(append(make([]Option, 0, 4), Tag(it), Key(it.key)), m.options...)
	if m.config.Cost != nil {
		options = append(options, Cost(m.config.Cost(it.in)))
	}
	it.handle, err = m.queue.SubmitWait(m.calls.ctx, func(context.Context) error { return m.call(it) }, options...)
	return err
}

// call leaves a failure to the queue, which retries it or tells fail.
func (m *mapper[In, Out]) call(it *item[In, Out]) error {
	ctx := m.calls.ctx
	if ctx.Err() != nil || !it.isTaken.CompareAndSwap(false, true) {
		return nil
	}
	defer func() { it.isTaken.Store(it.isDone.Load()) }()
	if m.config.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, m.config.Timeout)
		defer cancel()
	}
	it.hasBegun = true
	result, err := m.f(ctx, it.in)
	if err == nil {
		it.result = result
		it.isDone.Store(true)
		m.ended(it)
	}
	return err
}

// fail is told of last failures, of the gate's errors, and of the items that it can never admit.
func (m *mapper[In, Out]) fail(failure *TaskError) {
	if it := failure.Tag.(*item[In, Out]); it.isTaken.CompareAndSwap(false, true) {
		it.failure = &TaskError{Key: it.key, Tag: it.index, Err: failure.Err}
		it.isDone.Store(true)
		m.ended(it)
	}
}

// stop returns when no call is running.
func (m *mapper[In, Out]) stop() {
	m.calls.end()
	_, _ = m.executor.Stop(context.Background()) // It fails only if its context ends.
}
