package fuzz

import (
	"context"
	"math"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/executor"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/internal/testkit/choice"
)

const (
	forever  = time.Duration(math.MaxInt64)
	mostCost = 4
	// slowestRequest is the longest that any policy here takes for a request, once it is spent.
	slowestRequest = 2 * mostCost * 64 * time.Millisecond
)

// FuzzLiveness has goroutines and queues wait on a local gate while it changes, beside a naive scheduler.
// Each request must be served at the same instant by both, so no permit goes unused, no turn is missed and no limit is exceeded.
func FuzzLiveness(f *testing.F) {
	playCrowds(f, func(t *testing.T, s *script, c *crowd) {
		combined := s.Below(3) == 0
		first := c.policy(combined)
		limit := check.Must(pawl.New(first))
		c.naive = &scheduler{limit: check.Must(pawl.New(first))}
		switch s.Below(3) {
		case 0:
			c.open(limit, false)
		case 1:
			c.open(pawl.Wrap(limit, pawl.Hooks{Observe: func(context.Context, pawl.Request, pawl.Decision, error) {}}), false)
		default:
			users := pawl.KeyedGate(check.Must(pawl.NewKeyed[string](pawl.Unlimited())))
			c.open(check.Must(pawl.Join(pawl.Part{Gate: users}, pawl.Part{Gate: limit})), true)
		}
		for s.More() {
			both := func(change func(*pawl.Limiter)) {
				change(limit)
				change(c.naive.limit)
			}
			switch span := c.span(); s.Below(16) {
			case 0:
				p := c.policy(combined)
				both(func(l *pawl.Limiter) { check.Is(t, l.SetPolicy(p), nil) })
			case 1:
				c.pausedUntil = max(c.pausedUntil, c.now()+span)
				both(func(l *pawl.Limiter) { l.PauseUntil(time.Now().Add(span)) })
			case 2:
				both((*pawl.Limiter).Resume)
			case 3:
				n := s.Scaled(mostCost)
				both(func(l *pawl.Limiter) { l.Refund(n) })
			default:
				c.step(span)
			}
			c.pass(0)
		}
		c.finish()
		for i, r := range c.requests {
			if r.gotAt != r.wantAt {
				t.Fatalf("request %d, %+v, was served at %v, want %v", i, *r, r.gotAt, r.wantAt)
			}
		}
	})
}

// FuzzRemoteLiveness does the same on gates that can only be asked. Their order is looser, so it checks bounds:
// the limit holds, the limit is never full for long while anyone waits, and in the end all who stay are served.
func FuzzRemoteLiveness(f *testing.F) {
	playCrowds(f, func(t *testing.T, s *script, c *crowd) {
		p := c.policy(s.Below(3) == 0)
		limit := check.Must(pawl.New(p))
		c.witness = check.Must(pawl.New(p))
		gate := &remoteGate{limit: limit, books: s.Below(2) == 0, named: s.Below(2) == 0}
		c.open(gate, true)
		var fullSince time.Duration
		c.watch = func() {
			if limit.Peek().ResetAfter > 0 || c.waiting() == 0 {
				fullSince = c.now()
			} else if c.now()-fullSince > 20*time.Millisecond {
				t.Fatalf("under %v, the limit has been full from %v to %v, while %d wait", p, fullSince, c.now(), c.waiting())
			}
		}
		for s.More() {
			c.step(c.span())
			c.pass(0)
		}
		c.finish()
	})
}

type remoteGate struct {
	limit        *pawl.Limiter
	books, named bool
}

func (g *remoteGate) Decide(ctx context.Context, r pawl.Request) (pawl.Decision, error) {
	if !g.books {
		r.MaxWait = 0
	}
	if !g.named {
		ctx = context.Background()
	}
	return g.limit.Decide(ctx, r)
}

// crowd is the requests of one trial.
type crowd struct {
	t        *testing.T
	s        *script
	start    time.Time
	gate     pawl.Gate
	executor *executor.Executor
	queues   []trialQueue
	// byKey is nil unless the goroutines of a key take turns as one.
	byKey       map[string]*owner
	pausedUntil time.Duration
	waitsForAll bool
	// Either naive is set, or witness, which must allow every permit, and watch, which is called as time passes.
	naive   *scheduler
	witness *pawl.Limiter
	watch   func()

	mu       sync.Mutex
	requests []*request
}

type trialQueue struct {
	*executor.Queue
	owner  *owner
	maxAge time.Duration
}

// playCrowds plays each script twice: its goroutines call Wait, and then WaitAll.
func playCrowds(f *testing.F, target func(*testing.T, *script, *crowd)) {
	choice.Fuzz(f, func(t *testing.T, whole *script) {
		for _, waitsForAll := range []bool{false, true} {
			synctest.Test(t, func(t *testing.T) {
				s := new(*whole)
				target(t, s, &crowd{t: t, s: s, start: time.Now(), waitsForAll: waitsForAll})
			})
		}
	})
}

func (c *crowd) await(ctx context.Context, r *request) error {
	if c.waitsForAll {
		return check.Error(pawl.WaitAll(ctx, pawl.Check{Gate: c.gate, Key: r.key, Cost: r.cost}))
	}
	return pawl.Wait(ctx, c.gate, pawl.Request{Key: r.key, Cost: r.cost})
}

func (c *crowd) now() time.Duration { return time.Since(c.start) }

func (c *crowd) span() time.Duration { return time.Duration(c.s.Scaled(300_000)) * time.Microsecond }

// policy has tokens that take whole nanoseconds, so that no rounding parts the two schedulers.
func (c *crowd) policy(combined bool) pawl.Policy {
	s := c.s
	interval, size := time.Duration(s.Scaled(64))*time.Millisecond, mostCost+s.Below(4)
	window := pawl.Rate{Count: size, Per: time.Duration(size) * interval}
	p := choice.OneOf(s, pawl.GCRA(pawl.Every(interval), size), pawl.FixedWindow(window), pawl.IntervalBucket(pawl.Every(interval), size))
	if combined {
		return pawl.All(p, pawl.SlidingWindow(pawl.Rate{Count: size + s.Below(8), Per: time.Duration(s.Scaled(200)) * time.Millisecond}, 4))
	}
	return p
}

func (c *crowd) open(gate pawl.Gate, hasKeys bool) {
	c.gate = gate
	// At this tick, a queue starts each task at the very time of its permit.
	c.executor = check.Must(executor.New(executor.Config{Tick: time.Microsecond, OnError: func(*executor.TaskError) {}}))
	for _, maxAge := range []time.Duration{0, c.span() - 1} {
		q := trialQueue{check.Must(c.executor.NewQueue(executor.QueueConfig{Gate: gate, MaxAge: maxAge})), &owner{isQueue: true, keyTurns: map[string]int{}}, maxAge}
		c.queues = append(c.queues, q)
	}
	if hasKeys {
		c.byKey = map[string]*owner{"a": {}, "b": {}, "c": {}}
	}
}

func (c *crowd) step(span time.Duration) {
	s := c.s
	r := &request{key: choice.OneOf(s, "a", "b", "c"), cost: s.Scaled(mostCost), expires: forever, wantAt: -1, gotAt: -1}
	switch s.Below(8) {
	case 0, 1:
		c.pass(span / 4)
	case 2:
		if len(c.requests) > 0 {
			old := c.requests[len(c.requests)-int(s.Scaled(int64(len(c.requests))))]
			old.cancel()
			c.leave(old)
		}
	case 3, 4:
		c.submit(r, choice.OneOf(s, c.queues...))
	case 5:
		r.expires = c.now() + 8*span
		c.wait(r)
	default:
		c.wait(r)
	}
}

func (c *crowd) submit(r *request, q trialQueue) {
	r.owner, r.priority = q.owner, int(c.s.Below(3))
	if q.maxAge > 0 {
		r.expires = c.now() + q.maxAge + 1
	}
	c.enter(r)
	h := check.Must(q.Submit(func(context.Context) error {
		c.served(r)
		return nil
	}, executor.Key(r.key), executor.Cost(r.cost), executor.Priority(r.priority)))
	r.cancel = func() { h.Cancel() }
}

func (c *crowd) wait(r *request) {
	r.owner = c.byKey[r.key]
	if r.owner == nil {
		r.owner = new(owner)
	}
	ctx, cancel := context.WithDeadline(c.t.Context(), c.start.Add(r.expires))
	r.cancel = cancel
	ahead := c.waiting()
	c.enter(r)
	go func() {
		if c.await(ctx, r) == nil {
			c.served(r)
			return
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		r.failed = true
	}()
	synctest.Wait()
	c.mu.Lock()
	hopeless := r.failed
	c.mu.Unlock()
	// The naive scheduler does not look ahead, so it takes pawl's word for this, within reason.
	if hopeless {
		c.leave(r)
		if r.expires > max(c.now(), c.pausedUntil)+time.Duration(ahead+4)*slowestRequest {
			c.t.Fatalf("%+v failed at once, with %d ahead", *r, ahead)
		}
	}
}

func (c *crowd) enter(r *request) {
	c.requests = append(c.requests, r)
	if c.naive != nil {
		c.naive.add(r)
	}
}

func (c *crowd) leave(r *request) {
	c.mu.Lock()
	defer c.mu.Unlock()
	r.failed = true
	if c.naive != nil {
		c.naive.remove(func(other *request) bool { return other == r })
	}
}

func (c *crowd) served(r *request) {
	c.mu.Lock()
	defer c.mu.Unlock()
	r.gotAt = c.now()
	if c.witness != nil && !c.witness.Take(r.cost).Allowed {
		c.t.Errorf("%+v exceeds %v", *r, c.witness.Policy())
	}
}

func (c *crowd) waiting() (count int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, r := range c.requests {
		if r.gotAt < 0 && !r.failed && r.expires > c.now() {
			count++
		}
	}
	return count
}

// pass lets time go by, from one event of the naive scheduler to the next.
func (c *crowd) pass(span time.Duration) {
	for end := c.now() + span.Truncate(time.Microsecond); ; {
		synctest.Wait()
		next := c.now() + 10*time.Millisecond
		if c.naive != nil {
			next = c.naive.step(c.now())
			c.followEarlyFailures()
		} else {
			c.watch()
		}
		if c.now() == end {
			return
		}
		time.Sleep(min(next, end) - c.now())
	}
}

// followEarlyFailures lets a goroutine fail before it reaches the front, if the limit alone has made its wait hopeless.
func (c *crowd) followEarlyFailures() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.naive.remove(func(r *request) bool {
		if r.failed && c.now()+c.naive.limit.Take(r.cost).RetryAfter <= r.expires {
			c.t.Fatalf("%+v failed at %v", *r, c.now())
		}
		return r.failed
	})
}

func (c *crowd) finish() {
	end := max(c.now(), c.pausedUntil) + time.Duration(c.waiting()+8)*slowestRequest
	for c.waiting() > 0 && c.now() < end {
		c.pass(100 * time.Millisecond)
	}
	c.pass(100 * time.Millisecond)
	check.Equal(c.t, "left waiting", c.waiting(), 0)
	for _, r := range c.requests {
		r.cancel()
	}
	check.Must(c.executor.Stop(c.t.Context()))
}
