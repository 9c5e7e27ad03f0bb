//go:build unix

package pawlredis

import (
	"strings"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/internal/testkit/conformance"
)

// subject is one key on a stage.
type subject struct {
	*Limiter
	stage *stage
}

func (s subject) Sleep(d time.Duration) { s.stage.sleep(d) }
func (s subject) Peek() pawl.Decision   { return check.Must(s.Limiter.Peek(ctx, "key")) }
func (s subject) Refund(n int64)        { check.Must(0, s.Limiter.Refund(ctx, "key", n)) }
func (s subject) Charge(n int64)        { check.Must(0, s.Limiter.Charge(ctx, "key", n)) }

func (s subject) PauseFor(d time.Duration) {
	check.Must(0, s.alter(ctx, s.current.Load().policy, "key", op{verb: verbPause, n: microsUp(d)}))
}

func (s subject) Decide(cost int64, maxWait time.Duration) pawl.Decision {
	return check.Must(s.Limiter.Decide(ctx, pawl.Request{Key: "key", Cost: cost, MaxWait: maxWait}))
}

func TestLimiterConforms(t *testing.T) {
	s := newStage(t)
	conformance.Run(t, func(t *testing.T, p pawl.Policy, play func(*testing.T, conformance.Subject)) {
		// A local SetPolicy converts its one state, where a key on Redis moves: see TestSetPolicyMovesAKey.
		if strings.HasSuffix(t.Name(), "a_sliding_window_keeps_its_use_through_a_change") {
			t.Skip("only a local limiter answers so")
		}
		if p.Rules()[0].Kind != pawl.KindWarmUp { // New refuses it, as another test shows.
			s.rewind()
			play(t, subject{s.limiter(t, p), s})
		}
	})
}
