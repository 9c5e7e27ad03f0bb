package pawl_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/check"
	"github.com/pawl/pawl/internal/conformance"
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
