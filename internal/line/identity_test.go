package line_test

import (
	"context"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/executor"
	"github.com/pawl/pawl/internal/testkit/check"
)

type (
	gateFunc func(context.Context, pawl.Request) (pawl.Decision, error)
	// namedGate is comparable, and taggedGate is not.
	namedGate struct {
		name  string
		inner pawl.Gate
	}
	taggedGate struct {
		tags   []string
		decide gateFunc
	}
	// These two admit in even seconds, and all their values are equal.
	valueGate struct{ _ int }
	emptyGate struct{}
)

func (f gateFunc) Decide(ctx context.Context, r pawl.Request) (pawl.Decision, error) {
	return f(ctx, r)
}

func (g namedGate) Decide(ctx context.Context, r pawl.Request) (pawl.Decision, error) {
	return g.inner.Decide(ctx, r)
}

func (g taggedGate) Decide(ctx context.Context, r pawl.Request) (pawl.Decision, error) {
	return g.decide(ctx, r)
}

func (valueGate) Decide(context.Context, pawl.Request) (pawl.Decision, error) {
	return pawl.Decision{Allowed: time.Now().Second()%2 == 0, RetryAfter: 10 * ms}, nil
}

func (*emptyGate) Decide(ctx context.Context, r pawl.Request) (pawl.Decision, error) {
	return valueGate{}.Decide(ctx, r)
}

// valueGates put a gate behind one that is no pointer. Each returns what gives a caller its gate.
type valueGates map[string]func(inner pawl.Gate) func() pawl.Gate

var sameForEachCall = valueGates{
	"one func": func(inner pawl.Gate) func() pawl.Gate {
		f := gateFunc(inner.Decide)
		return func() pawl.Gate { return f }
	},
	"equal structs": func(inner pawl.Gate) func() pawl.Gate {
		return func() pawl.Gate { return namedGate{strings.Clone("outer"), namedGate{"inner", inner}} }
	},
	"copies of an incomparable struct": func(inner pawl.Gate) func() pawl.Gate {
		g := taggedGate{[]string{"tag"}, inner.Decide}
		return func() pawl.Gate { return g }
	},
}

var newForEachCall = valueGates{
	"new closures": func(inner pawl.Gate) func() pawl.Gate {
		return func() pawl.Gate { return gateFunc(inner.Decide) }
	},
	"new incomparable structs": func(inner pawl.Gate) func() pawl.Gate {
		f := gateFunc(inner.Decide)
		return func() pawl.Gate { return taggedGate{[]string{"tag"}, f} }
	},
}

// each plays a test for each kind of value. The scene's gate is the one behind the values.
func (gates valueGates) each(t *testing.T, policy string, test func(s *scene, gate func() pawl.Gate)) {
	for name, wrap := range gates {
		t.Run(name+"/"+policy, func(t *testing.T) {
			play(t, func(s *scene) {
				s.policy, s.gate = policy, hidden(limiter(policy))
				test(s, wrap(s.gate))
			})
		})
	}
}

func TestCallersWhoHangUpLeaveTheRateOfAValueGate(t *testing.T) {
	for _, gates := range []valueGates{sameForEachCall, newForEachCall} {
		for _, policy := range tenASecond[:3] {
			gates.each(t, policy, func(s *scene, gate func() pawl.Gate) {
				for ; s.elapsed() < 29950*ms; s.sleep(50 * ms) {
					s.running.Go(func() { _ = s.waitOn(s.hangUpAfter(2*time.Second), gate(), "", pawl.Request{}) })
				}
				s.usedAtLeast(97)
				s.keptTheLimit(0)
			})
		}
	}
}

func TestScatteredCallersWhoHangUpLeaveTheRateToDirectWaiters(t *testing.T) {
	play(t, func(s *scene) {
		s.policy = "10/s burst 1"
		l := limiter(s.policy)
		s.loop(l, "direct", pawl.Request{})
		for ; s.elapsed() < 30*time.Second; s.sleep(50 * ms) {
			s.running.Go(func() { _ = s.waitOn(s.hangUpAfter(2*time.Second), gateFunc(l.Decide), "", pawl.Request{}) })
		}
		s.usedAtLeast(97)
	})
}

func TestOnlyWaiterOnANewClosureGetsItsTurnAmongDirectWaiters(t *testing.T) {
	play(t, func(s *scene) {
		l := limiter("10/s burst 1")
		s.loop(l, "direct", pawl.Request{})
		s.sleep(50 * ms)
		check.Is(s, s.waitOn(s.hangUpAfter(time.Second), gateFunc(l.Decide), "", pawl.Request{}), nil)
	})
}

func TestWaitersOnTheSameValueShareALine(t *testing.T) {
	sameForEachCall.each(t, "10/s burst 1", func(s *scene, gate func() pawl.Gate) {
		for i := range 100 {
			s.running.Go(func() { check.Is(s, s.waitOn(s.ctx, gate(), strconv.Itoa(i), pawl.Request{}), nil) })
			s.sleep(0)
		}
		s.running.Wait()
		for i := range 100 {
			check.Same(s, "the time of "+strconv.Itoa(i), s.times(strconv.Itoa(i)), time.Duration(i)*100*ms)
		}
		between(s, "questions", s.questions(), 100, 300)
	})
}

func TestWaitersWhoShareNoLineDoNotAllAskForEachPermit(t *testing.T) {
	check.NeedsFullSize(t)
	for _, policy := range []string{"100/s burst 1", "100/s burst 20"} {
		newForEachCall.each(t, policy, func(s *scene, gate func() pawl.Gate) {
			const callers = 500
			for range callers {
				s.running.Go(func() { check.Is(s, s.waitOn(s.ctx, gate(), "", pawl.Request{}), nil) })
			}
			s.running.Wait()
			between(s, "questions for each permit", s.questions()/callers, 1, callers/5)
			s.usedAtLeast(85)
		})
	}
}

func TestDifferentValuesShareNoPermit(t *testing.T) {
	for _, gates := range []valueGates{sameForEachCall, newForEachCall} {
		for name, wrap := range gates {
			play(t, func(s *scene) {
				for who, policy := range map[string]string{"slow": "1/s burst 1", "fast": "10/s burst 1"} {
					s.loop(wrap(limiter(policy))(), who, pawl.Request{})
				}
				s.sleep(5050 * ms)
				check.Same(s, name, []int64{s.tokens("slow"), s.tokens("fast")}, 6, 51)
			})
		}
	}
}

// Tests that run in parallel often have equal gates without meaning to share one.
func TestEqualGatesInDifferentBubblesShareNoLine(t *testing.T) {
	for _, gate := range []pawl.Gate{valueGate{}, &emptyGate{}, gateFunc(valueGate{}.Decide)} {
		var bubbles sync.WaitGroup
		for range 4 {
			bubbles.Go(func() {
				play(t, func(s *scene) {
					s.gate = gate
					q := s.queue(executor.QueueConfig{})
					for range 20 {
						s.sleep(time.Second)
						s.submit(q, "task", 1, 0)
						check.Is(s, s.wait(s.ctx, "", 1), nil)
					}
					check.Equal(s, "elapsed", s.elapsed(), 40*time.Second)
				})
			})
		}
		bubbles.Wait()
	}
}
