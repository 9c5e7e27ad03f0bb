package executor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl"
)

// This file makes the calls for Map, MapSeq and MapStream. They differ in where they read the items, and what they do with an outcome.

const (
	// gatedWorkers start only as permits come, so a call uses as many as its rate needs.
	gatedWorkers   = 1024
	mostMapWorkers = 1 << 16
)

// mapper runs the items of one call on workers of their own: those of a queue if they need a permit or a retry, and otherwise of a pool.
type mapper[In, Out any] struct {
	config StreamConfig[In]
	f      func(context.Context, In) (Out, error)
	calls  scope
	queue  *Queue
	pool   *pool[*item[In, Out]]
	// options are those that all items have. submitted belongs to the one goroutine that submits.
	options   []Option
	submitted int
	// ended is told of each item that has an outcome. Its calls may overlap.
	ended func(*item[In, Out])
}

type item[In, Out any] struct {
	in       In
	index    int
	key      string
	handle   Handle
	state    atomic.Uint32
	hasBegun bool
	result   Out
	failure  *TaskError
}

// The states of an item. Whoever takes it, for a call or for a failure, may write it. Once it is done, anyone may read its outcome.
const (
	itemWaits = iota
	itemIsTaken
	itemIsDone
)

func (it *item[In, Out]) isDone() bool { return it.state.Load() == itemIsDone }

// start readies a mapper that has its config, f and ended. Each core may have so many items waiting to be called. End it with stop.
func (m *mapper[In, Out]) start(ctx context.Context, waiting int) error {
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
	// The calls must not settle a task in which the Map itself runs.
	m.calls.ctx, m.calls.end = context.WithCancel(context.WithValue(ctx, anyRunKey{}, unpaced{}))
	capacity := waiting * cores
	if c.Key != nil { // The items of a few keys that must wait would otherwise keep out the rest.
		capacity = waiting * c.Workers
	}
	switch {
	case c.Retry != (Backoff{}): // Items that wait for a retry take up room, and a few must not keep out the rest.
		capacity = max(capacity, c.Workers)
	case c.Gate == nil:
		m.pool = newPool(c.Workers, capacity, m.callInPool, m.failItem)
		context.AfterFunc(m.calls.ctx, m.pool.close)
		return nil
	}
	e, err := New(Config{Workers: c.Workers, OnError: func(failure *TaskError) { m.failItem(failure.Tag.(*item[In, Out]), failure.Err) }})
	if err == nil {
		m.queue, err = e.NewQueue(QueueConfig{Gate: c.Gate, Capacity: capacity})
	}
	if err != nil {
		m.calls.end()
	}
	return err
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
	cost := int64(0)
	if m.config.Cost != nil {
		cost = m.config.Cost(it.in)
	}
	if err := notNegative("option", "Cost", cost); err != nil {
		return err
	}
	if m.pool != nil {
		m.pool.add(it, true)
		return m.calls.ctx.Err()
	}
	it.handle, err = m.queue.SubmitWait(m.calls.ctx, func(run context.Context) error {
		return m.call(context.WithValue(m.calls.ctx, anyRunKey{}, run.Value(anyRunKey{})), it)
	}, append(append(make([]Option, 0, 4), Tag(it), Key(it.key), Cost(cost)), m.options...)...)
	return err
}

// call leaves a failure to its caller.
func (m *mapper[In, Out]) call(ctx context.Context, it *item[In, Out]) error {
	if ctx.Err() != nil || !it.state.CompareAndSwap(itemWaits, itemIsTaken) {
		return nil
	}
	succeeded := false
	defer func() {
		if !succeeded {
			it.state.Store(itemWaits)
		}
	}()
	if m.config.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, m.config.Timeout)
		defer cancel()
	}
	it.hasBegun = true
	result, err := m.f(ctx, it.in)
	if err == nil {
		it.result, succeeded = result, true
		it.state.Store(itemIsDone)
		m.ended(it)
	}
	return err
}

func (m *mapper[In, Out]) callInPool(it *item[In, Out]) {
	err := m.call(m.calls.ctx, it)
	if err == nil {
		return
	}
	if asked, ok := errors.AsType[putBackError](err); ok {
		time.AfterFunc(asked.wait, func() { m.pool.add(it, false) })
	} else {
		m.failItem(it, err)
	}
}

// failItem is told of last failures, of the gate's errors, and of the items that it can never admit.
func (m *mapper[In, Out]) failItem(it *item[In, Out], err error) {
	if it.state.CompareAndSwap(itemWaits, itemIsTaken) {
		it.failure = &TaskError{Key: it.key, Tag: it.index, Err: err}
		it.state.Store(itemIsDone)
		m.ended(it)
	}
}

// stop returns when no call is running.
func (m *mapper[In, Out]) stop() {
	m.calls.end()
	if m.pool != nil {
		m.pool.close()
		m.pool.workers.Wait()
		return
	}
	_, _ = m.queue.e.Stop(context.Background()) // It fails only if its context ends.
}
