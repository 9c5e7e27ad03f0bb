package pawl

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl/internal/gate"
	"github.com/pawl/pawl/internal/limiter"
)

const maxPausedKeys = 1 << 20

// Pacer is for a client: it paces calls by a gate of any kind, and holds a key back when its server asks for a pause.
// The pause is the pacer's own, so other users of the gate go on, and get the permits that the paused key leaves.
// Make one with [NewPacer]. It needs no closing.
type Pacer struct {
	ops gate.Ops
	// pauses has an unlimited policy.
	pauses    *Keyed[string]
	hasPaused atomic.Bool
}

// NewPacer returns a pacer without pauses. Its error wraps [ErrInvalid].
func NewPacer(g Gate) (*Pacer, error) {
	if isNil(g) {
		return nil, errNilGate
	}
	pauses, err := NewKeyed[string](Unlimited(), MaxKeys(maxPausedKeys))
	return &Pacer{ops: opsOf(g), pauses: pauses}, err
}

// Wait is [Wait] on the pacer's gate, and then only while the request's Key is not paused.
func (p *Pacer) Wait(ctx context.Context, r Request) error {
	if !p.hasPaused.Load() && p.ops.TakeAtOnce(ctx, limiter.Request(r)) {
		return nil
	}
	return p.ops.WaitOutside(ctx, limiter.Request(r), &p.table().core)
}

// PauseUntil lets no call for the key go before t, not even one that is already waiting. It never shortens a pause.
// Up to 1<<20 keys can be paused at once; a further pause is not recorded.
func (p *Pacer) PauseUntil(key string, t time.Time) {
	p.hasPaused.Store(true)
	p.table().PauseUntil(key, t)
}

// Resume ends the key's pause now.
func (p *Pacer) Resume(key string) { p.table().Resume(key) }

func (p *Pacer) table() *Keyed[string] {
	if p.pauses == nil {
		panic("pawl: the zero Pacer is not usable: make one with pawl.NewPacer")
	}
	return p.pauses
}
