package pawl_test

import (
	"cmp"
	"context"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/internal/testkit/conformance"
)

// bubbled is a limiter inside a synctest bubble, asked through a gate.
type bubbled struct {
	*pawl.Limiter
	gate pawl.Gate
}

func (bubbled) Sleep(d time.Duration) { time.Sleep(d) }

func (b bubbled) PauseFor(d time.Duration) { b.PauseUntil(time.Now().Add(d)) }

func (b bubbled) Decide(cost int64, maxWait time.Duration) pawl.Decision {
	return check.Must(b.gate.Decide(context.Background(), pawl.Request{Cost: cost, MaxWait: maxWait}))
}

func TestLimiterConforms(t *testing.T) {
	conformance.Run(t, func(t *testing.T, p pawl.Policy, play func(*testing.T, conformance.Subject)) {
		synctest.Test(t, func(t *testing.T) {
			l := check.Must(pawl.New(p))
			play(t, bubbled{l, l})
		})
	})
}

func TestJointOfOneConforms(t *testing.T) {
	conformance.Run(t, func(t *testing.T, p pawl.Policy, play func(*testing.T, conformance.Subject)) {
		synctest.Test(t, func(t *testing.T) {
			l := check.Must(pawl.New(p))
			play(t, bubbled{l, check.Must(pawl.Join(pawl.Part{Gate: l}))})
		})
	})
}

// bubbledKey is one key of a table that has others.
type bubbledKey[K comparable] struct {
	*pawl.Keyed[K]
	key K
}

func (bubbledKey[K]) Sleep(d time.Duration)      { time.Sleep(d) }
func (b bubbledKey[K]) PauseFor(d time.Duration) { b.PauseUntil(b.key, time.Now().Add(d)) }
func (b bubbledKey[K]) Peek() pawl.Decision      { return b.Keyed.Peek(b.key) }
func (b bubbledKey[K]) Refund(n int64)           { b.Keyed.Refund(b.key, n) }
func (b bubbledKey[K]) Charge(n int64)           { b.Keyed.Charge(b.key, n) }

func (b bubbledKey[K]) Decide(cost int64, maxWait time.Duration) pawl.Decision {
	return b.Reserve(b.key, cmp.Or(cost, 1), maxWait).Decision
}

func keyConforms[K comparable](t *testing.T, key, other K) {
	conformance.Run(t, func(t *testing.T, p pawl.Policy, play func(*testing.T, conformance.Subject)) {
		synctest.Test(t, func(t *testing.T) {
			k := check.Must(pawl.NewKeyed[K](p))
			k.Charge(other, 1000)
			k.PauseUntil(other, time.Now().Add(time.Hour))
			play(t, bubbledKey[K]{k, key})
		})
	})
}

func TestKeyedConforms(t *testing.T) {
	t.Run("string", func(t *testing.T) { keyConforms(t, "192.0.2.1", "192.0.2.10") })
	t.Run("address", func(t *testing.T) { keyConforms(t, netip.IPv6Loopback(), netip.IPv6Unspecified()) })
}
