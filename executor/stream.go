package executor

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"runtime"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl"
)

const (
	// aheadPerWorker lets the other workers go on while one has a slow item.
	aheadPerWorker    = 8
	mostStreamWorkers = 1 << 16
	// sourcePatience is enough for a source that is only reading its next item. One that waits for input must not hang the loop.
	sourcePatience = 100 * time.Millisecond
)

// StreamConfig configures [MapStream]. The zero StreamConfig is valid.
type StreamConfig[In any] struct {
	// Workers is the most calls at once. The default is GOMAXPROCS, and more than 65,536 counts as that.
	Workers int
	// Gate, if set, gives each call a permit. An item that waits for one takes no worker.
	Gate pawl.Gate
	// Key, if set, gives an item's key at the Gate.
	Key func(In) string
}

// MapStream calls f on each item, in parallel, and yields the results in the order of the items. It holds at most 8 items or results for each worker.
//
// If f fails or panics, or the gate fails or can never admit an item, that item yields a [*TaskError] whose Tag is its index, and the stream goes on.
// If ctx ends, the stream yields ctx's error and ends. That, or leaving the loop, starts no more calls, cancels the context of those under way, and waits for them.
//
// The items are read on another goroutine, so that results come while the source waits. A panic there, or in Key, is raised again in the loop as a [*PanicError].
// The end of the loop waits up to 100 ms for the source. One that is blocked for longer is stopped at its next item, which is lost, so it should watch a context.
func MapStream[In, Out any](ctx context.Context, items iter.Seq[In], f func(context.Context, In) (Out, error), c StreamConfig[In]) iter.Seq2[Out, error] {
	return func(yield func(Out, error) bool) {
		var none Out
		s, err := newStream(ctx, items, f, c)
		if err != nil {
			yield(none, err)
			return
		}
		defer s.close()
		// The loop's body may be busy when ctx ends, and no permit must be spent meanwhile.
		defer context.AfterFunc(ctx, s.stop)()
		go guard(func() { s.feed(items, c.Key) }, s.endFeeding)
		for {
			item := s.next()
			if item == nil {
				// A source that watches ctx can end before the calls' context has heard of it.
				if err := ctx.Err(); err != nil {
					yield(none, err)
				}
				return
			}
			if !yield(item.result, item.err) {
				return
			}
		}
	}
}

// stream is one loop over MapStream.
type stream[In, Out any] struct {
	calls    scope
	f        func(context.Context, In) (Out, error)
	executor *Executor
	queue    *Queue
	// items carries the submitted items in order, until the feeder closes it.
	items chan *streamItem[Out]
	// sourceEnd carries nil, or the source's panic. abandoned is closed if the loop has ended without that.
	sourceEnd chan error
	abandoned chan struct{}
	// progress gets a value when an item is done.
	progress chan struct{}
}

type streamItem[Out any] struct {
	index  int
	handle Handle
	// taken is set by whoever is first to give the item its outcome: its call, or a report. done is set once it has that.
	taken, done atomic.Bool
	key         string
	result      Out
	err         error
}

func newStream[In, Out any](ctx context.Context, items iter.Seq[In], f func(context.Context, In) (Out, error), c StreamConfig[In]) (s *stream[In, Out], err error) {
	if f == nil || items == nil {
		return nil, fmt.Errorf("%w argument: the function or the iterator is nil", pawl.ErrInvalid)
	}
	if err := notNegative("StreamConfig", "Workers", c.Workers); err != nil {
		return nil, err
	}
	workers := min(cmp.Or(c.Workers, runtime.GOMAXPROCS(0)), mostStreamWorkers)
	// The feeder and the loop each hold one more.
	s = &stream[In, Out]{f: f, items: make(chan *streamItem[Out], aheadPerWorker*workers-2), progress: make(chan struct{}, 1)}
	s.sourceEnd, s.abandoned = make(chan error), make(chan struct{})
	s.executor, err = New(Config{Workers: workers, OnError: s.fail})
	if err != nil {
		return nil, err
	}
	s.queue, err = s.executor.NewQueue(QueueConfig{Gate: c.Gate})
	if err != nil {
		return nil, err
	}
	s.calls.ctx, s.calls.end = context.WithCancel(ctx)
	return s, nil
}

func (s *stream[In, Out]) feed(items iter.Seq[In], key func(In) string) {
	index := 0
	for in := range items {
		if s.calls.ctx.Err() != nil {
			return // The loop may have ended while the source waited.
		}
		item := &streamItem[Out]{index: index}
		index++
		if key != nil {
			item.key = key(in)
		}
		var err error
		item.handle, err = s.queue.Submit(func(context.Context) error { s.call(item, in); return nil }, Tag(item), Key(item.key))
		if err != nil {
			return // The stream is ending.
		}
		select {
		case s.items <- item:
		case <-s.calls.ctx.Done():
		}
		if s.calls.ctx.Err() != nil {
			return
		}
	}
}

func (s *stream[In, Out]) endFeeding(interrupted error) {
	close(s.items)
	select {
	case s.sourceEnd <- interrupted:
	case <-s.abandoned:
		s.executor.log.callbackFailed("the source of a stream that has ended", interrupted)
	}
}

func (s *stream[In, Out]) call(item *streamItem[Out], in In) {
	if !item.taken.CompareAndSwap(false, true) || s.calls.ctx.Err() != nil {
		return
	}
	var failure error
	guard(func() {
		var result Out
		result, failure = s.f(s.calls.ctx, in)
		if failure == nil {
			item.result = result
		}
	}, func(interrupted error) { s.finish(item, cmp.Or(interrupted, failure)) })
}

// guard calls f, and then after, with the error of a panic or Goexit if there was one.
func guard(f func(), after func(interrupted error)) {
	returned := false
	defer func() {
		if returned {
			after(nil)
		} else {
			after(interruption(recover(), debug.Stack()))
		}
	}()
	f()
	returned = true
}

// fail is told of the gate's errors, and of the items that it can never admit.
func (s *stream[In, Out]) fail(failure *TaskError) {
	if item := failure.Tag.(*streamItem[Out]); item.taken.CompareAndSwap(false, true) {
		s.finish(item, failure.Err)
	}
}

func (s *stream[In, Out]) finish(item *streamItem[Out], err error) {
	if err != nil {
		item.err = &TaskError{Key: item.key, Tag: item.index, Err: err}
	}
	item.done.Store(true)
	select {
	case s.progress <- struct{}{}:
	default:
	}
}

// next waits for the next item to be done. It returns nil at the end of the items or of the context.
func (s *stream[In, Out]) next() (item *streamItem[Out]) {
	ctx := s.calls.ctx
	select {
	case item = <-s.items:
	case <-ctx.Done():
	}
	for item != nil && !item.done.Load() && ctx.Err() == nil {
		select {
		case <-s.progress:
		case <-ctx.Done():
		}
	}
	if item == nil || ctx.Err() != nil {
		return nil
	}
	if item.err != nil {
		item.handle.Cancel() // After an error of the gate, the queue would ask again.
	}
	return item
}

// stop returns when no call is running.
func (s *stream[In, Out]) stop() {
	s.calls.end()
	_, _ = s.executor.Stop(context.Background()) // It fails only if its context ends.
}

// close passes on a panic of the source.
func (s *stream[In, Out]) close() {
	s.stop()
	select {
	case interrupted := <-s.sourceEnd:
		if interrupted != nil {
			panic(interrupted)
		}
	case <-time.After(sourcePatience):
		close(s.abandoned)
	}
}
