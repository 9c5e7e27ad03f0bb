// Package batcher runs scripts on Redis for many goroutines at once.
//
// A call leaves at once if it can, and otherwise shares the next round trip with all that came meanwhile (lane.go). Identical calls
// for one key become one request, so a flood on a key costs the server no more than one call does (request.go). A call runs at most once.
// Its caller never waits on a socket, so a context holds whatever the client's options are.
//
// # Overload and outage
//
// A caller must be able to tell the two apart, as it may choose to admit everything during an outage. Each lane measures its server
// (gauge.go), and refuses with [ErrBusy] a call that would not be answered in time. A call whose time runs out all the same counts
// as overload too, unless the server has fallen silent (health.go): see [IsBusy]. Any other error is the server's own, or its silence.
package batcher

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/pawl/pawl"
)

var (
	// ErrClosed is the error of a call after Close.
	ErrClosed = errors.New("pawlredis: the limiter is closed")
	// ErrBusy means that a call was not sent, as it could not have been answered in time.
	ErrBusy = fmt.Errorf("%w: Redis cannot answer in time", pawl.ErrFull)
)

// lateError is why a call has run out of time, though its server was not silent.
type lateError struct{ cause error }

func (e *lateError) Error() string { return e.cause.Error() }
func (e *lateError) Unwrap() error { return e.cause }

// IsBusy reports whether an error comes from overload, and not from an outage.
func IsBusy(err error) bool {
	_, late := errors.AsType[*lateError](err)
	return late || errors.Is(err, ErrBusy)
}

// Batcher has goroutines only while there are calls under way, or a server is down.
type Batcher struct {
	client   redis.UniversalClient
	timeout  time.Duration
	epoch    time.Time
	keyspace keyspace
	routes   routes

	// mu keeps a goroutine from starting while closed is being closed.
	mu         sync.Mutex
	closed     chan struct{}
	goroutines sync.WaitGroup
}

// New returns a batcher that gives up on a step of a round trip after the timeout.
func New(client redis.UniversalClient, timeout time.Duration) *Batcher {
	b := &Batcher{client: client, timeout: timeout, epoch: time.Now(), closed: make(chan struct{})}
	b.keyspace.init(client)
	b.routes.init(b)
	return b
}

// Now is the batcher's clock.
func (b *Batcher) Now() time.Duration { return time.Since(b.epoch) }

// Terms say what becomes of a call under overload, and when its caller leaves. By the zero Terms, it is refused only at the backlog's cap,
// and is withdrawn or undone with its caller.
type Terms struct {
	// Trips, unless it is 0, is how many calls in a row the caller has to make by Deadline. The first is refused if they would not fit.
	// Without a Deadline, each has the timeout.
	Trips    int
	Deadline time.Time
	// Leads is set if a further call follows that no other is like. The call keeps a place in the backlog for that, even if it is merged.
	Leads bool
	// Stands is set if the call is to take effect whether or not its caller waits for that.
	Stands bool
	// StandsInOutage is set if the caller acts as if admitted when the server is silent. A call that was sent is then not undone.
	StandsInOutage bool
	// posted is set for Post.
	posted bool
}

// announces returns the calls that the server is to have time for: those of a new decision, or one that gives tokens back.
func (t *Terms) announces() int {
	if t.Stands || t.posted {
		return 1
	}
	return t.Trips
}

// Do runs an op and returns its answer.
func (b *Batcher) Do(ctx context.Context, target Target, op string, terms Terms) (Answer, error) {
	if err := b.routes.await(ctx); err != nil {
		return Answer{}, err
	}
	l, _ := b.routes.laneOf(target.Key)
	now, left := b.Now(), time.Duration(math.MaxInt64)
	if terms.Trips > 0 {
		left = b.timeout
		if !terms.Deadline.IsZero() {
			left = min(left, (terms.Deadline.Sub(b.epoch)-now)/time.Duration(terms.Trips))
		}
	}
	sent, r, err := l.enqueue(ctx, &target, op, now, left, &terms)
	if err != nil {
		return Answer{}, err
	}
	select {
	case <-sent.done:
		if sent.err == nil {
			return r.take()
		}
		err = sent.err
	case <-ctx.Done():
		err = l.explain(ctx, now)
	}
	r.leave(terms.Stands, terms.StandsInOutage && !IsBusy(err) && !errors.Is(err, context.Canceled))
	return Answer{}, err
}

// Post has an op run, and waits for nothing. It follows a reply, so it is sent even to a server that is taken for down.
// It is lost if that fails, the backlog is at its cap, or the batcher is closed.
func (b *Batcher) Post(target Target, op string) {
	l, _ := b.routes.laneOf(target.Key)
	if _, r, err := l.enqueue(context.Background(), &target, op, b.Now(), math.MaxInt64, &Terms{posted: true}); err == nil {
		r.leave(true, false)
	}
}

// Forgo says that the caller will not make so many of the Trips that its first call for a key has announced.
func (b *Batcher) Forgo(key string, trips int) {
	l, _ := b.routes.laneOf(key)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.gauge.promise(b.Now(), -trips)
}

// Explain returns the error for a caller whose context has ended, and who has waited for a key since the given time.
func (b *Batcher) Explain(ctx context.Context, key string, since time.Duration) error {
	l, _ := b.routes.laneOf(key)
	return l.explain(ctx, since)
}

func (l *lane) explain(ctx context.Context, since time.Duration) error {
	for yielded := false; errors.Is(ctx.Err(), context.DeadlineExceeded); yielded = true {
		l.mu.Lock()
		serving := l.down == nil && l.isServing(l.batcher.Now(), since, false)
		l.mu.Unlock()
		if serving {
			return &lateError{ctx.Err()}
		}
		if yielded {
			break
		}
		runtime.Gosched() // In a process that is short of CPU, a reply may have come and its sender not yet have run.
	}
	return ctx.Err()
}

// start runs work on a goroutine, unless the batcher is closed. Close waits until work has called finished.
func (b *Batcher) start(work func(finished func())) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	select {
	case <-b.closed:
		return false
	default:
		b.goroutines.Add(1)
		go work(b.goroutines.Done)
		return true
	}
}

// Close waits for the calls under way. A round trip that was given up on ends when the client's own timeout does, or the client is closed.
// It must be called only once.
func (b *Batcher) Close() {
	b.mu.Lock()
	close(b.closed)
	b.mu.Unlock()
	b.goroutines.Wait()
}
