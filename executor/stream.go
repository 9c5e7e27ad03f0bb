package executor

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/pawl/pawl"
)

const (
	// aheadPerWorker lets the other workers go on while one has a slow item.
	aheadPerWorker = 8
	// sourcePatience is enough for a source that is only reading its next item. One that waits for input must not hang the loop.
	sourcePatience = 100 * time.Millisecond
)

var errLateItem = errors.New("its source has given it after the end of the loop, and StreamConfig has no Unfinished")

// StreamConfig configures [MapStream]. The zero StreamConfig is valid.
type StreamConfig[In any] struct {
	// Workers, Retry and Timeout are as in [MapConfig].
	Workers int
	// Gate, if set, gives each call a permit. An item that waits for one takes no worker.
	Gate pawl.Gate
	// Key and Cost, if set, give an item's key and tokens at the Gate.
	Key     func(In) string
	Cost    func(In) int64
	Retry   Backoff
	Timeout time.Duration
	// Unfinished, if set, is given each item that was read and not yielded, in order, when the loop ends early. begun says whether f has been called on it.
	// An item that a blocked source gives later comes on the source's goroutine.
	Unfinished func(item In, begun bool)
}

// MapStream calls f on each item, in parallel, and yields the results in the order of the items. It holds at most 8 items or results for each worker.
//
// If f fails or panics for good, or the gate fails or can never admit an item, that item yields a [*TaskError] whose Tag is its index, and the stream goes on.
// If ctx ends, the stream yields ctx's error and ends. That, or leaving the loop, starts no more calls, cancels the context of those under way, and waits for them.
//
// The items are read on another goroutine, so that results come while the source waits. A panic there, or in Key or Cost, is raised again in the loop as a [*PanicError].
// The end of the loop waits up to 100 ms for the source. One that is blocked for longer is stopped at its next item, which goes to Unfinished.
func MapStream[In, Out any](ctx context.Context, items iter.Seq[In], f func(context.Context, In) (Out, error), c StreamConfig[In]) iter.Seq2[Out, error] {
	return func(yield func(Out, error) bool) {
		s, err := newStream(ctx, items, f, c)
		if err != nil {
			yield(*new(Out), err)
			return
		}
		returned := false
		defer func() { s.close(returned) }()
		// The loop's body may be busy when ctx ends, and no permit must be spent meanwhile.
		defer context.AfterFunc(ctx, s.stop)()
		s.yieldAll(ctx, yield)
		returned = true
	}
}

// stream is one loop over MapStream.
type stream[In, Out any] struct {
	mapper[In, Out]
	// items carries those that have been read, in order, until the feeder closes it. The loop has first, and the feeder last, unless they are nil.
	items       chan *item[In, Out]
	first, last *item[In, Out]
	// sourceEnd carries nil, or the source's panic. abandoned is closed if the loop has ended without that.
	sourceEnd chan error
	abandoned chan struct{}
	// progress gets a value when an item is done.
	progress chan struct{}
}

func newStream[In, Out any](ctx context.Context, items iter.Seq[In], f func(context.Context, In) (Out, error), c StreamConfig[In]) (*stream[In, Out], error) {
	if items == nil {
		return nil, errNilIterator
	}
	s := &stream[In, Out]{sourceEnd: make(chan error), abandoned: make(chan struct{}), progress: make(chan struct{}, 1)}
	s.config, s.f, s.ended = c, f, s.signal
	if err := s.start(ctx, aheadPerWorker); err != nil {
		return nil, err
	}
	s.items = make(chan *item[In, Out], aheadPerWorker*s.config.Workers-2)
	go guard(func() { s.feed(items) }, s.endFeeding)
	return s, nil
}

func (s *stream[In, Out]) signal(*item[In, Out]) {
	select {
	case s.progress <- struct{}{}:
	default:
	}
}

func (s *stream[In, Out]) feed(items iter.Seq[In]) {
	ctx := s.calls.ctx
	for in := range items {
		it := s.newItem(in)
		s.last = it
		err := s.submit(it)
		if ctx.Err() != nil {
			return
		}
		if err != nil {
			s.fail(&TaskError{Tag: it, Err: err})
		}
		select {
		case s.items <- it:
			s.last = nil
		case <-ctx.Done():
		}
		if ctx.Err() != nil {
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
		if s.last != nil && s.config.Unfinished == nil {
			s.executor.log.write("executor: an item of a stream is lost", errLateItem)
		}
		s.handBack(<-s.items) // The feeder may have been held up between its look at the context and its send.
		s.handBack(s.last)
	}
}

func (s *stream[In, Out]) yieldAll(ctx context.Context, yield func(Out, error) bool) {
	for s.awaitFirst() {
		it := s.first
		s.first = nil
		var err error
		if it.failure != nil {
			it.handle.Cancel() // After an error of the gate, the queue would ask again.
			err = it.failure
		}
		if !yield(it.result, err) {
			return
		}
	}
	if err := ctx.Err(); err != nil { // A source that watches ctx can end before the calls' context has heard of it.
		yield(*new(Out), err)
	}
}

// awaitFirst reports whether the next item is done. It is false at the end of the items or of the context.
func (s *stream[In, Out]) awaitFirst() bool {
	ctx := s.calls.ctx
	select {
	case s.first = <-s.items:
	case <-ctx.Done():
	}
	for s.first != nil && !s.first.isDone.Load() && ctx.Err() == nil {
		select {
		case <-s.progress:
		case <-ctx.Done():
		}
	}
	return s.first != nil && ctx.Err() == nil
}

// close passes on a panic of the source, unless that would hide one of the loop's body.
func (s *stream[In, Out]) close(mayPanic bool) {
	s.stop()
	var last *item[In, Out]
	var interrupted error
	select {
	case interrupted = <-s.sourceEnd:
		last = s.last
	case <-time.After(sourcePatience):
		defer close(s.abandoned)
	}
	s.handBack(s.first)
	for len(s.items) > 0 {
		s.handBack(<-s.items)
	}
	s.handBack(last)
	if interrupted != nil && mayPanic {
		panic(interrupted)
	}
	s.executor.log.callbackFailed("the source of a stream that has ended", interrupted)
}

func (s *stream[In, Out]) handBack(it *item[In, Out]) {
	if it != nil && s.config.Unfinished != nil {
		s.config.Unfinished(it.in, it.hasBegun)
	}
}
