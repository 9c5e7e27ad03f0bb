//go:build unix

package pawlredis

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/quota"
)

// bridge lets a synctest bubble ask a real server, whose clock it sets to the bubble's. The bubble's time stands still
// during a question, as the channels were made outside it.
type bridge struct {
	mu       sync.Mutex
	calls    chan func()
	returned chan struct{}
	stage    *stage
	gate     pawl.Gate
	start    time.Time
	asked    int64
	// roundTrip is how much of the bubble's time a call of a bridged back end takes.
	roundTrip time.Duration
	limiters  []*Limiter
}

// outside runs a function outside the bubble.
func (b *bridge) outside(run func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	elapsed := time.Since(b.start)
	b.calls <- func() {
		if elapsed != b.stage.since() {
			b.stage.sleep(elapsed - b.stage.since())
		}
		run()
	}
	<-b.returned
}

func (b *bridge) Decide(ctx context.Context, r pawl.Request) (d pawl.Decision, err error) {
	b.outside(func() {
		b.asked++
		d, err = b.gate.Decide(context.WithoutCancel(ctx), r)
	})
	return d, err
}

type limiterBridge struct{ *bridge }

func (b *limiterBridge) Policy() pawl.Policy { return b.gate.(*Limiter).Policy() }

// callsFor returns how many calls have been made for each of so many permits. Some may still be on their way.
func (b *bridge) callsFor(permits int) float64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return float64(b.asked) / float64(permits)
}

// bubble runs a test in virtual time, on an empty server.
func (s *stage) bubble(t *testing.T, test func(*testing.T, *bridge)) {
	s.rewind()
	b := &bridge{calls: make(chan func()), returned: make(chan struct{}), stage: s}
	defer close(b.calls)
	go func() {
		for call := range b.calls {
			call()
			b.returned <- struct{}{}
		}
	}()
	defer func() {
		for _, l := range b.limiters {
			check.Is(t, l.Close(), nil)
		}
	}()
	synctest.Test(t, func(t *testing.T) {
		b.start = time.Now()
		test(t, b)
		time.Sleep(10 * b.roundTrip) // Permits that came too late go back.
	})
}

// inBubble runs a test with a gate that asks g, and is no back end.
func (s *stage) inBubble(t *testing.T, g pawl.Gate, test func(*testing.T, pawl.Gate, *bridge)) {
	s.bubble(t, func(t *testing.T, b *bridge) {
		b.gate = g
		if _, ok := g.(*Limiter); ok {
			test(t, &limiterBridge{b}, b)
		} else {
			test(t, b, b)
		}
	})
}

// limiter returns one more node's limiter of the given name.
func (b *bridge) limiter(name string, p pawl.Policy, opts ...Option) pawl.Gate {
	var l *Limiter
	b.outside(func() {
		l = check.Must(New(b.stage.Admin, name, p, append(opts, Timeout(20*time.Second))...))
		b.stage.adopt(&l.node)
		b.limiters = append(b.limiters, l)
	})
	return &bridgedLimiter{bridged{b, l}, new(sync.Map)}
}

// quota returns one more node's quota.
func (b *bridge) quota(c quota.Config) *quota.Quota {
	c.Store = func(c quota.Config) (quota.Ledger, error) {
		var l *ledger
		b.outside(func() {
			l = check.Must(Store(b.stage.Admin, "test", Timeout(20*time.Second))(c)).(*ledger)
			b.stage.adopt(&l.node)
		})
		return &bridgedLedger{bridged{b, l}, l}, nil
	}
	return check.Must(quota.New(c))
}

// bridged is a back end as a bubble can use it.
type bridged struct {
	bridge *bridge
	inner  pawl.Backend
}

func (g *bridged) call(ctx context.Context, run func(context.Context) error) (err error) {
	time.Sleep(g.bridge.roundTrip / 2)
	g.bridge.outside(func() {
		g.bridge.asked++
		err = run(context.WithoutCancel(ctx))
	})
	time.Sleep(g.bridge.roundTrip / 2)
	return err
}

func (g *bridged) backend() pawl.Backend { return g.inner }

func unbridged(c pawl.Check) pawl.Check {
	if g, ok := c.Gate.(interface{ backend() pawl.Backend }); ok {
		c.Gate = g.backend()
	}
	return c
}

func (g *bridged) Decide(ctx context.Context, r pawl.Request) (d pawl.Decision, _ error) {
	err := g.call(ctx, func(ctx context.Context) (err error) {
		d, err = g.inner.Decide(ctx, r)
		return err
	})
	return d, err
}

func (g *bridged) Joins(ctx context.Context, own, other pawl.Check) (joins bool) {
	g.bridge.outside(func() { joins = g.inner.Joins(context.WithoutCancel(ctx), unbridged(own), unbridged(other)) })
	return joins
}

func (g *bridged) DecideStep(ctx context.Context, checks []pawl.Check, charge bool, maxWait time.Duration) (pawl.Step, error) {
	var step pawl.Step
	checks = slices.Clone(checks)
	for i, c := range checks {
		checks[i] = unbridged(c)
	}
	err := g.call(ctx, func(ctx context.Context) (err error) {
		step, err = g.inner.DecideStep(ctx, checks, charge, maxWait)
		return err
	})
	return pawl.Step{Decisions: step.Decisions, Settle: func(ctx context.Context, i int, actual int64) error {
		return g.call(ctx, func(ctx context.Context) error { return step.Settle(ctx, i, actual) })
	}}, err
}

func (g *bridged) PeekRules(ctx context.Context, key string, cost int64) (ds []pawl.Decision, _ error) {
	err := g.call(ctx, func(ctx context.Context) (err error) {
		ds, err = g.inner.PeekRules(ctx, key, cost)
		return err
	})
	return ds, err
}

func (g *bridged) Peek(ctx context.Context, key string) (d pawl.Decision, _ error) {
	err := g.call(ctx, func(ctx context.Context) (err error) {
		d, err = g.inner.Peek(ctx, key)
		return err
	})
	return d, err
}

func (g *bridged) Reset(ctx context.Context, key string) error {
	return g.call(ctx, func(ctx context.Context) error { return g.inner.Reset(ctx, key) })
}

func (g *bridged) Charge(ctx context.Context, key string, n int64) error {
	return g.call(ctx, func(ctx context.Context) error { return g.inner.Charge(ctx, key, n) })
}

func (g *bridged) Refund(ctx context.Context, key string, n int64) error {
	return g.call(ctx, func(ctx context.Context) error { return g.inner.Refund(ctx, key, n) })
}

// bridgedLimiter is a limiter or a plan.
type bridgedLimiter struct {
	bridged
	// plans keeps one gate for each plan, as the limiter does.
	plans *sync.Map
}

func (g *bridgedLimiter) Policy() pawl.Policy { return planOf(g.inner).Policy() }

func (g *bridgedLimiter) WithPolicy(p pawl.Policy) (pawl.Gate, error) {
	planned, err := g.inner.WithPolicy(p)
	if err != nil {
		return nil, err
	}
	known, _ := g.plans.LoadOrStore(planned, &bridgedLimiter{bridged{g.bridge, planned.(pawl.Backend)}, g.plans})
	return known.(pawl.Gate), nil
}

type bridgedLedger struct {
	bridged
	ledger *ledger
}

func (g *bridgedLedger) WithPolicy(p pawl.Policy) (pawl.Gate, error) { return g.ledger.WithPolicy(p) }

func (g *bridgedLedger) SetTiers(tiers []quota.Tier) error { return g.ledger.SetTiers(tiers) }

func (g *bridgedLedger) Balance(ctx context.Context, account string) (b quota.Balance, _ error) {
	err := g.call(ctx, func(ctx context.Context) (err error) {
		b, err = g.ledger.Balance(ctx, account)
		return err
	})
	return b, err
}

func (g *bridgedLedger) TopUp(ctx context.Context, account string, n int64, id string) error {
	return g.call(ctx, func(ctx context.Context) error { return g.ledger.TopUp(ctx, account, n, id) })
}

func (g *bridgedLedger) Move(ctx context.Context, account, tier string) error {
	return g.call(ctx, func(ctx context.Context) error { return g.ledger.Move(ctx, account, tier) })
}
