package executor

import (
	"context"
	"errors"
	"iter"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/collection"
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
	log errorLog
	// sourceEnd carries nil, or the source's panic. abandoned is closed if the loop has ended without that.
	sourceEnd chan error
	abandoned chan struct{}

	mu sync.Mutex
	// items holds those that have been read and not yielded, in order. The feeder reads no further while they are as many as window.
	items  collection.FIFO[*item[In, Out]]
	window int
	// last is an item that the feeder has yet to pass on, or nil.
	last *item[In, Out]
	// hasEnded is set once the source has, and isYielding once the first item has been yielded. awaited is the item for which the loop waits, or nil.
	hasEnded, isYielding bool
	awaited              atomic.Pointer[item[In, Out]]
	hasResult, hasRoom   sync.Cond
}

func newStream[In, Out any](ctx context.Context, items iter.Seq[In], f func(context.Context, In) (Out, error), c StreamConfig[In]) (*stream[In, Out], error) {
	if items == nil {
		return nil, errNilIterator
	}
	s := &stream[In, Out]{sourceEnd: make(chan error), abandoned: make(chan struct{})}
	s.config, s.f, s.ended = c, f, s.signal
	if err := s.start(ctx, aheadPerWorker); err != nil {
		return nil, err
	}
	s.window, s.hasResult.L, s.hasRoom.L = aheadPerWorker*s.config.Workers, &s.mu, &s.mu
	context.AfterFunc(s.calls.ctx, s.wakeAll)
	go guard(func() { s.feed(items) }, s.endFeeding)
	return s, nil
}

func (s *stream[In, Out]) signal(it *item[In, Out]) {
	if s.awaited.Load() == it {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.hasResult.Signal()
	}
}

func (s *stream[In, Out]) wakeAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hasResult.Signal()
	s.hasRoom.Signal()
}

func (s *stream[In, Out]) feed(items iter.Seq[In]) {
	for in := range items {
		it := s.newItem(in)
		s.last = it
		if err := s.submit(it); err != nil && s.calls.ctx.Err() == nil {
			s.failItem(it, err)
		}
		if !s.passOn(it) {
			return
		}
	}
}

// passOn gives an item to the loop, and waits until another may be read. It reports false once the calls have ended.
func (s *stream[In, Out]) passOn(it *item[In, Out]) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.calls.ctx.Err() != nil {
		return false
	}
	s.last = nil
	s.items.Push(it)
	if s.items.Len() == 1 {
		s.awaited.Store(it)
		if it.isDone() {
			s.hasResult.Signal()
		}
	}
	for s.items.Len() >= s.window && s.calls.ctx.Err() == nil {
		s.hasRoom.Wait()
	}
	return s.calls.ctx.Err() == nil
}

func (s *stream[In, Out]) endFeeding(interrupted error) {
	s.mu.Lock()
	s.hasEnded = true
	s.mu.Unlock()
	s.wakeAll()
	select {
	case s.sourceEnd <- interrupted:
	case <-s.abandoned:
		s.log.callbackFailed("the source of a stream that has ended", interrupted)
		if s.last != nil && s.config.Unfinished == nil {
			s.log.write("executor: an item of a stream is lost", errLateItem)
		}
		s.handBack(s.last)
	}
}

func (s *stream[In, Out]) yieldAll(ctx context.Context, yield func(Out, error) bool) {
	for it := s.awaitFirst(); it != nil; it = s.awaitFirst() {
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

// awaitFirst lets go of the item that was last yielded, and returns the next once it is done. It is nil at the end of the items or of the context.
func (s *stream[In, Out]) awaitFirst() *item[In, Out] {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dropYielded()
	for s.calls.ctx.Err() == nil && (s.items.Len() > 0 || !s.hasEnded) {
		if s.items.Len() > 0 {
			first := s.items.Values()[0]
			if !first.isDone() {
				s.awaited.Store(first)
			}
			s.isYielding = first.isDone()
			if s.isYielding {
				return first
			}
		}
		s.hasResult.Wait()
	}
	return nil
}

func (s *stream[In, Out]) dropYielded() {
	if s.isYielding {
		s.isYielding = false
		s.items.Pop()
		s.hasRoom.Signal()
	}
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
	s.mu.Lock()
	s.dropYielded()
	s.mu.Unlock() // The feeder passes on no more, as the calls have ended.
	for _, it := range s.items.Values() {
		s.handBack(it)
	}
	s.handBack(last)
	if interrupted != nil && mayPanic {
		panic(interrupted)
	}
	s.log.callbackFailed("the source of a stream that has ended", interrupted)
}

func (s *stream[In, Out]) handBack(it *item[In, Out]) {
	if it != nil && s.config.Unfinished != nil {
		s.config.Unfinished(it.in, it.hasBegun)
	}
}
