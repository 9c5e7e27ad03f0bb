package fuzz

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/internal/testkit/choice"
	"github.com/pawl/pawl/quota"
)

const (
	mostRivals = 2
	// mostQuestions bounds those of one instant, for each caller who waits.
	mostQuestions = 100
)

// FuzzWaitAllOfMixedLimits has requests of several limits wait beside rivals, who keep each limit empty by waiting for it alone.
// No limit may be exceeded, all who stay must be served in a bounded time, and the gates must not be asked without end.
func FuzzWaitAllOfMixedLimits(f *testing.F) {
	choice.Fuzz(f, func(t *testing.T, s *script) {
		// WaitAll runs no code of the test when it asks only limiters and quotas. The real clock ends such a spin.
		defer time.AfterFunc(time.Minute, func() { panic(t.Name() + " spins") }).Stop()
		synctest.Test(t, func(t *testing.T) { playBlend(t, s) })
	})
}

func playBlend(t *testing.T, s *script) {
	ctx, stop := context.WithCancel(t.Context())
	b := &blend{t: t, s: s, ctx: ctx, stop: stop}
	for range 2 + s.Below(3) {
		b.addLimit()
	}
	for _, l := range b.limits {
		for range s.Below(mostRivals + 1) {
			b.addRival(l)
		}
	}
	for range 1 + s.Below(24) {
		time.Sleep(time.Duration(s.Scaled(200)-1) * time.Millisecond)
		b.addCaller()
	}
	b.callers.Wait()
	stop()
	b.rivals.Wait()
}

// blend is the limits of one trial, and those who wait for them.
type blend struct {
	t      *testing.T
	s      *script
	ctx    context.Context
	stop   func()
	limits []*blendedLimit
	// slowest is the longest that a limit takes for a request, once it is spent.
	slowest time.Duration

	callers, rivals sync.WaitGroup
	waiting         atomic.Int64

	mu        sync.Mutex
	askedAt   time.Time
	questions int64
}

type blendedLimit struct {
	name string
	gate pawl.Gate
	// witness must allow every permit. It has keys if the limit has.
	witness pawl.Gate
}

// askedGate is a gate of the user's own.
type askedGate struct {
	books, named bool
	table        *pawl.Keyed[string]
	asked        func()
}

func (g *askedGate) Decide(ctx context.Context, r pawl.Request) (pawl.Decision, error) {
	g.asked()
	if !g.books {
		r.MaxWait = 0
	}
	if !g.named {
		ctx = context.Background()
	}
	return pawl.KeyedGate(g.table).Decide(ctx, r)
}

type refundingGate struct{ *askedGate }

func (g refundingGate) Charge(_ context.Context, key string, n int64) error {
	g.table.Charge(key, n)
	return nil
}

func (g refundingGate) Refund(_ context.Context, key string, n int64) error {
	g.table.Refund(key, n)
	return nil
}

func (b *blend) addLimit() {
	s := b.s
	interval := time.Duration(8+s.Below(57)) * time.Millisecond
	p := pawl.GCRA(pawl.Every(interval), mostCost+s.Below(4))
	table := func(p pawl.Policy) *pawl.Keyed[string] { return check.Must(pawl.NewKeyed[string](p)) }
	accounts := func(allowance, shared pawl.Policy) pawl.Gate {
		return check.Must(quota.New(quota.Config{Tiers: []quota.Tier{{Name: "all", Allowance: allowance}}, Shared: shared}))
	}
	kind := choice.OneOf(s, "limiter", "table", "plan", "allowance", "shared capacity", "own gate", "own gate with refunds")
	l := &blendedLimit{name: fmt.Sprint(kind, " of ", p), witness: pawl.KeyedGate(table(p))}
	switch kind {
	case "limiter":
		l.gate, l.witness = check.Must(pawl.New(p)), check.Must(pawl.New(p))
	case "table":
		l.gate = pawl.KeyedGate(table(p))
	case "plan":
		l.gate = check.Must(pawl.WithPolicy(pawl.KeyedGate(table(pawl.GCRA(pawl.PerHour(1), 1))), p))
	case "allowance":
		l.gate = accounts(p, pawl.Unlimited())
	case "shared capacity":
		l.gate, l.witness = accounts(pawl.Unlimited(), p), check.Must(pawl.New(p))
	default:
		own := &askedGate{s.Below(2) == 0, s.Below(2) == 0, table(p), b.countQuestion}
		l.gate = own
		if kind != "own gate" {
			l.gate, own.books = refundingGate{own}, false // Refund would give away the slot of a later booking.
		}
		l.name += fmt.Sprintf(" (books %v, named %v)", own.books, own.named)
	}
	b.t.Log(l.name)
	b.limits, b.slowest = append(b.limits, l), max(b.slowest, mostCost*interval)
}

// countQuestion ends a trial that spins, in which no time would ever pass.
func (b *blend) countQuestion() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if now := time.Now(); !now.Equal(b.askedAt) {
		b.askedAt, b.questions = now, 0
	}
	b.questions++
	if b.questions > mostQuestions*(b.waiting.Load()+1) && b.ctx.Err() == nil {
		b.t.Errorf("%d questions at one instant, while %d wait", b.questions, b.waiting.Load())
		b.stop()
	}
}

func (b *blend) spend(l *blendedLimit, key string, cost int64) {
	if !check.Must(l.witness.Decide(context.Background(), pawl.Request{Key: key, Cost: cost})).Allowed && b.ctx.Err() == nil {
		b.t.Errorf("a cost of %d for %s exceeds the %s", cost, key, l.name)
		b.stop()
	}
}

// wait fails the trial unless a call succeeds in time, or ends because ctx has.
func (b *blend) wait(ctx context.Context, who string, call func() error) (served bool) {
	b.waiting.Add(1)
	defer b.waiting.Add(-1)
	patience := 200 * b.slowest
	var late atomic.Bool
	defer time.AfterFunc(patience, func() {
		late.Store(b.ctx.Err() == nil)
		b.stop()
	}).Stop()
	err := call()
	if late.Load() {
		b.t.Errorf("%s still waits after %v", who, patience)
	}
	if _, hasDeadline := ctx.Deadline(); err != nil && ctx.Err() == nil && (!hasDeadline || !errors.Is(err, context.DeadlineExceeded)) {
		b.t.Errorf("%s failed: %v", who, err)
	}
	return err == nil
}

func (b *blend) addRival(l *blendedLimit) {
	r := pawl.Request{Key: choice.OneOf(b.s, "a", "b"), Cost: 1 + b.s.Below(mostCost)}
	who := fmt.Sprintf("the rival %+v at the %s", r, l.name)
	b.t.Log(who)
	b.rivals.Go(func() {
		for b.wait(b.ctx, who, func() error { return pawl.Wait(b.ctx, l.gate, r) }) {
			b.spend(l, r.Key, r.Cost)
		}
	})
}

func (b *blend) addCaller() {
	s := b.s
	var checks []pawl.Check
	var limits []*blendedLimit
	who, first := "the request of", s.Below(int64(len(b.limits)))
	for i := range b.limits {
		if at := (int(first) + i) % len(b.limits); i < 2 || s.Below(2) == 0 {
			c := pawl.Check{Gate: b.limits[at].gate, Key: choice.OneOf(s, "a", "b"), Cost: 1 + s.Below(mostCost)}
			checks, limits = append(checks, c), append(limits, b.limits[at])
			who += fmt.Sprintf(" [%d] %s*%d", at, c.Key, c.Cost)
		}
	}
	ctx, cancel := context.WithCancel(b.ctx)
	end := func() {}
	switch span := time.Duration(s.Scaled(1000)) * time.Millisecond; s.Below(4) {
	case 0:
		time.AfterFunc(span, cancel)
		who += fmt.Sprint(" that hangs up after ", span)
	case 1:
		ctx, end = context.WithTimeout(ctx, span)
		who += fmt.Sprint(" with a deadline in ", span)
	}
	call := func() error { return check.Error(pawl.WaitAll(ctx, checks...)) }
	if s.Below(4) == 0 {
		who, call = who+", joined", b.joined(ctx, checks)
	}
	b.t.Log(time.Now().Format("05.000"), who)
	b.callers.Go(func() {
		defer cancel()
		defer end()
		if b.wait(ctx, who, call) {
			for i, c := range checks {
				b.spend(limits[i], c.Key, c.Cost)
			}
		}
	})
}

// joined waits for the checks as one gate. That works out its keys for each question, so even those to a quota are counted.
func (b *blend) joined(ctx context.Context, checks []pawl.Check) func() error {
	var parts []pawl.Part
	for _, c := range checks {
		parts = append(parts, pawl.Part{Cost: c.Cost, Gate: pawl.Wrap(c.Gate, pawl.Hooks{Key: func(string) string {
			b.countQuestion()
			return c.Key
		}})})
	}
	joint := check.Must(pawl.Join(parts...))
	return func() error { return pawl.Wait(ctx, joint, pawl.Request{}) }
}
