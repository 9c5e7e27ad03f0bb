package pawl_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/executor"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/quota"
)

// journal notes what an observer is told.
type journal struct {
	mu    sync.Mutex
	lines []string
}

func (j *journal) observe(_ context.Context, r pawl.Request, d pawl.Decision, err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.lines = append(j.lines, fmt.Sprint(r.Key, " ", d.Allowed, " ", d.Delay, " ", err))
}

func TestObserverHearsOnceOfEachRequest(t *testing.T) {
	for _, wrap := range []func(pawl.Gate) pawl.Gate{func(g pawl.Gate) pawl.Gate { return g }, func(g pawl.Gate) pawl.Gate { return &foreign{g} }} {
		synctest.Test(t, func(t *testing.T) {
			var inner, outer journal
			gate := pawl.Wrap(wrap(pawl.KeyedGate(keyed[string]("1/s"))), pawl.Hooks{Key: strings.ToLower, Observe: inner.observe})
			gate = pawl.Wrap(gate, pawl.Hooks{Key: strings.TrimSpace, Observe: outer.observe})
			check.Must(gate.Decide(t.Context(), pawl.Request{Key: " A"}))
			check.Is(t, pawl.Wait(t.Context(), gate, pawl.Request{Key: "a "}), nil)
			check.Must(pawl.Admit(t.Context(), gate, pawl.Request{Key: "A", MaxWait: ms}))
			leaving, leave := context.WithCancel(t.Context())
			time.AfterFunc(ms, leave)
			check.Is(t, pawl.Wait(leaving, gate, pawl.Request{Key: "A"}), context.Canceled)

			sleep(1999 * ms)
			e := check.Must(executor.New(executor.Config{OnError: func(*executor.TaskError) {}}))
			q := check.Must(e.NewQueue(executor.QueueConfig{Gate: gate}))
			for _, cost := range []int64{1, 1, 2} {
				check.Must(q.Submit(func(context.Context) error { return nil }, executor.Key(" A "), executor.Cost(cost)))
			}
			check.Is(t, errors.Join(e.Wait(t.Context()), e.Shutdown(t.Context())), nil)
			check.Same(t, "the inner observer", inner.lines,
				"a true 0s <nil>", "a true 1s <nil>", "a false 0s <nil>", "a true 0s <nil>", "a true 1s <nil>", "a false 0s <nil>")
			check.Equal(t, "the outer observer", strings.ToLower(fmt.Sprint(outer.lines)), fmt.Sprint(inner.lines))
			check.Equal(t, "its key", outer.lines[0][:2], "A ")
		})
	}
}

func TestObserverHearsOfTheGatesError(t *testing.T) {
	var heard journal
	down := errors.New("down")
	check.Is(t, pawl.Wait(t.Context(), pawl.Wrap(brokenGate{down}, pawl.Hooks{Observe: heard.observe}), pawl.Request{Key: "a"}), down)
	check.Same(t, "heard", heard.lines, "a false 0s down")
}

func TestWrappedPartsOfAJointHaveKeysOfTheirOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var heard journal
		organisations, start := keyed[string]("2/s"), time.Now()
		organisation := func(user string) string { return strings.Split(user, "@")[1] }
		j := check.Must(pawl.Join(
			pawl.Part{Gate: pawl.KeyedGate(keyed[string]("100/s"))},
			pawl.Part{Gate: pawl.Wrap(pawl.KeyedGate(organisations), pawl.Hooks{Key: organisation, Observe: heard.observe})},
		))
		check.Must(j.Decide(t.Context(), pawl.Request{Key: "a@x"}))
		for _, user := range []string{"b@x", "c@y", "d@x"} {
			check.Is(t, pawl.Wait(t.Context(), j, pawl.Request{Key: user}), nil)
		}
		check.Equal(t, "elapsed", time.Since(start), 500*ms)
		j.Reserve(pawl.Request{Key: "e@x", MaxWait: time.Hour}).Cancel()
		check.Is(t, pawl.Adjust(t.Context(), j, "d@x", -1), nil)
		check.Equal(t, "left after the Cancel and the Settle", organisations.Peek("x").Remaining, 1)
		check.Same(t, "heard", heard.lines, "x true 0s <nil>", "x true 0s <nil>", "y true 0s <nil>", "x true 500ms <nil>", "x true 500ms <nil>")
	})
}

// These refuse everything, whatever they embed.
type (
	closedLimiter struct{ *pawl.Limiter }
	closedWrapper struct{ pawl.Gate }
	closedQuota   struct{ *quota.Quota }
)

func (closedQuota) Decide(context.Context, pawl.Request) (pawl.Decision, error) {
	return pawl.Decision{Never: true}, nil
}

func (closedLimiter) Decide(context.Context, pawl.Request) (pawl.Decision, error) {
	return pawl.Decision{Never: true}, nil
}

func (closedWrapper) Decide(context.Context, pawl.Request) (pawl.Decision, error) {
	return pawl.Decision{Never: true}, nil
}

func TestEmbeddingGateIsNeverBypassed(t *testing.T) {
	open := limiter("unlimited")
	for _, g := range []pawl.Gate{closedLimiter{open}, &closedLimiter{open}, closedWrapper{pawl.Wrap(open, pawl.Hooks{})}, &closedQuota{accounts("1/s", "1/s")}} {
		check.Is(t, pawl.Wait(t.Context(), g, pawl.Request{}), pawl.ErrNever)
		check.Is(t, pawl.Wait(t.Context(), check.Must(pawl.Join(pawl.Part{Gate: g})), pawl.Request{}), pawl.ErrNever)
		check.Is(t, check.Error(pawl.WaitAll(t.Context(), pawl.Check{Gate: g})), pawl.ErrNever)
		check.Is(t, check.Error(pawl.Peek(t.Context(), g, "")), errors.ErrUnsupported)
	}
}

func TestWrapKeepsThePolicy(t *testing.T) {
	l := limiter("3/s")
	wrapped := pawl.Wrap(pawl.Wrap(l, pawl.Hooks{}), pawl.Hooks{Key: strings.ToLower})
	check.Is(t, l.SetPolicy(pawl.Unlimited()), nil)
	check.Equal(t, "policy", wrapped.(interface{ Policy() pawl.Policy }).Policy(), pawl.Unlimited())
	for g, want := range map[pawl.Gate]bool{wrapped: true, closedLimiter{l}: true, pawl.Wrap(foreign{l}, pawl.Hooks{}): false, nil: false} {
		_, has := g.(interface{ Policy() pawl.Policy })
		_, ok := pawl.PolicyOf(g)
		check.Same(t, fmt.Sprintf("%T has a policy", g), []bool{has, ok}, want, want)
	}
	check.Is(t, pawl.Wait(t.Context(), pawl.Wrap(nil, pawl.Hooks{}), pawl.Request{}), pawl.ErrInvalid, "nil")
}
